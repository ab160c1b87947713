// Shows an answer as it arrives, then in the form that suits it, and says when it has become old.

import { div, fill, h, setText, span } from "../shared/dom.js";
import { duration, size } from "../shared/format.js";
import { member, print, tryParse } from "../shared/json.js";
import { button, code, download, folded, messageOf, problem } from "../shared/parts.js";
import { describeFile } from "./file-name.js";
import { errorIn, perform, receive } from "./receive.js";
import { tensorView } from "./tensor-view.js";

const MAX_CHARACTERS = 20_000;
const MAX_PARSED_BYTES = 32 << 20;
const PICTURE = /^image\/(png|jpeg|gif|webp|bmp)\b/;
/** How PNG and JPEG files begin, in base64. */
const ENCODED_PICTURE = /"b64": ?"((?:iVBORw0KGgo|\/9j\/)[A-Za-z0-9+/]*=*)"/g;

/** @param {TensorSpec[]} outputs What the model says of the tensors that may come. */
export function createAnswer(outputs) {
  const notice = h("p", { class: "notice" });
  const element = h("div", {
    class: "answer",
    role: "region",
    "aria-label": "Answer",
    "aria-live": "polite",
  });
  /** @type {{content: HTMLElement, isOutdated: () => boolean} | undefined} */
  let shown;
  /** @type {Call | undefined} The last call, until its answer begins. */
  let awaited;

  function update() {
    const reason = awaited ? "a new one is on its way" : shown?.isOutdated() && "the input has changed since";
    const isOld = Boolean(shown && reason);
    element.toggleAttribute("data-old", isOld);
    setText(notice, isOld ? `Old answer: ${reason}.` : awaited ? "Waiting for the answer…" : "");
    if (notice.textContent && !notice.isConnected) element.prepend(notice);
  }

  /**
   * @param {Call} call
   * @param {AbortSignal} signal
   * @param {() => boolean} isOutdated Whether the form has been edited since the call was read from it.
   */
  async function show(call, signal, isOutdated) {
    awaited = call;
    update();
    const started = performance.now();
    const response = await perform(call, signal).catch(messageOf);
    if (awaited !== call) return;
    // Each call has an element of its own, so that one which ends late cannot write over the next.
    const content = div("content");
    [awaited, shown] = [undefined, { content, isOutdated }];
    fill(element, notice, content);
    update();
    if (typeof response !== "string")
      await showResponse(content, response, { call, signal, started, outputs });
    else if (signal.aborted) fill(content, h("p", { class: "quiet" }, "Stopped before an answer came."));
    else fill(content, problem("No answer", response));
  }

  return { element, show, update };
}

/**
 * @param {HTMLElement} element
 * @param {Response} response
 * @param {{call: Call, signal: AbortSignal, started: number, outputs: TensorSpec[]}} options
 */
async function showResponse(element, response, { call, signal, started, outputs }) {
  const { ok, status, headers } = response;
  const [badge, facts, live] = [span("pill", `${status}`), span("quiet", "Receiving…"), code("")];
  const head = div("foot", div("actions", badge, facts));
  element.ariaBusy = "true";
  fill(element, head);
  const { type, body, text, failure } = await receive(response, (text) => {
    if (!live.isConnected) element.append(live);
    const isAtEnd = live.scrollTop + live.clientHeight >= live.scrollHeight - 1;
    setText(live, cut(text));
    if (isAtEnd && call.streams) live.scrollTop = live.scrollHeight;
  });
  const isStopped = Boolean(failure) && signal.aborted;
  badge.dataset.state = isStopped ? "troubled" : ok && !failure ? "ready" : "failed";
  if (ok && failure) setText(badge, `${status}, then ${isStopped ? "stopped" : "failed"}`);
  setText(facts, `${duration((performance.now() - started) / 1e3)} · ${size(body.size)}`);

  const file = await describeFile(headers, body);
  const json = type.includes("json") && body.size <= MAX_PARSED_BYTES ? tryParse(text) : undefined;
  function plain() {
    if (json !== undefined) return jsonView(json, text, ok, outputs);
    if (PICTURE.test(type)) return picture(body);
    if (text && type.toLowerCase().startsWith(file.type)) return live;
    return body.size > 0 && div("chosen", span("name", file.name), span("quiet", file.type));
  }
  async function whole() {
    const own = ok && (await call.view?.({ call, headers, type, body, text, json }));
    if (!own) return plain();
    return [own, json !== undefined && folded("As JSON", () => code(cut(print(json))))].flat();
  }
  const content = failure
    ? [text && live, !isStopped && problem(ok ? "The answer failed partway" : "The stream failed", failure)]
    : await whole().catch((error) => [problem("This could not be shown", messageOf(error)), plain()].flat());
  if (body.size) head.append(button("Save", () => download(file.name, body), "small"));
  const { scrollTop } = live;
  fill(element, head, content);
  live.scrollTop = scrollTop;
  element.ariaBusy = null;
}

/** @type {(json: Json, text: string, isOk: boolean, specs: TensorSpec[]) => HTMLElement[]} */
function jsonView(json, text, isOk, specs) {
  const whole = () => code(cut(print(json)));
  const [error, tensors] = [errorIn(json), member(json, "outputs")];
  if (!isOk && error) return [problem("The server refused it", error)];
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
