// The calls of text and language models, each in the API and the Python client that most people use for it.

import { MAX_INLINE, pythonLiteral } from "../calls/snippets.js";
import { fromValue, print, quoted } from "../shared/json.js";
import { storedKey } from "../shared/key.js";
import { ROOT } from "../shared/server.js";

/** @typedef {{role: "system" | "user" | "assistant", content: string}} Message */

/** Clients insist on a key, and a server without keys takes any. */
const apiKey = () => (storedKey() ? 'os.environ["INFERMUX_API_KEY"]' : '"unused"');
const openAiClient = () => `client = OpenAI(base_url=${quoted(`${ROOT}/v1`)}, api_key=${apiKey()})`;

/** @type {(value: unknown, indent?: string) => string} */
const literal = (value, indent) => print(fromValue(value), pythonLiteral, indent);

/** @type {(start: string, fields: object) => string} */
function invocation(start, fields) {
  const lines = Object.entries(fields).map(([name, value]) => `    ${name}=${literal(value, "    ")},`);
  return [`${start}(`, ...lines, ")"].join("\n");
}

/** @type {(path: string, fields: object, program?: string[]) => Call} */
function post(path, fields, program) {
  const body = print(fromValue(fields));
  const fits = program && body.length <= MAX_INLINE;
  const python = fits ? [...(storedKey() ? ["import os"] : []), ...program].join("\n") : undefined;
  return { method: "POST", path, headers: { "Content-Type": "application/json" }, body, python };
}

/** @type {(model: string, input: string[]) => Call} */
export function embedCall(model, input) {
  const fields = { model, input };
  return post("/v1/embeddings", fields, [
    "import numpy as np",
    "from openai import OpenAI",
    "",
    openAiClient(),
    invocation("answer = client.embeddings.create", fields),
    "vectors = np.array([item.embedding for item in answer.data])",
    "vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)",
    "print(vectors @ vectors.T)",
  ]);
}

/** @type {(model: string, query: string, documents: string[]) => Call} */
export function rerankCall(model, query, documents) {
  const fields = { model, query, documents };
  return post("/v2/rerank", fields, [
    "import cohere",
    "",
    `client = cohere.ClientV2(base_url=${quoted(ROOT)}, api_key=${apiKey()})`,
    invocation("answer = client.rerank", fields),
    "for result in answer.results:",
    "    print(result.index, result.relevance_score)",
  ]);
}

/**
 * It goes to `/`, as from Hugging Face's client, since a service beside the model may well own `/predict`.
 * @param {string} model
 * @param {string[][]} inputs Each is a text or a pair. The client takes no pairs.
 */
export function classifyCall(model, inputs) {
  const path = `/?model=${encodeURIComponent(model)}`;
  const program = [
    "from huggingface_hub import InferenceClient",
    "",
    `client = InferenceClient(${quoted(ROOT + path)}, api_key=${apiKey()})`,
    `for text in ${literal(inputs.flat())}:`,
    "    print({item.label: item.score for item in client.text_classification(text)})",
  ];
  return post(path, { inputs, parameters: {} }, inputs.some((it) => it.length > 1) ? undefined : program);
}

/** @type {(model: string, messages: Message[], options: Record<string, number>) => Call} */
export function chatCall(model, messages, options) {
  const fields = { model, messages, ...options, stream: true };
  return post("/v1/chat/completions", fields, [
    "from openai import OpenAI",
    "",
    openAiClient(),
    invocation("stream = client.chat.completions.create", fields),
    "for chunk in stream:",
    '    print(chunk.choices[0].delta.content or "", end="", flush=True)',
  ]);
}
