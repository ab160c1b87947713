// A table's rows as the server read them, and a model's answers beside them. Only one page of rows is drawn.

import { div, fill, h, setText, span } from "../shared/dom.js";
import { counted } from "../shared/format.js";
import { textOf } from "../shared/json.js";
import { button, download, setProse } from "../shared/parts.js";
import { haveRows, outputsOf, ranked, rowOf } from "./outputs.js";
import { outputView } from "./tensor-view.js";
/** @import { Target } from "./protocols.js" */

const FIRST_ROWS = 3;
const PAGE_ROWS = 10;
/** Of one group. The saved file has them all. */
const MAX_COLUMNS = { result: 10, read: 40, ignored: 10 };
const MAX_CHARACTERS = 200;
const NUMBER = /^-?(\d+(\.\d+)?(e[+-]?\d+)?|Infinity)$|^NaN$/i;
/** Also as a column that the model ignores may spell one. */
const SIGNED_NUMBER = /^\s*[+-]([\d.,]+(e[+-]?\d+)?|inf(inity)?)\s*$/i;

/**
 * Columns under one heading. A cell is `null` if it is missing, and `undefined` if the server did not spell it.
 * @typedef {object} Group
 * @property {string} title
 * @property {keyof typeof MAX_COLUMNS} kind
 * @property {{name: string, saved: string, cell: (row: number) => string | null | undefined}[]} columns
 */

/** @param {Rows} rows */
export function firstRows(rows) {
  const { element, show } = grid(inputGroups(rows), "The first rows");
  show(0, Math.min(rows.count, FIRST_ROWS));
  return [element, ...rows.notes.map(note)];
}

/**
 * Nothing, unless each row has an answer.
 * @type {(json: Json | undefined, rows: Rows | undefined, target: Target) => HTMLElement[] | undefined}
 */
export function answersView(json, rows, { model, signature }) {
  const outputs = outputsOf(json, signature.outputs).filter((it) => it.values.length > 0);
  if (!rows || !haveRows(outputs, rows.count)) return undefined;
  const { count, shapes } = rows;
  // The whole table was one of the model's rows, so an answer of its length is chance.
  if (shapes.some((shape) => shape[0] !== count)) return undefined;
  const hasLabel = outputs.some((it) => it.name.includes("label"));
  const [inputs, answers] = [inputGroups(rows), outputs.map((output) => outputGroup(output, hasLabel))];
  const { element, show } = grid([...answers, ...inputs], "Answers by row");

  const spelt = Math.min(...rows.columns.map((it) => it.cells.length), count);
  const saved = spelt < count ? answers : [...inputs.reverse(), ...answers];
  const save = button("Save as CSV", () => download(`${model}-answers.csv`, csv(saved, count)), "small");
  const cut = `of so large a table only the first ${counted(spelt, "row")} are shown, and only the answers are saved`;
  const scores = count === 1 ? outputs.filter((it) => it.labels.length > 1) : [];
  return [
    ...scores.map((output) => outputView(rowOf(output, 0))),
    element,
    div("foot", pager(count, show), save),
    ...(spelt < count ? [note(cut)] : []),
  ];
}

/** @param {string} text One of the server's, which begins in lower case. */
function note(text) {
  const element = h("p", { class: "assumed" });
  setProse(element, `${text[0].toUpperCase()}${text.slice(1)}.`);
  return element;
}

/** @type {(rows: Rows) => Group[]} */
function inputGroups({ columns }) {
  const those = (/** @type {boolean} */ areRead) =>
    columns
      .filter((it) => it.is_read === areRead)
      .map(({ name, cells }) => ({ name, saved: name, cell: (/** @type {number} */ row) => cells[row] }));
  /** @type {Group[]} */
  const groups = [
    { title: "Input", kind: "read", columns: those(true) },
    { title: "Not read", kind: "ignored", columns: those(false) },
  ];
  return groups.filter((it) => it.columns.length > 0);
}

/**
 * Its columns are saved under the names that the server's CSV has.
 * @type {(output: Output, hasLabel: boolean) => Group}
 */
function outputGroup(output, hasLabel) {
  const { name: title, shape, values, labels } = output;
  const width = values.length / shape[0];
  const areClasses = width > 1 && labels.length === width;
  const className = (/** @type {number} */ index) => (areClasses && labels[index]) || `${index}`;
  const columns = Array.from({ length: width }, (_, index) => ({
    name: width > 1 ? className(index) : "",
    saved: width > 1 ? `${title}[${className(index)}]` : title,
    cell: (/** @type {number} */ row) => textOf(values[row * width + index]),
  }));
  const highest = (/** @type {number} */ row) => className(ranked(rowOf(output, row).values)[0]);
  if (areClasses && !hasLabel) columns.unshift({ name: "highest", saved: `highest ${title}`, cell: highest });
  return { title, kind: "result", columns };
}

