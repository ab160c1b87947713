// Reads and prints JSON without turning its numbers into doubles. `JSON.parse` would round a
// 64-bit integer, and refuses the `NaN` and `Infinity` that tensors hold.

const TOKEN =
  /\s*("[^"\\]*(?:\\.[^"\\]*)*"|-?(?:\d+(?:\.\d+)?(?:[eE][+-]?\d+)?|Infinity)|NaN|true|false|null|[[\]{}:,])/y;
const WIDTH = 72;

/**
 * @param {string} text
 * @returns {Json}
 */
export function parse(text) {
  let position = 0;
  const fail = () => {
    const lines = text.slice(0, position + text.slice(position).search(/\S|$/)).split("\n");
    return new Error(
      `This is not JSON: see line ${lines.length}, column ${(lines.at(-1) ?? "").length + 1}.`,
    );
  };
  const next = () => {
    TOKEN.lastIndex = position;
    const match = TOKEN.exec(text);
    if (!match) throw fail();
    position = TOKEN.lastIndex;
    return match[1];
  };
  /** @type {(end: string, read: (first: string) => void) => void} */
  const items = (end, read) => {
    for (let token = next(), first = true; token !== end; token = next(), first = false) {
      if (!first && token !== ",") throw fail();
      read(first ? token : next());
    }
  };
  /** @type {(token: string) => Json} */
  const value = (token) => {
    if (token === "[") {
      const list = /** @type {Json[]} */ ([]);
      items("]", (first) => list.push(value(first)));
      return list;
    }
    if (token === "{") {
      const map = new Map();
      items("}", (key) => {
        if (!key.startsWith('"') || next() !== ":") throw fail();
        map.set(JSON.parse(key), value(next()));
      });
      return map;
    }
    if ("]}:,".includes(token)) throw fail();
    return token;
  };
  const result = value(next());
  if (text.slice(position).trim()) throw fail();
  return result;
}

/** @param {string} text */
export function tryParse(text) {
  try {
    return parse(text);
  } catch {
    return undefined;
  }
}

/**
 * Whatever fits stays on one line, and so does a list of plain values.
 * @param {Json} json
 * @param {(literal: string) => string} spell
 * @returns {string}
 */
export function print(json, spell = (literal) => literal, indent = "") {
  if (typeof json === "string") return spell(json);
  const inner = (/** @type {Json} */ item) => print(item, spell, `${indent}  `);
  const isList = Array.isArray(json);
  const items = isList ? json.map(inner) : [...json].map(([key, item]) => `${quoted(key)}: ${inner(item)}`);
  const [open, close] = isList ? "[]" : "{}";
  const line = items.join(", ");
  const isFlat = isList && json.every((item) => typeof item === "string");
  if (isFlat || (indent.length + line.length < WIDTH && !line.includes("\n"))) return open + line + close;
  return `${open}\n${items.map((item) => `${indent}  ${item}`).join(",\n")}\n${indent}${close}`;
}

/** @param {string} text */
export const quoted = (text) => JSON.stringify(text);

/** @param {unknown} value */
export const fromValue = (value) => parse(JSON.stringify(value));

/** @param {Record<string, Json | undefined>} fields Those without a value are left out. */
export const object = (fields) =>
  new Map(Object.entries(fields).flatMap(([key, value]) => (value === undefined ? [] : [[key, value]])));

/** @type {(json: Json | undefined, key: string) => Json | undefined} */
export const member = (json, key) => (json instanceof Map ? json.get(key) : undefined);

/**
 * What a string says, or any other value as it is written.
 * @param {Json} json
 * @returns {string}
 */
export const textOf = (json) =>
  typeof json === "string" && json.startsWith('"') ? JSON.parse(json) : print(json);

/**
 * Flat values as lists in lists.
 * @param {Json[]} values
 * @param {number[]} shape
 * @returns {Json}
 */
export function nest(values, shape) {
  if (!shape.length) return values[0];
  const step = values.length / shape[0];
  const part = (/** @type {number} */ index) => values.slice(index * step, (index + 1) * step);
  return shape.length === 1
    ? values
    : Array.from({ length: shape[0] }, (_, at) => nest(part(at), shape.slice(1)));
}
