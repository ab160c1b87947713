// Builds elements. Strings only ever become text nodes, so nothing that a model says is markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/**
 * Replaces an element's children.
 * @param {Element} element
 * @param {(Child | Child[])[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat().flatMap((child) => (child ? [child] : [])));
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes A function listens to the event of its name.
 * @param {(Child | Child[])[]} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false)
      element.setAttribute(name, value === true ? "" : `${value}`);
  }
  fill(element, ...children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
export const h = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);

/** @type {(tag: keyof SVGElementTagNameMap, attributes?: Attributes, ...children: (Child | Child[])[]) => SVGElement} */
export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(classes: string, ...children: (Child | Child[])[]) => HTMLElement} */
export const div = (classes, ...children) => h("div", { class: classes }, ...children);

/** @type {(classes: string, ...children: (Child | Child[])[]) => HTMLElement} */
export const span = (classes, ...children) => h("span", { class: classes }, ...children);

/**
 * Leaves the same text alone, which keeps a selection in it.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Gives a function that makes `parent` hold one row for each item. Rows that stay are updated in
 * place, so focus and scrolling survive.
 * @template T
 * @param {Element} parent
 * @param {(item: T) => string} keyOf
 * @param {(item: T) => {element: Element, update: (item: T) => void}} create
 * @returns {(items: T[]) => void}
 */
export function keyedRows(parent, keyOf, create) {
  /** @type {Map<string, ReturnType<typeof create>>} */
  let rows = new Map();
  return (items) => {
    const kept = new Map(items.map((item) => [keyOf(item), rows.get(keyOf(item)) ?? create(item)]));
    for (const [key, row] of rows) if (!kept.has(key)) row.element.remove();
    rows = kept;
    let next = parent.firstElementChild;
    for (const item of items) {
      const row = rows.get(keyOf(item));
      row?.update(item);
      if (row?.element === next) next = next.nextElementSibling;
      else if (row) parent.insertBefore(row.element, next);
    }
  };
}
