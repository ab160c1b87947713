// A form for a signature: a box for each input, which also takes files and pictures.

import { shape as shapeChips } from "../models/signature.js";
import { div, fill, h, setText, span } from "../shared/dom.js";
import { counted, spelled } from "../shared/format.js";
import { button, field, messageOf, select } from "../shared/parts.js";
import { MAX_FILE_BYTES, checkSizes, readWhole } from "./files.js";
import { SCALINGS, draw, imageLayout, pixels } from "./image.js";
import { isTableFile, isTableText, tableField, tableSettings } from "./table-form.js";
import { exampleText, fit, readTensor } from "./tensor-text.js";

/** @typedef {Omit<Tensor, "name" | "datatype"> & {note: string}} Reading */

/**
 * @param {Signature} signature
 * @returns {Form<Tensor[] | Table>}
 */
export function tensorForm({ inputs, streams, sequence }) {
  const isColumn = (/** @type {TensorSpec} */ it) =>
    it.optional || it.shape?.slice(1).every((dim) => Math.abs(dim) === 1);
  const takesTables = !streams && !sequence;
  const table = takesTables && inputs.length > 1 && inputs.every(isColumn) ? tableField() : undefined;
  const fields = inputs.map((spec) => tensorField(spec, takesTables && inputs.length === 1));
  const settings = tableSettings();

  async function read() {
    const whole = await table?.read();
    const parts = whole ? [whole] : await Promise.all(fields.map((it) => it.read()));
    const [first] = parts;
    if (typeof first === "string" || first instanceof File) return settings.describe(first);
    settings.element.hidden = true;
    return /** @type {(Tensor | undefined)[]} */ (parts).flatMap((tensor) => tensor ?? []);
  }
  const boxes = fields.map((it) => it.element);
  const controls = table ? [table.element, settings.element, ...boxes] : [...boxes, settings.element];
  return { element: div("stack close", controls), read };
}

/**
 * @param {TensorSpec} spec
 * @param {boolean} takesTables Whether a table may be given for it. That is handed on as text or as a file.
 * @returns {Form<Tensor | string | File | undefined>}
 */
function tensorField(spec, takesTables) {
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
    checkSizes(files);
    if (datatype === "BYTES")
      return { shape: fit([files.length], spec), values: [], files: await readWhole(files), note: "" };
    if (layout && file.type.startsWith("image/")) {
      const { canvas, levels } = await draw(file, layout);
      fill(preview, canvas);
      const order = layout.channels === 1 ? "grey" : `RGB, channels ${layout.isPlanar ? "first" : "last"}`;
      const assumed = `stretched, with ${scaling.value} assumed; to have the server prepare photos as in training, set scale, mean and std under [models.NAME.image] in its settings file`;
      const note = isFloat ? `${order} · ${assumed}` : order;
      return { shape: layout.shape, values: pixels(levels, layout, scaling.value), note };
    }
    if (datatype === "UINT8" && !/\.(csv|tsv|txt|json)$/i.test(file.name)) {
      const values = Array.from(new Uint8Array(await file.arrayBuffer()), String);
      return { shape: fit([values.length], spec), values, note: "the file's bytes" };
    }
    return readTensor(await file.text(), spec);
  }

  /** @param {File[]} files */
  async function isTable(files) {
    if (files.length === 1 && isTableFile(files[0])) return true;
    if (datatype === "BYTES" || (files.length && !/\.(txt|json)$/i.test(files[0].name))) return false;
    return isTableText(files.length ? await files[0].slice(0, MAX_FILE_BYTES).text() : text.value);
  }

  async function read() {
    const files = [...(picker.files ?? [])];
    text.ariaInvalid = null;
    if (spec.optional && !files.length && !text.value) return void setText(note, "Left out");
    try {
      if (takesTables && (await isTable(files))) {
        setText(note, "Sent as a table, which the server reads");
        return files[0] ?? text.value;
      }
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
