// Tables are sent as the user gave them. The server reads them, and the form shows what it made of them.

import { div, fill, h, span } from "../shared/dom.js";
import { counted, spelled } from "../shared/format.js";
import { button, field, messageOf, select } from "../shared/parts.js";
import { copyOf, filePicker } from "./files.js";
import { previewRows } from "./previews.js";
import { tableType } from "./protocols.js";
import { answersView, firstRows } from "./rows-view.js";
/** @import { Target } from "./protocols.js" */

const [CSV, JSON_ROWS] = ["text/csv", "application/json"];
const CONTENT_TYPES = new Map([
  ["csv", CSV],
  ["tsv", CSV],
  ["jsonl", "application/jsonl"],
  ["ndjson", "application/jsonl"],
  ["parquet", "application/vnd.apache.parquet"],
  ["pq", "application/vnd.apache.parquet"],
]);
/** Each menu's parameter of the content type, and its values by their names. */
const MENUS = {
  Header: { key: "header", values: { "Has a header": "present", "Has no header": "absent" } },
  Separator: {
    key: "delimiter",
    values: { Commas: "comma", Semicolons: "semicolon", Tabs: "tab", Bars: "bar" },
  },
  Decimals: { key: "decimal", values: { "Decimal point": "point", "Decimal comma": "comma" } },
};
const TYPING_MILLISECONDS = 250;
/** A longer text would make its box slow, so it is pasted as a file. */
const MAX_PASTED = 100_000;

/** @param {File} file */
const typeOfFile = (file) => CONTENT_TYPES.get(file.name.split(".").pop()?.toLowerCase() ?? "");

/** @param {string} text */
const typeOfText = (text) =>
  /^\s*(\{.*\}|\[.*\])\s*\n\s*[[{]/.test(text)
    ? "application/jsonl"
    : /^\s*[[{]/.test(text)
      ? JSON_ROWS
      : CSV;

/** @param {File} file */
export const isTableFile = (file) => Boolean(typeOfFile(file));

/**
 * @param {Target} target
 * @param {boolean} hasSchema
 * @returns {FileForm<Table>}
 */
export function tableForm(target, hasSchema) {
  const placeholder = "Paste rows here, or drop a file";
  const text = h("textarea", { rows: 4, class: "rows-text", spellcheck: "false", wrap: "off", placeholder });
  const picker = filePicker("Table file", {}, () => text.focus());
  const pick = button("Choose a file…", picker.choose, "small");
  const [settings, shown] = [tableSettings(), div("stack close")];
  picker.input.addEventListener("change", () => (text.hidden = pick.hidden = picker.files().length > 0));
  text.addEventListener("paste", (event) => {
    const pasted = event.clipboardData?.getData("text/plain") ?? "";
    if (pasted.length <= MAX_PASTED) return;
    event.preventDefault();
    picker.give([new File([pasted], "pasted.txt")]);
  });

  /** @type {{table: Table, rows: Promise<Rows | undefined>, stop: AbortController} | undefined} */
  let last;

  /** @type {(table: Table, signal: AbortSignal) => Promise<Rows | undefined>} */
  async function show(table, signal) {
    shown.ariaBusy = "true";
    if (typeof table.body === "string") await new Promise((wake) => setTimeout(wake, TYPING_MILLISECONDS));
    let rows;
    try {
      return (rows = await previewRows(target, table, signal));
    } finally {
      if (!signal.aborted) {
        shown.ariaBusy = null;
        fill(shown, rows && reading(rows, target.signature));
      }
    }
  }

  async function read() {
    const file = picker.files().at(0);
    const body = file ? await copyOf(file) : text.value;
    const start = typeof body === "string" ? body : await body.slice(0, 1 << 20).text();
    const format = (body instanceof File && typeOfFile(body)) || typeOfText(start);
    const isEmpty = typeof body === "string" && !body.trim();
    settings.show(isEmpty ? undefined : format);
    const table = {
      body,
      type: tableType(format + settings.parameters(format), target.signature, hasSchema),
    };
    if (last?.table.body !== body || last.table.type !== table.type) {
      last?.stop.abort();
      const stop = new AbortController();
      last = { table, stop, rows: isEmpty ? Promise.resolve(void fill(shown)) : show(table, stop.signal) };
    }
    if (isEmpty) throw new Error("Table: Paste rows, or choose a file.");
    const own = last;
    const rows = await own.rows.catch((error) => {
      throw new Error(`${body instanceof File ? body.name : "Table"}: ${messageOf(error)}`);
    });
    // The server was busy or away, so it is asked again next time.
    if (!rows && own === last) last = undefined;
    return { ...table, rows };
  }

  const box = field("Table", "CSV, JSON or Parquet", text, picker.chosen, picker.input);
  box.querySelector(".label")?.append(pick);
  return {
    element: div("stack close", box, settings.element, shown),
    read,
    take: (files) => picker.give(files.slice(0, 1)),
    view: ({ json }, { rows }) => answersView(json, rows, target),
  };
}

/** @type {(rows: Rows, signature: Signature) => HTMLElement[]} What the server made of a table. */
function reading(rows, { max_rows }) {
  const [shape, ...others] = rows.shapes;
  const isReshaped = shape && !others.length && (shape.length > 2 || shape[0] !== rows.count);
  const read = `Read as ${counted(rows.count, "row")}${isReshaped ? `, in the shape ${spelled(shape)}` : ""}`;
  const limit = `the model takes at most ${counted(max_rows ?? 0, "row")} at a time, and \`infermux score\` takes any number`;
  const notes = max_rows !== null && shape?.[0] > max_rows ? [...rows.notes, limit] : rows.notes;
  return [span("quiet", read), ...firstRows({ ...rows, notes })];
}

/** Controls for what the server cannot always tell from a file. */
function tableSettings() {
  const menus = Object.entries(MENUS).map(([label, { key, values }]) => {
    const element = select(label, [`${label}: detect`, ...Object.keys(values)]);
    const value = () => Object.values(values)[element.selectedIndex - 1];
    return { element, parameter: () => (value() ? `; ${key}=${value()}` : "") };
  });
  const columns = h("input", {
    type: "text",
    "aria-label": "Columns",
    placeholder: "Columns: detect",
    title: "Your headings for the model's columns, in its order, with commas between them",
    spellcheck: "false",
  });
  const element = div(
    "table-settings",
    menus.map((it) => it.element),
    columns,
  );
  element.hidden = true;

  /** @param {string | undefined} format */
  function show(format) {
    element.hidden = !format || format === JSON_ROWS;
    for (const menu of menus) menu.element.hidden = format !== CSV;
  }

  /** @param {string} format */
  function parameters(format) {
    if (element.hidden) return "";
    if (/[";]/.test(columns.value)) throw new Error("Columns: Put commas between the names, and no quotes.");
    const stated = format === CSV ? menus.map((it) => it.parameter()).join("") : "";
    return columns.value.trim() ? `${stated}; columns="${columns.value.trim()}"` : stated;
  }
  return { element, show, parameters };
}
