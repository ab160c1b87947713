// The first view: the whole server's traffic, what has failed, and a table of the models.

import { div, fill, h, keyedRows, setText, span } from "../shared/dom.js";
import { amount, counted } from "../shared/format.js";
import { card, pill, row, setProse, table } from "../shared/parts.js";
import { linkTo } from "../shared/shell.js";
import { createTraffic } from "./traffic.js";

const MAX_ROWS = 50;
const HEADINGS = ["Model", "State", "Versions", "Engine", "Batching", "Requests/s", "Requests"];

export function createOverview() {
  const traffic = createTraffic();
  const [summary, note, body] = [h("p", { class: "quiet" }), h("p", { class: "quiet" }), h("tbody")];
  const failures = div("failures");
  const failuresCard = card("Failed to load", failures);
  failuresCard.hidden = true;
  const models = card("Models", table(HEADINGS, body), note);
  models.classList.add("models");

  /** @type {Map<string, number>} */
  let rates = new Map();
  /** @type {Map<string, number>} */
  let totals = new Map();
  const nameOf = (/** @type {ModelRow} */ model) => model.name;
  const showModels = keyedRows(body, nameOf, ({ name }) => {
    const [state, cells] = [span(""), HEADINGS.slice(2).map(() => span(""))];
    const update = (/** @type {ModelRow} */ model) => {
      if (state.textContent !== model.state) fill(state, pill(model.state));
      const counts =
        model.state === "ready" ? [rates, totals].map((it) => amount(it.get(name) ?? 0)) : ["", ""];
      const texts = [
        model.versions.map((it) => it.version).join(", "),
        model.engine,
        model.batching,
        ...counts,
      ];
      cells.forEach((cell, index) => setProse(cell, texts[index] ?? ""));
    };
    return { element: row(modelLink(name), state, ...cells), update };
  });
  const showFailures = keyedRows(failures, nameOf, ({ name }) => {
    const cause = h("pre");
    return {
      element: div("problem", modelLink(name), cause),
      update: (model) => setText(cause, model.failures[0].error),
    };
  });

  return {
    element: div(
      "stack",
      div("heading", div("", h("h1", {}, "Overview"), summary)),
      traffic.element,
      failuresCard,
      models,
    ),
    /** @type {(data: Overview, counts: ServerTraffic | undefined, rates: Map<string, number>) => void} */
    update(data, counts, latestRates) {
      [rates, totals] = [latestRates, new Map(Object.entries(counts?.by_model ?? {}))];
      if (counts) traffic.add(counts);
      const failed = data.models.filter((model) => model.failures.length);
      const ready = data.models.filter((model) => model.state === "ready").length;
      setText(summary, `${ready.toLocaleString("en")} of ${counted(data.models.length, "model")} ready`);
      failuresCard.hidden = !failed.length;
      showFailures(failed.slice(0, MAX_ROWS));
      const busiest = new Set(
        data.models
          .toSorted((a, b) => (totals.get(b.name) ?? 0) - (totals.get(a.name) ?? 0))
          .slice(0, MAX_ROWS),
      );
      showModels(data.models.filter((model) => busiest.has(model)));
      const cut = data.models.length > MAX_ROWS ? `The ${MAX_ROWS} busiest. Press / to find any other.` : "";
      setText(note, data.models.length ? cut : "There are no models, or none that this key may see.");
    },
  };
}

/** @param {string} name */
const modelLink = (name) => h("a", { class: "name", href: linkTo("models", name) }, name);
