// Promote and Reject. Each names the candidate's number and files, so the server refuses it for any other.

import { div, fill, h, setText } from "../shared/dom.js";
import { guardedButton, messageOf, problem } from "../shared/parts.js";
import { request } from "../shared/server.js";

/**
 * @param {string} name
 * @param {() => Promise<unknown>} refresh Reads the status again, which then comes to `update`.
 */
export function createVerdict(name, refresh) {
  /** @type {Rollout | undefined} */
  let shown;
  const promote = guardedButton(() => decide("promote"), "primary");
  const reject = guardedButton(() => decide("reject"), "danger");
  const outcome = div("");

  /** @param {boolean} value */
  function setBusy(value) {
    for (const button of [promote, reject]) button.ariaDisabled = `${value}`;
  }

  /** @param {"promote" | "reject"} verb */
  async function decide(verb) {
    if (!shown?.undecided) return;
    const { version, content } = shown.undecided;
    const caution = shown.awaits_promotion ? "" : "It has not passed its stages. ";
    const question =
      verb === "promote"
        ? `Promote version ${version} of ${name}? ${caution}It will replace version ${shown.stable} on every replica.`
        : `Reject version ${version} of ${name}? These files will not be tried again.`;
    if (!confirm(question)) return;

    setBusy(true);
    fill(outcome, h("p", { class: "quiet", role: "status" }, "Writing the verdict…"));
    const query = new URLSearchParams({ version: `${version}`, content, tensors: "false" });
    const path = `/_infermux/rollouts/${encodeURIComponent(name)}/${verb}?${query}`;
    const error = await request(path, { method: "POST" }).then(() => "", messageOf);
    // The next round reports a failure to read.
    await refresh().catch(() => {});
    fill(outcome, error && problem(`The order to ${verb} version ${version} failed`, error));
    setBusy(false);
  }

  return {
    buttons: div("actions", promote, reject),
    outcome,
    /** @param {Rollout} [rollout] Without one, nothing is offered. */
    update(rollout) {
      // A failure is old once there is another candidate, or none.
      const isSame = rollout?.undecided?.content === shown?.undecided?.content;
      if (rollout && shown && !isSame && promote.ariaDisabled !== "true") fill(outcome);
      shown = rollout;
      const candidate = rollout?.may_decide && !rollout.waits_for.includes("load") && rollout.undecided;
      promote.hidden = reject.hidden = !candidate;
      if (!candidate) return;
      setText(promote, `Promote version ${candidate.version}`);
      setText(reject, `Reject version ${candidate.version}`);
      promote.classList.toggle("primary", rollout.awaits_promotion);
    },
  };
}
