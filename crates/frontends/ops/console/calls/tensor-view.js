// One output of an answer: scores as bars, text as text, and the rest as lists.

import { div, h, span } from "../shared/dom.js";
import { counted, spelled, sum } from "../shared/format.js";
import { nest, print, textOf } from "../shared/json.js";
import { code, folded, track } from "../shared/parts.js";
import { kserveOutput, ranked } from "./outputs.js";

const MAX_VALUES = 512;
const MAX_BARS = 5;
/** A longer list of floats cannot be read, so its highest come first. */
const MAX_PLAIN_FLOATS = 100;

/** @type {(tensor: Json, specs: TensorSpec[]) => HTMLElement} */
export const tensorView = (tensor, specs) => outputView(kserveOutput(tensor, specs));

/**
 * @param {Output} output
 * @param {boolean} mayBeScores Whether any list of numbers is likely to hold a score for each class.
 */
export function outputView({ name, datatype, shape, values, labels }, mayBeScores = false) {
  const about = span("quiet", `${datatype} ${spelled(shape)}`);
  const heading = div("label", span("name", name), about);
  function list() {
    const shown = values.slice(0, MAX_VALUES);
    const rest = values.length > MAX_VALUES && `\n… and ${counted(values.length - MAX_VALUES, "more value")}`;
    const text =
      datatype === "BYTES" ? shown.map(textOf).join("\n") : print(rest ? shown : nest(values, shape));
    return code([text, rest]);
  }

  const isFloat = /^(FP|BF)/.test(datatype);
  // A quantised classifier's scores are bytes.
  const isNumber = isFloat || (mayBeScores && /INT8$/.test(datatype));
  // A column has a value for each row, and not for each class.
  const isList = shape.includes(values.length) && !(shape.length === 2 && shape[1] === 1);
  const scores = isNumber && values.length > 1 && isList ? values.map(Number) : [];
  if (!scores.length || !scores.every(Number.isFinite)) return div("field", heading, list());
  const areShares = scores.every((score) => score >= 0) && Math.abs(sum(scores) - 1) < 1e-3;
  const areKnown = areShares || labels.length > 0;
  if (!areKnown && !mayBeScores && scores.length <= MAX_PLAIN_FLOATS) return div("field", heading, list());
  if (scores.length > MAX_BARS) about.append(` · the highest ${MAX_BARS}`);
  return div("field", heading, bars(values, labels, isFloat), !areKnown && folded("In order of index", list));
}

/** @type {(scores: Json[], labels: string[], isFloat: boolean) => HTMLElement} */
function bars(scores, labels, isFloat) {
  const highest = ranked(scores).slice(0, MAX_BARS);
  const lines = highest.flatMap((index) => {
    const score = Number(scores[index]);
    return [
      span("name", labels[index] || `index ${index}`),
      track(score / Math.max(1, Number(scores[highest[0]]))),
      h("code", {}, score.toFixed(isFloat ? 4 : 0)),
    ];
  });
  return div("bars", lines);
}
