// A long list of links with a filter. It is one stop for Tab, and the arrow keys move within it.

import { h, keyedRows, setText, span } from "./dom.js";

/** @typedef {{href: string, label: string, state?: string, note?: string, about?: string}} Link */

const MAX_FURTHER = 50;

/**
 * @param {string} filterLabel
 * @param {() => Promise<Link[]>} [readFurther] Links that only a search shows. It is called as each begins.
 */
export function createSidebar(filterLabel, readFurther) {
  /** @type {Link[]} */
  let links = [];
  /** @type {Link[]} */
  let further = [];
  /** @type {Promise<void> | undefined} */
  let reading;
  let current = "";
  const list = h("div", { class: "links", tabindex: -1 });
  const nothing = h("p", { class: "quiet", hidden: true }, "Nothing matches.");
  const filter = h("input", {
    type: "search",
    "aria-label": filterLabel,
    placeholder: filterLabel,
    input: find,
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
        { href: link.href, title: [link.label, link.about].filter(Boolean).join("\n") },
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

  function find() {
    if (!filter.value.trim()) reading = undefined;
    else
      reading ??= readFurther?.().then((found) => {
        further = found;
        draw();
      });
    draw();
  }

  function draw() {
    const wanted = filter.value.trim();
    const matching = wanted
      ? ranked([...links, ...ranked(further, wanted).slice(0, MAX_FURTHER)], wanted)
      : links;
    tabStop = (matching.find((link) => link.href === current) ?? matching[0])?.href;
    nothing.hidden = !wanted || matching.length > 0;
    showRows(matching);
  }

  /** @param {KeyboardEvent} event */
  async function move(event) {
    const from = /** @type {HTMLElement} */ (event.target);
    const isChoosing = from === filter && event.key === "Enter";
    if (isChoosing) await reading;
    const first = /** @type {HTMLElement | null} */ (list.firstElementChild);
    if (isChoosing) return first?.click();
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

/**
 * The links that match, the best first. Equal ones keep their order.
 * @type {(links: Link[], typed: string) => Link[]}
 */
function ranked(links, typed) {
  const wanted = typed.toLowerCase();
  const rank = (/** @type {Link} */ { label, note = "", about }) => {
    const name = label.toLowerCase();
    const words = name.split(/[^\p{L}\p{N}]+/u);
    const text = about === undefined ? name : `${note} ${name} ${about}`.toLowerCase();
    return [
      label === typed,
      name === wanted || name === `/${wanted}`,
      name.startsWith(wanted),
      words.includes(wanted),
      name.includes(wanted),
      wanted.split(/\s+/).every((word) => text.includes(word)),
    ].indexOf(true);
  };
  const matches = links.map((link) => ({ link, rank: rank(link) })).filter((it) => it.rank >= 0);
  return matches.sort((a, b) => a.rank - b.rank).map((it) => it.link);
}
