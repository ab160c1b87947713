// Small pieces that several views are made of.

import { div, fill, h, span } from "./dom.js";
/** @import { Child } from "./dom.js" */

/** @type {(title: string, ...children: (Child | Child[])[]) => HTMLElement} */
export const card = (title, ...children) =>
  h("section", { class: "card", "aria-label": title }, h("h2", {}, title), ...children);

/** @type {(label: string, click: () => unknown, classes?: string) => HTMLButtonElement} */
export const button = (label, click, classes) =>
  h("button", { type: "button", class: classes, click }, label);

/**
 * A button that acts once for a double click, and not while it is `ariaDisabled`. It begins hidden.
 * @type {(action: () => unknown, classes?: string) => HTMLButtonElement}
 */
export function guardedButton(action, classes) {
  // A quick action ends between the two clicks of a double click.
  const click = (/** @type {MouseEvent} */ event) =>
    element.ariaDisabled === "true" || event.detail > 1 || action();
  const element = h("button", { type: "button", class: classes, hidden: true, click });
  return element;
}

/** @param {string} state */
export const pill = (state) => h("span", { class: "pill", "data-state": state }, state);

/** @param {number} share Of the track that its bar fills. */
export function track(share) {
  const bar = span("bar");
  bar.style.width = `${100 * Math.min(1, Math.max(0, share || 0))}%`;
  return span("track", bar);
}

/** @type {(headings: string[], body: HTMLElement) => HTMLElement} */
export const table = (headings, body) =>
  div(
    "scrolls",
    h(
      "table",
      {},
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          headings.map((it) => h("th", {}, it)),
        ),
      ),
      body,
    ),
  );

/** @param {(Child | Child[])[]} cells */
export const row = (...cells) =>
  h(
    "tr",
    {},
    cells.map((cell) => h("td", {}, cell)),
  );

/**
 * Shows a sentence of the server's, with what it has in backticks as code.
 * @param {Element} element
 * @param {string} text
 */
export function setProse(element, text) {
  const parts = text.split("`");
  if (element.textContent === parts.join("")) return;
  fill(
    element,
    parts.map((part, index) => (index % 2 ? h("code", {}, part) : part)),
  );
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * One of the server's errors, with its hint set apart.
 * @param {string} title
 * @param {string} text
 */
export function problem(title, text) {
  const [cause, ...hints] = text.split(/\s*\bhint: /);
  const remedies = hints.map((hint) => h("p", {}, h("b", {}, "Fix: "), hint));
  return h("div", { class: "problem", role: "alert" }, h("b", {}, title), h("pre", {}, cause), remedies);
}

/** @param {Child[]} why */
export const notFound = (...why) => div("stack close", h("h1", {}, "Not found"), h("p", {}, why));

/**
 * A labelled control.
 * @param {string} name
 * @param {Child | Child[]} about
 * @param {HTMLElement} control
 * @param {Child[]} rest
 */
export function field(name, about, control, ...rest) {
  control.setAttribute("aria-label", name);
  const heading = h(
    "div",
    { class: "label", click: () => control.focus() },
    span("name", name),
    span("quiet", about),
  );
  return div("field", heading, control, rest);
}

/** @type {(label: string, options: string[], change?: (index: number) => void) => HTMLSelectElement} */
export function select(label, options, change) {
  const element = h(
    "select",
    { "aria-label": label },
    options.map((it) => h("option", { value: it }, it)),
  );
  element.addEventListener("change", () => change?.(element.selectedIndex));
  return element;
}

let switches = 0;

/**
 * A row of choices. They are radio buttons, so the arrow keys work.
 * @param {string} label
 * @param {string[]} options
 * @param {string} chosen
 * @param {(option: string) => void} change
 */
export function choices(label, options, chosen, change) {
  const name = `choices-${switches++}`;
  const radio = (/** @type {string} */ option) =>
    h("input", { type: "radio", name, checked: option === chosen, change: () => change(option) });
  const labels = options.map((option) => h("label", {}, radio(option), option));
  return h("div", { class: "choices", role: "radiogroup", "aria-label": label }, labels);
}

/**
 * A section that is built when it is first opened.
 * @param {Child | Child[]} summary
 * @param {() => Node | Promise<Node>} content
 */
export function folded(summary, content) {
  const body = div("unfolded");
  const element = h("details", {}, h("summary", {}, summary), body);
  const open = async () => {
    try {
      fill(body, await content());
    } catch (error) {
      fill(body, problem("This could not be shown", messageOf(error)));
    }
  };
  element.addEventListener("toggle", open, { once: true });
  return element;
}

/** @param {Child | Child[]} text */
export const code = (text) => h("pre", { class: "code", tabindex: 0 }, text);

/**
 * Saves as plain bytes: a page or an SVG from a model must not open with this origin's rights.
 * @param {string} name
 * @param {BlobPart} content
 */
export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
