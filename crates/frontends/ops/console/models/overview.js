// The first view: the whole server's traffic, what has failed, and a table of the models.

import { createRolloutList } from "../rollouts/list.js";
import { div, fill, h, keyedRows, setText, span } from "../shared/dom.js";
import { amount, counted } from "../shared/format.js";
import { card, pill, row, setProse, table } from "../shared/parts.js";
import { linkTo } from "../shared/shell.js";
import { createMeter } from "./meter.js";
import { createTraffic } from "./traffic.js";
import { failureTitle, summary } from "./versions.js";

const MAX_ROWS = 50;
const HEADINGS = ["Model", "State", "Versions", "Engine", "Batching", "Requests/s", "Since start"];
const CUT = `The ${MAX_ROWS} busiest now, and then since the server started. Press / to find any other.`;

export function createOverview() {
  const traffic = createTraffic("since start");
  const meter = createMeter((/** @type {ServerTraffic} */ { by_model }) =>
    Object.fromEntries(Object.entries(by_model).map(([name, count]) => [name, [count]])),
  );
  const [readiness, note, body] = [h("p", { class: "quiet" }), h("p", { class: "quiet" }), h("tbody")];
  const failures = div("failures dated");
  const failuresCard = card("Failed to load", failures);
  failuresCard.hidden = true;
  const rollouts = createRolloutList("Rollouts");
  const modelsCard = card("Models", table(HEADINGS, body), note);
  modelsCard.classList.add("models");

  /** @type {ModelRow[]} */
  let models = [];
  /** @type {Map<string, number> | undefined} */
  let rates;
  /** @type {Map<string, number> | undefined} */
  let totals;
  const nameOf = (/** @type {ModelRow} */ model) => model.name;
  const showModels = keyedRows(body, nameOf, ({ name }) => {
    const [state, cells] = [span(""), HEADINGS.slice(2).map(() => span(""))];
    const update = (/** @type {ModelRow} */ model) => {
      if (state.textContent !== model.state) fill(state, pill(model.state));
      const counts = model.engine ? [rates, totals].map((it) => (it ? amount(it.get(name) ?? 0) : "–")) : [];
      const texts = [summary(model), model.engine, model.batching, ...counts];
      cells.forEach((cell, index) => setProse(cell, texts[index] ?? ""));
    };
    return { element: row(modelLink(name), state, ...cells), update };
  });
  const showFailures = keyedRows(failures, nameOf, ({ name }) => {
    const causes = h("pre");
    return {
      element: div("problem", modelLink(name), causes),
      update: (model) =>
        setText(causes, model.failures.map((it) => `${failureTitle(it)}: ${it.error}`).join("\n")),
    };
  });

  function showBusiest() {
    /** @type {(counts: typeof rates, a: ModelRow, b: ModelRow) => number} */
    const lead = (counts, a, b) => (counts?.get(b.name) ?? 0) - (counts?.get(a.name) ?? 0);
    const busiest = new Set(
      models.toSorted((a, b) => lead(rates, a, b) || lead(totals, a, b)).slice(0, MAX_ROWS),
    );
    showModels(models.filter((model) => busiest.has(model)));
  }

  return {
    title: "Overview",
    link: linkTo(),
    element: div(
      "stack",
      div("heading", div("", h("h1", {}, "Overview"), readiness)),
      traffic.element,
      failuresCard,
      rollouts.element,
      modelsCard,
    ),
    /** @param {Overview} data */
    update(data) {
      models = data.models;
      const failed = models.filter((model) => model.failures.length);
      const ready = models.filter((model) => model.state === "ready").length.toLocaleString("en");
      const all = counted(models.length, "model");
      setText(
        readiness,
        models[0]?.state === "unknown" ? `${all} when last seen` : `${ready} of ${all} ready`,
      );
      failuresCard.hidden = !failed.length;
      showFailures(failed.slice(0, MAX_ROWS));
      rollouts.update(models);
      showBusiest();
      const cut = models.length > MAX_ROWS ? CUT : "";
      setText(note, models.length ? cut : "There are no models, or none that this key may see.");
    },
    /** @param {ServerTraffic} counts */
    count(counts) {
      const measured = meter.read(counts);
      rates = measured && new Map(Object.entries(measured).map(([name, [rate]]) => [name, rate]));
      totals = new Map(Object.entries(counts.by_model));
      traffic.add(counts);
      showBusiest();
    },
    lose() {
      meter.reset();
      rates = totals = undefined;
      traffic.lose();
      showBusiest();
    },
    /** @param {string} name */
    rateOf: (name) => rates?.get(name),
  };
}

/** @param {string} name */
const modelLink = (name) => h("a", { class: "name", href: linkTo("models", name) }, name);
