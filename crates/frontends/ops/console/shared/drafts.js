// Keeps what the user has put into forms, so that a form that is built again gets it back.
//
// Drafts are held in memory, since browsers write both kinds of storage to disk. From one of these
// pages to the next they go in the window's name, which is not written, but which another site might
// read. So they are masked with random bytes, and those alone go in session storage.

const PAD = "infermux-drafts-pad";
/** The pad must fit the browser's quota of about 5 MB. */
const MAX_HANDED_BYTES = 1 << 20;
/** The most that one call gives. */
const MAX_RANDOM_BYTES = 1 << 16;
const CONTROLS = "input:not([type=password]), textarea, select";

/** @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Control */
/** @typedef {string | boolean | File[]} Value */

/** @type {Map<string, Map<string, Value>>} By form and then by control, the last edited last. */
const drafts = new Map();

/**
 * Gives the controls within `element` what they last held under `scope`, and notes each later edit.
 * @param {string[]} scope
 * @param {HTMLElement} element
 */
export function keepInput(scope, element) {
  const values = drafts.get(JSON.stringify(scope)) ?? new Map();
  drafts.set(JSON.stringify(scope), values);
  for (const [name, value] of [...values]) {
    const controls = /** @type {Control[]} */ ([...element.querySelectorAll(CONTROLS)]);
    const control = controls.find((it) => nameOf(it) === name && accepts(it, value));
    if (control) restore(control, value);
  }

  /** @param {Event} event */
  function note({ target }) {
    const control = /** @type {Control} */ (target);
    if (!control.matches(CONTROLS)) return;
    keepFromHistory(control);
    values.delete(nameOf(control));
    values.set(nameOf(control), valueOf(control));
  }
  // Capturing comes before a form's own listener, which may take the control off the page.
  for (const type of ["input", "change"]) element.addEventListener(type, note, { capture: true });
}

export function reloadWithDrafts() {
  handOver();
  location.reload();
}

/** @param {Control} control Browsers save other controls' values with the tab's history, on disk. */
const keepFromHistory = (control) => control.setAttribute("autocomplete", "off");

/** @param {Control} control */
function nameOf(control) {
  const field = control.closest(".field")?.querySelector(".name")?.textContent;
  const labelled = control.closest("[role=radiogroup]") ?? control;
  return JSON.stringify([field, labelled.getAttribute("aria-label"), control.type]);
}

/** @type {(control: Control) => Value} */
function valueOf(control) {
  if (!(control instanceof HTMLInputElement)) return control.value;
  if (control.type === "radio") return control.parentElement?.textContent ?? "";
  if (control.type === "checkbox") return control.checked;
  return control.type === "file" ? [...(control.files ?? [])] : control.value;
}

/** @type {(control: Control, value: Value) => boolean} */
function accepts(control, value) {
  if (control instanceof HTMLSelectElement) return [...control.options].some((it) => it.value === value);
  return control.type !== "radio" || valueOf(control) === value;
}

/** @type {(control: Control, value: Value) => void} */
function restore(control, value) {
  const input = /** @type {HTMLInputElement} */ (control);
  keepFromHistory(control);
  if (Array.isArray(value)) {
    const chosen = new DataTransfer();
    for (const file of value) chosen.items.add(file);
    input.files = chosen.files;
  } else if (typeof value === "boolean" || control.type === "radio") input.checked = value !== false;
  else control.value = value;
  for (const type of ["input", "change"]) control.dispatchEvent(new Event(type, { bubbles: true }));
}

/** Leaves what was typed, as far as it fits, for the next page in this tab. */
function handOver() {
  let room = MAX_HANDED_BYTES;
  /** @param {[string, Value]} draft */
  function fits(draft) {
    const size = Array.isArray(draft[1]) ? Infinity : new Blob([JSON.stringify(draft)]).size;
    if (size > room) return false;
    room -= size;
    return true;
  }
  const typed = [...drafts].map(([scope, values]) => [scope, [...values].filter(fits)]);
  const bytes = new TextEncoder().encode(JSON.stringify(typed));
  const pad = new Uint8Array(bytes.length);
  for (let at = 0; at < pad.length; at += MAX_RANDOM_BYTES)
    crypto.getRandomValues(pad.subarray(at, at + MAX_RANDOM_BYTES));
  sessionStorage.setItem(PAD, toBase64(pad));
  window.name = toBase64(bytes.map((byte, at) => byte ^ pad[at]));
}

function takeOver() {
  const [pad, masked] = [sessionStorage.getItem(PAD), window.name];
  if (!pad) return;
  sessionStorage.removeItem(PAD);
  window.name = "";
  // A browser clears the name if another site comes between, as a proxy's page for signing in does.
  if (masked.length !== pad.length) return;
  const key = fromBase64(pad);
  const text = new TextDecoder().decode(fromBase64(masked).map((byte, at) => byte ^ key[at]));
  for (const [scope, values] of JSON.parse(text)) if (!drafts.has(scope)) drafts.set(scope, new Map(values));
}

/** @param {Uint8Array} bytes */
const toBase64 = (bytes) => btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));

/** @param {string} text */
const fromBase64 = (text) => Uint8Array.from(atob(text), (it) => it.charCodeAt(0));

addEventListener("click", ({ target, ctrlKey, metaKey, shiftKey, altKey }) => {
  const link = /** @type {Element} */ (target).closest("header nav a:not([aria-current])");
  if (link && !(ctrlKey || metaKey || shiftKey || altKey)) handOver();
});
addEventListener("pageshow", takeOver);
takeOver();
