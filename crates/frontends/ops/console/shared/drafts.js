// Keeps what the user has put into forms, so that a form that is built again gets it back.
//
// Drafts are held in memory, since browsers write both kinds of storage to disk. They pass through
// session storage only from one of these pages to the next, which removes them as it starts.

const ITEM = "infermux-drafts";
const CONTROLS = "input:not([type=password]), textarea, select";

/** @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Control */
/** @typedef {string | boolean | File[]} Value */

/** @type {Map<string, Map<string, Value>>} By form and then by control, the last edited last. */
const drafts = new Map();
let isHandingOver = false;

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
  isHandingOver = true;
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

function handOver() {
  if (!isHandingOver) return;
  isHandingOver = false;
  const typed = [...drafts].map(([scope, values]) => [
    scope,
    [...values].filter(([, it]) => !Array.isArray(it)),
  ]);
  try {
    sessionStorage.setItem(ITEM, JSON.stringify(typed));
  } catch {
    // They are more than the browser's quota of some megabytes, and the page is already going.
  }
}

function takeOver() {
  for (const [scope, values] of JSON.parse(sessionStorage.getItem(ITEM) ?? "[]"))
    if (!drafts.has(scope)) drafts.set(scope, new Map(values));
  sessionStorage.removeItem(ITEM);
}

addEventListener("click", ({ target, ctrlKey, metaKey, shiftKey, altKey }) => {
  const link = /** @type {Element} */ (target).closest("header nav a:not([aria-current])");
  isHandingOver ||= Boolean(link) && !(ctrlKey || metaKey || shiftKey || altKey);
});
addEventListener("pagehide", handOver);
addEventListener("pageshow", takeOver);
takeOver();
