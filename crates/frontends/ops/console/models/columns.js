// A table model's columns.

import { h, span } from "../shared/dom.js";
import { card, row, table } from "../shared/parts.js";

const MAX_SHOWN_CATEGORIES = 12;
const MISSING = { nan: "NaN", none: "None", na: "pd.NA", refused: "refused" };
const SOURCES = { model: "the model", mlflow: "MLflow", config: "config.pbtxt", settings: "settings" };

/** @param {Column[]} columns */
export function columnsCard(columns) {
  const lines = columns.map((column, place) => {
    const name = [span("name", column.name ?? `x${place}`), column.optional && span("quiet", " optional")];
    const source = span("quiet", SOURCES[column.source ?? "model"]);
    return column.unread
      ? row(name, span("quiet", "any: the model does not read it"), "", source)
      : row(name, [column.type, categories(column)], missing(column), source);
  });
  const element = card("Columns", table(["Name", "Type", "If missing", "From"], h("tbody", {}, lines)));
  element.classList.add("tensors");
  return element;
}

/** @param {Column} column */
function categories({ categories: all = [], ordered }) {
  const more = all.length - MAX_SHOWN_CATEGORIES;
  const listed = all.slice(0, MAX_SHOWN_CATEGORIES).join(ordered ? " < " : ", ");
  return all.length > 0 && span("quiet", ` ${listed}${more > 0 ? ` and ${more} more` : ""}`);
}

/** @param {Column} column */
function missing({ missing: given = "nan", missing_values: values = [] }) {
  const others = values.map((value) => JSON.stringify(value)).join(", ");
  return [MISSING[given], values.length > 0 && span("quiet", ` also for ${others}`)];
}
