// The tensors in an answer, whichever API spelt them.

import { member, textOf } from "../shared/json.js";

/** @type {(tensor: Json, specs: TensorSpec[]) => Output} One of KServe V2's `outputs`. */
export function kserveOutput(tensor, specs) {
  const [name, datatype] = ["name", "datatype"].map((key) => textOf(member(tensor, key) ?? ""));
  const [dims, values] = ["shape", "data"].map((key) => [member(tensor, key) ?? []].flat());
  const labels = specs.find((spec) => spec.name === name)?.labels ?? [];
  return { name, datatype, shape: dims.map(Number), values, labels };
}

/** @type {(json: Json | undefined, specs: TensorSpec[]) => Output[]} */
export function outputsOf(json, specs) {
  const [tensors, rows] = [member(json, "outputs"), member(json, "predictions")];
  if (Array.isArray(tensors)) return tensors.map((tensor) => kserveOutput(tensor, specs));
  if (!Array.isArray(rows)) return [];
  // TensorFlow Serving names the outputs only if there are several.
  const given = specs.length === 1 ? specs : specs.filter(({ name }) => member(rows[0], name) !== undefined);
  return given.map(({ name, datatype, labels }) => {
    const whole = specs.length === 1 ? rows : rows.map((row) => member(row, name) ?? "null");
    const shape = [];
    for (let inner = /** @type {Json} */ (whole); Array.isArray(inner); inner = inner[0])
      shape.push(inner.length);
    const values = /** @type {Json[]} */ (/** @type {unknown[]} */ (whole).flat(32));
    return { name, datatype, shape, values, labels };
  });
}

/** @type {(outputs: Output[], count: number) => boolean} */
export const haveRows = (outputs, count) =>
  outputs.length > 0 && outputs.every((it) => it.shape[0] === count);

/** @type {(output: Output, index: number) => Output} */
export function rowOf(output, index) {
  const width = output.values.length / output.shape[0];
  const values = output.values.slice(index * width, (index + 1) * width);
  return { ...output, shape: output.shape.slice(1), values };
}

/** @type {(scores: Json[]) => number[]} The indexes from the highest score down, with NaN last. */
export function ranked(scores) {
  const numbers = scores.map((score) => (Number.isNaN(Number(score)) ? -Infinity : Number(score)));
  return [...numbers.keys()].sort((one, other) => numbers[other] - numbers[one] || one - other);
}
