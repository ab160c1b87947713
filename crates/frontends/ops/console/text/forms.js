// The forms of embedders, rerankers and classifiers. Their boxes have the names of the model's inputs,
// so what is typed in them is also in the form for tensors.

import { div, h, setText, span } from "../shared/dom.js";
import { counted } from "../shared/format.js";
import { field } from "../shared/parts.js";
import { classifyCall, embedCall, rerankCall } from "./calls.js";
import { labelScores, ranking, similarityGrid } from "./views.js";

const QUERY = "How do I bake bread?";
const PASSAGES = [
  "The train to Lyon leaves at noon.",
  "Knead the dough, let it rise, and bake the loaf for 40 minutes.",
  "Sourdough bread needs a starter and a hot oven.",
];
const OPINIONS = ["What a lovely day!", "The parcel came late, and it was broken."];
const FILES = "for a file, choose KServe V2 and then Table";

/** @type {(lines: string[], rows?: number) => HTMLTextAreaElement} */
const box = (lines, rows = Math.max(1, lines.length)) =>
  h("textarea", { class: "prose", rows, dir: "auto", spellcheck: "false" }, lines.join("\n"));

/** @param {HTMLTextAreaElement} element */
const linesOf = (element) => element.value.split("\n");

/** @type {(noun: string, examples: string[]) => {element: HTMLElement, read: () => {text: string, line: number}[]}} */
function textsField(noun, examples) {
  const [control, note] = [box(examples), span("quiet")];
  function read() {
    const given = linesOf(control).flatMap((text, line) => (text.trim() ? [{ text, line }] : []));
    setText(note, `${counted(given.length, noun)} · ${FILES}`);
    control.ariaInvalid = given.length ? null : "true";
    if (!given.length) throw new Error(`text: Type a ${noun}.`);
    return given;
  }
  return { element: field("text", `A ${noun} on each line`, control, note), read };
}

/** @type {(model: string) => Form<Call>} */
export function embedForm(model) {
  const given = textsField("text", [QUERY, ...PASSAGES.toReversed()]);
  async function read() {
    const texts = given.read().map((it) => it.text);
    return { ...embedCall(model, texts), view: (/** @type {Answer} */ it) => similarityGrid(it, texts) };
  }
  return { element: given.element, read };
}

/** @type {(model: string) => Form<Call>} */
export function rerankForm(model) {
  const [query, given] = [box([QUERY]), textsField("passage", PASSAGES)];
  async function read() {
    const passages = given.read();
    query.ariaInvalid = query.value.trim() ? null : "true";
    if (query.ariaInvalid) throw new Error("query: Type a query.");
    const texts = passages.map((it) => it.text);
    return {
      ...rerankCall(model, query.value, texts),
      view: (/** @type {Answer} */ it) => ranking(it, passages),
    };
  }
  return { element: div("stack close", field("query", "What to look for", query), given.element), read };
}

/** @type {(model: string) => Form<Call>} */
export function classifyForm(model) {
  const [given, pairs] = [textsField("text", OPINIONS), box([])];
  async function read() {
    const [texts, seconds] = [given.read(), linesOf(pairs)];
    const lines = new Set(texts.map((it) => it.line));
    const lone = seconds.findIndex((second, line) => second.trim() && !lines.has(line));
    pairs.ariaInvalid = lone < 0 ? null : "true";
    if (lone >= 0) throw new Error(`text_pair: Line ${lone + 1} has no text on the same line above.`);
    const inputs = texts.map(({ text, line }) => (seconds[line]?.trim() ? [text, seconds[line]] : [text]));
    return { ...classifyCall(model, inputs), view: (/** @type {Answer} */ it) => labelScores(it, inputs) };
  }
  const about = "optional · for a model of pairs, each line's second text";
  return { element: div("stack close", given.element, field("text_pair", about, pairs)), read };
}
