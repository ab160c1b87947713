// The "Try it" card: picks an entry point and an API, and gives the panel a form for them.

import { div, fill, h } from "../shared/dom.js";
import { keepInput } from "../shared/drafts.js";
import { card, choices, messageOf, problem, select } from "../shared/parts.js";
import { read } from "../shared/server.js";
import { chatPanel } from "../text/chat.js";
import { classifyForm, embedForm, rerankForm } from "../text/forms.js";
import { bodyForm } from "./body-form.js";
import { inputForm } from "./input-form.js";
import { callPanel } from "./panel.js";
import { kserveCall, tensorFlowCall } from "./protocols.js";
import { isStream } from "./snippets.js";

const [SERVICE, KSERVE, TENSORFLOW] = ["BentoML", "KServe V2", "TensorFlow Serving"];
/** For each task of text, the signature that does it, and the API and the form that suit it best. */
const TASKS = {
  embed: { entry: "embed", api: "OpenAI", form: embedForm },
  rerank: { entry: "rerank", api: "Cohere", form: rerankForm },
  classify: { entry: "classify", api: "Hugging Face", form: classifyForm },
  chat: { entry: "generate", api: "OpenAI", form: undefined },
};

/** @typedef {{name: string, path?: string, signature?: Signature}} Entry */

/**
 * @param {string} model
 * @param {string | undefined} version
 * @param {Serving} serving
 * @param {AbortSignal} signal Ends whatever is being sent.
 * @param {(signature: Signature | undefined) => void} showSignature
 */
export function createTryIt(model, version, serving, signal, showSignature) {
  const { signatures, routes, backend } = serving;
  const task = serving.task ? TASKS[serving.task] : undefined;
  const comesFirst = (/** @type {Signature} */ it) => Number(it.takes_photos || it.name === task?.entry);
  /** @type {Entry[]} */
  const entries = routes.length
    ? routes.map((route) => ({ ...route, signature: signatures.find((it) => it.name === route.name) }))
    : [...signatures]
        .sort((one, other) => comesFirst(other) - comesFirst(one))
        .map((signature) => ({ name: signature.name || "tensors", signature }));
  const [apis, panel] = [div(""), div("")];
  let shown = new AbortController();
  signal.addEventListener("abort", () => shown.abort());

  /** @param {Entry} entry */
  function showEntry({ name, path, signature }) {
    showSignature(signature);
    // One form serves both APIs of tensors, so its values stay when the API changes.
    const tensors = signature && inputForm({ model, version, signature }, serving);
    const isPlain = signature && !signature.streams && !signature.sequence;
    const textApi = name === task?.entry && task.api;
    const offered = [
      textApi,
      path && SERVICE,
      signature && KSERVE,
      isPlain && signature.inputs.length && TENSORFLOW,
    ];
    const names = offered.flatMap((name) => name || []);

    /** @type {(api: string) => Promise<Form<Call>>} */
    const formFor = async (api) => {
      if (api === SERVICE || !tensors) return serviceForm(model, path ?? "");
      const spell = api === KSERVE ? kserveCall : tensorFlowCall;
      const read = async () => {
        const given = await tensors.read();
        const view = (/** @type {Answer} */ answer) => tensors.view?.(answer, given);
        return { ...spell({ model, version, signature }, given), view };
      };
      return { element: tensors.element, read };
    };
    const showApi = async (/** @type {string} */ api) => {
      shown.abort();
      // The old form can no longer send, and a service's takes a while to come.
      fill(panel);
      const { signal } = (shown = new AbortController());
      const options = {
        scope: [model, name],
        outputs: signature?.outputs,
        mayRepeat: !signature?.sequence,
        signal,
      };
      if (api === textApi) {
        const target = version ? `${model}@${version}` : model;
        return fill(panel, task?.form ? callPanel(task.form(target), options) : chatPanel(target, options));
      }
      const form = await formFor(api).catch(messageOf);
      if (signal.aborted) return;
      fill(panel, typeof form === "string" ? problem("No form", form) : callPanel(form, options));
    };
    const first = backend === "tensorflow" && names.includes(TENSORFLOW) ? TENSORFLOW : names[0];
    fill(apis, choices("API", names, first, showApi));
    showApi(first);
  }

  if (!entries.length)
    return card("Try it", h("p", { class: "quiet" }, "Its routes are in the API reference."));
  showEntry(entries[0]);
  const menu =
    entries.length > 1 &&
    select(
      "Entry point",
      entries.map((it) => it.name),
      (at) => showEntry(entries[at]),
    );
  const chosen = div("actions", menu, apis);
  keepInput([model], chosen);
  return card("Try it", chosen, panel);
}

/** @type {(model: string, path: string) => Promise<Form<Call>>} */
async function serviceForm(model, path) {
  /** @type {OpenApi} */
  const api = await read("openapi.json", { model });
  const operation = api.paths[path]?.post;
  if (!operation) throw new Error("The service could not describe this API; the server's log says why.");
  const body = await bodyForm(api, operation, true);
  return {
    element: div(
      "stack close",
      operation.description && h("p", { class: "quiet" }, operation.description),
      body.element,
    ),
    read: async () => ({
      method: "POST",
      path: encodeURI(path),
      streams: isStream(operation),
      ...(await body.read()),
    }),
  };
}
