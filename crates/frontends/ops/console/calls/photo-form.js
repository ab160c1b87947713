// A form for a signature that takes photos. The files are sent as they are, and the server prepares them.

import { div, fill, h, setText, span } from "../shared/dom.js";
import { counted } from "../shared/format.js";
import { field } from "../shared/parts.js";
import { checkSizes, readWhole } from "./files.js";

const MAX_PREVIEWS = 4;

/**
 * @param {Signature} signature
 * @returns {Form<Tensor[] | Table>}
 */
export function photoForm({ inputs: [{ name, datatype, has_rows }] }) {
  const picker = h("input", { type: "file", accept: "image/jpeg,image/png,image/webp", multiple: has_rows });
  const [previews, note] = [div("chosen"), span("quiet")];

  /** @param {File} file */
  function preview(file) {
    const src = URL.createObjectURL(file);
    const image = h("img", { src, alt: file.name, class: "preview photo" });
    for (const event of ["load", "error"]) image.addEventListener(event, () => URL.revokeObjectURL(src));
    return image;
  }
  picker.addEventListener("change", () => {
    const files = [...(picker.files ?? [])];
    fill(previews, files.slice(0, MAX_PREVIEWS).map(preview));
    setText(note, files.length ? `${counted(files.length, "photo")}, which the server prepares` : "");
  });

  async function read() {
    const files = [...(picker.files ?? [])];
    if (!files.length) throw new Error(`${name}: Choose a photo.`);
    checkSizes(files);
    return [{ name, datatype, shape: [files.length], values: [], files: await readWhole(files) }];
  }
  return { element: field(name, ["JPEG, PNG or WebP"], picker, previews, div("foot", note)), read };
}
