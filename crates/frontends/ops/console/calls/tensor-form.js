// A form for a signature's tensors: a box for each input, which also takes files.

import { shape as shapeChips } from "../models/signature.js";
import { div, h, setText, span } from "../shared/dom.js";
import { counted, spelled } from "../shared/format.js";
import { button, field, messageOf } from "../shared/parts.js";
import { checkSizes, copyOf, filePicker, readWhole } from "./files.js";
import { exampleText, fit, readTensor } from "./tensor-text.js";

/** @typedef {Omit<Tensor, "name" | "datatype"> & {note: string}} Reading */
/** @typedef {(files: File[]) => boolean} HandOver Passes on files that another form is for, and says if it has. */

/** What has CSV's separators or JSON's records. */
const TABLE_TEXT = /^[^[]*([;\t|"]|,\S)|\{/;

/**
 * @param {Signature} signature
 * @param {HandOver} handOver
 * @returns {FileForm<Tensor[]>}
 */
export function tensorForm({ inputs, takes_tables }, handOver) {
  const fields = inputs.map((spec) => tensorField(spec, takes_tables, handOver));
  return {
    element: div(
      "stack close",
      fields.map((it) => it.element),
    ),
    read: async () => (await Promise.all(fields.map((it) => it.read()))).flatMap((tensor) => tensor ?? []),
    take: fields.length === 1 ? fields[0].take : undefined,
  };
}

/** @type {(spec: TensorSpec, takesTables: boolean, handOver: HandOver) => FileForm<Tensor | undefined>} */
function tensorField(spec, takesTables, handOver) {
  const { name, datatype } = spec;
  const initial = exampleText(spec);
  const placeholder =
    datatype === "BYTES" ? "A string on each line, or choose files" : "Numbers, a row on each line";
  const text = h(
    "textarea",
    { rows: Math.min(6, initial.split("\n").length), spellcheck: "false", placeholder },
    initial,
  );
  const picker = filePicker("Tensor file", { multiple: datatype === "BYTES" }, () => text.focus());
  const note = span("quiet");
  const pick = button("File…", picker.choose, "small");
  const element = field(
    name,
    [`${datatype} `, shapeChips(spec), spec.optional && " optional"],
    text,
    picker.chosen,
    div("foot", note, pick),
    picker.input,
  );
  picker.input.addEventListener("change", () => {
    if (picker.files().length && handOver(picker.files())) picker.give([]);
    text.hidden = picker.files().length > 0;
  });

  /** @type {(chosen: File[]) => Promise<Reading>} */
  async function readFiles(chosen) {
    checkSizes(chosen);
    const files = await Promise.all(chosen.map(copyOf));
    const [file] = files;
    if (datatype === "BYTES") {
      const note = "each file is one element";
      return { shape: fit([files.length], spec), values: [], files: await readWhole(files), note };
    }
    if (files.length > 1) throw new Error("It takes one file.");
    if (datatype === "UINT8" && !/\.(csv|tsv|txt|json)$/i.test(file.name)) {
      const values = Array.from(new Uint8Array(await file.arrayBuffer()), String);
      return { shape: fit([values.length], spec), values, note: "the file's bytes" };
    }
    if (file.type.startsWith("image/"))
      throw new Error("The console cannot make this input of a photo. Use `infermux infer`.");
    return readText(await file.text());
  }

  /** @param {string} given */
  function readText(given) {
    try {
      return readTensor(given, spec);
    } catch (error) {
      const isTable = takesTables && datatype !== "BYTES" && TABLE_TEXT.test(given);
      throw isTable ? new Error(`${messageOf(error)} For CSV or JSON rows, choose Table.`) : error;
    }
  }

  async function read() {
    const files = picker.files();
    text.ariaInvalid = null;
    if (spec.optional && !files.length && !text.value) return void setText(note, "Left out");
    try {
      const { note: remark, ...tensor } = files.length ? await readFiles(files) : readText(text.value);
      const rows = spec.has_rows && counted(tensor.shape[0], "row");
      setText(note, [`Sent as ${spelled(tensor.shape)}`, rows, remark].filter(Boolean).join(" · "));
      return { name, datatype, ...tensor };
    } catch (error) {
      text.ariaInvalid = "true";
      setText(note, "");
      throw new Error(`${name}: ${messageOf(error)}`);
    }
  }

  return { element, read, take: picker.give };
}
