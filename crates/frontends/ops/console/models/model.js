// The view of one model. It is rebuilt only when what is loaded changes, so a half-filled form stays.

import { createTryIt } from "../calls/try-it.js";
import { div, fill, h, span } from "../shared/dom.js";
import { counted, duration } from "../shared/format.js";
import { parse, print } from "../shared/json.js";
import { button, card, code, folded, messageOf, pill, problem, row, table } from "../shared/parts.js";
import { modelPath, poll, read, request } from "../shared/server.js";
import { linkTo } from "../shared/shell.js";
import { createBatching } from "./batching.js";
import { columnsCard } from "./columns.js";
import { ensembleGraph } from "./ensemble.js";
import { signatureCard } from "./signature.js";
import { createTraffic } from "./traffic.js";

/**
 * @param {string} name
 * @param {string | undefined} version Without one, the latest.
 * @param {() => Promise<void>} refresh Reads the overview again, and passes it to `update`.
 */
export function createModelView(name, version, refresh) {
  const [state, facts, actions] = [span(""), h("p", { class: "quiet facts" }), div("actions")];
  const [refusal, problems, body, versions] = [div(""), div("stack"), div("stack"), h("tbody")];
  const heading = div(
    "heading",
    div("", div("title", h("h1", { class: "name" }, name), state), facts),
    actions,
  );
  const versionsCard = card("Versions", table(["Version", "State", "Load time"], versions));
  const changes = new Map();
  let watching = new AbortController();
  let isClosed = false;

  /** @type {(what: string, value: unknown) => boolean} */
  const hasChanged = (what, value) => {
    const before = changes.get(what);
    return changes.set(what, JSON.stringify(value)).get(what) !== before;
  };

  /** @param {Overview} overview */
  async function update(overview) {
    const model = overview.models.find((it) => it.name === name);
    const shown = model?.versions.find((it) =>
      version ? `${it.version}` === version : it.state === "ready",
    );
    const isServing = shown?.state === "ready";
    if (hasChanged("model", model)) showStates(model, shown?.state);
    if (hasChanged("actions", [overview.may_control, isServing, !model]))
      showActions(model && overview, isServing);
    // The time that a load took tells it from an earlier one of the same version.
    if (!hasChanged("load", isServing && shown)) return;
    const load = changes.get("load");
    const serving =
      isServing && (await read("details", { model: name, version: `${shown.version}` }).catch(messageOf));
    if (isClosed || load !== changes.get("load")) return;
    if (typeof serving !== "string") return showServing(serving || null);
    changes.delete("load");
    fill(body, problem("No details", serving));
  }

  /** @type {(model: ModelRow | undefined, shownState: string | undefined) => void} */
  function showStates(model, shownState) {
    fill(state, pill(shownState ?? (model && !version ? model.state : "not found")));
    const title = (/** @type {number | null} */ it) =>
      `${it === null ? "The model" : `Version ${it}`} failed to load`;
    fill(
      problems,
      model?.failures.map((it) => problem(title(it.version), it.error)),
    );
    const link = (/** @type {number} */ it) => h("a", { href: linkTo("models", name, it) }, `${it}`);
    const took = (/** @type {number | null} */ seconds) => seconds !== null && duration(seconds);
    fill(
      versions,
      model?.versions.map((it) => row(link(it.version), pill(it.state), took(it.load_seconds))),
    );
    versionsCard.hidden = !versions.childElementCount;
  }

  /** @type {(overview: Overview | undefined, isServing: boolean) => void} */
  function showActions(overview, isServing) {
    const { may_control = false, loads_on_demand = false } = overview ?? {};
    const control = `/v2/repository/models/${encodeURIComponent(name)}`;
    const hadFocus = actions.contains(document.activeElement);
    const unload = () =>
      confirm(`Unload ${name}? Its requests will fail.`) && act("Unloading", `${control}/unload`);
    fill(
      actions,
      may_control && button(isServing ? "Reload" : "Load", () => act("Loading", `${control}/load`)),
      may_control && isServing && button("Unload", unload, "danger"),
      // Asking for a model's metadata is what loads it.
      loads_on_demand && !isServing && button("Load", () => act("Loading", modelPath(name), "GET")),
    );
    if (hadFocus) actions.querySelector("button")?.focus();
  }

  /** @type {(doing: string, path: string, method?: string) => Promise<void>} */
  async function act(doing, path, method = "POST") {
    fill(refusal, h("p", { class: "quiet", role: "status" }, `${doing}…`));
    await request(path, { method }).then(
      () => fill(refusal),
      (error) => fill(refusal, problem(`${doing} failed`, messageOf(error))),
    );
    await refresh();
  }

  /** @param {Serving | null} serving */
  function showServing(serving) {
    watching.abort();
    watching = new AbortController();
    if (!serving) {
      fill(facts);
      return fill(
        body,
        h("p", { class: "quiet" }, "Its inputs, outputs and traffic show once it is loaded."),
        versionsCard,
      );
    }
    const { engine, instances } = serving;
    const about = [`Version ${serving.version}`, engine, counted(instances, "instance")];
    fill(
      facts,
      about.map((fact) => span("", fact)),
    );

    const [traffic, batching, tensors] = [createTraffic(), createBatching(name, serving), div("")];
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
      traffic.element,
      graph,
      div(
        "columns",
        div("stack", columns, tensors, batching.element, versionsCard, div("card", configuration)),
        tryIt,
      ),
    );
    poll(
      1000,
      async () => {
        /** @type {VersionPerformance[]} A failure here is the overview's too, which reports it. */
        const all = await read("performance", { model: name }, signal).catch(() => []);
        const own = all.find((it) => it.version === serving.version);
        if (!own) return;
        traffic.add(own);
        batching.update(own);
      },
      signal,
    );
  }

  return {
    element: div("stack", heading, refusal, problems, body),
    update,
    close() {
      isClosed = true;
      watching.abort();
    },
  };
}
