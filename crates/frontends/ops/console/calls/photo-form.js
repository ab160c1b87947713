// Photos are sent as they are. The server prepares them, and the form shows what it made of them.

import { div, fill, h, span } from "../shared/dom.js";
import { counted } from "../shared/format.js";
import { field, messageOf, select } from "../shared/parts.js";
import { copyOf, filePicker } from "./files.js";
import { haveRows, outputsOf, rowOf } from "./outputs.js";
import { previewPhoto } from "./previews.js";
import { outputView } from "./tensor-view.js";
/** @import { Target } from "./protocols.js" */

const MAX_PREVIEWS = 4;
const MAX_ANSWERS = 50;
/** A smaller picture is enlarged without smoothing, so that its pixels show. */
const LEAST_SMOOTH_SIDE = 128;
/** The server's `pixels`, by their names in the menu. */
const SCALINGS = { "0 to 1": "unit", "0 to 255": "raw", "-1 to 1": "signed", ImageNet: "imagenet" };

/**
 * @param {Target} target
 * @returns {FileForm<Photos>}
 */
export function photoForm(target) {
  const { name: signatureName, is_default, takes_photos, inputs, outputs } = target.signature;
  const input = inputs.find((it) => !it.optional) ?? inputs[0];
  const multiple = takes_photos && input.has_rows;
  const picker = filePicker("Photo file", { accept: "image/jpeg,image/png,image/webp", multiple }, () =>
    zone.focus(),
  );
  const zone = h(
    "button",
    { type: "button", class: "drop", click: picker.choose },
    multiple ? "Drop photos here, or choose them" : "Drop a photo here, or choose one",
  );
  const isFloat = /^(FP|BF)/.test(input.datatype);
  const scaling = select("Pixel values", isFloat ? Object.keys(SCALINGS) : ["0 to 255"]);
  const shown = div("stack close");
  picker.input.addEventListener("change", () => {
    zone.hidden = picker.files().length > 0;
    fill(shown);
  });

  /** @type {WeakMap<File, {asked: string, picture: Promise<Picture | undefined>}>} */
  const previews = new WeakMap();
  let readings = 0;

  /** @type {(file: File, options: Record<string, string>) => Promise<Picture | undefined>} */
  async function pictureOf(file, options) {
    const asked = JSON.stringify(options);
    if (previews.get(file)?.asked !== asked)
      previews.set(file, { asked, picture: previewPhoto(target, file, options) });
    const picture = await previews.get(file)?.picture.catch((error) => {
      throw new Error(`${file.name}: ${messageOf(error)}`);
    });
    // The server was busy or away, so it is asked again next time.
    if (!picture) previews.delete(file);
    return picture;
  }

  async function read() {
    const reading = ++readings;
    const files = await Promise.all(picker.files().map(copyOf));
    if (!files.length) throw new Error(`${input.name}: Choose a photo.`);
    if (files.length > 1 && !multiple) throw new Error(`${input.name}: The model takes one photo at a time.`);
    const levels = /** @type {keyof typeof SCALINGS} */ (scaling.value);
    /** @type {Record<string, string>} */
    const options = takes_photos
      ? {}
      : { pixels: SCALINGS[levels], ...(!is_default && { signature_name: signatureName }) };
    const pictures = await Promise.all(files.slice(0, MAX_PREVIEWS).map((file) => pictureOf(file, options)));
    if (reading === readings) {
      const rest = files.length - MAX_PREVIEWS;
      const pairs = pictures.map((picture, at) => picture && comparison(files[at], picture));
      fill(shown, pairs, rest > 0 && span("quiet", `And ${counted(rest, "more photo")}`));
    }
    return { files, options, pictures, assumed: takes_photos ? undefined : `${levels} assumed` };
  }

  /** @type {(answer: Answer, given: Photos) => View} */
  function view({ json }, { files, pictures, assumed }) {
    const all = outputsOf(json, outputs);
    const isByRow = haveRows(all, files.length);
    if (!all.length || (!isByRow && files.length > 1)) return undefined;
    const hasLabels = all.some((it) => it.labels.length > 0);
    const answers = files.slice(0, MAX_ANSWERS).map((file, at) => {
      const views = all.map((it) => outputView(isByRow ? rowOf(it, at) : it, !hasLabels));
      const picture = pictures[at];
      const name = files.length > 1 && span("quiet name", file.name);
      return div("photo-answer", picture && canvas(file, picture), div("field", name, views));
    });
    return div(
      "stack close",
      answers,
      files.length > MAX_ANSWERS && span("quiet", "Save the answer to see the rest."),
      assumed && h("p", { class: "assumed" }, `The photo was stretched, with ${assumed}.`),
    );
  }

  const assumption = div(
    "assumed stack close",
    h(
      "p",
      {},
      h("b", {}, "The model does not say how it takes photos. "),
      "Yours is stretched to its size and scaled as below. If it was trained otherwise, its answers are wrong. ",
      "Describe its photos under ",
      h("code", {}, `[models.${target.model}.image]`),
      " in the settings file.",
    ),
    h("label", { class: "actions" }, "Pixel values", scaling),
  );
  const box = field(input.name, "JPEG, PNG or WebP", zone, picker.chosen, picker.input);
  zone.ariaLabel = `${input.name}: ${zone.textContent}`;
  return {
    element: div("stack close", box, shown, !takes_photos && assumption),
    read,
    take: picker.give,
    view,
  };
}

/** @type {(file: File, picture: Picture) => HTMLElement} */
function comparison(file, picture) {
  const src = URL.createObjectURL(file);
  const release = () => URL.revokeObjectURL(src);
  /** @type {(content: HTMLElement, caption: string) => HTMLElement} */
  const figure = (content, caption) => h("figure", {}, content, h("figcaption", { class: "quiet" }, caption));
  return div(
    "comparison",
    figure(h("img", { src, alt: file.name, load: release, error: release }), "Your file"),
    figure(canvas(file, picture), "As the model sees it"),
    h(
      "ol",
      { class: "quiet", "aria-label": "Steps" },
      picture.steps.map((step) => h("li", {}, step)),
    ),
  );
}

/** @type {(file: File, picture: Picture) => HTMLElement} */
function canvas({ name }, { bitmap }) {
  const { width, height } = bitmap;
  const element = h("canvas", { width, height, role: "img", "aria-label": `${name}, as the model sees it` });
  element.classList.toggle("coarse", Math.max(width, height) < LEAST_SMOOTH_SIDE);
  element.getContext("2d")?.drawImage(bitmap, 0, 0);
  return element;
}
