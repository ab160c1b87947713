// The requests on which the versions differ most. They may be large, so each is read only when it is opened.

import { div, h, keyedRows, setText, span } from "../shared/dom.js";
import { counted, product, spelled } from "../shared/format.js";
import { member, nest, parse, print, textOf } from "../shared/json.js";
import { button, card, code, download, folded, row, setProse, table } from "../shared/parts.js";
import { request } from "../shared/server.js";
import { gap } from "./evidence.js";
import { moment } from "./words.js";

const [MAX_VALUES, MAX_PLACES] = [256, 8];

/** @param {string} name */
export function createDifferences(name) {
  const [note, list] = [h("p", { class: "quiet" }), div("differences")];
  const element = card("Requests that differ most", note, list);
  /** @type {string[]} */
  let names = [];

  /** @param {Difference} wanted */
  async function read(wanted) {
    const status = parse(await (await request(`/_infermux/rollouts/${encodeURIComponent(name)}`)).text());
    const found = listIn(status, "differences").find(
      (it) => textIn(it, "time") === wanted.time && textIn(it, "request_id") === wanted.request_id,
    );
    if (!found) throw new Error("The server no longer keeps this request.");
    return details(found, names);
  }

  const showRows = keyedRows(
    list,
    (/** @type {Difference} */ it) => `${it.time} ${it.request_id}`,
    (it) => {
      const size = it.difference === null ? "Differs" : `Differs by ${gap(it.difference)}`;
      const summary = [
        h("b", {}, size),
        h("code", { class: "name" }, it.request_id),
        span("", moment(it.time)),
      ];
      return { element: folded(summary, () => read(it)), update() {} };
    },
  );

  return {
    element,
    /** @type {(rollout: Rollout, names: string[]) => void} */
    update({ captures, differences, evidence, stages }, latestNames) {
      names = latestNames;
      element.hidden = !stages.some((it) => it.stage === "shadow");
      showRows(differences ?? []);
      if (!captures) setProse(note, "They are kept only if the model has `capture` in the settings file.");
      else if (!differences) setProse(note, "They hold clients' data, so only an `admin` key is shown them.");
      else if (differences.length) setText(note, "Of those that this replica compared, largest first.");
      else if (!evidence?.compared || evidence.agreement === 1) setText(note, "None has differed.");
      else
        setText(note, "This replica has none. It keeps small ones that it compared itself, until it stops.");
    },
  };
}

/** @type {(json: Json, key: string) => Json[]} */
function listIn(json, key) {
  const list = member(json, key);
  return Array.isArray(list) ? list : [];
}

/** @type {(json: Json, key: string) => string} */
const textIn = (json, key) => textOf(member(json, key) ?? "");

/** @param {Json} json */
const tensorOf = (json) => ({
  name: textIn(json, "name"),
  shape: listIn(json, "shape").map(Number),
  type: `${textIn(json, "datatype")} ${spelled(listIn(json, "shape").map(Number))}`,
  values: listIn(json, "data"),
});

/** @typedef {ReturnType<typeof tensorOf>} Kept */

/** @type {(difference: Json, names: string[]) => HTMLElement} */
function details(difference, names) {
  const [inputs, stable, candidate] = ["inputs", "stable", "candidate"].map((key) =>
    listIn(difference, key).map(tensorOf),
  );
  const compared = stable.map((it) => {
    const other = candidate.find(({ name }) => name === it.name);
    return labelled(it, ...comparison(it, other, names));
  });
  const save = button("Save", () => download("difference.json", print(difference)), "small");
  return div(
    "columns",
    div("stack close", div("foot", h("h3", {}, "Request"), save), inputs.map(input)),
    div("stack close", h("h3", {}, "Answers"), compared),
  );
}

/** @type {(tensor: Kept, ...content: (Node | false)[]) => HTMLElement} */
const labelled = ({ name, type }, ...content) =>
  div("field", div("label", span("name", name), span("quiet", type)), content);

/** @param {Kept} tensor */
function input(tensor) {
  const { values, shape } = tensor;
  const rest = values.length > MAX_VALUES && `\n… and ${counted(values.length - MAX_VALUES, "more value")}`;
  return labelled(
    tensor,
    code([print(rest || !values.length ? values.slice(0, MAX_VALUES) : nest(values, shape)), rest]),
  );
}

/**
 * The places where two answers are furthest apart.
 * @type {(ours: Kept, theirs: Kept | undefined, names: string[]) => (Node | false)[]}
 */
function comparison(ours, theirs, names) {
  const note = (/** @type {string} */ text) => h("p", { class: "quiet" }, text);
  if (theirs?.type !== ours.type) return [note(`${names[1]} gave ${theirs?.type ?? "no such output"}.`)];
  const places = ours.values.flatMap((value, index) => {
    const texts = [value, theirs.values[index] ?? ""].map((it) => print(it));
    const size = Math.abs(Number(texts[0]) - Number(texts[1]));
    return texts[0] === texts[1]
      ? []
      : [{ index, texts, size: Number.isNaN(size) ? Number.MAX_VALUE : size }];
  });
  if (!places.length) return [note("Both gave the same.")];
  const largest = places.sort((a, b) => b.size - a.size).slice(0, MAX_PLACES);
  const rows = largest.map(({ index, texts }) =>
    row(...[spelled(position(index, ours.shape)), ...texts].map((it) => h("pre", { class: "name" }, it))),
  );
  return [
    table(["At", ...names], h("tbody", {}, rows)),
    places.length > MAX_PLACES && note(`… and ${counted(places.length - MAX_PLACES, "more place")}.`),
  ];
}

/** @type {(index: number, shape: number[]) => number[]} */
const position = (index, shape) =>
  shape.map((size, axis) => Math.floor(index / product(shape.slice(axis + 1))) % size);
