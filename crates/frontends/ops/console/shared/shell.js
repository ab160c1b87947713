// The frame around both pages: the top bar, the sidebar and the place for the view.

import { div, fill, h, span } from "./dom.js";
import { changeKey } from "./key.js";
import { button, messageOf, problem } from "./parts.js";
import { ROOT } from "./server.js";
import { createSidebar } from "./sidebar.js";

const THEME = "infermux-theme";
const PAGES = { Models: `${ROOT}/_infermux/#/`, "API reference": `${ROOT}/_infermux/docs` };

/**
 * @param {keyof typeof PAGES} page
 * @param {Parameters<typeof createSidebar>} search
 */
export function createShell(page, ...search) {
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
  const sidebar = createSidebar(...search);
  const [status, banner, view] = [span("status"), div("banner"), div("view")];
  const main = h("main", { tabindex: -1 }, banner, view);
  const links = Object.entries(PAGES).map(([name, href]) =>
    h("a", name === page ? { href: "#/", "aria-current": "page" } : { href }, name),
  );
  const header = h(
    "header",
    {},
    span("brand", h("img", { src: `${ROOT}/_infermux/console/icon.svg`, alt: "" }), "infermux"),
    h("nav", { "aria-label": "Pages" }, links),
    status,
    button("Key", changeKey, "plain"),
    button("Theme", switchTheme, "plain"),
  );
  fill(
    document.body,
    button("Skip to the content", () => main.focus(), "skip"),
    header,
    sidebar.element,
    main,
  );

  let shown = "";
  return {
    sidebar,
    status,
    /** @type {(title: string, content: Node) => void} */
    show(title, content) {
      document.title = `${title} · infermux`;
      if (view.contains(document.activeElement)) main.focus();
      fill(view, content);
      main.scrollTo(0, 0);
    },
    /** @param {unknown} [error] Without one, the last is cleared. */
    report(error, title = "No data from the server") {
      const message = error ? messageOf(error) : "";
      if (title + message !== shown) fill(banner, message && problem(title, message));
      shown = title + message;
    },
  };
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem(THEME, dataset.theme);
}

/** The parts of the address after `#/`. */
export function place() {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

/** @param {(string | number)[]} parts */
export const linkTo = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;
