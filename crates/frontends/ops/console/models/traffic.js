// Turns the server's counters into the four live charts. The server keeps no history for them.

import { div } from "../shared/dom.js";
import { amount, duration, sum } from "../shared/format.js";
import { createChart } from "./chart.js";
import { createMeter } from "./meter.js";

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

/** @param {string} since Labels the averages that stand in while there are no requests. */
export function createTraffic(since) {
  const rate = createChart("Requests per second", Object.keys(OUTCOMES), amount, { stacked: true });
  const latency = createChart("Latency", ["mean", "estimated p99"], duration);
  const batch = createChart("Batch size", ["mean rows"], amount);
  const stages = createChart("Time by stage", STAGES, duration, { stacked: true });
  const charts = [rate, latency, batch, stages];
  const meter = createMeter(counters);

  return {
    element: div(
      "charts dated",
      charts.map((it) => it.element),
    ),
    /** @param {Traffic} traffic */
    add(traffic) {
      const rates = meter.read(traffic);
      const [recent, overall] = [rates && averages(rates, traffic), averages(counters(traffic), traffic)];
      /** @type {(values: number[] | undefined) => import("./chart.js").StandIn} */
      const standIn = (values) => ({
        values,
        caption: values ? since : overall ? "no data" : "no answers yet",
      });
      rate.add(rates?.requests, { caption: "measuring" });
      latency.add(recent?.latency, standIn(overall?.latency));
      batch.add(recent?.batch, standIn(overall?.batch));
      stages.add(recent?.stages, standIn(overall?.stages));
    },
    lose() {
      meter.reset();
      for (const chart of charts) chart.add(undefined, { caption: "no data" });
    },
  };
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
