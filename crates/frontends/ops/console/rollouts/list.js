// Rollouts as the overview and a model's page show them: a line for each, which leads to its view.

import { div, fill, h, keyedRows, span } from "../shared/dom.js";
import { card, pill, setProse } from "../shared/parts.js";
import { linkTo } from "../shared/shell.js";
import { standing } from "./words.js";

const MAX_ROWS = 50;

/** @param {string} title */
export function createRolloutList(title) {
  const lines = div("rollout-lines");
  const element = card(title, lines);
  element.hidden = true;
  const showLines = keyedRows(
    lines,
    (/** @type {ModelRow} */ model) => model.name,
    ({ name }) => {
      const [state, words] = [span(""), span("name dated")];
      const href = linkTo("rollouts", name);
      const update = (/** @type {ModelRow} */ model) => {
        if (!model.rollout) return;
        const [word, headline] = standing(model.rollout, model);
        const shown = model.state === "unknown" ? model.state : word;
        if (state.textContent !== shown) fill(state, pill(shown));
        // A reason begins with its kind, such as "too slow".
        const why = word === model.rollout.state && model.rollout.reason?.split(":")[0];
        const problem = model.rollout.problem?.split("; hint: ")[0];
        setProse(words, `${headline}${why ? `: ${why}` : ""}${problem ? `. Problem: ${problem}` : ""}`);
      };
      return { element: div("", h("a", { class: "name", href }, name), state, words), update };
    },
  );

  return {
    element,
    /** @param {ModelRow[]} models */
    update(models) {
      const rank = (/** @type {ModelRow} */ { rollout }) =>
        rollout?.undecided ? 0 : rollout?.reason ? 1 : 2;
      const shown = models.filter((it) => it.rollout).sort((a, b) => rank(a) - rank(b));
      element.hidden = !shown.length;
      showLines(shown.slice(0, MAX_ROWS));
    },
  };
}
