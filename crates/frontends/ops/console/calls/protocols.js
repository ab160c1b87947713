// Spells the same tensors, table or photos as a request of KServe V2 or of TensorFlow Serving's API.

import { fromValue, nest, object, print, quoted } from "../shared/json.js";
import { modelPath } from "../shared/server.js";
import { mediaType } from "./snippets.js";
import { tritonClientCode } from "./triton-client.js";

/** @typedef {{model: string, version: string | undefined, signature: Signature}} Target */

const JSON_BODY = { "Content-Type": "application/json" };

/** @param {Target} target */
const versionPath = ({ version }) => (version ? `/versions/${encodeURIComponent(version)}` : "");

/** @param {Signature} signature */
const parametersOf = ({ name, is_default, sequence }) => ({
  ...(!is_default && { signature_name: name }),
  ...sequence,
});

/**
 * A table's whole content type. Without a schema, only the signature's name shows that JSON lists are a table.
 * @type {(type: string, signature: Signature, hasSchema: boolean) => string}
 */
export function tableType(type, { name, is_default }, hasSchema) {
  const isPlain = type === "application/json" ? hasSchema : is_default;
  return isPlain ? type : `${type}; signature_name=${name || '""'}`;
}

/** @type {(path: string, given: Table | Photos) => Call} Both APIs take these as a request's whole body. */
function bodyCall(path, given) {
  if (!("files" in given))
    return { method: "POST", path, headers: { "Content-Type": given.type }, body: given.body };
  const { files, options } = given;
  const query = Object.entries(options).map(([key, value]) => `${key}=${encodeURIComponent(value)}`);
  const call = { method: "POST", path: query.length ? `${path}?${query.join("&")}` : path };
  if (files.length > 1) return { ...call, headers: {}, body: files.map((file) => ["image", file]) };
  return { ...call, headers: { "Content-Type": mediaType(files[0]) }, body: files[0] };
}

/** @type {(target: Target, tensors: Given) => Call} */
export function kserveCall(target, tensors) {
  const path = modelPath(target.model) + versionPath(target);
  if (!Array.isArray(tensors)) return bodyCall(`${path}/infer`, tensors);
  const parameters = parametersOf(target.signature);
  const optional = Object.keys(parameters).length ? fromValue(parameters) : undefined;
  if (target.signature.streams) {
    if (tensors.some((it) => it.files)) throw new Error("A model that streams takes files only over gRPC.");
    const fields = new Map(tensors.map((it) => [it.name, nest(it.values, it.shape)]));
    const body = print(optional ? fields.set("parameters", optional) : fields);
    return { method: "POST", path: `${path}/generate_stream`, headers: JSON_BODY, body, streams: true };
  }

  // JSON cannot hold a file's bytes, so they follow it, each after its length.
  const binary = tensors.map(
    ({ files = [] }) => new Blob(files.flatMap(({ bytes }) => [Uint32Array.of(bytes.length), bytes])),
  );
  const inputs = tensors.map(({ name, datatype, shape, values, files }, index) =>
    object({
      name: quoted(name),
      datatype: quoted(datatype),
      shape: shape.map(String),
      ...(files ? { parameters: object({ binary_data_size: `${binary[index].size}` }) } : { data: values }),
    }),
  );
  const json = print(object({ inputs, parameters: optional }));
  const call = {
    method: "POST",
    path: `${path}/infer`,
    python: tritonClientCode(target, tensors, parameters),
  };
  if (!tensors.some((it) => it.files)) return { ...call, headers: JSON_BODY, body: json };
  const headers = {
    "Content-Type": "application/octet-stream",
    "Inference-Header-Content-Length": `${new Blob([json]).size}`,
  };
  return { ...call, headers, body: new Blob([json, ...binary]) };
}

/** @type {(target: Target, tensors: Given) => Call} */
export function tensorFlowCall(target, tensors) {
  const path = `/v1/models/${encodeURIComponent(target.model)}${versionPath(target)}:predict`;
  if (!Array.isArray(tensors)) return bodyCall(path, tensors);
  const { name, is_default, inputs, outputs } = target.signature;
  const wholes = tensors.map(({ files, values, shape }) =>
    nest(files?.map(({ bytes }) => base64(bytes)) ?? values, shape),
  );
  /** @type {(values: Json[]) => Json} */
  const named = (values) =>
    inputs.length === 1 && values.length
      ? values[0]
      : new Map(tensors.map((it, at) => [it.name, values[at]]));
  const count = tensors[0]?.shape[0];
  const areRows =
    count > 0 &&
    [...inputs, ...outputs].every((it) => it.has_rows) &&
    tensors.every((it) => it.shape[0] === count);
  const row = (/** @type {number} */ at) => named(wholes.map((whole) => /** @type {Json[]} */ (whole)[at]));
  const data = areRows
    ? { instances: Array.from({ length: count }, (_, at) => row(at)) }
    : { inputs: named(wholes) };
  return {
    method: "POST",
    path,
    headers: JSON_BODY,
    body: print(object({ signature_name: is_default ? undefined : quoted(name), ...data })),
  };
}

/** @param {Uint8Array} bytes */
const base64 = (bytes) =>
  object({ b64: quoted(btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""))) });
