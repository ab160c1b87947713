// The view of one model's rollout: where it stands and why, the evidence, and an operator's verdict.

import { failureTitle } from "../models/versions.js";
import { div, fill, h, setText, span } from "../shared/dom.js";
import { choices, notFound, pill, problem, setProse } from "../shared/parts.js";
import { read } from "../shared/server.js";
import { linkTo } from "../shared/shell.js";
import { createDifferences } from "./differences.js";
import { evidenceCards } from "./evidence.js";
import { stageList, stageTitle } from "./stages.js";
import { createVerdict } from "./verdict.js";
import { moment, reasons, standing } from "./words.js";

const ALL = "All stages";

/**
 * Gives a function that rebuilds `parent` only if what it shows has changed, which keeps selections and focus.
 * @param {Element} parent
 * @returns {(shown: unknown, build: () => import("../shared/dom.js").Child | Node[]) => void}
 */
function rebuilder(parent) {
  let last = "";
  return (shown, build) => {
    const text = JSON.stringify([shown]);
    if (text !== last) fill(parent, build());
    last = text;
  };
}

/**
 * @param {string} name
 * @param {() => Promise<void>} refresh Reads the overview again, and passes it to `update`.
 * @returns {MainView}
 */
export function createRolloutView(name, refresh) {
  const [state, facts, headline] = [span(""), h("p", { class: "quiet facts" }), h("h2")];
  const [element, why, problems, stages, scope, figures] = Array.from({ length: 6 }, () => div("stack"));
  const [showPage, showState, showFacts, showWhy, showProblems, showStages, showScope, showFigures] = [
    element,
    state,
    facts,
    why,
    problems,
    stages,
    scope,
    figures,
  ].map(rebuilder);
  const [verdict, differences] = [
    createVerdict(name, () => measure().then(refresh)),
    createDifferences(name),
  ];
  const modelLink = () => h("a", { class: "name", href: linkTo("models", name) }, name);
  const title = div("title", h("h1", {}, "Rollout of ", modelLink()), state);
  const summary = h("section", { class: "card standing", "aria-label": "Status" }, headline, why);
  const coverage = span("quiet", "From all replicas, without requests that name a version");
  const trial = div("stack", stages, div("foot", scope, coverage), figures, differences.element);
  const body = div("stack rollout", summary, problems, trial);
  body.hidden = true;

  /** @type {ModelRow | undefined} */
  let model;
  /** @type {Rollout | undefined} */
  let rollout;
  let [isCurrent, chosen, asked, answered] = [false, ALL, 0, 0];

  /** @param {AbortSignal} [signal] */
  async function measure(signal) {
    if (!model?.rollout) return;
    const own = ++asked;
    const status = await read(`rollouts/${encodeURIComponent(name)}`, { tensors: "false" }, signal);
    // The reading after a verdict may have overtaken this one.
    if (own < answered) return;
    [answered, rollout, isCurrent] = [own, status, true];
    draw();
  }

  function draw() {
    if (!rollout || !model) return;
    const status = rollout;
    const [word, sentence] = standing(status, model);
    const shown = isCurrent ? word : "unknown";
    showState(shown, () => pill(shown));
    verdict.update(isCurrent ? status : undefined);
    body.hidden = false;
    body.toggleAttribute("data-lost", !isCurrent);
    summary.dataset.state = shown;
    setText(headline, isCurrent ? sentence : `When last seen: ${sentence}`);

    const { stable, undecided, decided, may_decide } = status;
    const about = [
      stable !== null && `Version ${stable} is stable`,
      !undecided && decided && `Decided ${moment(decided)}`,
      undecided && !may_decide && "Promote and Reject need an admin key",
    ];
    showFacts(about, () => about.flatMap((it) => (it ? [span("", it)] : [])));
    const sentences = reasons(status);
    showWhy(sentences, () => sentences.map(paragraph));
    const failures = model.failures.filter((it) => it.version === undecided?.version);
    showProblems([status.problem, failures], () => [
      ...(status.problem ? [problem("Problem", status.problem)] : []),
      ...failures.map((it) => problem(failureTitle(it), it.error)),
    ]);

    // Until a new candidate's trial begins, the evidence is that of the one before it.
    trial.hidden = !status.evidence || Boolean(undecided && !status.stage);
    drawTrial(status);
  }

  /** @param {Rollout} status */
  function drawTrial(status) {
    const names = [status.baseline, status.candidate].map((version) => `Version ${version}`);
    differences.update(status, names);
    showStages({ ...status, stage_seconds: 0 }, () => stageList(status));
    const begun = status.stages.filter((it) => it.evidence);
    const options = begun.length > 1 ? [ALL, ...new Set(begun.map((it) => stageTitle(it.stage)))] : [];
    if (!options.includes(chosen)) chosen = ALL;
    showScope(options, () => options.length > 0 && choices("Figures of", options, chosen, choose));

    const stage = begun.findLast((it) => stageTitle(it.stage) === chosen);
    const { evidence } = stage ?? status;
    const hasCopies = (stage ?? begun[0])?.stage === "shadow";
    showFigures(
      [evidence, names, status.settings, hasCopies],
      () => evidence && evidenceCards(evidence, names, status.settings, hasCopies),
    );
  }

  /** @param {string} option */
  function choose(option) {
    chosen = option;
    draw();
  }

  function lose() {
    isCurrent = false;
    draw();
  }

  function page() {
    if (model?.rollout)
      return [div("heading", div("", title, facts), verdict.buttons), verdict.outcome, body];
    return model
      ? notFound("The model ", modelLink(), " has no ", h("code", {}, "rollout"), " in the settings file.")
      : notFound("There is no model ", span("name", name), ", or none that this key may see.");
  }

  return {
    title: `Rollout of ${name}`,
    link: linkTo("models", name),
    element,
    update({ models }) {
      model = models.find((it) => it.name === name);
      showPage([!model, !model?.rollout], page);
    },
    measure,
    lose,
  };
}

/** @param {string} text */
function paragraph(text) {
  const element = h("p");
  setProse(element, text);
  return element;
}
