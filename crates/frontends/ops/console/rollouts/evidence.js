// What was seen of the two versions: their requests, errors, run times, agreement and scores.

import { div, h, span } from "../shared/dom.js";
import { counted, duration } from "../shared/format.js";
import { card, row, table } from "../shared/parts.js";
import { histogram, pair, SIDES } from "./bars.js";
import { percent, whole } from "./words.js";

/** @type {Record<string, string>} */
const METHODS = { equal: "equality", top_class: "top class" };

/** @param {number | null} difference The server gives none where no number can say. */
export const gap = (difference) => (difference === null ? "not a number" : `${+difference.toPrecision(3)}`);

/** @type {(title: string, ...children: import("../shared/dom.js").Child[]) => HTMLElement} */
const figureCard = (title, ...children) =>
  h("section", { class: "card chart", "aria-label": title }, h("h2", {}, title), children);

/** @param {number | null} millis */
const time = (millis) => (millis === null ? "–" : duration(millis / 1e3));

/** @param {string} text */
const note = (text) => h("p", { class: "quiet" }, text);

/** @type {(evidence: Evidence, names: string[], settings: Rollout["settings"], hasCopies: boolean) => HTMLElement[]} */
export function evidenceCards(evidence, names, settings, hasCopies) {
  const tallies = SIDES.map((side) => evidence[side]);
  const counts = tallies.map((it) => it.requests);
  const dropped = evidence.dropped_copies && `Copies dropped under load: ${whole(evidence.dropped_copies)}.`;
  const requests = figureCard(
    "Requests",
    pair(names, counts, counts.map(whole)),
    hasCopies && note(`In shadow, ${names[1]} gets copies, and no client sees its answers. ${dropped || ""}`),
  );

  const rates = tallies.map((it) => (it.requests ? it.errors / it.requests : null));
  const texts = rates.map((rate, at) =>
    rate === null ? "–" : `${percent(rate)} (${whole(tallies[at].errors)})`,
  );
  const doubtful = tallies.map((it, at) => `${whole(it.doubtful)} on ${names[at]}`).join(", ");
  const errors = figureCard(
    "Errors",
    pair(names, rates, texts, Math.max(settings.max_errors, ...rates.map(Number))),
    note(`Allowed: ${percent(settings.max_errors)} of requests more than ${names[0]}.`),
    tallies.some((it) => it.doubtful) && note(`Refused or given up on: ${doubtful}.`),
  );

  const p95 = tallies.map((it) => it.run_ms.p95);
  const latency = figureCard(
    "Run time, p95",
    pair(names, p95, p95.map(time)),
    note(`Allowed: ${settings.max_slowdown} times as long, or 0.5 ms longer.`),
  );

  const { agreement, compared } = evidence;
  const agreed = figureCard(
    "Agreement",
    div("figures", span("figure", agreement === null ? "–" : percent(agreement))),
    note(
      compared ? `Of ${counted(compared, "request")} compared.` : "Answers are compared in a shadow stage.",
    ),
    compared > 0 &&
      note(
        settings.min_agreement === null
          ? "It is only reported."
          : `Needed: ${percent(settings.min_agreement)}.`,
      ),
  );
  return [
    div("charts", requests, errors, latency, agreed),
    div("beside", scores(evidence, names), div("stack", runTimes(tallies, names), outputs(evidence))),
  ];
}

/** @type {(evidence: Evidence, names: string[]) => HTMLElement | false} */
function scores(evidence, names) {
  const sides = SIDES.map((side) => new Map(Object.entries(evidence[side].scores)));
  const plots = [...new Set(sides.flatMap((it) => [...it.keys()]))].flatMap((output) => {
    const buckets = sides.map((it) => it.get(output) ?? []);
    return buckets.flat().length ? [histogram(output, names, buckets)] : [];
  });
  return plots.length > 0 && card("Scores", div("histograms", plots));
}

/** @type {(tallies: Tally[], names: string[]) => HTMLElement} */
function runTimes(tallies, names) {
  const rows = tallies.map(({ run_ms: { p50, p95, p99 } }, at) =>
    row(span(`key ${SIDES[at]}`, names[at]), ...[p50, p95, p99].map(time)),
  );
  const about = note("Of each batch, without its wait in the queue. Estimated from buckets.");
  return card("Run times", table(["Version", "p50", "p95", "p99"], h("tbody", {}, rows)), about);
}

/** @param {Evidence} evidence */
function outputs({ outputs, compared }) {
  const rows = Object.entries(outputs).map(([name, { method, differing, largest_difference }]) =>
    row(
      span("name", name),
      METHODS[method] ?? method,
      `${whole(differing)} of ${whole(compared)}`,
      differing ? gap(largest_difference) : "–",
    ),
  );
  const headings = ["Output", "Compared by", "Differed", "Largest"];
  return rows.length > 0 && card("Outputs", table(headings, h("tbody", {}, rows)));
}
