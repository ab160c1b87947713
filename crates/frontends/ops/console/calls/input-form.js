// The ways in which a signature can be given its input, with a switch between them.

import { div } from "../shared/dom.js";
import { choices } from "../shared/parts.js";
import { acceptFiles } from "./files.js";
import { photoForm } from "./photo-form.js";
import { rowForm } from "./row-form.js";
import { isTableFile, tableForm } from "./table-form.js";
import { tensorForm } from "./tensor-form.js";
/** @import { Target } from "./protocols.js" */

const [ROW, TENSORS, TABLE, PHOTO] = ["One row", "Tensors", "Table", "Photo"];

/**
 * @param {Target} target
 * @param {Serving} serving
 * @returns {Form<Given>}
 */
export function inputForm(target, { schema }) {
  const { inputs, takes_photos, takes_pixels, takes_tables } = target.signature;
  /** @type {Map<string, FileForm<any>>} */
  const forms = new Map();
  const hasRow = schema && takes_tables;
  if (hasRow) forms.set(ROW, rowForm(target.signature, schema.columns));
  else if (!takes_photos) forms.set(TENSORS, tensorForm(target.signature, handOver));
  if (takes_tables) forms.set(TABLE, tableForm(target, Boolean(schema)));
  if (hasRow) forms.set(TENSORS, tensorForm(target.signature, handOver));
  if (takes_photos || takes_pixels) forms.set(PHOTO, photoForm(target));

  const names = [...forms.keys()];
  let current = takes_pixels && inputs.every((it) => !it.example) ? PHOTO : names[0];
  const ways = choices("Input", names, current, show);
  const form = (/** @type {string} */ name) => /** @type {FileForm<Given>} */ (forms.get(name));

  /** @param {string} name */
  function show(name) {
    current = name;
    for (const [other, { element }] of forms) element.hidden = other !== name;
  }

  /** @type {(name: string, files: File[]) => void} */
  function give(name, files) {
    const radio = ways.querySelectorAll("input")[names.indexOf(name)];
    radio.click();
    radio.focus();
    form(name).take?.(files);
  }

  /** @type {(files: File[]) => boolean} Passes a table or a photo to its own form, if there is one. */
  function handOver(files) {
    const name = files[0].type.startsWith("image/")
      ? PHOTO
      : files.length === 1 && isTableFile(files[0]) && TABLE;
    if (name && forms.has(name)) give(name, files);
    return Boolean(name && forms.has(name));
  }

  const element = div(
    "stack close ways",
    names.length > 1 && ways,
    [...forms.values()].map((it) => it.element),
  );
  acceptFiles(element, (files) => handOver(files) || give(current === ROW ? TABLE : current, files));
  show(current);

  /** @param {Given} given */
  const makerOf = (given) => (Array.isArray(given) ? TENSORS : "files" in given ? PHOTO : TABLE);
  return {
    element,
    read: () => form(current).read(),
    view: (answer, given) => form(makerOf(given)).view?.(answer, given),
  };
}
