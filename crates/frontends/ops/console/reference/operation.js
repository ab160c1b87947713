// One operation of the reference: what it takes and gives, beside a form that sends it.

import { bodyForm } from "../calls/body-form.js";
import { callPanel } from "../calls/panel.js";
import { isStream } from "../calls/snippets.js";
import { div, h, span } from "../shared/dom.js";
import { field, folded } from "../shared/parts.js";
import { schemaTree } from "./schema.js";

/** @typedef {{method: string, path: string, operation: Operation}} Route */

/** @type {(api: OpenApi, route: Route) => HTMLDetailsElement} */
export function operationView(api, route) {
  const { method, path, operation } = route;
  const summary = [
    h("span", { class: "method", "data-method": method }, method),
    span("name", path),
    span("quiet", operation.summary),
  ];
  const element = folded(summary, async () =>
    div(
      "columns",
      description(api, operation),
      div(
        "stack close",
        h("h3", {}, "Try it"),
        callPanel(await form(api, route), { scope: [location.hash, method, path] }),
      ),
    ),
  );
  element.className = "card operation";
  return element;
}

/** @type {(api: OpenApi, operation: Operation) => HTMLElement} */
function description(api, { description: text, requestBody, responses = {} }) {
  const trees = (/** @type {Record<string, Media>} */ content = {}) =>
    Object.values(content).map((media) => schemaTree(api, media.schema));
  const answers = Object.entries(responses).flatMap(([status, response]) => [
    h(
      "h3",
      {},
      status === "default" ? "Otherwise" : `Answer ${status}`,
      span("quiet", ` ${response.description ?? ""}`),
    ),
    ...trees(response.content),
  ]);
  return div(
    "stack close",
    text && h("p", {}, text),
    requestBody && [h("h3", {}, "Request"), ...trees(requestBody.content)],
    answers,
  );
}

/** @type {(api: OpenApi, route: Route) => Promise<Form<Call>>} */
async function form(api, { method, path, operation }) {
  const body = await bodyForm(api, operation, false);
  const parameters = (operation.parameters ?? [])
    .filter((parameter) => parameter.in !== "cookie")
    .map((parameter) => ({
      ...parameter,
      input: h("input", { value: `${parameter.example ?? ""}`, spellcheck: "false" }),
    }));

  async function read() {
    const missing = parameters.find((it) => it.required && !it.input.value);
    if (missing) throw new Error(`${missing.name}: It needs a value.`);
    const given = (/** @type {string} */ place) =>
      Object.fromEntries(
        parameters.filter((it) => it.in === place && it.input.value).map((it) => [it.name, it.input.value]),
      );
    const filled = path.replace(/\{(.*?)\}/g, (_, name) => encodeURIComponent(given("path")[name]));
    const query = `${new URLSearchParams(given("query"))}`;
    const { headers, ...rest } = await body.read();
    return {
      method,
      path: filled + (query && `?${query}`),
      headers: { ...headers, ...given("header") },
      streams: isStream(operation),
      ...rest,
    };
  }
  const fields = parameters.map(({ name, description, required, input }) =>
    field(name, [!required && "optional", description].filter(Boolean).join(" · "), input),
  );
  return { element: div("stack close", fields, body.element), read };
}
