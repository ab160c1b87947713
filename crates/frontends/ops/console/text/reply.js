// Reads a language model's streamed reply into a turn of a chat, and shows that turn.

import { errorIn, perform, receive } from "../calls/receive.js";
import { div, fill, h, setText, span } from "../shared/dom.js";
import { duration } from "../shared/format.js";
import { tryParse } from "../shared/json.js";
import { messageOf, problem } from "../shared/parts.js";

/**
 * Adds to `turn` as the reply comes, and gives the way in which it ended.
 * @param {Call} call
 * @param {Turn} turn
 * @param {AbortSignal} signal
 * @param {() => void} progress
 * @returns {Promise<Ending>}
 */
export async function streamReply(call, turn, signal, progress) {
  const started = performance.now();
  let [firstText, reason, isDone] = [0, "", false];

  /** @param {string} data */
  function add(data) {
    isDone ||= data === "[DONE]";
    if (!data.startsWith("{")) return;
    const { delta, finish_reason } = JSON.parse(data).choices?.[0] ?? {};
    turn.reply += delta?.content ?? "";
    turn.reasoning += delta?.reasoning_content ?? delta?.reasoning ?? "";
    if (turn.reply || turn.reasoning) firstText ||= performance.now();
    reason = finish_reason ?? reason;
  }

  try {
    const response = await perform(call, signal);
    const { text, failure } = await receive(response, (_, events) => {
      events.forEach(add);
      progress();
    });
    if (!response.ok)
      return { title: `The server answered ${response.status}`, error: errorIn(tryParse(text)) ?? text };
    if (failure || !isDone)
      return {
        title: "The reply failed partway",
        error: failure ?? "The stream ended before the reply did.",
      };
  } catch (error) {
    return { title: "No reply", error: messageOf(error) };
  }
  const until = (/** @type {number} */ time) => duration((time - started) / 1e3);
  const facts = [
    reason === "length" && "Cut off at the limit on tokens",
    firstText ? `First token in ${until(firstText)}` : "The reply is empty",
    `${until(performance.now())} in all`,
  ];
  return { note: facts.filter(Boolean).join(" · ") };
}

/** @param {Turn} turn */
export function turnView(turn) {
  const [reasoning, reply] = ["reasoning", "reply"].map((name) => h("p", { class: name, dir: "auto" }));
  const ending = div("ending");
  const question = h("p", { class: "question", dir: "auto" }, turn.question);
  const element = div("turn", question, reasoning, reply, ending);

  function update() {
    const { title = "", error, note } = turn.ending ?? {};
    element.ariaBusy = turn.ending ? null : "true";
    setText(reasoning, turn.reasoning.trim());
    setText(reply, turn.reply.trimStart());
    fill(ending, error === undefined ? note && span("quiet", note) : problem(title, error));
  }
  update();
  return { element, update };
}
