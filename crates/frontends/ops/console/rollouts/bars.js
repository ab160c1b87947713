// Bars that set the two versions side by side. The stable one is always first, and each keeps its colour.

import { div, h, span, svg } from "../shared/dom.js";
import { counted, sum } from "../shared/format.js";
import { track } from "../shared/parts.js";
import { percent } from "./words.js";

export const SIDES = /** @type {const} */ (["stable", "candidate"]);

const [WIDTH, TOP, BASE] = [440, 14, 110];
const MAX_TICKS = 5;
const EDGE = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/**
 * @param {string[]} names
 * @param {(number | null)[]} values
 * @param {string[]} texts
 */
export function pair(names, values, texts, top = Math.max(...values.map(Number))) {
  const line = (/** @type {string} */ side, /** @type {number} */ at) =>
    div(
      side,
      div("foot", span("key", names[at]), " ", h("b", {}, texts[at])),
      track(Number(values[at]) / top),
    );
  return div("pair", SIDES.map(line));
}

/**
 * Each version's bars are shares of its own scores, since the two get unequal traffic.
 * @param {string} output
 * @param {string[]} names
 * @param {Bucket[][]} sides
 */
export function histogram(output, names, sides) {
  const all = sides.flat();
  const edges = edgesOver(Math.min(...all.map((it) => it.from)), Math.max(...all.map((it) => it.to)));
  const totals = sides.map((buckets) => sum(buckets.map((it) => it.count)));
  const slots = edges.slice(1).map((to, index) => ({
    range: `${EDGE.format(edges[index])} to ${EDGE.format(to)}`,
    shares: sides.map((it, at) => (it.find((bucket) => bucket.to === to)?.count ?? 0) / (totals[at] || 1)),
  }));
  const [top, step] = [Math.max(...slots.flatMap((it) => it.shares)), WIDTH / slots.length];
  const width = Math.min(step * 0.4, 28);
  const described = (/** @type {typeof slots[0]} */ { range, shares }) =>
    `${range}: ${shares.map((share, at) => `${percent(share)} of ${names[at]}`).join(", ")}`;

  const groups = slots.map((slot, index) => {
    const bars = slot.shares.map((share, at) => {
      const height = share && Math.max(1, (share / top) * (BASE - TOP));
      const x = (index + 0.5) * step + (at - 1) * width;
      return svg("rect", { class: SIDES[at], x, y: BASE - height, width, height, rx: 1.5 });
    });
    return svg("g", {}, svg("title", {}, described(slot)), bars);
  });
  const every = Math.ceil(slots.length / MAX_TICKS);
  const ticks = edges.map(
    (edge, index) => index % every === 0 && svg("text", { x: index * step, y: BASE + 15 }, EDGE.format(edge)),
  );
  const label = slots.filter((it) => sum(it.shares)).map(described);
  const plot = svg(
    "svg",
    { viewBox: `-12 0 ${WIDTH + 24} ${BASE + 20}`, role: "img", "aria-label": label.join("; ") },
    svg("path", { class: "top", d: `M0 ${TOP}H${WIDTH}` }),
    svg("text", { class: "end", x: WIDTH, y: TOP - 4 }, percent(top)),
    svg("path", { class: "axis", d: `M0 ${BASE}H${WIDTH}` }),
    groups,
    ticks,
  );
  const keys = SIDES.map((side, at) =>
    span(`key ${side}`, `${names[at]}: `, h("b", {}, counted(totals[at], "score"))),
  );
  return h("figure", {}, h("figcaption", { class: "name" }, output), plot, div("legend", keys));
}

/**
 * The server leaves out empty buckets. From -1 to 1 each is a twentieth wide, and beyond that they double.
 * @param {number} from
 * @param {number} to
 */
function edgesOver(from, to) {
  const edges = [from];
  for (let edge = from; edge < to; edges.push(edge))
    edge = edge < -1 ? edge / 2 : edge >= 1 ? edge * 2 : (Math.round(edge * 20) + 1) / 20;
  return edges;
}
