// The console: keeps the list of models fresh, and shows the view that the address names.

import { createModelView } from "./models/model.js";
import { createOverview } from "./models/overview.js";
import { createRolloutView } from "./rollouts/rollout.js";
import { fill, span } from "./shared/dom.js";
import { amount, timeOfDay } from "./shared/format.js";
import { notFound, pill } from "./shared/parts.js";
import { poll } from "./shared/polling.js";
import { read, Refusal } from "./shared/server.js";
import { createShell, linkTo, place } from "./shared/shell.js";

/** The list may have a thousand models, so it is read in every second round. */
const LIST_INTERVAL_MS = 1500;

const shell = createShell("Models", "Find a model");
// Kept while other views are shown, so that its charts keep their history.
const overview = createOverview();

/** @type {MainView} */
let view = overview;
/** @type {Overview | undefined} */
let latest;
/** When the list and the counts last came. */
let updatedAt = 0;
let hasFailed = false;
let [asked, answered] = [0, 0];

/** @param {AbortSignal} signal */
async function round(signal) {
  const isDue = hasFailed || Math.abs(Date.now() - updatedAt) >= LIST_INTERVAL_MS;
  if (isDue) await refresh(signal);
  try {
    if (isDue) {
      overview.count(await read("traffic", {}, signal));
      updatedAt = Date.now();
      showLinks();
    }
    await view.measure?.(signal);
  } catch (error) {
    // Statistics may be restricted where the list is not.
    if (error instanceof Refusal) return loseFigures(error, "No figures from the server");
    throw error;
  }
  if ("stale" in document.body.dataset) return;
  hasFailed = false;
  shell.report();
}

/** @param {AbortSignal} [signal] */
async function refresh(signal) {
  const own = ++asked;
  const data = await read("overview", {}, signal);
  // A button's reading may have overtaken this one.
  if (own < answered) return;
  answered = own;
  show(data, true);
}

/** @type {(data: Overview, isCurrent: boolean) => void} */
function show(data, isCurrent) {
  latest = data;
  document.body.toggleAttribute("data-stale", !isCurrent);
  const state = !isCurrent ? "unknown" : data.ready ? "ready" : "not ready";
  fill(shell.status, span("quiet", `v${data.version}`), pill(state));
  showLinks();
  for (const each of new Set([overview, view])) each.update(data);
}

/** @param {unknown} error */
function loseAll(error) {
  loseFigures(error, updatedAt ? `No data from the server since ${timeOfDay(updatedAt)}` : undefined);
  if (!latest) return;
  /** @type {<T>(it: T) => T} */
  const unknown = (it) => ({ ...it, state: "unknown" });
  const models = latest.models.map((it) => unknown({ ...it, versions: it.versions.map(unknown) }));
  show({ ...latest, may_control: false, loads_on_demand: false, models }, false);
}

/** @type {(error: unknown, title?: string) => void} */
function loseFigures(error, title) {
  hasFailed = true;
  for (const each of new Set([overview, view])) each.lose?.();
  showLinks();
  shell.report(error, title);
}

function showLinks() {
  shell.sidebar.setLinks([{ href: linkTo(), label: "Overview" }, ...(latest?.models.map(link) ?? [])]);
}

/** @type {(model: ModelRow) => import("./shared/sidebar.js").Link} */
function link({ name, state, failures, rollout }) {
  const rate = overview.rateOf(name);
  const facts = [rollout?.undecided && "rollout", rate && `${amount(rate)}/s`];
  const note = state !== "ready" ? state : facts.filter(Boolean).join(" · ");
  const hasFailure = state === "ready" && failures.length > 0;
  return { href: linkTo("models", name), label: name, state: hasFailure ? "troubled" : state, note };
}

/** @type {(place: string[]) => MainView} */
function viewAt([kind, name, version]) {
  if (!kind || (kind === "models" && !name)) return overview;
  if (kind === "models") return createModelView(name, version || undefined, refresh);
  if (kind === "rollouts" && name) return createRolloutView(name, refresh);
  return { title: "Not found", link: "", element: notFound("The console has no such page."), update() {} };
}

function navigate() {
  view.close?.();
  view = viewAt(place());
  shell.show(view.title, view.element);
  shell.sidebar.setCurrent(view.link);
  if (latest) view.update(latest);
  // This only spares the wait for the next round, which reports any failure.
  if (hasFailed) view.lose?.();
  else view.measure?.().catch(() => {});
}

addEventListener("hashchange", navigate);
navigate();
poll(round, loseAll);
