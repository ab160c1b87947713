// A small chart of recent samples, with its latest values in words.

import { div, fill, h, setText, span, svg } from "../shared/dom.js";
import { sum } from "../shared/format.js";

const [FEWEST, MOST] = [20, 120];

/** @typedef {number[] | undefined} Sample One value for each series, or none for a moment with no requests. */

/**
 * @param {string} title
 * @param {string[]} series
 * @param {(value: number) => string} format
 */
export function createChart(title, series, format, { stacked = false } = {}) {
  /** @type {Sample[]} */
  let samples = [];
  /** @type {Sample} */
  let fallback;
  /** @type {number | undefined} The pointer's distance from the right edge, from 0 to 1. */
  let pointer;

  const [headline, caption, scale] = [span("figure"), span("quiet"), span("scale")];
  const values = series.map(() => h("b"));
  const legend = series.map((name, index) => span(`key series-${index}`, `${name} `, values[index]));
  const plot = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" });
  const frame = h("div", { class: "plot", pointermove: point, pointerleave: point }, plot, scale);
  const parts = [h("h2", {}, title), div("figures", headline, caption), frame, div("legend", legend)];
  const element = h("section", { class: "card chart", "aria-label": title, "data-series": series[1] }, parts);

  /** @param {PointerEvent} event */
  function point({ type, clientX }) {
    const { right, width } = frame.getBoundingClientRect();
    pointer = type === "pointermove" ? (right - clientX) / width : undefined;
    draw();
  }

  function draw() {
    const steps = Math.max(FEWEST, samples.length - 1);
    const x = (/** @type {number} */ index) => 100 - ((samples.length - 1 - index) * 100) / steps;
    const heights = samples.map((it) => (stacked ? it?.map((_, upTo) => sum(it.slice(0, upTo + 1))) : it));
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
      if (which && !samples.some((it) => it?.[which])) return undefined;
      const area =
        (stacked || !which) && svg("path", { class: "area", d: stretches.map((it) => it.area).join("") });
      const line = svg("path", { class: "line", d: stretches.map((it) => it.line).join("") });
      return svg("g", { class: `series-${which}` }, area, line);
    });
    const at = Math.max(0, samples.length - 1 - Math.round((pointer ?? 0) * steps));
    const cursor = pointer !== undefined && svg("path", { class: "cursor", d: `M${x(at)} 0V100` });
    fill(plot, shapes.reverse(), cursor);

    const shown = samples[at] ?? (pointer === undefined ? fallback : undefined);
    setText(headline, shown ? format(stacked ? sum(shown) : shown[0]) : "–");
    setText(caption, !shown ? "no requests" : !samples[at] && sum(shown) ? "since loading" : "");
    setText(scale, top ? format(top) : "");
    values.forEach((value, index) => setText(value, shown ? format(shown[index]) : ""));
  }

  draw();
  return {
    element,
    /** @type {(sample: Sample, whenIdle: Sample) => void} */
    add(sample, whenIdle) {
      samples = [...samples, sample].slice(-MOST);
      fallback = whenIdle;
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
