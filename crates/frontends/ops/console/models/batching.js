// Why batches are the size that they are: the server's sentence, its cost curve and the sizes so far.

import { shellWord } from "../calls/snippets.js";
import { div, fill, h, setText, svg } from "../shared/dom.js";
import { duration, size, sum } from "../shared/format.js";
import { card, code, setProse } from "../shared/parts.js";
import { ROOT } from "../shared/server.js";

const [WIDTH, TOP, BASE] = [240, 22, 92];
/** Beyond this many, labels would touch, so only some are written. */
const MAX_LABELS = 5;

/**
 * @param {string} name
 * @param {Serving} serving
 * @param {boolean} isWholeModel Whether another version may be shown, while this one has run nothing.
 */
export function createBatching(name, { version, backend, signatures }, isWholeModel) {
  const [why, plots, setting] = [h("p", { class: "why" }), div("plots"), h("p", { class: "quiet" })];
  const canBench = backend !== "service" && !signatures[0]?.sequence && !signatures[0]?.streams;
  const advice = div(
    "stack close",
    h(
      "p",
      { class: "quiet" },
      "Requests share a batch only if they overlap. Send several at once to see it.",
    ),
    canBench && code(`infermux bench --url ${shellWord(ROOT)} --connections 32 -- ${shellWord(name)}`),
  );
  advice.hidden = true;
  const element = card("Batching", why, plots, advice, setting);
  element.classList.add("dated");
  return {
    element,
    /** @param {VersionPerformance[]} reports */
    update(reports) {
      const own = reports.find((it) => it.version === version);
      const runs = (/** @type {Traffic} */ it) => sum(it.batches.map(({ count }) => count));
      const [busiest] = reports.filter(runs).sort((a, b) => runs(b) - runs(a));
      const report = own && isWholeModel && !runs(own) ? (busiest ?? own) : own;
      if (!report) return;
      const { cost_curves, batches, batching } = report;
      const isOn = !batching.startsWith("off");
      setProse(why, (isWholeModel && reports.length > 1 ? `Version ${report.version}: ` : "") + report.why);
      const weight = (/** @type {CostCurve} */ curve) => sum(curve.points.map((point) => point.samples));
      const [usual] = cost_curves.filter((it) => it.points.length).sort((a, b) => weight(b) - weight(a));
      fill(plots, isOn && [usual && costCurve(usual), batches.length > 0 && sizes(batches)]);
      advice.hidden = !isOn || batches.some((it) => it.rows > 1);
      setText(setting, isOn ? `Setting: ${batching}` : "");
    },
  };
}

/** @param {CostCurve} curve */
function costCurve({ points, best_rows, row_bytes }) {
  const best = points.findLastIndex((point) => point.rows <= best_rows);
  const columns = layOut(points.map((point) => [point.rows, point.seconds_per_row]));
  const outline = columns.map(({ x, y }) => `${x} ${y}`).join("L");
  const marks = columns.flatMap(({ x, y, value }, index) => [
    svg("circle", { cx: x, cy: y, r: index === best ? 5 : 3, class: index === best ? "best" : "" }),
    (index === best || columns.length <= MAX_LABELS || (!index && best > 1)) &&
      svg("text", { x: x + 6, y: y - 10, class: "value" }, duration(value)),
  ]);
  const area = `M${columns[0].x} ${BASE}L${outline}V${BASE}Z`;
  const curve = [svg("path", { class: "area", d: area }), svg("path", { class: "line", d: `M${outline}` })];
  const words = columns.map(({ rows, value }) => `${duration(value)} at ${rows}`);
  return figure(`Cost of a ${size(row_bytes)} row, by batch size`, columns, words, [...curve, ...marks]);
}

/** @param {Traffic["batches"]} batches */
function sizes(batches) {
  const step = (/** @type {number} */ rows) => Math.ceil(Math.log2(Math.max(rows, 1)));
  const total = sum(batches.map((it) => it.rows * it.count)) || 1;
  const share = (/** @type {number} */ at) =>
    sum(batches.map((it) => (step(it.rows) === at ? it.rows * it.count : 0))) / total;
  const length = Math.max(3, ...batches.map((it) => step(it.rows))) + 1;
  const columns = layOut(Array.from({ length }, (_, at) => [2 ** at, share(at)]));
  const width = Math.min(28, WIDTH / length - 6);
  const percent = (/** @type {number} */ value) => `${Math.round(value * 100)}%`;
  const bars = columns.flatMap(({ x, y, value }) => [
    svg("rect", { x: x - width / 2, y, width, height: BASE - y, rx: 2 }),
    value >= 0.005 && svg("text", { x, y: y - 5, class: "value" }, percent(value)),
  ]);
  return figure(
    "Rows run since loading, by batch size",
    columns,
    columns.map((it) => `${percent(it.value)} up to ${it.rows}`),
    bars,
  );
}

/** @param {number[][]} points Pairs of a batch size and a value. */
function layOut(points) {
  const highest = Math.max(...points.map(([, value]) => value)) || 1;
  return points.map(([rows, value], index) => {
    return {
      rows,
      value,
      x: ((index + 0.5) * WIDTH) / points.length,
      y: BASE - (value / highest) * (BASE - TOP),
    };
  });
}

/** @type {(title: string, columns: ReturnType<typeof layOut>, words: string[], marks: (Node | false)[]) => HTMLElement} */
function figure(title, columns, words, marks) {
  const ticks = columns.map(({ x, rows }) => svg("text", { x, y: BASE + 14 }, `${rows}`));
  const attributes = { viewBox: `0 0 ${WIDTH} ${BASE + 18}`, role: "img", "aria-label": words.join(", ") };
  const axis = svg("path", { class: "axis", d: `M0 ${BASE}H${WIDTH}` });
  return h(
    "figure",
    { class: "series-0" },
    h("figcaption", {}, title),
    svg("svg", attributes, axis, marks, ticks),
  );
}
