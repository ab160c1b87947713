// Where a rollout stands, and why, in words.

import { counted } from "../shared/format.js";

const PERCENT = new Intl.NumberFormat("en", { style: "percent", maximumFractionDigits: 2 });
const DATE = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "long" });

/** @param {number} share Rounding never makes it none or all. */
export function percent(share) {
  if (share > 0 && share < 1e-4) return "<0.01%";
  return share < 1 && share > 1 - 1e-4 ? ">99.99%" : PERCENT.format(share);
}

/** @param {number} count */
export const whole = (count) => count.toLocaleString("en");

/** @param {string} time */
export const moment = (time) => DATE.format(new Date(time));

/** @param {number} seconds */
function period(seconds) {
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  const parts = [hours && `${hours} h`, minutes && `${minutes} min`];
  if (!hours && seconds % 60 >= 1) parts.push(`${Math.floor(seconds % 60)} s`);
  return parts.filter(Boolean).join(" ") || "0 s";
}

/**
 * A word for the pill, and a sentence.
 * @param {RolloutSummary} rollout
 * @param {ModelRow} model
 * @returns {[state: string, headline: string]}
 */
export function standing({ state, stable, candidate, undecided, stage, waits_for }, model) {
  if (undecided) {
    const it = `Version ${undecided.version}`;
    const hasFailed = model.failures.some(({ version }) => version === undecided.version);
    if (waits_for.includes("load"))
      return hasFailed ? ["paused", `${it} failed to load`] : ["loading", `${it} has not loaded yet`];
    if (waits_for.includes("problem")) return ["paused", `${it} is not being tried`];
    if (waits_for.includes("operator")) return ["passed", `${it} has passed, and waits to be promoted`];
    if (!stage) return ["loading", `${it} is about to be tried`];
    return [
      state,
      state === "shadow" ? `${it} runs on copies of requests` : `${it} answers ${stage} of requests`,
    ];
  }
  if (state === "promoted" || state === "rejected") return [state, `Version ${candidate} was ${state}`];
  return stable === null ? ["paused", "No version is stable"] : ["stable", "There is no candidate"];
}

/**
 * The sentences under the headline.
 * @param {Rollout} rollout
 */
export function reasons({ undecided, reason, problem, waits_for, settings, stages, stage_seconds }) {
  if (!undecided && reason) return [`${reason[0].toUpperCase()}${reason.slice(1)}.`];
  if (!undecided) return problem ? [] : ["The next version that arrives is tried."];
  const { candidate, compared = 0 } = stages.findLast((it) => it.evidence)?.evidence ?? {};
  const answered = candidate ? candidate.requests - candidate.errors : 0;
  const doubt = "The stage goes on until more requests confirm or clear that.";
  /** @type {Record<string, string>} */
  const sentences = {
    load: "Its trial goes on once it has loaded here.",
    problem: "It gets no requests from this server until the problem below is mended.",
    requests: `It has answered ${whole(answered)} of the ${counted(settings.requests, "request")} that this stage needs.`,
    comparisons: `${whole(compared)} of the ${counted(settings.requests, "answer")} that this stage needs have been compared.`,
    duration: `This stage has lasted ${period(stage_seconds ?? 0)} of its ${period(settings.duration_seconds)}.`,
    errors: `It may fail more requests than \`max_errors\` allows. ${doubt}`,
    agreement: "Its answers differ more than `min_agreement` allows.",
    latency: `It may be slower than \`max_slowdown\` allows. ${doubt}`,
    operator: "`promote` is manual, so it stays in its last stage until an operator decides.",
  };
  // While every answer is compared, the two counts are one.
  const isRepeat = (/** @type {string} */ it) => it === "comparisons" && compared === answered;
  return waits_for.filter((it) => !isRepeat(it)).map((it) => sentences[it]);
}
