// A model's inputs and outputs, with the dimension that counts rows made plain.

import { h, span } from "../shared/dom.js";
import { counted, spelled } from "../shared/format.js";
import { card, row, table } from "../shared/parts.js";

/** @type {(signature: Signature, serving: Serving) => HTMLElement} */
export function signatureCard(signature, { backend }) {
  /** @type {(kind: string) => (spec: TensorSpec) => HTMLElement} */
  const line = (kind) => (spec) =>
    row(
      span("quiet", kind),
      [span("name", spec.name), spec.optional && span("quiet", " optional")],
      spec.datatype,
      shape(spec),
    );
  const body = h("tbody", {}, signature.inputs.map(line("in")), signature.outputs.map(line("out")));
  const element = card(
    "Inputs and outputs",
    table(["", "Name", "Type", "Shape"], body),
    explanation(signature, backend),
  );
  element.classList.add("tensors");
  return element;
}

/** @param {TensorSpec} spec */
export function shape({ shape: dims, has_rows }) {
  if (!dims?.length) return span("quiet", dims ? "scalar" : "any shape");
  const chips = dims.map((dim, axis) =>
    has_rows && !axis
      ? span("dim batch", "batch")
      : dim < 0
        ? span("dim free", "any")
        : span("dim", `${dim}`),
  );
  return span(
    "shape",
    chips.flatMap((chip, axis) => [axis > 0 && " × ", chip]),
  );
}

/** @type {(signature: Signature, backend: string) => HTMLElement | undefined} */
function explanation({ inputs, max_rows, takes_photos }, backend) {
  if (takes_photos) return h("p", { class: "quiet" }, "Each element of the input is a photo's file.");
  if (backend === "service")
    return h("p", { class: "quiet" }, "As tensors, for KServe V2 and TensorFlow Serving's API.");
  if (!inputs.length) return undefined;
  const input = inputs.find((it) => it.has_rows && it.example);
  if (!input?.example) {
    const isBatched = inputs.some((it) => it.has_rows);
    const text = isBatched
      ? "The first dimension counts rows."
      : "There is no batch dimension: send these very shapes.";
    return h("p", { class: "quiet" }, text);
  }
  const [, ...one] = input.example.shape;
  return h(
    "p",
    { class: "callout" },
    h("b", {}, "Every request includes the batch dimension. "),
    "Send one ",
    span("name", input.name),
    " as ",
    h("code", {}, spelled([1, ...one])),
    one.length > 0 && [", not ", h("code", {}, spelled(one))],
    max_rows === null ? "." : `, and at most ${counted(max_rows, "row")} at a time.`,
    backend !== "tensorflow" && [" The ", h("code", {}, "dims"), " in config.pbtxt leave it out."],
  );
}
