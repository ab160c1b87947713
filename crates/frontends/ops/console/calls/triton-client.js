// A KServe V2 call as Python for `tritonclient`, which sends tensors in binary.

import { spelled } from "../shared/format.js";
import { nest, print, quoted } from "../shared/json.js";
import { storedKey } from "../shared/key.js";
import { ROOT } from "../shared/server.js";
import { MAX_INLINE, PYTHON_KEY, pythonLiteral } from "./snippets.js";

/**
 * Nothing, where the client or a page of code cannot hold the call.
 * @param {import("./protocols.js").Target} target
 * @param {Tensor[]} tensors
 * @param {Record<string, string | number | boolean>} parameters
 */
export function tritonClientCode({ model, version, signature }, tensors, parameters) {
  const arrays = tensors.map(array);
  const hasBfloat = [...signature.inputs, ...signature.outputs].some((it) => it.datatype === "BF16");
  if (hasBfloat || arrays.join().length > MAX_INLINE) return undefined;

  const { signature_name, ...sequence } = parameters;
  const options = [
    quoted(model),
    "inputs",
    version && `model_version=${quoted(version)}`,
    signature_name && `parameters={"signature_name": ${quoted(`${signature_name}`)}}`,
    ...Object.entries(sequence).map(([key, value]) => `${key}=${pythonLiteral(JSON.stringify(value))}`),
    storedKey() && `headers={"Authorization": ${PYTHON_KEY}}`,
  ];
  const [scheme, address] = ROOT.split("://");
  const inputs = tensors.flatMap(({ name, shape, datatype }, index) => [
    `inputs.append(triton.InferInput(${quoted(name)}, ${spelled(shape)}, ${quoted(datatype)}))`,
    `inputs[${index}].set_data_from_numpy(${arrays[index]})`,
  ]);
  return [
    ...(storedKey() ? ["import os"] : []),
    "import numpy as np",
    "import tritonclient.http as triton",
    "",
    `client = triton.InferenceServerClient(${quoted(address)}${scheme === "https" ? ", ssl=True" : ""})`,
    "inputs = []",
    ...inputs,
    `result = client.infer(${options.filter(Boolean).join(", ")})`,
    ...signature.outputs.map(({ name }) => `print(result.as_numpy(${quoted(name)}))`),
  ].join("\n");
}

/** @param {Tensor} tensor */
function array({ datatype, shape, values, files }) {
  const dtype = datatype === "BYTES" ? "object" : quoted(datatype.toLowerCase().replace("fp", "float"));
  if (values.length > 16 && values.every((value) => value === values[0])) {
    return `np.full(${spelled(shape)}, ${pythonLiteral(values[0])}, ${dtype})`;
  }
  const items = files?.map(({ name }) => `open(${quoted(name)}, "rb").read()`) ?? values.map(pythonLiteral);
  return `np.array(${print(nest(items, shape))}, ${dtype})`;
}
