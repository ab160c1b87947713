// Any call as a `curl` command and as Python. Names and values are always quoted, and the key is
// left to a variable, so that a snippet is safe both to run and to share.

import { member, print, quoted, tryParse } from "../shared/json.js";
import { storedKey } from "../shared/key.js";
import { ROOT } from "../shared/server.js";

/** A longer body is saved as a file, which the snippet reads. */
export const MAX_INLINE = 4000;
export const PYTHON_KEY = '"Bearer " + os.environ["INFERMUX_API_KEY"]';
const PYTHON_WORDS = new Map([
  ["true", "True"],
  ["false", "False"],
  ["null", "None"],
]);
/** Not by lines, which a service's stream need not have. */
const PRINT_STREAM = `response.encoding = "utf-8"
for text in response.iter_content(None, decode_unicode=True):
    print(text, end="", flush=True)`;
const NOT_FINITE = /^(NaN|-?Infinity)$/;

/** @param {string} word */
export const shellWord = (word) => (/^[\w%./:@-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** @param {string} literal Of JSON. */
export function pythonLiteral(literal) {
  if (literal.startsWith('"')) return quoted(JSON.parse(literal));
  return NOT_FINITE.test(literal) ? `float("${literal}")` : (PYTHON_WORDS.get(literal) ?? literal);
}

/**
 * The name of the file from which snippets read the body, if they do.
 * @param {Call} call
 */
export function bodyFile({ body, headers }) {
  if (body instanceof Blob) return body instanceof File ? body.name : "request.bin";
  if (typeof body !== "string" || body.length <= MAX_INLINE) return undefined;
  return headers["Content-Type"]?.startsWith("text/csv") ? "rows.csv" : "request.json";
}

/** @param {Call} call OpenAI's routes stream if the body asks them to. */
const streams = ({ streams, body }) =>
  streams ||
  (typeof body === "string" && body.includes('"stream"') && member(tryParse(body), "stream") === "true");

/** @param {Operation} operation */
export const isStream = (operation) =>
  operation["x-streams"] || "text/event-stream" in (operation.responses?.[200]?.content ?? {});

/** @param {Call} call */
export function curl(call) {
  const { method, path, headers, body } = call;
  const file = bodyFile(call);
  const verb = method !== (body === undefined ? "GET" : "POST") && `-X ${shellWord(method)}`;
  const lines = [["curl", streams(call) && "-N", verb, shellWord(ROOT + path)].filter(Boolean).join(" ")];
  if (storedKey()) lines.push('-H "Authorization: Bearer $INFERMUX_API_KEY"');
  for (const [name, value] of Object.entries(headers)) lines.push(`-H ${shellWord(`${name}: ${value}`)}`);
  if (file) lines.push(`--data-binary ${shellWord(`@${file}`)}`);
  else if (typeof body === "string")
    lines.push(`${body.startsWith("@") ? "--data-raw" : "-d"} ${shellWord(body)}`);
  for (const [name, value] of Array.isArray(body) ? body : []) {
    if (typeof value === "string") lines.push(`--form-string ${shellWord(`${name}=${value}`)}`);
    else lines.push(`-F ${shellWord(`${name}=@${quoted(value.name)};type=${mediaType(value)}`)}`);
  }
  return lines.join(" \\\n  ");
}

/** @param {Call} call */
export function python(call) {
  if (call.python) return call.python;
  const body = pythonBody(call);
  const headers = Object.entries(call.headers)
    .filter(([name]) => name !== "Content-Type" || !body?.startsWith("json="))
    .map(([name, value]) => `${quoted(name)}: ${quoted(value)}`);
  if (storedKey()) headers.push(`"Authorization": ${PYTHON_KEY}`);
  const options = [
    quoted(ROOT + call.path),
    headers.length && `headers={${headers.join(", ")}}`,
    body,
    streams(call) && "stream=True",
  ];
  return [
    ...(storedKey() ? ["import os"] : []),
    "import requests",
    "",
    `response = requests.${call.method.toLowerCase().replace(/\W/g, "")}(`,
    ...options.filter(Boolean).map((option) => `    ${option},`),
    ")",
    "response.raise_for_status()",
    streams(call) ? PRINT_STREAM : "print(response.text)",
  ].join("\n");
}

/** @param {Call} call */
function pythonBody(call) {
  const { body, headers } = call;
  const opened = (/** @type {string} */ name) => `open(${quoted(name)}, "rb")`;
  const file = bodyFile(call);
  if (file) return `data=${opened(file)}`;
  if (Array.isArray(body)) {
    const part = (/** @type {string | File} */ it) =>
      typeof it === "string"
        ? `None, ${quoted(it)}`
        : `${quoted(it.name)}, ${opened(it.name)}, ${quoted(mediaType(it))}`;
    return `files=[${body.map(([name, value]) => `(${quoted(name)}, (${part(value)}))`).join(", ")}]`;
  }
  if (typeof body !== "string") return undefined;
  // `requests` refuses to write numbers that are not finite.
  const json = headers["Content-Type"] === "application/json" && !/NaN|Infinity/.test(body) && tryParse(body);
  return json ? `json=${print(json, pythonLiteral, "    ")}` : `data=${quoted(body)}.encode()`;
}

/** @param {File} file */
export const mediaType = (file) => file.type || "application/octet-stream";
