// The API reference. It reads the OpenAPI document a model at a time, as a thousand make megabytes.

import { operationView } from "./reference/operation.js";
import { div, fill, h, span } from "./shared/dom.js";
import { button, download } from "./shared/parts.js";
import { read, request } from "./shared/server.js";
import { createShell, linkTo, place } from "./shared/shell.js";

const METHODS = ["get", "post", "put", "patch", "delete"];

/** @typedef {{href: string, label: string, note?: "model"}} Group A model, or routes that are for any. */

const shell = createShell("API reference", "Find a model or API");

async function start() {
  /** @type {[OpenApi, Overview]} */
  const [general, { models }] = await Promise.all([read("openapi.json", { model: "" }), read("overview")]);
  const tags = general.tags.map((tag) => tag.name);
  const names = models.filter((model) => model.state === "ready").map((model) => model.name);
  /** @type {Group[]} */
  const groups = [
    ...tags.map((label) => ({ href: linkTo("routes", label), label })),
    ...names.map((label) => ({ href: linkTo("models", label), label, note: /** @type {const} */ ("model") })),
  ];
  const chosen = () =>
    groups.find((it) => it.href === linkTo(...place())) ?? groups[tags.length] ?? groups[0];

  async function navigate() {
    const group = chosen();
    shell.sidebar.setCurrent(group.href);
    // The general routes' examples need some model to name.
    const api = await read("openapi.json", { model: group.note ? group.label : (names[0] ?? "") });
    if (group !== chosen()) return;
    shell.report();
    shell.show(
      group.label,
      groupView(api, group, (tag) => (group.note ? !tags.includes(tag) : tag === group.label)),
    );
  }

  fill(shell.status, span("quiet", `v${general.info.version}`));
  shell.sidebar.setLinks(groups);
  addEventListener("hashchange", () => navigate().catch(shell.report));
  await navigate();
}

/** @type {(api: OpenApi, group: Group, isOwn: (tag: string) => boolean) => HTMLElement} */
function groupView(api, { label, note }, isOwn) {
  const views = Object.entries(api.paths).flatMap(([path, item]) =>
    METHODS.filter((method) => item[method]?.tags?.some(isOwn)).map((method) =>
      operationView(api, { method: method.toUpperCase(), path, operation: item[method] }),
    ),
  );
  if (note && views.length) views[0].open = true;
  const about = h("p", { class: "quiet" }, api.tags.findLast((tag) => isOwn(tag.name))?.description);
  const save = async () => download("openapi.json", await (await request("/_infermux/openapi.json")).blob());
  const saving = button("Save openapi.json", () => save().catch(shell.report));
  return div(
    "stack",
    div("heading", div("", h("h1", { class: "name" }, label), about), saving),
    div("stack close", views),
  );
}

start().catch(shell.report);
