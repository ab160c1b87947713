// A chat with a language model. Each message is sent with the turns before it.

import { createSnippet } from "../calls/snippet-view.js";
import { div, fill, h, setText, span } from "../shared/dom.js";
import { keepInput } from "../shared/drafts.js";
import { button, field, messageOf } from "../shared/parts.js";
import { chatCall } from "./calls.js";
import { streamReply, turnView } from "./reply.js";

const STOPPED = { note: "Stopped" };
const OPTIONS = {
  max_tokens: "The most tokens in a reply",
  temperature: "0 always gives the likeliest token",
};

/** @param {Turn} turn Only these are sent again: a model must not build on half of a failed reply. */
const isAnswered = (turn) => Boolean(turn.reply && turn.ending && turn.ending.error === undefined);

/**
 * @param {string} model
 * @param {{scope: string[], signal: AbortSignal}} options The chat is kept under `scope`.
 */
export function chatPanel(model, { scope, signal }) {
  const log = h("div", { class: "chat", role: "log", "aria-label": "Conversation", tabindex: 0 });
  // Held in a control, the turns are kept as any input is.
  const kept = h("input", { type: "hidden", "aria-label": "Turns", value: "[]" });
  const prose = { class: "prose", dir: "auto", spellcheck: "false" };
  const message = h("textarea", {
    ...prose,
    rows: 2,
    "aria-label": "Message",
    placeholder: "Type a message",
    keydown,
  });
  const system = h("textarea", { ...prose, rows: 1 });
  const numbers = Object.entries(OPTIONS).map(([name, about]) => {
    const input = h("input", { inputmode: "decimal", placeholder: "The engine's default" });
    return { name, input, element: field(name, about, input) };
  });
  const settings = h(
    "details",
    {},
    h("summary", {}, "System prompt and settings"),
    div(
      "unfolded stack close",
      field("System prompt", "optional", system),
      div(
        "options",
        numbers.map((it) => it.element),
      ),
    ),
  );
  const [snippet, mistake] = [createSnippet(), h("p", { class: "mistake", role: "alert" })];
  const [sendButton, stop] = [button("Send", send, "primary"), button("Stop", () => finish?.(STOPPED))];
  const clear = button("New chat", startAgain);
  const hint = span("quiet", "Enter sends; Shift-Enter adds a line");
  const controls = div(
    "stack close",
    log,
    kept,
    message,
    mistake,
    div("actions", sendButton, stop, clear, hint),
    settings,
  );
  keepInput(scope, controls);

  /** @type {Turn[]} */
  let turns = JSON.parse(kept.value);
  /** @type {((ending: Ending) => void) | undefined} Ends the reply that is coming, if one is. */
  let finish;

  /** @type {(question: string, earlier: Turn[]) => Call} */
  function callFor(question, earlier) {
    const given = numbers.filter(({ input }) => input.value.trim());
    const wrong = given.find(({ input }) => !Number.isFinite(Number(input.value)));
    if (wrong) throw new Error(`${wrong.name}: “${wrong.input.value}” is not a number.`);
    /** @type {import("./calls.js").Message[]} */
    const messages = system.value.trim() ? [{ role: "system", content: system.value }] : [];
    for (const turn of earlier.filter(isAnswered))
      messages.push({ role: "user", content: turn.question }, { role: "assistant", content: turn.reply });
    messages.push({ role: "user", content: question });
    return chatCall(
      model,
      messages,
      Object.fromEntries(given.map((it) => [it.name, Number(it.input.value)])),
    );
  }

  /** Shows and gives the call for the message that is being typed, or else the last one. */
  function refresh() {
    [stop.hidden, clear.hidden, sendButton.ariaDisabled] = [!finish, !turns.length, finish ? "true" : null];
    try {
      const call = message.value.trim()
        ? callFor(message.value, turns)
        : callFor(turns.at(-1)?.question ?? "Hello", turns.slice(0, -1));
      setText(mistake, "");
      snippet.show(call);
      return call;
    } catch (error) {
      setText(mistake, messageOf(error));
      snippet.show(undefined);
      return undefined;
    }
  }

  /** @param {string} draft What the box for the next message is to hold. */
  function save(draft) {
    kept.value = JSON.stringify(turns.map((turn) => ({ ...turn, ending: turn.ending ?? STOPPED })));
    if (message.value !== draft) message.value = draft;
    for (const control of [kept, message]) control.dispatchEvent(new Event("input", { bubbles: true }));
  }

  async function send() {
    const call = refresh();
    if (!call || finish || !message.value.trim()) return message.focus();
    /** @type {Turn} */
    const turn = { question: message.value, reasoning: "", reply: "" };
    const [view, sending] = [turnView(turn), new AbortController()];
    for (const [at, element] of [...log.children].entries()) if (!isAnswered(turns[at])) element.remove();
    turns = [...turns.filter(isAnswered), turn];
    log.append(view.element);
    log.scrollTop = log.scrollHeight;

    function follow() {
      // Whoever has scrolled up to read is left there.
      const isAtEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 8;
      view.update();
      if (isAtEnd) log.scrollTop = log.scrollHeight;
    }
    finish = (ending) => {
      [turn.ending, finish] = [ending, undefined];
      sending.abort();
      follow();
      if (document.activeElement === stop) message.focus();
      // A message that got no reply is ready to be sent again.
      save(message.value || (isAnswered(turn) ? "" : turn.question));
    };
    save("");
    message.focus();
    const ending = await streamReply(call, turn, sending.signal, follow);
    if (!turn.ending) finish(ending);
  }

  function startAgain() {
    finish?.(STOPPED);
    turns = [];
    fill(log);
    save(message.value);
    message.focus();
  }

  /** @param {KeyboardEvent} event */
  function keydown(event) {
    if (event.key === "Escape") finish?.(STOPPED);
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send();
  }

  signal.addEventListener("abort", () => finish?.(STOPPED));
  controls.addEventListener("input", refresh);
  // Settings that apply are never out of sight when a chat comes back.
  settings.open = [system, ...numbers.map((it) => it.input)].some((it) => it.value);
  fill(
    log,
    turns.map((turn) => turnView(turn).element),
  );
  requestAnimationFrame(() => (log.scrollTop = log.scrollHeight));
  refresh();
  return div("stack close", controls, snippet.element);
}
