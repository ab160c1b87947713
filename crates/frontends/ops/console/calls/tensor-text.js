// Reads what a person types or pastes for a tensor, and works out its shape.

import { counted, product, spelled } from "../shared/format.js";
import { nest, parse, print, quoted, tryParse } from "../shared/json.js";
import { messageOf } from "../shared/parts.js";

/** A larger example is shown as the one value that fills it. */
const MAX_SPELLED = 256;
const JSON_NUMBER = /^(-?((0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?|Infinity)|NaN)$/;

/** @typedef {{shape: number[], values: string[]}} Values */

/** @param {Values} example */
const repeated = ({ shape, values }) =>
  Array.from({ length: product(shape) }, (_, at) => values[at % values.length]);

/** @param {TensorSpec} spec */
export function exampleText({ example, datatype, shape }) {
  if (!example || example.values[0]?.startsWith("{")) return "";
  const count = product(example.shape);
  if (count > MAX_SPELLED && example.values.length === 1 && datatype !== "BYTES") return example.values[0];
  if (datatype === "BYTES" && count === 1 && (shape || example.shape.length === 1))
    return JSON.parse(example.values[0]);
  return print(nest(repeated(example), example.shape));
}

/**
 * @param {string} text Lists in lists, or numbers with spaces between them, or a string on each line.
 * @param {TensorSpec} spec
 * @returns {Values & {note: string}}
 */
export function readTensor(text, spec) {
  const given = spec.datatype === "BYTES" ? readStrings(text) : readNumbers(text, spec);
  if (given.values.length === 1 && spec.example && spec.datatype !== "BYTES" && !text.includes("[")) {
    const { shape } = spec.example;
    const note = product(shape) > 1 ? `every value is ${given.values[0]}` : "";
    return { shape, values: repeated({ shape, values: given.values }), note };
  }
  const shape = fit(given.shape, spec);
  const isAdded =
    spec.has_rows && shape.length > given.shape.length && shape[0] === 1 && given.values.length > 1;
  return { shape, values: given.values, note: isAdded ? "the batch dimension was added" : "" };
}

/**
 * The shape that the model takes for values laid out as `given`.
 * @param {number[]} given
 * @param {TensorSpec} spec
 */
export function fit(given, { shape: dims, has_rows, datatype }) {
  if (!dims) return given;
  const accepts = (/** @type {number[]} */ shape) =>
    shape.length === dims.length && dims.every((dim, axis) => dim < 0 || dim === shape[axis]);
  const found = [given, [1, ...given]].find(accepts);
  if (found) return found;

  // A plain list may fill any shape, and a table may hold a flattened row on each line.
  const [count, fixed] = [product(given), product(dims.filter((dim) => dim >= 0))];
  const isFlat = given.length === 1 || (given.length === 2 && [1, fixed].includes(given[1]));
  const free = datatype === "BYTES" ? dims.indexOf(-1) : dims.lastIndexOf(-1);
  if (isFlat && (free < 0 ? count === fixed : count % fixed === 0)) {
    return dims.map((dim, axis) => (axis === free ? count / fixed : Math.abs(dim)));
  }
  const wanted = dims.map((dim, axis) => (has_rows && !axis ? "batch" : dim < 0 ? "any" : dim)).join(", ");
  throw new Error(
    `The model takes [${wanted}], and this is ${counted(count, "value")} as ${spelled(given)}.`,
  );
}

/** @type {(text: string) => Values} */
function readStrings(text) {
  const json = tryParse(text);
  const isString = (/** @type {unknown} */ item) => typeof item === "string" && item.startsWith('"');
  if (Array.isArray(json) && /** @type {unknown[]} */ (json).flat(32).every(isString)) return flatten(json);
  const values = text
    .replace(/\r?\n$/, "")
    .split(/\r?\n/)
    .map(quoted);
  return { shape: [values.length], values };
}

/** @type {(text: string, spec: TensorSpec) => Values} */
function readNumbers(text, { datatype, shape: dims }) {
  if (!text.trim()) throw new Error("It needs a value.");
  if (/^\s*\[/.test(text)) return flatten(parse(text), (value) => literal(value, datatype));
  // A bare comma may be a decimal mark, so it separates only the values of exactly one row.
  const width = product(dims?.filter((dim) => dim >= 0) ?? []);
  const isOneRow = /^\s*\S+\s*$/.test(text) && text.split(",").length === width;
  const lines = text
    .split(/\r\n?|\n/)
    .flatMap((line, index) =>
      line.trim() ? { number: index + 1, cells: line.trim().split(isOneRow ? "," : /,? +/) } : [],
    );
  const [first] = lines;
  const values = lines.flatMap(({ number, cells }) => {
    const read = within(`Line ${number}`, () => cells.map((cell) => literal(cell, datatype)));
    if (cells.length === first.cells.length) return read;
    const wanted = `line ${first.number} has ${first.cells.length}`;
    throw new Error(`Line ${number} has ${counted(cells.length, "value")}, where ${wanted}.`);
  });
  return { shape: lines.length > 1 ? [lines.length, first.cells.length] : [values.length], values };
}

/** @type {<T>(place: string, read: () => T) => T} */
function within(place, read) {
  try {
    return read();
  } catch (error) {
    throw new Error(`${place}: ${messageOf(error)}`);
  }
}

/** @type {(json: Json, read?: (value: string) => string) => Values} */
function flatten(json, read = String) {
  const shape = /** @type {number[]} */ ([]);
  for (let inner = json; Array.isArray(inner); inner = inner[0]) shape.push(inner.length);
  const values = /** @type {string[]} */ ([]);
  /** @type {(item: Json, axis: number) => void} */
  const visit = (item, axis) => {
    if (item instanceof Map) throw new Error("It is an object, and not a list or a value.");
    if (typeof item === "string" && axis === shape.length) return void values.push(read(item));
    const spell = (/** @type {number | undefined} */ length) =>
      length === undefined ? "one value" : `a list of ${length}`;
    if (typeof item === "string" || item.length !== shape[axis]) {
      const own = spell(typeof item === "string" ? undefined : item.length);
      throw new Error(`It is ${own}, where the first is ${spell(shape[axis])}.`);
    }
    const noun = axis + 1 === shape.length ? "Value" : "Row";
    item.forEach((inner, index) => within(`${noun} ${index + 1}`, () => visit(inner, axis + 1)));
  };
  visit(json, 0);
  return { shape, values };
}

/** @type {(text: string, datatype: string) => string} */
function literal(text, datatype) {
  const wanted = `a value of ${datatype}`;
  if (datatype === "BOOL") {
    if (/^(true|false|0|1)$/i.test(text)) return `${/^(true|1)$/i.test(text)}`;
  } else if (!datatype.includes("INT")) {
    return numberLiteral(text, wanted);
  } else if (/^[+-]?\d+(\.0*)?$/.test(text)) {
    return `${BigInt(text.split(".")[0])}`;
  }
  throw unfit(text, wanted);
}

/** @type {(text: string, wanted: string) => string} A typed number, as JSON spells it. */
export function numberLiteral(text, wanted) {
  if (JSON_NUMBER.test(text)) return text;
  if (text && Number.isFinite(Number(text))) return `${Number(text)}`;
  throw unfit(text, wanted);
}

/** @type {(text: string, wanted: string) => Error} */
const unfit = (text, wanted) => new Error(`${quoted(text.slice(0, 40))} is not ${wanted}.`);
