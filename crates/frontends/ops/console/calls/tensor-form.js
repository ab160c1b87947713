// A form for a signature: a box for each input, which also takes files and pictures.

import { shape as shapeChips } from "../models/signature.js";
import { div, fill, h, setText, span } from "../shared/dom.js";
import { counted, spelled } from "../shared/format.js";
import { button, field, messageOf, select } from "../shared/parts.js";
import { SCALINGS, draw, imageLayout, pixels } from "./image.js";
import { exampleText, fit, readTensor } from "./tensor-text.js";

const MAX_FILE_BYTES = 16 << 20;

/** @typedef {Omit<Tensor, "name" | "datatype"> & {note: string}} Reading */

/**
 * @param {Signature} signature
 * @returns {Form<Tensor[]>}
 */
export function tensorForm({ inputs }) {
  const fields = inputs.map(tensorField);
  return {
    element: div(
      "stack close",
      fields.map((it) => it.element),
    ),
    read: async () => (await Promise.all(fields.map((it) => it.read()))).flatMap((tensor) => tensor ?? []),
  };
}

/**
 * @param {TensorSpec} spec
 * @returns {Form<Tensor | undefined>}
 */
function tensorField(spec) {
  const { name, datatype } = spec;
  const layout = imageLayout(spec);
  const initial = exampleText(spec);
  const placeholder =
    datatype === "BYTES" ? "A string on each line, or choose files" : "Numbers, a row on each line";
  const text = h(
    "textarea",
    { rows: Math.min(6, initial.split("\n").length), spellcheck: "false", placeholder },
    initial,
  );
  const picker = h("input", { type: "file", hidden: true, multiple: datatype === "BYTES" });
  const isFloat = /^(FP|BF)/.test(datatype);
  const scaling = select("Pixel values", isFloat ? Object.keys(SCALINGS) : ["0 to 255"]);
  const [chosen, note, preview] = [div("chosen"), span("quiet"), span("")];
  const pick = button(layout ? "Picture or file…" : "File…", () => picker.click(), "small");
  const element = field(
    name,
    [`${datatype} `, shapeChips(spec), spec.optional && " optional"],
    text,
    chosen,
    div("foot", note, pick),
    picker,
  );

  /** @param {File[]} files */
  function choose(files) {
    const remove = () => {
      picker.value = "";
      picker.dispatchEvent(new Event("change", { bubbles: true }));
      text.focus();
    };
    const isPicture = layout && files[0]?.type.startsWith("image/");
    text.hidden = files.length > 0;
    fill(preview);
    const names = span("name", files.map((file) => file.name).join(", "));
    fill(chosen, text.hidden && [preview, names, isPicture && scaling, button("Remove", remove, "small")]);
  }
  picker.addEventListener("change", () => choose([...(picker.files ?? [])]));

  /** @type {(files: File[]) => Promise<Reading>} */
  async function readFiles(files) {
    const [file] = files;
    if (files.some((it) => it.size > MAX_FILE_BYTES))
      throw new Error("For a file over 16 MiB, use `infermux infer`.");
    if (datatype === "BYTES") {
      const read = async (/** @type {File} */ it) => ({
        name: it.name,
        bytes: new Uint8Array(await it.arrayBuffer()),
      });
      return {
        shape: fit([files.length], spec),
        values: [],
        files: await Promise.all(files.map(read)),
        note: "",
      };
    }
    if (layout && file.type.startsWith("image/")) {
      const { canvas, levels } = await draw(file, layout);
      fill(preview, canvas);
      const order = layout.channels === 1 ? "grey" : `RGB, channels ${layout.isPlanar ? "first" : "last"}`;
      return { shape: layout.shape, values: pixels(levels, layout, scaling.value), note: order };
    }
    if (datatype === "UINT8" && !/\.(csv|tsv|txt|json)$/i.test(file.name)) {
      const values = Array.from(new Uint8Array(await file.arrayBuffer()), String);
      return { shape: fit([values.length], spec), values, note: "the file's bytes" };
    }
    return readTensor(await file.text(), spec);
  }

  async function read() {
    const files = [...(picker.files ?? [])];
    text.ariaInvalid = null;
    if (spec.optional && !files.length && !text.value) return void setText(note, "Left out");
    try {
      const { note: remark, ...tensor } = files.length
        ? await readFiles(files)
        : readTensor(text.value, spec);
      const rows = spec.has_rows && counted(tensor.shape[0], "row");
      setText(note, [`Sent as ${spelled(tensor.shape)}`, rows, remark].filter(Boolean).join(" · "));
      return { name, datatype, ...tensor };
    } catch (error) {
      text.ariaInvalid = "true";
      setText(note, "");
      throw new Error(`${name}: ${messageOf(error)}`);
    }
  }

  return { element, read };
}
