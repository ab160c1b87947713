// The API key: asked for once, and kept for this tab alone.

import { div, h } from "./dom.js";
import { reloadWithDrafts } from "./drafts.js";
import { button } from "./parts.js";

const ITEM = "infermux-key";

/** @type {Promise<boolean> | undefined} */
let asking;
/** Once the user has said no, the page's polling must not keep asking. */
let declined = false;

/** In place of the server's hint, which is about headers. */
export const KEY_HINT = "hint: press Key, at the top of the page, and enter one";

export const isAskingForKey = () => Boolean(asking);

export const storedKey = () => sessionStorage.getItem(ITEM) ?? "";

/**
 * For a request that met a 401. Resolves to whether there is a new key to try.
 * @param {boolean} wasRefused
 */
export async function askForKey(wasRefused) {
  if (declined) return false;
  asking ??= showDialog(wasRefused ? "The server does not know that key." : "This server needs an API key.");
  declined = !(await asking);
  asking = undefined;
  return !declined;
}

/** Reloads the page, to drop whatever only the old key could see. Forgetting the key drops the input too. */
export async function changeKey() {
  if (!(await showDialog("Needed only if the server was started with keys."))) return;
  if (storedKey()) reloadWithDrafts();
  else location.reload();
}

/**
 * @param {string} reason
 * @returns {Promise<boolean>}
 */
function showDialog(reason) {
  const input = h("input", {
    type: "password",
    "aria-label": "Key",
    autocomplete: "off",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
  });
  const keep = (/** @type {string} */ key) => {
    sessionStorage.setItem(ITEM, key);
    dialog.close("changed");
  };
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    keep(input.value.trim());
  };
  const actions = div(
    "actions",
    h("button", { class: "primary" }, "Use this key"),
    storedKey() && button("Forget the key", () => keep("")),
    button("Cancel", () => dialog.close()),
  );
  const note = h("p", { class: "quiet" }, "It is kept in this tab until you close it.");
  const form = h(
    "form",
    { class: "stack", submit },
    h("h2", {}, "API key"),
    h("p", {}, reason),
    input,
    note,
    actions,
  );
  const dialog = h("dialog", { "aria-label": "API key" }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "changed");
    }),
  );
}
