// A form, the button that sends it, its answer, and the same call as code.

import { div, fill, h, setText, span } from "../shared/dom.js";
import { keepInput } from "../shared/drafts.js";
import { counted } from "../shared/format.js";
import { button, choices, code, download, messageOf, problem } from "../shared/parts.js";
import { send } from "../shared/server.js";
import { showAnswer } from "./answer.js";
import { bodyFile, curl, python } from "./snippets.js";

/** A browser opens six connections to a server, and the charts need the others. */
const CLIENTS = 4;
const REPEAT_SECONDS = 10;
const LANGUAGES = { curl, Python: python };

/** @type {keyof typeof LANGUAGES} The last choice holds for the next panel. */
let language = "curl";

/**
 * @param {Form<Call>} form
 * @param {{scope: string[], outputs?: TensorSpec[], mayRepeat?: boolean, signal?: AbortSignal}} options
 *   The input is kept under `scope`.
 */
export function callPanel(form, { scope, outputs = [], mayRepeat = false, signal }) {
  const answer = h("div", { class: "answer", role: "region", "aria-label": "Answer", "aria-live": "polite" });
  const [snippet, file, progress] = [code(""), div("foot"), span("quiet")];
  const mistake = h("p", { class: "mistake", role: "alert" });
  const copy = button("Copy", copySnippet, "small");
  const stop = button("Stop", () => sending.abort());
  stop.hidden = true;
  let sending = new AbortController();
  let readings = 0;
  signal?.addEventListener("abort", () => sending.abort());

  /** Reads the form, and shows its call or its error. */
  async function refresh() {
    const reading = ++readings;
    const call = await form.read().catch(messageOf);
    // Reading a file takes a while, and a later edit may have overtaken it.
    if (reading === readings) {
      setText(mistake, typeof call === "string" ? call : "");
      showSnippet(typeof call === "string" ? undefined : call);
    }
    return typeof call === "string" ? undefined : call;
  }

  /** @param {Call | undefined} call */
  function showSnippet(call) {
    const text = call ? LANGUAGES[language](call) : "# The call appears here once the form is complete.";
    fill(
      snippet,
      text.split(/("(?:[^"\\\n]|\\.)*")/).map((part, at) => (at % 2 ? span("string", part) : part)),
    );
    setText(copy, "Copy");
    const name =
      call && !(call.body instanceof File) && !(language === "Python" && call.python) && bodyFile(call);
    const save = () => name && download(name, /** @type {string | Blob} */ (call.body));
    fill(
      file,
      name && [span("quiet", "The body is read from a file."), button(`Save ${name}`, save, "small")],
    );
  }

  async function copySnippet() {
    getSelection()?.selectAllChildren(snippet);
    // Pages served over plain HTTP have no `navigator.clipboard`.
    const copied = await navigator.clipboard?.writeText(snippet.textContent ?? "").then(
      () => true,
      () => false,
    );
    setText(copy, copied || document.execCommand("copy") ? "Copied" : "Selected");
  }

  /** @param {(call: Call, signal: AbortSignal) => Promise<void>} action */
  async function run(action) {
    const call = await refresh();
    if (!call) return;
    sending.abort();
    const own = (sending = new AbortController());
    const slow = setTimeout(() => (stop.hidden = false), 300);
    await action(call, own.signal).catch((error) => {
      if (!own.signal.aborted) fill(answer, problem("No answer", messageOf(error)));
    });
    clearTimeout(slow);
    if (own === sending) stop.hidden = true;
  }

  const once = () => run((call, signal) => showAnswer(answer, call, () => perform(call, signal), outputs));
  const repeatedly = () =>
    run(async (call, signal) => {
      const end = performance.now() + REPEAT_SECONDS * 1e3;
      let [sent, failed] = [0, 0];
      const client = async () => {
        while (performance.now() < end) {
          const response = await perform(call, signal);
          await response.arrayBuffer();
          [sent, failed] = [sent + 1, failed + Number(!response.ok)];
          setText(progress, `${counted(sent, "request")}, ${failed} failed`);
        }
      };
      await Promise.all(Array.from({ length: CLIENTS }, client));
    });

  const chooseLanguage = (/** @type {string} */ name) => {
    language = /** @type {typeof language} */ (name);
    refresh();
  };
  const keydown = (/** @type {KeyboardEvent} */ it) =>
    it.key === "Enter" && (it.ctrlKey || it.metaKey) && once();
  const controls = h("div", { keydown }, form.element);
  keepInput(scope, controls);
  for (const type of ["input", "change"]) controls.addEventListener(type, refresh);
  refresh();
  return div(
    "stack close",
    controls,
    mistake,
    div(
      "actions",
      button("Send", once, "primary"),
      mayRepeat && button(`Repeat for ${REPEAT_SECONDS} s`, repeatedly),
      stop,
      progress,
    ),
    answer,
    div(
      "snippet",
      div("foot", choices("Language", Object.keys(LANGUAGES), language, chooseLanguage), copy),
      snippet,
      file,
    ),
  );
}

/** @type {(call: Call, signal: AbortSignal) => Promise<Response>} */
function perform({ method, path, headers, body }, signal) {
  if (!Array.isArray(body)) return send(path, { method, headers, body, signal });
  const parts = new FormData();
  for (const [name, value] of body) parts.append(name, value);
  return send(path, { method, headers, body: parts, signal });
}
