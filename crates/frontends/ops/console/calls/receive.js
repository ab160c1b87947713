// Sends a call, and reads its answer to the end. A stream that fails has sent its 200 by then, so the
// failure is in one of its events, or in how it ends.

import { member, textOf, tryParse } from "../shared/json.js";
import { send } from "../shared/server.js";

const TEXT = /^text\/|^[^;]*[/+-](json|jsonl|ndjson|xml)\b/;
const BROKEN = "The connection closed before the answer was whole. The server's log may say why.";

/** @type {(call: Call, signal: AbortSignal) => Promise<Response>} */
export function perform({ method, path, headers, body }, signal) {
  if (!Array.isArray(body)) return send(path, { method, headers, body, signal });
  const parts = new FormData();
  for (const [name, value] of body) parts.append(name, value);
  return send(path, { method, headers, body: parts, signal });
}

/**
 * An answer that breaks off, or whose call is stopped, is given as far as it came, with a `failure`.
 * @param {Response} response
 * @param {(text: string, events: string[]) => void} [progress] Gets the text so far, and the data of new events.
 */
export async function receive(response, progress) {
  const type = response.headers.get("Content-Type") ?? "";
  const [decoder, reader, split] = [new TextDecoder(), response.body?.getReader(), eventSplitter()];
  const chunks = /** @type {BlobPart[]} */ ([]);
  let text = "";
  /** @type {string | undefined} */
  let failure;
  const breakOff = () => void (failure ??= BROKEN);
  for (let part; (part = await reader?.read().catch(breakOff))?.value;) {
    chunks.push(part.value);
    if (!TEXT.test(type)) continue;
    const piece = decoder.decode(part.value, { stream: true });
    const events = type.startsWith("text/event-stream") ? split(piece) : [];
    for (const { name, data } of events)
      failure ??= errorIn(tryParse(data)) ?? (name === "error" ? data || "It gave no reason." : undefined);
    text += piece;
    progress?.(
      text,
      events.map((it) => it.data),
    );
  }
  return { type, body: new Blob(chunks), text, failure };
}

/**
 * The message of an error in any of the server's APIs, if `json` is such an error and says nothing more.
 * @param {Json | undefined} json
 */
export function errorIn(json) {
  if (!(json instanceof Map)) return undefined;
  const [error, message] = [json.get("error"), json.get("message")];
  const isAlone = json.size === (json.has("error_type") ? 2 : 1);
  const isCohere = json.size === 2 && message === json.get("detail");
  const found = isAlone ? (member(error, "message") ?? error) : isCohere && message;
  return (typeof found === "string" && found.startsWith('"') && textOf(found)) || undefined;
}

/** Gives a function that finds the server-sent events which a further piece of a stream completes. */
function eventSplitter() {
  let rest = "";
  return (/** @type {string} */ piece) => {
    const blocks = (rest + piece).split(/\r?\n\r?\n/);
    rest = blocks.pop() ?? "";
    return blocks.map((block) => {
      const lines = block.split(/\r?\n/);
      const values = (/** @type {string} */ key) =>
        lines.filter((it) => it.startsWith(key)).map((it) => it.slice(key.length).replace(/^ /, ""));
      return { name: values("event:").pop(), data: values("data:").join("\n") };
    });
  };
}
