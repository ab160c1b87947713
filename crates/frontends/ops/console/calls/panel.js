// A form, the button that sends it, its answer, and the same call as code.

import { div, h, setText, span } from "../shared/dom.js";
import { keepInput } from "../shared/drafts.js";
import { counted } from "../shared/format.js";
import { button, messageOf } from "../shared/parts.js";
import { createAnswer } from "./answer.js";
import { perform, receive } from "./receive.js";
import { createSnippet } from "./snippet-view.js";

/** A browser opens six connections to a server, and the charts need the others. */
const CLIENTS = 4;
const REPEAT_SECONDS = 10;
/** These report each edit as `input`. Their `change` only means that the focus has left. */
const TYPED = "textarea, input:not([type]), input[type=text], input[type=number]";

/**
 * @param {Form<Call>} form
 * @param {{scope: string[], outputs?: TensorSpec[], mayRepeat?: boolean, signal?: AbortSignal}} options
 *   The input is kept under `scope`.
 */
export function callPanel(form, { scope, outputs = [], mayRepeat = false, signal }) {
  const [answer, snippet, progress] = [createAnswer(outputs), createSnippet(), span("quiet")];
  const mistake = h("p", { class: "mistake", role: "alert" });
  const stop = button("Stop", () => sending.abort());
  stop.hidden = true;
  let sending = new AbortController();
  let [readings, edits] = [0, 0];
  signal?.addEventListener("abort", () => sending.abort());

  /** Reads the form, and shows its call or its error. */
  async function refresh() {
    const reading = ++readings;
    const call = await form.read().catch(messageOf);
    // Reading a file takes a while, and a later edit may have overtaken it.
    if (reading === readings) {
      setText(mistake, typeof call === "string" ? call : "");
      snippet.show(typeof call === "string" ? undefined : call);
    }
    return typeof call === "string" ? undefined : call;
  }

  /** @param {Event} event */
  function edited({ type, target }) {
    if (type === "input" || !(/** @type {Element} */ (target).matches(TYPED))) edits++;
    answer.update();
    refresh();
  }

  /** @param {(call: Call, signal: AbortSignal) => Promise<void>} action */
  async function run(action) {
    const call = await refresh();
    if (!call || signal?.aborted) return;
    sending.abort();
    const own = (sending = new AbortController());
    const slow = setTimeout(() => (stop.hidden = false), 300);
    await action(call, own.signal);
    clearTimeout(slow);
    if (own !== sending) return;
    if (document.activeElement === stop) sendButton.focus();
    stop.hidden = true;
  }

  function once() {
    const read = edits;
    return run((call, signal) => answer.show(call, signal, () => edits !== read));
  }

  const repeatedly = () =>
    run(async (call, signal) => {
      const end = performance.now() + REPEAT_SECONDS * 1e3;
      let [sent, failed] = [0, 0];
      const counts = () => `${counted(sent, "request")}, ${failed} failed`;
      const client = async () => {
        while (performance.now() < end) {
          const response = await perform(call, signal);
          const { failure } = await receive(response);
          if (signal.aborted) return;
          [sent, failed] = [sent + 1, failed + Number(!response.ok || Boolean(failure))];
          setText(progress, counts());
        }
      };
      const ends = await Promise.allSettled(Array.from({ length: CLIENTS }, client));
      const broken = ends.find((it) => it.status === "rejected");
      if (broken && !signal.aborted) setText(progress, `${counts()}. ${messageOf(broken.reason)}`);
    });

  const sendButton = button("Send", once, "primary");
  const keydown = (/** @type {KeyboardEvent} */ it) =>
    it.key === "Enter" && (it.ctrlKey || it.metaKey) && once();
  const controls = h("div", { keydown }, form.element);
  keepInput(scope, controls);
  for (const type of ["input", "change"]) controls.addEventListener(type, edited);
  refresh();
  return div(
    "stack close",
    controls,
    mistake,
    div(
      "actions",
      sendButton,
      mayRepeat && button(`Repeat for ${REPEAT_SECONDS} s`, repeatedly),
      stop,
      progress,
    ),
    answer.element,
    snippet.element,
  );
}
