// The API reference. But for a search, it reads the OpenAPI document a model at a time, as a thousand make
// megabytes.

import { operationView } from "./reference/operation.js";
import { div, fill, h, span } from "./shared/dom.js";
import { button, download, notFound } from "./shared/parts.js";
import { read, request } from "./shared/server.js";
import { createShell, linkTo, place } from "./shared/shell.js";
/** @import { Route } from "./reference/operation.js" */
/** @import { Link } from "./shared/sidebar.js" */

const METHODS = ["get", "post", "put", "patch", "delete"];

/** @typedef {{href: string, label: string, note?: "model"}} Group A model, or routes that are for any. */
/** @typedef {{title: string, link?: string, element: HTMLElement}} Page */

const shell = createShell("API reference", "Find a model or API", routeLinks);
let navigations = 0;

/** The list is read at each step, since models come and go while the page is open. */
async function navigate() {
  const own = ++navigations;
  /** @type {[OpenApi, Overview]} */
  const [general, { models }] = await Promise.all([read("openapi.json", { model: "" }), read("overview")]);
  const tags = general.tags.map((tag) => tag.name);
  const names = models.filter((model) => model.engine).map((model) => model.name);
  /** @type {Group[]} */
  const groups = [
    ...tags.map((label) => ({ href: linkTo("routes", label), label })),
    ...names.map((label) => ({ href: linkTo("models", label), label, note: /** @type {const} */ ("model") })),
  ];
  fill(shell.status, span("quiet", `v${general.info.version}`));
  shell.sidebar.setLinks(groups);

  const [kind, name, path] = place();
  const group = kind
    ? groups.find((it) => it.href === linkTo(kind, name))
    : (groups[tags.length] ?? groups[0]);
  const page = group
    ? await groupPage(group, tags, names[0] ?? "")
    : (kind === "route" && (await routePage(name, path))) ||
      missingPage(kind === "models" ? name : undefined);
  if (own !== navigations) return;
  shell.report();
  shell.sidebar.setCurrent(page.link ?? "");
  shell.show(page.title, page.element);
}

/** @type {(api: OpenApi) => Route[]} */
const routesOf = (api) =>
  Object.entries(api.paths).flatMap(([path, item]) =>
    METHODS.filter((method) => item[method]).map((method) => ({
      method: method.toUpperCase(),
      path,
      operation: item[method],
    })),
  );

/** @returns {Promise<Link[]>} Shorter paths first, which puts a general route before each model's. */
async function routeLinks() {
  const api = await read("openapi.json").catch(shell.report);
  const length = (/** @type {Route} */ route) => route.path.replace(/\{.*?\}/g, "").length;
  const routes = (api ? routesOf(api) : []).sort((a, b) => length(a) - length(b));
  return routes.map(({ method, path, operation }) => ({
    href: linkTo("route", method, path),
    label: path,
    note: method,
    about: operation.summary ?? "",
  }));
}

/** @type {(method: string, path: string) => Promise<Page | undefined>} */
async function routePage(method, path) {
  /** @type {OpenApi} */
  const api = await read("openapi.json");
  const route = routesOf(api).find((it) => it.method === method && it.path === path);
  if (!route) return undefined;
  const [title, view] = [`${method} ${path}`, operationView(api, route)];
  view.open = true;
  const element = div("stack", h("h1", { class: "name" }, title), view);
  return { title, link: linkTo("route", method, path), element };
}

/** @type {(model: string | undefined) => Page} */
function missingPage(model) {
  const why = model
    ? ["No model ", span("name", model), " is loaded, or none that this key may see."]
    : ["The reference has no such page."];
  return { title: "Not found", element: notFound(...why) };
}

/**
 * @param {Group} group
 * @param {string[]} tags Those of the general routes.
 * @param {string} sample The model that the general routes' examples name.
 * @returns {Promise<Page>}
 */
async function groupPage({ href, label, note }, tags, sample) {
  /** @type {OpenApi} */
  const api = await read("openapi.json", { model: note ? label : sample });
  const isOwn = (/** @type {string} */ tag) => (note ? !tags.includes(tag) : tag === label);
  const routes = routesOf(api).filter((route) => route.operation.tags?.some(isOwn));
  const views = routes.map((route) => operationView(api, route));
  if (note && views.length) views[0].open = true;
  const about = h("p", { class: "quiet" }, api.tags.findLast((tag) => isOwn(tag.name))?.description);
  const save = async () => download("openapi.json", await (await request("/_infermux/openapi.json")).blob());
  const saving = button("Save openapi.json", () => save().catch(shell.report));
  const heading = div("heading", div("", h("h1", { class: "name" }, label), about), saving);
  return { title: label, link: href, element: div("stack", heading, div("stack close", views)) };
}

addEventListener("hashchange", () => navigate().catch(shell.report));
navigate().catch(shell.report);
