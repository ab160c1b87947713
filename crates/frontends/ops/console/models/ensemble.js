// Draws an ensemble from left to right: inputs, steps in the order in which they can run, outputs.

import { div, svg } from "../shared/dom.js";
import { linkTo } from "../shared/shell.js";

const [WIDTH, HEIGHT, ACROSS, DOWN, ARC] = [124, 38, 228, 60, 44];

/** @typedef {{label: string, isStep: boolean, inputs: string[], outputs: string[], column: number, x: number, y: number}} Box */

/** @type {(steps: Step[], signature: Signature) => HTMLElement} */
export function ensembleGraph(steps, signature) {
  /** @type {(label: string, isStep: boolean, inputs: string[], outputs: string[]) => Box} */
  const box = (label, isStep, inputs, outputs) => ({ label, isStep, inputs, outputs, column: 0, x: 0, y: 0 });
  const ends = signature.outputs.map(({ name }) => box(name, false, [name], []));
  const boxes = [
    ...signature.inputs.map(({ name }) => box(name, false, [], [name])),
    ...steps.map((step) =>
      box(step.model_name, true, Object.values(step.input_map ?? {}), Object.values(step.output_map ?? {})),
    ),
    ...ends,
  ];
  const edges = boxes
    .flatMap((from) =>
      boxes.map((to) => ({ from, to, names: from.outputs.filter((it) => to.inputs.includes(it)) })),
    )
    .filter((edge) => edge.names.length);

  // The server refuses cycles, so as many passes as there are steps fix every column.
  for (let pass = 0; pass <= steps.length; pass++) {
    for (const { from, to } of edges) to.column = Math.max(to.column, from.column + 1);
  }
  const last = Math.max(...boxes.map((it) => it.column));
  for (const end of ends) end.column = last;
  const columns = Array.from({ length: last + 1 }, (_, column) => boxes.filter((it) => it.column === column));
  const tallest = Math.max(...columns.map((column) => column.length));
  const margin = edges.some(({ from, to }) => to.column - from.column > 1) ? ARC + 22 : HEIGHT;
  for (const column of columns) {
    column.forEach((it, index) => {
      [it.x, it.y] = [it.column * ACROSS + 2, margin + (index + (tallest - column.length) / 2) * DOWN];
    });
  }

  const tip = svg("path", { d: "M0 0L8 4L0 8z" });
  const arrow = svg(
    "marker",
    { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" },
    tip,
  );
  const size = { width: last * ACROSS + WIDTH + 4, height: margin + (tallest - 1) * DOWN + HEIGHT };
  return div(
    "scrolls",
    svg("svg", { class: "graph", ...size }, arrow, edges.map(drawEdge), boxes.map(drawBox)),
  );
}

/** @param {{from: Box, to: Box, names: string[]}} edge */
function drawEdge({ from, to, names }) {
  const [start, end] = [from.x + WIDTH, to.x];
  const middle = (start + end) / 2;
  // An edge that skips a column bends over the boxes between.
  const skips = to.column - from.column > 1;
  const y = skips ? Math.min(from.y, to.y) - ARC : (from.y + to.y) / 2;
  const bend = (ACROSS - WIDTH) / 2;
  const d = skips
    ? `M${start} ${from.y}c${bend} 0 ${bend} ${y - from.y} ${2 * bend} ${y - from.y}H${end - 2 * bend}` +
      `c${bend} 0 ${bend} ${to.y - y} ${2 * bend} ${to.y - y}`
    : `M${start} ${from.y}C${middle} ${from.y} ${middle} ${to.y} ${end} ${to.y}`;
  const label =
    from.isStep &&
    to.isStep &&
    svg("text", { x: middle, y: skips ? y - 7 : y + 16 }, cut(names.join(", "), 16));
  const path = svg("path", { d, "marker-end": "url(#arrow)" });
  return svg("g", { class: "edge" }, svg("title", {}, names.join(", ")), path, label);
}

/** @param {Box} box */
function drawBox({ label, isStep, x, y }) {
  const parts = [
    svg("title", {}, label),
    svg("rect", { x, y: y - HEIGHT / 2, width: WIDTH, height: HEIGHT, rx: isStep ? 8 : HEIGHT / 2 }),
    svg("text", { x: x + WIDTH / 2, y: y + 4 }, cut(label, 14)),
  ];
  if (!isStep) return svg("g", { class: "tensor" }, parts);
  return svg("a", { class: "step", href: linkTo("models", label), "aria-label": `Step ${label}` }, parts);
}

/** @type {(text: string, length: number) => string} */
const cut = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
