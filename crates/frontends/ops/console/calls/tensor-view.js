// One output of a KServe V2 answer: scores as bars, text as text, and the rest as lists.

import { div, h, span } from "../shared/dom.js";
import { counted, spelled, sum } from "../shared/format.js";
import { member, nest, print, textOf } from "../shared/json.js";
import { code } from "../shared/parts.js";

const MAX_VALUES = 512;
const MAX_BARS = 5;

/** @type {(tensor: Json, specs: TensorSpec[]) => HTMLElement} */
export function tensorView(tensor, specs) {
  const [name, datatype] = ["name", "datatype"].map((key) => textOf(member(tensor, key) ?? ""));
  const [dims, values] = ["shape", "data"].map((key) => [member(tensor, key) ?? []].flat());
  const shape = dims.map(Number);
  const labels = specs.find((spec) => spec.name === name)?.labels ?? [];
  const heading = div("label", span("name", name), span("quiet", `${datatype} ${spelled(shape)}`));

  const scores = values.length > 1 && values.length === shape.at(-1) ? values.map(Number) : [];
  const areShares = scores.every((score) => score >= 0) && Math.abs(sum(scores) - 1) < 1e-3;
  if (
    datatype.includes("FP") &&
    scores.every(Number.isFinite) &&
    (areShares || (scores.length && labels.length))
  ) {
    return div("field", heading, bars(scores, labels));
  }
  const shown = values.slice(0, MAX_VALUES);
  const rest = values.length > MAX_VALUES && `\n… and ${counted(values.length - MAX_VALUES, "more value")}`;
  const text =
    datatype === "BYTES" ? shown.map(textOf).join("\n") : print(rest ? shown : nest(values, shape));
  return div("field", heading, code([text, rest]));
}

/** @type {(scores: number[], labels: string[]) => HTMLElement} */
function bars(scores, labels) {
  const highest = [...scores.entries()].sort(([, a], [, b]) => b - a).slice(0, MAX_BARS);
  const lines = highest.flatMap(([index, score]) => {
    const bar = span("bar");
    bar.style.width = `${Math.max(0, (100 * score) / Math.max(1, highest[0][1]))}%`;
    return [
      span("name", labels[index] ?? `index ${index}`),
      span("track", bar),
      h("code", {}, score.toFixed(4)),
    ];
  });
  return div("bars", lines);
}
