// What text models answer: how alike texts are, which passage fits best, and each text's labels.

import { div, h, span } from "../shared/dom.js";
import { counted, sum } from "../shared/format.js";
import { track } from "../shared/parts.js";

const MAX_GRID = 12;
const MAX_TEXTS = 100;
const MAX_LABELS = 8;

/** @param {string} text */
const userText = (text) => h("span", { class: "name", dir: "auto" }, text);

/** @type {(about: string, count: number, limit: number, noun: string) => HTMLElement} */
const caption = (about, count, limit, noun) =>
  h(
    "p",
    { class: "quiet" },
    about,
    count > limit && ` These are the first ${limit} of ${counted(count, noun)}; Save has them all.`,
  );

/** @param {number} score From 0 to 1. */
function meter(score) {
  // The scores of poor matches differ only after many zeros.
  const digits = score > 0 && score < 1e-4 ? score.toExponential(1) : score.toFixed(4);
  return [track(score), h("code", {}, digits)];
}

/** @type {(one: number[], other: number[]) => number} */
const dot = (one, other) => sum(one.map((value, at) => value * other[at]));

/** @type {(answer: Answer, texts: string[]) => View} */
export function similarityGrid({ text }, texts) {
  /** @type {{embedding: number[]}[]} */
  const data = JSON.parse(text).data;
  const vectors = data.slice(0, MAX_GRID).map((it) => it.embedding);
  /** @type {(one: number[], other: number[]) => HTMLElement} */
  function cell(one, other) {
    const cosine = dot(one, other) / Math.sqrt(dot(one, one) * dot(other, other));
    const element = h("td", { class: one === other && "itself" }, cosine.toFixed(2).replace("-0.00", "0.00"));
    element.title = cosine.toFixed(4);
    element.style.setProperty("--share", `${Math.max(0, cosine || 0)}`);
    return element;
  }
  const columns = vectors.map((_, at) => h("th", { scope: "col", title: texts[at] }, `${at + 1}`));
  const rows = vectors.map((one, at) =>
    h(
      "tr",
      {},
      h("th", { scope: "row", title: texts[at] }, div("", span("place", `${at + 1}`), userText(texts[at]))),
      vectors.map((other) => cell(one, other)),
    ),
  );
  const grid = h(
    "table",
    { class: "similarity", "aria-label": "Similarity" },
    h("thead", {}, h("tr", {}, h("th", { scope: "col" }, "Text"), columns)),
    h("tbody", {}, rows),
  );
  const about = `Cosine similarity, over ${counted(vectors[0].length, "dimension")}.`;
  return [h("div", { class: "scrolls", tabindex: 0 }, grid), caption(about, data.length, MAX_GRID, "text")];
}

/** @type {(answer: Answer, passages: {text: string, line: number}[]) => View} */
export function ranking({ text }, passages) {
  /** @type {{index: number, relevance_score: number}[]} */
  const results = JSON.parse(text).results;
  const items = results.slice(0, MAX_TEXTS).map(({ index, relevance_score }, at) => {
    const { text, line } = passages[index];
    const score = div("score", meter(relevance_score), span("quiet", `line ${line + 1}`));
    return h("li", {}, span("place", `${at + 1}`), userText(text), score);
  });
  return [
    h("ol", { class: "ranking", "aria-label": "Ranking", tabindex: 0 }, items),
    caption("The best first, with scores from 0 to 1.", results.length, MAX_TEXTS, "passage"),
  ];
}

/** @type {(answer: Answer, inputs: string[][]) => View} */
export function labelScores({ text }, inputs) {
  /** @type {{label: string, score: number}[][]} */
  const rows = JSON.parse(text);
  const items = rows.slice(0, MAX_TEXTS).map((labels, at) => {
    const bars = labels.slice(0, MAX_LABELS).flatMap((it) => [userText(it.label), ...meter(it.score)]);
    return h("li", {}, div("texts", inputs[at].map(userText)), div("bars", bars));
  });
  const count = rows[0].length;
  const about =
    count > MAX_LABELS ? `The ${MAX_LABELS} likeliest of ${count} labels.` : "The likeliest label first.";
  return [
    h("ol", { class: "labelled", "aria-label": "Labels", tabindex: 0 }, items),
    caption(about, rows.length, MAX_TEXTS, "text"),
  ];
}
