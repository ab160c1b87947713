// Talks to the server that served this page, wherever a proxy has put it.

import { askForKey, KEY_HINT, storedKey } from "./key.js";

/** This file is at `ROOT/_infermux/console/shared/`. */
export const ROOT = new URL("../../..", import.meta.url).href.replace(/\/$/, "");

/** The server answered, with an error. */
export class Refusal extends Error {}

/** @param {string} name */
export const modelPath = (name) => `/v2/models/${encodeURIComponent(name)}`;

/**
 * @param {string} path
 * @param {RequestInit} options
 */
export async function send(path, options = {}) {
  // A header holds bytes, and the server reads them as UTF-8.
  const encoded = (/** @type {string} */ text) => String.fromCharCode(...new TextEncoder().encode(text));
  const headers = new Headers(
    Object.entries(options.headers ?? {}).map(([name, value]) => [name, encoded(value)]),
  );
  if (storedKey() && !headers.has("Authorization")) headers.set("Authorization", `Bearer ${storedKey()}`);
  try {
    return await fetch(ROOT + path, { ...options, headers, cache: "no-store" });
  } catch (error) {
    throw options.signal?.aborted ? error : new Error("The server cannot be reached.");
  }
}

/**
 * Asks for a key when the server wants one, and throws any other refusal.
 * @param {string} path
 * @param {RequestInit} options
 * @returns {Promise<Response>}
 */
export async function request(path, options = {}) {
  const key = storedKey();
  const response = await send(path, options);
  if (response.ok) return response;
  if (response.status === 401 && (key !== storedKey() || (await askForKey(Boolean(key))))) {
    return request(path, options);
  }
  const body = await response.json().catch(() => null);
  // Without the server's own words, it is a proxy that answers.
  if (typeof body?.error !== "string") throw new Error(`The server answered ${response.status}.`);
  throw new Refusal(response.status === 401 ? `${body.error.split("; hint: ")[0]} ${KEY_HINT}` : body.error);
}

/** @type {(page: string, query?: Record<string, string>, signal?: AbortSignal) => Promise<any>} */
export async function read(page, query = {}, signal = undefined) {
  const search = `${new URLSearchParams(query)}`;
  return (await request(`/_infermux/${page}${search && "?"}${search}`, { signal })).json();
}