/** @type {(groups: Group[], label: string) => {element: HTMLElement, show: (start: number, end: number) => void}} */
function grid(groups, label) {
  const shown = groups.map(({ title, kind, columns }) => {
    const more = columns.length - MAX_COLUMNS[kind];
    const rest = { name: `${more.toLocaleString("en")} more`, cell: () => "…" };
    return { title, kind, columns: more > 1 ? [...columns.slice(0, -more), rest] : columns };
  });
  const columns = shown.flatMap(({ kind, columns }) =>
    columns.map((column, index) => ({ ...column, kind, classes: index ? kind : `${kind} first` })),
  );
  const alignment = (/** @type {typeof columns[0]} */ { cell }) =>
    NUMBER.test(cell(0) ?? "0") ? " number" : "";
  for (const column of columns) column.classes += alignment(column);
  const titles = shown.map(({ title, kind, columns }) =>
    h("th", { class: `${kind} first`, colspan: columns.length, scope: "colgroup" }, span("name", title)),
  );
  const names = columns.map(({ name, classes }) =>
    h("th", { class: classes, scope: "col" }, span("name", name)),
  );
  const body = h("tbody");
  const head = h(
    "thead",
    {},
    h("tr", {}, h("th", { rowspan: 2, scope: "col" }, "Row"), titles),
    h("tr", {}, names),
  );

  /** @param {number} row */
  function line(row) {
    const cells = columns.map(({ cell, kind, classes }) => {
      const text = cell(row);
      if (typeof text !== "string")
        return h("td", { class: classes }, text === null && span("missing", "missing"));
      const title = text.slice(0, MAX_CHARACTERS);
      return h("td", { class: classes, title }, span("name", kind === "result" ? rounded(title) : title));
    });
    return h("tr", {}, h("th", { scope: "row" }, (row + 1).toLocaleString("en")), cells);
  }
  const attributes = { class: "scrolls rows", tabindex: 0, role: "group", "aria-label": label };
  return {
    element: h("div", attributes, h("table", {}, head, body)),
    show: (start, end) =>
      fill(
        body,
        Array.from({ length: end - start }, (_, at) => line(start + at)),
      ),
  };
}

/** @param {string} text */
function rounded(text) {
  if (!/^-?\d+(\.\d{5,}|(\.\d+)?e-\d+)$/.test(text)) return text;
  const value = Number(text);
  return Math.abs(value) < 1e-4 ? value.toExponential(1) : value.toFixed(4);
}

/** @type {(count: number, show: (start: number, end: number) => void) => HTMLElement} */
function pager(count, show) {
  const place = span("quiet");
  let start = 0;
  /** @param {number} row Any of the page's. */
  function turnTo(row) {
    start = Math.floor(Math.max(0, Math.min(row, count - 1)) / PAGE_ROWS) * PAGE_ROWS;
    const end = Math.min(start + PAGE_ROWS, count);
    show(start, end);
    const range = [start + 1, end].map((it) => it.toLocaleString("en")).join("–");
    setText(place, `${count > PAGE_ROWS ? `${range} of ` : ""}${counted(count, "row")}`);
    [previous.ariaDisabled, next.ariaDisabled] = [`${!start}`, `${end === count}`];
  }
  const previous = button("Previous", () => turnTo(start - PAGE_ROWS), "small");
  const next = button("Next", () => turnTo(start + PAGE_ROWS), "small");
  const wanted = h("input", {
    type: "number",
    min: 1,
    max: count,
    placeholder: "Row",
    "aria-label": "Go to row",
  });
  wanted.addEventListener("input", () => wanted.value && turnTo(Number(wanted.value) - 1));
  turnTo(0);
  return div("actions pager", count > PAGE_ROWS && [previous, next, wanted], place);
}

/** @type {(groups: Group[], count: number) => string} */
function csv(groups, count) {
  const columns = groups.flatMap(({ kind, columns }) =>
    columns.map((it) => ({ ...it, isAnswer: kind === "result" })),
  );
  const outputs = new Set(columns.filter((it) => it.isAnswer).map((it) => it.saved));
  const heading = columns.map(({ saved, isAnswer }) =>
    csvCell(!isAnswer && outputs.has(saved) ? `input_${saved}` : saved),
  );
  const line = (/** @type {number} */ row) => columns.map((it) => csvCell(it.cell(row)));
  return [heading, ...Array.from({ length: count }, (_, row) => line(row))].map((it) => `${it}\n`).join("");
}

/**
 * As in the server's CSV, a text that a spreadsheet would run gets an apostrophe.
 * @param {string | null | undefined} text
 */
function csvCell(text) {
  if (typeof text !== "string") return "";
  const guarded = /^\s*[=+\-@]/.test(text) && !SIGNED_NUMBER.test(text) ? `'${text}` : text;
  return /^$|[,;"\t\n\r]|^\s|\s$/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
}
