// Reads the files that a person has chosen.

export const MAX_FILE_BYTES = 16 << 20;

/** @param {File[]} files */
export function checkSizes(files) {
  if (files.some((it) => it.size > MAX_FILE_BYTES))
    throw new Error("For a file over 16 MiB, use `infermux infer`.");
}

/** @param {File[]} files */
export const readWhole = (files) =>
  Promise.all(files.map(async (it) => ({ name: it.name, bytes: new Uint8Array(await it.arrayBuffer()) })));
