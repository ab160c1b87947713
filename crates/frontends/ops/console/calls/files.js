// The files that a person chooses, drops or pastes.

import { div, fill, h, span } from "../shared/dom.js";
import { counted, size, sum } from "../shared/format.js";
import { button } from "../shared/parts.js";

const MAX_FILE_BYTES = 16 << 20;
const MAX_COPIED_BYTES = 256 << 20;
const COMPARED_BYTES = 1 << 20;

/** @type {WeakMap<File, Promise<File>>} */
const copies = new WeakMap();

/**
 * The file as it was first read, so that what is sent is what was shown. Of a file that has been saved again,
 * Firefox would send the new bytes, cut to the old length.
 * @param {File} file
 */
export async function copyOf(file) {
  const { name, type } = file;
  if (file.size > MAX_COPIED_BYTES)
    throw new Error(`${name}: For a file over 256 MiB, use the command line.`);
  const copying = copies.get(file) ?? file.arrayBuffer().then((bytes) => new File([bytes], name, { type }));
  copies.set(file, copying);
  const start = (/** @type {File} */ it) => it.slice(0, COMPARED_BYTES).text();
  const isSame = await Promise.all([start(file), copying.then(start)]).then(
    ([now, before]) => now === before,
    () => false,
  );
  if (!isSame) throw new Error(`${name} has changed, or cannot be read. Remove it, and choose it again.`);
  return copying;
}

/**
 * A hidden file control, and a line that names its files while it has any.
 * @param {string} label
 * @param {{multiple?: boolean, accept?: string}} attributes
 * @param {() => void} removed Puts the focus elsewhere, since the button that had it is gone.
 */
export function filePicker(label, attributes, removed) {
  const input = h("input", { type: "file", hidden: true, "aria-label": label, ...attributes });
  const chosen = div("chosen");
  const files = () => [...(input.files ?? [])];

  /** @param {File[]} given */
  function give(given) {
    const list = new DataTransfer();
    for (const file of given) list.items.add(file);
    input.files = list.files;
    input.dispatchEvent(new Event("change", { bubbles: true }));
  }
  let isChoosing = false;
  function choose() {
    isChoosing = true;
    input.click();
  }
  function remove() {
    give([]);
    removed();
  }
  input.addEventListener("change", () => {
    const all = files();
    const name = all.length === 1 ? all[0].name : counted(all.length, "file");
    const bytes = size(sum(all.map((it) => it.size)));
    fill(
      chosen,
      all.length > 0 && [span("name", name), span("quiet", bytes), button("Remove", remove, "small")],
    );
    // The button that opened the dialog may be hidden now.
    if (isChoosing) chosen.querySelector("button")?.focus();
    isChoosing = false;
  });
  return { input, chosen, files, give, choose };
}

/**
 * @param {HTMLElement} element
 * @param {(files: File[]) => void} take Gets what is dropped on it, or pasted in it.
 */
export function acceptFiles(element, take) {
  element.addEventListener("dragover", (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    element.classList.add("dropping");
  });
  element.addEventListener("dragleave", () => element.classList.remove("dropping"));
  /** @type {(event: Event, data: DataTransfer | null) => void} */
  const receive = (event, data) => {
    element.classList.remove("dropping");
    if (!data?.files.length) return;
    event.preventDefault();
    take([...data.files]);
  };
  element.addEventListener("drop", (event) => receive(event, event.dataTransfer));
  element.addEventListener("paste", (event) => {
    // A spreadsheet copies a picture of its cells beside their text.
    if (!event.clipboardData?.types.includes("text/html") || !event.clipboardData.getData("text/plain"))
      receive(event, event.clipboardData);
  });
}

/** @param {File[]} files That the page itself must hold. */
export function checkSizes(files) {
  if (files.some((it) => it.size > MAX_FILE_BYTES))
    throw new Error("For a file over 16 MiB, use `infermux infer`.");
}

/** @param {File[]} files */
export const readWhole = (files) =>
  Promise.all(files.map(async (it) => ({ name: it.name, bytes: new Uint8Array(await it.arrayBuffer()) })));
