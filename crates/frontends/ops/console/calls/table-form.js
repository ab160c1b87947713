// Tables are sent as the user gave them, and the server reads them.

import { div, h, setText, span } from "../shared/dom.js";
import { button, field, select } from "../shared/parts.js";

const CONTENT_TYPES = new Map([
  ["csv", "text/csv"],
  ["tsv", "text/csv"],
  ["jsonl", "application/jsonl"],
  ["ndjson", "application/jsonl"],
  ["parquet", "application/vnd.apache.parquet"],
]);
const HEADERS = {
  "Header: detect": "",
  "Has a header": "; header=present",
  "Has no header": "; header=absent",
};
const DECIMALS = {
  "Decimals: detect": "",
  "Decimal point": "; decimal=point",
  "Decimal comma": "; decimal=comma",
};

/** @param {File} file */
const typeOfFile = (file) => CONTENT_TYPES.get(file.name.split(".").pop()?.toLowerCase() ?? "");

/** @param {string} text */
const typeOfText = (text) => (/^\s*[[{]/.test(text) ? "application/json" : "text/csv");

/** @param {File} file */
export const isTableFile = (file) => Boolean(typeOfFile(file));

/**
 * Whether what was typed for a tensor of numbers is more than lists, or numbers with spaces between them.
 * @param {string} text
 */
export function isTableText(text) {
  if (/^\s*[[{]/.test(text)) return /[{"]|null/.test(text);
  const [first, ...rest] = text.trim().split(/[\r\n]+/);
  const hasHeading =
    rest.length > 0 && Number.isNaN(Number(first.split(" ")[0])) && !/^(true|false|nan)\b/i.test(first);
  return /[;\t|"]|,(?! )/.test(text) || (rest.length > 0 && text.includes(",")) || hasHeading;
}

/** Menus for what the server cannot always tell from a CSV file. They show once one is about to be sent. */
export function tableSettings() {
  const [header, decimal] = [
    select("Header", Object.keys(HEADERS)),
    select("Decimal mark", Object.keys(DECIMALS)),
  ];
  const element = div("actions", header, decimal);
  element.hidden = true;

  /** @type {(body: string | File) => Promise<Table>} */
  async function describe(body) {
    const type =
      typeof body === "string"
        ? typeOfText(body)
        : (typeOfFile(body) ?? typeOfText(await body.slice(0, 256).text()));
    element.hidden = type !== "text/csv";
    const stated =
      Object.values(HEADERS)[header.selectedIndex] + Object.values(DECIMALS)[decimal.selectedIndex];
    return { body, type: element.hidden ? type : type + stated };
  }
  return { element, describe };
}

/**
 * A box for all the columns of a model that has an input for each.
 * @returns {Form<string | File | undefined>}
 */
export function tableField() {
  const placeholder = "Paste CSV or JSON rows here, in place of the values below";
  const text = h("textarea", { rows: 1, spellcheck: "false", placeholder });
  const picker = h("input", { type: "file", hidden: true, "aria-label": "Table file" });
  const name = span("name");
  const clear = () => {
    picker.value = "";
    picker.dispatchEvent(new Event("change", { bubbles: true }));
  };
  const [pick, remove] = [
    button("Table file…", () => picker.click(), "small"),
    button("Remove", clear, "small"),
  ];
  remove.hidden = true;
  picker.addEventListener("change", () => {
    const file = picker.files?.[0];
    setText(name, file?.name ?? "");
    [text.hidden, remove.hidden] = [Boolean(file), !file];
  });
  return {
    element: field(
      "Table",
      "CSV, JSON or Parquet",
      text,
      div("foot", name, div("actions", remove, pick)),
      picker,
    ),
    read: async () => picker.files?.[0] ?? (text.value.trim() ? text.value : undefined),
  };
}
