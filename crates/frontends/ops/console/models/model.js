// The view of one model. It is rebuilt only when what is loaded changes, so a half-filled form stays.

import { createTryIt } from "../calls/try-it.js";
import { createRolloutList } from "../rollouts/list.js";
import { div, fill, h, setText, span } from "../shared/dom.js";
import { counted } from "../shared/format.js";
import { parse, print } from "../shared/json.js";
import { card, code, folded, messageOf, notFound, pill, problem } from "../shared/parts.js";
import { modelPath, read, request } from "../shared/server.js";
import { linkTo } from "../shared/shell.js";
import { createBatching } from "./batching.js";
import { columnsCard } from "./columns.js";
import { createControl } from "./control.js";
import { ensembleGraph } from "./ensemble.js";
import { signatureCard } from "./signature.js";
import { createTraffic } from "./traffic.js";
import { createVersions, failureTitle, isLoaded, named } from "./versions.js";

/**
 * @param {string} name
 * @param {string | undefined} version Without one, the default version's details and all versions' traffic.
 * @param {() => Promise<void>} refresh Reads the overview again, and passes it to `update`.
 * @returns {MainView}
 */
export function createModelView(name, version, refresh) {
  const [state, facts, coverage] = [span(""), h("p", { class: "quiet facts" }), h("p", { class: "quiet" })];
  const [element, problems, body] = [div("stack"), div("stack dated"), div("stack")];
  const [control, versions] = [createControl(name, Boolean(version), refresh), createVersions(name)];
  const traffic = createTraffic(version ? "since loading" : "since start");
  const title = div("title", h("h1", { class: "name" }, name), state);
  const heading = div("heading", div("", title, facts), control.buttons);
  const rollout = createRolloutList("Rollout");
  const changes = new Map();
  /** @type {VersionRow | undefined} */
  let shown;
  /** @type {ReturnType<typeof createBatching> | undefined} */
  let batching;
  /** @type {VersionPerformance[]} */
  let reports = [];
  let watching = new AbortController();
  let isClosed = false;

  /** @type {(what: string, value: unknown) => boolean} */
  const hasChanged = (what, value) => {
    const before = changes.get(what);
    return changes.set(what, JSON.stringify(value ?? null)).get(what) !== before;
  };

  /** @param {Overview} overview */
  async function update(overview) {
    const model = overview.models.find((it) => it.name === name);
    shown = version
      ? model?.versions.find((it) => `${it.version}` === version)
      : (model?.versions.find((it) => it.version === model.default) ?? model?.versions.find(isLoaded));
    const absence = !model ? "model" : version && !shown ? "version" : "";
    if (hasChanged("absence", absence))
      fill(
        element,
        absence ? whyAbsent(absence) : [heading, ...control.notes, problems, rollout.element, body],
      );
    if (model) control.update(overview, model);
    if (model && hasChanged("model", model)) showStates(model);

    // The time that a load took tells it from an earlier one of the same version.
    const load = shown && isLoaded(shown) ? [shown.version, shown.load_seconds] : undefined;
    if (shown?.state === "unknown" || !hasChanged("load", load)) return;
    const own = changes.get("load");
    const serving = load && (await read("details", { model: name, version: `${load[0]}` }).catch(messageOf));
    if (isClosed || own !== changes.get("load")) return;
    if (typeof serving !== "string") return showServing(serving || null);
    changes.delete("load");
    fill(body, problem("No details", serving));
  }

  /** @param {string} what */
  function whyAbsent(what) {
    if (what === "model")
      return notFound("There is no model ", span("name", name), ", or none that this key may see.");
    const link = h("a", { class: "name", href: linkTo("models", name) }, name);
    return notFound("The model ", link, ` has no version ${version} that is or was loaded.`);
  }

  /** @param {ModelRow} model */
  function showStates(model) {
    const loaded = model.versions.filter(isLoaded);
    fill(state, pill((shown ?? model).state));
    fill(
      problems,
      model.failures.map((it) => problem(failureTitle(it), it.error)),
    );
    setText(coverage, !version && loaded.length > 1 ? `The charts add up ${named(loaded)}.` : "");
    versions.update(model);
    rollout.update([model]);
  }

  /** @param {AbortSignal} [signal] */
  async function measure(signal) {
    if (!shown) return;
    reports = await read("performance", { model: name }, signal);
    versions.measure(reports);
    batching?.update(reports);
    const own = reports.find((it) => `${it.version}` === version);
    const counts = version ? own : await read("traffic", { model: name }, signal);
    if (counts) traffic.add(counts);
    else traffic.lose();
  }

  /** @param {Serving | null} serving */
  function showServing(serving) {
    watching.abort();
    watching = new AbortController();
    if (!serving) {
      fill(facts, version && `Version ${version}`);
      return fill(
        body,
        h("p", { class: "quiet" }, "Its inputs, outputs and traffic show once it is loaded."),
        versions.element,
      );
    }
    const { engine, instances } = serving;
    const about = [`Version ${serving.version}`, engine, counted(instances, "instance")];
    fill(
      facts,
      about.map((fact) => span("", fact)),
    );

    batching = createBatching(name, serving, !version);
    batching.update(reports);
    const tensors = div("");
    const { signal } = watching;
    const tryIt = createTryIt(name, version, serving, signal, (it) =>
      fill(tensors, it && signatureCard(it, serving)),
    );
    const config = () => request(`${modelPath(name)}/versions/${serving.version}/config`);
    const configuration = folded("Configuration in effect", async () =>
      code(print(parse(await (await config()).text()))),
    );
    const columns = serving.schema && columnsCard(serving.schema.columns);
    const graph = div("");
    if (serving.platform === "ensemble") {
      config()
        .then(async (response) =>
          ensembleGraph((await response.json()).ensemble_scheduling.step, serving.signatures[0]),
        )
        .catch((error) => problem("No graph", messageOf(error)))
        .then((content) => fill(graph, card("Ensemble", content)));
    }
    fill(
      body,
      coverage,
      traffic.element,
      graph,
      div(
        "columns",
        div("stack", columns, tensors, batching.element, versions.element, div("card", configuration)),
        tryIt,
      ),
    );
  }

  return {
    title: name,
    link: linkTo("models", name),
    element,
    update,
    measure,
    lose() {
      traffic.lose();
      versions.measure([]);
    },
    close() {
      isClosed = true;
      watching.abort();
    },
  };
}
