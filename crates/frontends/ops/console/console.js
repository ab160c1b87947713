// The console: keeps the list of models fresh, and shows the view that the address names.

import { createModelView } from "./models/model.js";
import { createOverview } from "./models/overview.js";
import { fill, span } from "./shared/dom.js";
import { amount } from "./shared/format.js";
import { pill } from "./shared/parts.js";
import { poll, read } from "./shared/server.js";
import { createShell, linkTo, place } from "./shared/shell.js";

const shell = createShell("Models", "Find a model");
// Kept while other views are shown, so that its charts keep their history.
const overview = createOverview();

/** @type {Overview | undefined} */
let latest;
/** @type {{counts: Map<string, number>, at: number} | undefined} */
let before;
/** @type {ReturnType<typeof createModelView> | undefined} */
let modelView;

async function refresh() {
  try {
    /** @type {Overview} */
    const data = (latest = await read("overview"));
    /** @type {ServerTraffic | undefined} Statistics may be restricted where the list is not. */
    const traffic = await read("traffic").catch(shell.report);
    if (traffic) shell.report();
    const rates = ratesOf(traffic);
    fill(shell.status, span("quiet", `v${data.version}`), pill(data.ready ? "ready" : "not ready"));
    shell.sidebar.setLinks([
      { href: linkTo(), label: "Overview" },
      ...data.models.map((it) => link(it, rates)),
    ]);
    overview.update(data, traffic, rates);
    await modelView?.update(data);
  } catch (error) {
    fill(shell.status);
    shell.report(error);
  }
}

/** @type {(model: ModelRow, rates: Map<string, number>) => import("./shared/sidebar.js").Link} */
function link({ name, state, failures }, rates) {
  const rate = rates.get(name);
  const note = state !== "ready" ? state : rate ? `${amount(rate)}/s` : "";
  const hasFailure = state === "ready" && failures.length > 0;
  return { href: linkTo("models", name), label: name, state: hasFailure ? "troubled" : state, note };
}

/**
 * Each model's requests per second since the last call.
 * @param {ServerTraffic | undefined} traffic
 */
function ratesOf(traffic) {
  const [last, now] = [
    before,
    { counts: new Map(Object.entries(traffic?.by_model ?? {})), at: performance.now() },
  ];
  before = now;
  const seconds = (now.at - (last?.at ?? 0)) / 1e3;
  const added = (/** @type {string} */ name, /** @type {number} */ count) =>
    count - (last?.counts.get(name) ?? count);
  return new Map([...now.counts].map(([name, count]) => [name, Math.max(0, added(name, count)) / seconds]));
}

function navigate() {
  const [kind, name, version] = place();
  modelView?.close();
  modelView = kind === "models" && name ? createModelView(name, version, refresh) : undefined;
  shell.show(modelView ? name : "Overview", (modelView ?? overview).element);
  shell.sidebar.setCurrent(modelView ? linkTo("models", name) : linkTo());
  if (latest) modelView?.update(latest);
}

addEventListener("hashchange", navigate);
navigate();
poll(2000, refresh);
