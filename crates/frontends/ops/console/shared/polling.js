// Keeps asking the server, and notices when it stops answering.

import { isAskingForKey, KEY_HINT } from "./key.js";

const PAUSE_MS = 1000;
/** A server that is stopped, or cut off, keeps its connections open and gives no error. */
const OVERDUE_MS = 4000;
/** A slow server gets this long, and then a new connection is tried. */
const TIMEOUT_MS = 30_000;

/**
 * Runs `task` again and again, one run at a time, and never while nobody can see the page.
 * @param {(signal: AbortSignal) => Promise<void>} task
 * @param {(error: unknown) => void} fail Called when a run throws, and when one is overdue.
 */
export async function poll(task, fail) {
  for (;;) {
    if (document.hidden) {
      await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
    } else {
      await runOnce(task, fail);
      await new Promise((wake) => setTimeout(wake, PAUSE_MS));
    }
  }
}

/** @type {typeof poll} */
async function runOnce(task, fail) {
  const run = new AbortController();
  const silence = () =>
    new Error(isAskingForKey() ? `It needs an API key. ${KEY_HINT}` : "The server does not answer.");
  const timers = [
    setTimeout(() => fail(silence()), OVERDUE_MS),
    setTimeout(() => isAskingForKey() || run.abort(silence()), TIMEOUT_MS),
  ];
  await task(run.signal).catch(fail);
  timers.forEach(clearTimeout);
}
