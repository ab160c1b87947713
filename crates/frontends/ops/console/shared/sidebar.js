// A long list of links with a filter. It is one stop for Tab, and the arrow keys move within it.

import { h, keyedRows, setText, span } from "./dom.js";

/** @typedef {{href: string, label: string, state?: string, note?: string}} Link */

/** @param {string} filterLabel */
export function createSidebar(filterLabel) {
  /** @type {Link[]} */
  let links = [];
  let current = "";
  const list = h("div", { class: "links", tabindex: -1 });
  const nothing = h("p", { class: "quiet", hidden: true }, "Nothing matches.");
  const filter = h("input", {
    type: "search",
    "aria-label": filterLabel,
    placeholder: filterLabel,
    input: draw,
  });
  const search = h("div", { class: "search" }, filter, h("kbd", { "aria-hidden": "true" }, "/"));
  const element = h(
    "nav",
    { class: "sidebar", "aria-label": "Contents", keydown: move },
    search,
    nothing,
    list,
  );

  let tabStop = "";
  const showRows = keyedRows(
    list,
    (/** @type {Link} */ link) => link.href,
    (link) => {
      const [dot, note] = [span("dot"), span("note")];
      const anchor = h(
        "a",
        { href: link.href, title: link.label },
        link.state && dot,
        span("name", link.label),
        note,
      );
      const update = (/** @type {Link} */ { href, state, note: text = "" }) => {
        if (dot.dataset.state !== state) dot.dataset.state = state;
        anchor.tabIndex = href === tabStop ? 0 : -1;
        anchor.ariaCurrent = href === current ? "page" : null;
        setText(note, text);
      };
      return { element: anchor, update };
    },
  );

  function draw() {
    const wanted = filter.value.trim().toLowerCase();
    const matching = links.filter((link) => link.label.toLowerCase().includes(wanted));
    tabStop = (matching.find((link) => link.href === current) ?? matching[0])?.href;
    nothing.hidden = !wanted || matching.length > 0;
    showRows(matching);
  }

  /** @param {KeyboardEvent} event */
  function move(event) {
    const from = /** @type {HTMLElement} */ (event.target);
    const first = /** @type {HTMLElement | null} */ (list.firstElementChild);
    if (from === filter && event.key === "Enter") return first?.click();
    const within = {
      ArrowDown: from.nextElementSibling,
      ArrowUp: from.previousElementSibling ?? filter,
      Home: first,
      End: list.lastElementChild,
    };
    const to = /** @type {Record<string, Element | null>} */ (
      from === filter ? { ArrowDown: first } : within
    )[event.key];
    if (!(to instanceof HTMLElement)) return;
    event.preventDefault();
    to.focus();
  }

  document.addEventListener("keydown", (event) => {
    const isTyping = /** @type {Element} */ (event.target).matches(
      "input:not([type=radio]), textarea, select",
    );
    if (event.key !== "/" || isTyping) return;
    event.preventDefault();
    filter.select();
  });

  return {
    element,
    /** @param {Link[]} all */
    setLinks(all) {
      links = all;
      draw();
    },
    /** @param {string} href */
    setCurrent(href) {
      current = href;
      draw();
      list.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
    },
  };
}
