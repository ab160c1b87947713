// Turns the server's counters into the four live charts. The server keeps no history for them.

import { div } from "../shared/dom.js";
import { amount, duration, sum } from "../shared/format.js";
import { createChart } from "./chart.js";

const STAGES = ["decode", "queue", "run", "encode"];

/** The statuses of each outcome, from the first to before the second. */
const OUTCOMES = { succeeded: [0, 400], failed: [500, Infinity], refused: [400, 500] };

/** @param {Traffic} traffic */
const counters = ({ statuses, latency, stages, batches }) => ({
  requests: Object.values(OUTCOMES).map(([from, to]) =>
    sum(Object.entries(statuses).map(([status, count]) => (from <= +status && +status < to ? count : 0))),
  ),
  latency: [latency.seconds],
  buckets: latency.counts,
  stages: STAGES.map((stage) => stages[stage].seconds),
  batches: [sum(batches.map((it) => it.rows * it.count)), sum(batches.map((it) => it.count))],
});

/** @typedef {ReturnType<typeof counters>} Counters */

export function createTraffic() {
  const rate = createChart("Requests per second", Object.keys(OUTCOMES), amount, { stacked: true });
  const latency = createChart("Latency", ["mean", "p99"], duration);
  const batch = createChart("Batch size", ["mean rows"], amount);
  const stages = createChart("Time by stage", STAGES, duration, { stacked: true });

  /** @type {{counters: Counters, at: number} | undefined} */
  let last;
  return {
    element: div("charts", rate.element, latency.element, batch.element, stages.element),
    /** @param {Traffic} traffic */
    add(traffic) {
      const [now, at, before] = [counters(traffic), performance.now(), last];
      last = { counters: now, at };
      const change = before && difference(now, before.counters);
      const [recent, overall] = [change && averages(change, traffic), averages(now, traffic)];
      rate.add(
        change?.requests.map((count) => (count * 1e3) / (at - (before?.at ?? 0))),
        [0, 0, 0],
      );
      latency.add(recent?.latency, overall?.latency);
      batch.add(recent?.batch, overall?.batch);
      stages.add(recent?.stages, overall?.stages);
    },
  };
}

/**
 * Nothing, if a reload has set the counters back.
 * @param {Counters} now
 * @param {Counters} before
 */
function difference(now, before) {
  const change = { ...now };
  for (const key of /** @type {(keyof Counters)[]} */ (Object.keys(now))) {
    change[key] = now[key].map((value, index) => value - before[key][index]);
  }
  return Object.values(change)
    .flat()
    .some((value) => value < 0)
    ? undefined
    : change;
}

/**
 * @param {Counters} counted
 * @param {Traffic} traffic
 */
function averages({ latency, buckets, stages, batches: [rows, batches] }, traffic) {
  const succeeded = sum(buckets);
  if (!succeeded) return undefined;
  return {
    latency: [latency[0] / succeeded, quantile(0.99, buckets, traffic.latency.bounds)],
    batch: batches ? [rows / batches] : undefined,
    stages: stages.map((seconds) => seconds / succeeded),
  };
}

/**
 * Estimated within a bucket, as Prometheus does.
 * @type {(share: number, counts: number[], bounds: number[]) => number}
 */
function quantile(share, counts, bounds) {
  let rank = share * sum(counts);
  for (const [index, bound] of bounds.entries()) {
    const from = bounds[index - 1] ?? 0;
    if (rank <= counts[index]) return from + ((bound - from) * rank) / counts[index];
    rank -= counts[index];
  }
  return bounds[bounds.length - 1];
}
