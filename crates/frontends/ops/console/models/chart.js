// A small chart of recent samples, with its latest values in words.

import { div, fill, h, setText, span, svg } from "../shared/dom.js";
import { sum, timeOfDay } from "../shared/format.js";

/** The time that the chart spans, which grows with its samples. */
const [SHORTEST_MS, LONGEST_MS] = [20_000, 120_000];

/** @typedef {number[] | undefined} Sample One value for each series, or none for a moment with no requests. */
/** @typedef {{values?: number[], caption: string}} StandIn What is written while the latest sample is none. */

/**
 * @param {string} title
 * @param {string[]} series
 * @param {(value: number) => string} format
 */
export function createChart(title, series, format, { stacked = false } = {}) {
  /** @type {{at: number, values: Sample}[]} */
  let samples = [];
  /** @type {StandIn} */
  let standIn = { caption: "measuring" };
  /** @type {number | undefined} The pointer's distance from the right edge, from 0 to 1. */
  let pointer;

  const [headline, caption, scale] = [span("figure"), span("quiet"), span("scale")];
  const values = series.map(() => h("b"));
  const legend = series.map((name, index) => span(`key series-${index}`, `${name} `, values[index]));
  const plot = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" });
  const frame = h("div", { class: "plot", pointermove: point, pointerleave: point }, plot, scale);
  const times = [h("time"), h("time")];
  const figures = div("figures", headline, caption);
  const parts = [h("h2", {}, title), figures, frame, div("times", times), div("legend", legend)];
  const element = h("section", { class: "card chart", "aria-label": title, "data-series": series[1] }, parts);

  /** @param {PointerEvent} event */
  function point({ type, clientX }) {
    const { right, width } = frame.getBoundingClientRect();
    pointer = type === "pointermove" ? (right - clientX) / width : undefined;
    draw();
  }

  function draw() {
    const end = samples.at(-1)?.at ?? Date.now();
    const length = Math.max(SHORTEST_MS, end - (samples[0]?.at ?? end));
    const x = (/** @type {number} */ index) => 100 - ((end - samples[index].at) * 100) / length;
    const heights = samples.map(({ values: it }) =>
      stacked ? it?.map((_, upTo) => sum(it.slice(0, upTo + 1))) : it,
    );
    const top = roundedUp(Math.max(0, ...heights.flatMap((it) => it ?? [])));
    const y = (/** @type {number} */ value) => 100 - (top ? (value * 100) / top : 0);

    const shapes = series.map((_, which) => {
      const stretches = runs(heights).map((run) => {
        const upper = run.map(([index, it]) => `${x(index)} ${y(it[which])}`);
        const lower = run.map(([index, it]) => `${x(index)} ${y(stacked && which ? it[which - 1] : 0)}`);
        return {
          line: `M${upper[0]}L${upper.join("L")}`,
          area: `M${[...upper, ...lower.reverse()].join("L")}Z`,
        };
      });
      if (which && !samples.some((it) => it.values?.[which])) return undefined;
      const area =
        (stacked || !which) && svg("path", { class: "area", d: stretches.map((it) => it.area).join("") });
      const line = svg("path", { class: "line", d: stretches.map((it) => it.line).join("") });
      return svg("g", { class: `series-${which}` }, area, line);
    });
    const pointedAt = end - (pointer ?? 0) * length;
    const at = pointedAt < end ? samples.findIndex((it) => it.at >= pointedAt) : samples.length - 1;
    const isPointing = pointer !== undefined && at >= 0;
    fill(plot, shapes.reverse(), isPointing && svg("path", { class: "cursor", d: `M${x(at)} 0V100` }));
    [end - length, end].forEach((time, index) => setText(times[index], timeOfDay(time)));

    const sampled = samples[at]?.values;
    const shown = sampled ?? (isPointing ? undefined : standIn.values);
    setText(headline, shown ? format(stacked ? sum(shown) : shown[0]) : "–");
    setText(caption, isPointing ? `at ${timeOfDay(samples[at].at)}` : sampled ? "" : standIn.caption);
    setText(scale, top ? format(top) : "");
    values.forEach((value, index) => setText(value, shown ? format(shown[index]) : ""));
  }

  draw();
  return {
    element,
    /** @type {(sample: Sample, otherwise: StandIn) => void} */
    add(sample, otherwise) {
      const at = Date.now();
      const recent = samples.filter((it) => at - LONGEST_MS <= it.at && it.at <= at);
      samples = [...recent, { at, values: sample }];
      standIn = otherwise;
      draw();
    },
  };
}

/**
 * The stretches that have no gap, each sample with its index.
 * @param {Sample[]} samples
 */
function runs(samples) {
  /** @type {[number, number[]][][]} */
  const found = [];
  samples.forEach((sample, index) => {
    if (sample && !samples[index - 1]) found.push([]);
    if (sample) found[found.length - 1].push([index, sample]);
  });
  return found;
}

/**
 * A round number with some room above `value`.
 * @param {number} value
 */
function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return value && unit * ([1.5, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value * 1.2) ?? 15);
}
