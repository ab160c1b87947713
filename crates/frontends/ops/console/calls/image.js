// Turns a picture into the pixels that a model takes.

import { h } from "../shared/dom.js";

const IMAGENET = { mean: [0.485, 0.456, 0.406, 0], deviation: [0.229, 0.224, 0.225, 1] };
const SMALLEST_SIDE = 8;

/** @type {Record<string, (level: number, channel: number) => number>} */
export const SCALINGS = {
  "0 to 1": (level) => level / 255,
  "0 to 255": (level) => level,
  "-1 to 1": (level) => level / 127.5 - 1,
  ImageNet: (level, channel) => (level / 255 - IMAGENET.mean[channel]) / IMAGENET.deviation[channel],
};

/** @typedef {{shape: number[], height: number, width: number, channels: number, isPlanar: boolean}} Layout */

/**
 * How an input holds a picture, if its shape looks like one.
 * @param {TensorSpec} spec
 * @returns {Layout | undefined}
 */
export function imageLayout({ example, has_rows, datatype }) {
  if (!example || ["BYTES", "BOOL"].includes(datatype)) return undefined;
  const { shape } = example;
  const dims = has_rows || (shape.length === 4 && shape[0] === 1) ? shape.slice(1) : shape;
  const isPlanar = dims.length === 3 && dims[0] <= 4;
  const [height, width, channels = 1] = isPlanar ? [dims[1], dims[2], dims[0]] : dims;
  const fits = dims.length <= 3 && Math.min(height, width) >= SMALLEST_SIDE && [1, 3, 4].includes(channels);
  return fits ? { shape, height, width, channels, isPlanar } : undefined;
}

/**
 * The picture, stretched to the layout's size.
 * @param {File} file
 * @param {Layout} layout
 */
export async function draw(file, { width, height }) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not a picture that this browser can read.`);
  });
  const canvas = h("canvas", { width, height, class: "preview" });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, width, height);
  return { canvas, levels: context.getImageData(0, 0, width, height).data };
}

/** @type {(levels: Uint8ClampedArray, layout: Layout, scaling: string) => string[]} */
export function pixels(levels, { width, height, channels, isPlanar }, scaling) {
  const area = width * height;
  return Array.from({ length: area * channels }, (_, index) => {
    const pixel = 4 * (isPlanar ? index % area : Math.floor(index / channels));
    const channel = isPlanar ? Math.floor(index / area) : index % channels;
    const grey = () =>
      Math.round(0.299 * levels[pixel] + 0.587 * levels[pixel + 1] + 0.114 * levels[pixel + 2]);
    return `${Number(SCALINGS[scaling](channels === 1 ? grey() : levels[pixel + channel], channel).toFixed(5))}`;
  });
}
