// The name under which an answer is saved. Its extension is all that tells a saved file's type.

/** For the types whose last word is not their extension. */
const EXTENSIONS = new Map([
  ["application/gzip", "gz"],
  ["application/msword", "doc"],
  ["application/octet-stream", "bin"],
  ["application/vnd.ms-excel", "xls"],
  ["application/vnd.openxmlformats-officedocument.presentationml.presentation", "pptx"],
  ["application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", "xlsx"],
  ["application/vnd.openxmlformats-officedocument.wordprocessingml.document", "docx"],
  ["audio/mp4", "m4a"],
  ["audio/mpeg", "mp3"],
  ["audio/vnd.wave", "wav"],
  ["audio/wave", "wav"],
  ["image/jpeg", "jpg"],
  ["image/svg+xml", "svg"],
  ["text/event-stream", "txt"],
  ["text/markdown", "md"],
  ["text/plain", "txt"],
  ["text/tab-separated-values", "tsv"],
  ["video/quicktime", "mov"],
]);
/** How files begin, for a service that returns bytes and declares no type. */
const BEGINNINGS = { "application/pdf": /^%PDF-\d/, "audio/wav": /^RIFF[^]{4}WAVE/ };

/**
 * An answer's file name and media type.
 * @param {Headers} headers
 * @param {Blob} body
 */
export async function describeFile(headers, body) {
  const start = String.fromCharCode(...new Uint8Array(await body.slice(0, 12).arrayBuffer()));
  const declared = headers.get("Content-Type")?.split(";")[0].trim().toLowerCase();
  const type =
    Object.entries(BEGINNINGS).find(([, pattern]) => pattern.test(start))?.[0] ??
    (declared || "application/octet-stream");
  const name = givenName(headers.get("Content-Disposition") ?? "") || "answer";
  const extension = EXTENSIONS.get(type) ?? /[/+.-]([a-z\d]+)$/.exec(type)?.[1] ?? "bin";
  return { name: /.\.\w+$/.test(name) ? name : `${name}.${extension}`, type };
}

/** @param {string} disposition */
function givenName(disposition) {
  const encoded = /\bfilename\*=utf-8'[^']*'([^;\s]+)/i.exec(disposition)?.[1];
  const [, inQuotes, bare] = /\bfilename=(?:"((?:[^"\\]|\\.)*)"|([^;\s]+))/i.exec(disposition) ?? [];
  // Unlike `decodeURIComponent`, this takes any bytes.
  const decoded =
    encoded && new URLSearchParams(`name=${encoded.replace(/[+&]/g, encodeURIComponent)}`).get("name");
  return (decoded ?? inQuotes?.replace(/\\(.)/g, "$1") ?? bare)?.split(/[/\\]/).pop();
}
