// The API key: asked for once, and kept for this tab alone.

import { div, h } from "./dom.js";
import { reloadWithDrafts } from "./drafts.js";
import { button } from "./parts.js";

const ITEM = "infermux-key";
const STORAGE_NOTE =
  "It is kept in this tab's session storage, which a browser may save to disk and bring back with a " +
  "closed tab. On a shared computer, press Key and “Forget the key” when you are done.";

/** @type {Promise<boolean> | undefined} */
let asking;
/** Once the user has said no, the page's polling must not keep asking. */
let declined = false;
let keyOnLeaving = "";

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

/** Reloads the page, to drop whatever only the old key could see. */
export async function changeKey() {
  if (await showDialog("Needed only if the server was started with keys.")) reloadWithDrafts();
}

/** Drops the input too, since someone else may be next. */
function forgetKey() {
  sessionStorage.removeItem(ITEM);
  location.reload();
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
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    sessionStorage.setItem(ITEM, input.value.trim());
    dialog.close("changed");
  };
  const actions = div(
    "actions",
    h("button", { class: "primary" }, "Use this key"),
    storedKey() && button("Forget the key", forgetKey),
    button("Cancel", () => dialog.close()),
  );
  const note = h("p", { class: "quiet" }, STORAGE_NOTE);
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

// Back brings a page from memory as it was, with all that was typed and shown under the key of that time.
addEventListener("pagehide", () => (keyOnLeaving = storedKey()));
addEventListener(
  "pageshow",
  ({ persisted }) => persisted && storedKey() !== keyOnLeaving && location.reload(),
);
