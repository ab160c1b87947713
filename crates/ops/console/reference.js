// The API reference: the server's OpenAPI document, one group of operations at a time.

import { operationView } from "./reference/operation.js";
import { div, fill, h, span } from "./shared/dom.js";
import { button, download } from "./shared/parts.js";
import { read, request } from "./shared/server.js";
import { createShell, linkTo, place } from "./shared/shell.js";

const METHODS = ["get", "post", "put", "patch", "delete"];

const shell = createShell("API reference", "Find a model or API");

/** @param {OpenApi} api */
function start(api) {
  const routes = Object.entries(api.paths).flatMap(([path, item]) =>
    METHODS.filter((it) => it in item).map((it) => ({ method: it.toUpperCase(), path, operation: item[it] })),
  );
  const groups = api.tags.map((tag) => ({
    ...tag,
    href: linkTo(tag.name),
    label: tag["x-displayName"] ?? tag.name,
    note: tag["x-displayName"] ? "model" : "",
  }));
  const save = async () => download("openapi.json", await (await request("/_infermux/openapi.json")).blob());

  function navigate() {
    const group = groups.find((it) => it.name === place()[0]) ?? groups.find((it) => it.note) ?? groups[0];
    const views = routes
      .filter((it) => it.operation.tags?.includes(group.name))
      .map((it) => operationView(api, it));
    if (group.note && views.length) views[0].open = true;
    const title = div(
      "",
      h("h1", { class: "name" }, group.label),
      h("p", { class: "quiet" }, group.description),
    );
    shell.show(
      group.label,
      div("stack", div("heading", title, button("Save openapi.json", save)), div("stack close", views)),
    );
    shell.sidebar.setCurrent(group.href);
  }

  fill(shell.status, span("quiet", `v${api.info.version}`));
  shell.sidebar.setLinks(groups);
  addEventListener("hashchange", navigate);
  navigate();
}

read("openapi.json").then(start, shell.report);
