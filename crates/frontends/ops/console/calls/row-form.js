// One row of a table model, with a control for each column.

import { div, h } from "../shared/dom.js";
import { fromValue, print, quoted, textOf } from "../shared/json.js";
import { field, messageOf, select } from "../shared/parts.js";
import { numberLiteral } from "./tensor-text.js";

const MISSING = "(missing)";

/**
 * @param {Signature} signature
 * @param {Column[]} columns
 * @returns {Form<Table>}
 */
export function rowForm({ inputs }, columns) {
  const cells = columns.map((column, place) => {
    const name = column.name ?? `x${place}`;
    const own = inputs.find((it) => it.name === name);
    const example = own ? own.example?.values[0] : inputs[0].example?.values[place];
    return column.unread ? undefined : { name, ...cellForm(name, column, example) };
  });
  const shown = cells.flatMap((cell) => cell ?? []);

  async function read() {
    const values = new Map(shown.map((cell) => [cell.name, cell.read()]));
    const record = new Map([...values].flatMap(([name, value]) => (value ? [[name, value]] : [])));
    const row = columns[0].name ? record : cells.map((cell) => (cell && values.get(cell.name)) ?? "null");
    const spelt = [...values].map(([name, value = "null"]) => {
      return { name, is_read: true, cells: [value === "null" ? null : textOf(value)] };
    });
    const rows = { count: 1, shapes: [], columns: spelt, notes: [] };
    return { body: print([row]), type: "application/json", rows };
  }
  return {
    element: div(
      "row",
      shown.map((it) => it.element),
    ),
    read,
  };
}

/**
 * It reads as a JSON literal, or as nothing if the column is to be left out.
 * @type {(name: string, column: Column, example: string | undefined) => {element: HTMLElement, read(): string | undefined}}
 */
function cellForm(name, column, example) {
  const { type, optional, missing, missing_values = [] } = column;
  const mayBeEmpty = optional || missing !== "refused";
  const nothing = optional ? undefined : "null";
  const about = [type, optional && " · optional"];
  const options = type === "boolean" ? [true, false] : (column.categories ?? []);
  // The browser has rounded such a category, so it must be typed.
  const areExact = options.every((it) => typeof it !== "number" || Math.abs(it) <= Number.MAX_SAFE_INTEGER);
  if (options.length && areExact) {
    const menu = select(name, [...options.map(String), ...(mayBeEmpty ? [MISSING] : [])]);
    if (optional) menu.selectedIndex = options.length;
    const read = () =>
      menu.selectedIndex < options.length ? print(fromValue(options[menu.selectedIndex])) : nothing;
    return { element: field(name, about, menu), read };
  }

  const isNumber = ["number", "integer"].includes(type) || !areExact;
  const value = optional || !example ? "" : textOf(example);
  const box = h("input", { type: "text", value, spellcheck: "false", placeholder: mayBeEmpty && "missing" });
  function read() {
    const text = type === "text" ? box.value : box.value.trim();
    box.ariaInvalid = null;
    try {
      if (!text && mayBeEmpty) return nothing;
      if (!text && type !== "text") throw new Error("It needs a value.");
      return isNumber && !missing_values.includes(text) ? numberLiteral(text, "a number") : quoted(text);
    } catch (error) {
      box.ariaInvalid = "true";
      throw new Error(`${name}: ${messageOf(error)}`);
    }
  }
  return { element: field(name, about, box), read };
}
