// Shows an answer as it arrives, and then in the form that suits it.

import { div, fill, h, setText, span } from "../shared/dom.js";
import { duration, size } from "../shared/format.js";
import { member, print, textOf, tryParse } from "../shared/json.js";
import { button, code, download, folded, messageOf, problem } from "../shared/parts.js";
import { tensorView } from "./tensor-view.js";

const MAX_CHARACTERS = 20_000;
const MAX_PARSED_BYTES = 32 << 20;
const PICTURE = /^image\/(png|jpeg|gif|webp|bmp)\b/;
/** How PNG and JPEG files begin, in base64. */
const ENCODED_PICTURE = /"b64": ?"((?:iVBORw0KGgo|\/9j\/)[A-Za-z0-9+/]*=*)"/g;

/**
 * @param {HTMLElement} element
 * @param {Call} call
 * @param {() => Promise<Response>} perform
 * @param {TensorSpec[]} outputs What the model says of the tensors that may come.
 */
export async function showAnswer(element, call, perform, outputs) {
  const started = performance.now();
  const response = await perform();
  const type = response.headers.get("Content-Type") ?? "";
  const isText = /^text\/|json|xml/.test(type);
  const statusBadge = h(
    "span",
    { class: "pill", "data-state": response.ok ? "ready" : "failed" },
    `${response.status}`,
  );
  const [facts, live] = [span("quiet"), code("")];
  const head = div("foot", div("actions", statusBadge, facts));
  fill(element, head, isText && live);

  const [chunks, decoder, reader] = [[], new TextDecoder(), response.body?.getReader()];
  let text = "";
  for (let part = await reader?.read(); part?.value; part = await reader?.read()) {
    /** @type {BlobPart[]} */ (chunks).push(part.value);
    if (isText) setText(live, cut((text += decoder.decode(part.value, { stream: true }))));
  }
  const body = new Blob(chunks);
  setText(facts, `${duration((performance.now() - started) / 1e3)} · ${size(body.size)}`);
  if (body.size)
    head.append(
      button("Save", () => download(type.includes("json") ? "answer.json" : "answer", body), "small"),
    );

  const json = type.includes("json") && body.size <= MAX_PARSED_BYTES ? tryParse(text) : undefined;
  const plain = () =>
    json !== undefined
      ? jsonView(json, text, response.ok, outputs)
      : PICTURE.test(type)
        ? picture(body)
        : text && live;
  try {
    const own =
      response.ok && (await call.view?.({ call, headers: response.headers, type, body, text, json }));
    if (own) fill(element, head, own, json !== undefined && folded("As JSON", () => code(cut(print(json)))));
    else fill(element, head, plain());
  } catch (error) {
    fill(element, head, problem("This could not be shown", messageOf(error)), plain());
  }
}

/** @type {(json: Json, text: string, isOk: boolean, specs: TensorSpec[]) => HTMLElement[]} */
function jsonView(json, text, isOk, specs) {
  const whole = () => code(cut(print(json)));
  const [error, tensors] = [member(json, "error"), member(json, "outputs")];
  if (!isOk && error && json instanceof Map && json.size === 1)
    return [problem("The server refused it", textOf(error))];
  if (
    isOk &&
    member(json, "model_name") &&
    Array.isArray(tensors) &&
    tensors.every((it) => member(it, "data"))
  ) {
    return [...tensors.map((tensor) => tensorView(tensor, specs)), folded("As JSON", whole)];
  }
  const decode = (/** @type {string} */ encoded) =>
    new Blob([Uint8Array.from(atob(encoded), (it) => it.charCodeAt(0))]);
  return [
    whole(),
    ...[...text.matchAll(ENCODED_PICTURE)].slice(0, 8).map((match) => picture(decode(match[1]))),
  ];
}

/** @param {Blob} blob */
function picture(blob) {
  const src = URL.createObjectURL(blob.slice(0, blob.size, "application/octet-stream"));
  const release = () => URL.revokeObjectURL(src);
  return h("img", { src, alt: "A picture in the answer", load: release, error: release });
}

/** @param {string} text */
const cut = (text) =>
  text.length > MAX_CHARACTERS ? `${text.slice(0, MAX_CHARACTERS)}\n… Save it to see the rest.` : text;
