// A trial's stages in a row, with how far the candidate has come in each.

import { div, h, span } from "../shared/dom.js";
import { track } from "../shared/parts.js";
import { whole } from "./words.js";

/** @param {string} stage */
export const stageTitle = (stage) => (stage === "shadow" ? "Shadow" : `Canary ${stage}`);

/** @param {Rollout} rollout */
export function stageList({ state, stages, stage, settings, awaits_promotion }) {
  const last = stages.findLastIndex((it) => it.evidence);
  const items = stages.map(({ stage: name, evidence }, index) => {
    const answered = evidence ? evidence.candidate.requests - evidence.candidate.errors : 0;
    const present = stage ? (awaits_promotion ? "passed" : "now") : state;
    const word = index < last ? "passed" : index === last ? present : stage ? "to come" : "not reached";
    const tone = { passed: "promoted", now: "canary" }[word] ?? word;
    return h(
      "li",
      { "data-state": tone, "aria-current": Boolean(stage) && index === last && "step" },
      div("foot", h("b", {}, stageTitle(name)), span("word", word)),
      track(index < last ? 1 : answered / settings.requests),
      span("quiet", evidence ? `${whole(answered)} answered, of ${whole(settings.requests)} needed` : ""),
    );
  });
  return h("ol", { class: "stages", "aria-label": "Stages" }, items);
}
