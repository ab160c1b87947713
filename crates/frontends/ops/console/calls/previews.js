// Asks the server what a model would get of a table or a photo.

import { send } from "../shared/server.js";
/** @import { Target } from "./protocols.js" */

/** The longest side that a picture is kept at. */
const MAX_SIDE = 1024;

/**
 * Throws if the server cannot read the body. Any other failure gives nothing, since the call may still work.
 * @param {"rows" | "photo"} kind
 * @param {Target} target
 * @param {Record<string, string>} options
 * @param {RequestInit} request
 */
async function preview(kind, { model, version }, options, request) {
  const query = new URLSearchParams({ model, version: version ?? "", ...options });
  const path = `/_infermux/preview/${kind}?${query}`.replaceAll("+", "%20");
  const response = await send(path, { method: "POST", ...request }).catch(() => undefined);
  if (response && [400, 413].includes(response.status)) {
    // Without the server's own words, it is a proxy that refuses.
    const { error } = await response.json().catch(() => ({}));
    if (typeof error === "string") throw new Error(error.replace(/\s*\bhint: /, "\nFix: "));
  }
  return response?.ok ? response : undefined;
}

/** @type {(target: Target, table: Table, signal: AbortSignal) => Promise<Rows | undefined>} */
export const previewRows = async (target, { body, type }, signal) =>
  (await preview("rows", target, {}, { body, headers: { "Content-Type": type }, signal }))?.json();

/** @type {(target: Target, file: File, options: Record<string, string>) => Promise<Picture | undefined>} */
export async function previewPhoto(target, body, options) {
  const response = await preview("photo", target, options, { body });
  if (!response) return undefined;
  const { width, height, steps } = JSON.parse(response.headers.get("Infermux-Picture") ?? "");
  const [rgb, image] = [new Uint8Array(await response.arrayBuffer()), new ImageData(width, height)];
  const rgba = image.data.fill(255);
  for (let at = 0; at < rgb.length; at++) rgba[at + Math.floor(at / 3)] = rgb[at];
  const shown = (/** @type {number} */ side) =>
    Math.ceil(side / Math.max(1, width / MAX_SIDE, height / MAX_SIDE));
  const bitmap = await createImageBitmap(image, { resizeWidth: shown(width), resizeHeight: shown(height) });
  return { bitmap, steps };
}
