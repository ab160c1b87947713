// A form for the body of an OpenAPI operation: text, a file, or a control for each field.

import { resolve, typeName } from "../reference/schema.js";
import { div, fill, h } from "../shared/dom.js";
import { fromValue, member, parse, print, quoted, textOf, tryParse } from "../shared/json.js";
import { field, messageOf, select } from "../shared/parts.js";
import { request } from "../shared/server.js";
import { copyOf } from "./files.js";
import { mediaType } from "./snippets.js";

/** @typedef {Pick<Call, "headers" | "body">} Body */

const FORM = "multipart/form-data";

/**
 * @param {OpenApi} api
 * @param {Operation} operation
 * @param {boolean} byField Whether a JSON object is taken apart, as a form's fields always are.
 * @returns {Promise<Form<Body>>}
 */
export async function bodyForm(api, operation, byField) {
  const [type, media] = Object.entries(operation.requestBody?.content ?? {})[0] ?? [];
  if (!media) return { element: div(""), read: async () => ({ headers: {} }) };
  const schema = resolve(api, media.schema);
  if (schema.format === "binary") return fileForm(type);

  const examples = Object.entries(media.examples ?? {});
  const textOfExample = async (/** @type {number} */ index) => {
    const { value, externalValue } = examples[index]?.[1] ?? {};
    if (externalValue) return (await request(`/_infermux/${externalValue}`)).text();
    return value === undefined
      ? ""
      : type.includes("json") || type === FORM
        ? print(fromValue(value))
        : `${value}`;
  };
  const initial = await textOfExample(0);
  if (schema.properties && (type === FORM || byField))
    return fieldsForm(api, schema, type, tryParse(initial));

  const text = textarea(initial);
  const choose = async (/** @type {number} */ index) => {
    const [before, example] = [text.value, await textOfExample(index).catch(messageOf)];
    // What was typed or restored in the meantime is newer.
    if (text.value === before) text.value = example;
    text.dispatchEvent(new Event("input", { bubbles: true }));
  };
  const others =
    examples.length > 1 &&
    select(
      "Example",
      examples.map(([name]) => name),
      choose,
    );
  return {
    element: div("stack close", others, field("Body", type, text)),
    read: async () => ({ headers: { "Content-Type": type }, body: text.value }),
  };
}

/** @param {string} text */
function textarea(text, placeholder = "") {
  const element = h("textarea", {
    rows: Math.min(12, text.split("\n").length),
    spellcheck: "false",
    placeholder,
  });
  fill(element, text);
  return element;
}

/** @type {(type: string) => Form<Body>} */
function fileForm(type) {
  const picker = h("input", { type: "file" });
  const read = async () => {
    const body = picker.files?.[0];
    if (!body) throw new Error("Body: Choose a file.");
    return { headers: { "Content-Type": mediaType(body) }, body: await copyOf(body) };
  };
  return { element: field("Body", type, picker), read };
}

/** @type {(api: OpenApi, schema: Schema, type: string, example: Json | undefined) => Form<Body>} */
function fieldsForm(api, { properties = {}, required = [] }, type, example) {
  const fields = Object.entries(properties).map(([name, schema]) => {
    return { name, ...fieldForm(api, name, schema, required.includes(name), member(example, name)) };
  });
  /** @returns {Promise<Body>} */
  const read = async () => {
    const values = await Promise.all(fields.map((it) => it.read()));
    const parts = fields.flatMap(({ name }, index) => values[index].map((value) => ({ name, value })));
    if (type === FORM) {
      /** @type {[string, string | File][]} */
      const body = parts.map(({ name, value }) => [name, value instanceof File ? value : textOf(value)]);
      return { headers: {}, body };
    }
    const body = print(
      new Map(parts.flatMap(({ name, value }) => (value instanceof File ? [] : [[name, value]]))),
    );
    return { headers: { "Content-Type": type }, body };
  };
  return {
    element: div(
      "stack close",
      fields.map((it) => it.element),
    ),
    read,
  };
}

/**
 * It reads as no value if it is optional and empty, and as several if it is a list of files.
 * @type {(api: OpenApi, name: string, given: Schema, isRequired: boolean, example: Json | undefined) => Form<(Json | File)[]>}
 */
function fieldForm(api, name, given, isRequired, example) {
  const schema = resolve(api, given);
  const about = [typeName(api, given), !isRequired && "optional", schema.description]
    .filter(Boolean)
    .join(" · ");
  if (resolve(api, schema.items ?? schema).format === "binary") {
    const picker = h("input", { type: "file", multiple: Boolean(schema.items) });
    const read = async () => {
      if (isRequired && !picker.files?.length) throw new Error(`${name}: Choose a file.`);
      return Promise.all([...(picker.files ?? [])].map(copyOf));
    };
    return { element: field(name, about, picker), read };
  }
  const options = (schema.enum ?? (schema.type === "boolean" ? [true, false] : [])).map(fromValue);
  if (options.length) {
    const menu = select(name, [...(isRequired ? [] : [""]), ...options.map(textOf)]);
    return {
      element: field(name, about, menu),
      read: async () => options.filter((it) => textOf(it) === menu.value),
    };
  }
  const isText = schema.type === "string";
  const initial = example === undefined ? "" : isText ? textOf(example) : print(example);
  const text = textarea(initial, schema.default === undefined ? "" : textOf(fromValue(schema.default)));
  const read = async () => {
    text.ariaInvalid = null;
    if (!text.value && !isRequired) return [];
    try {
      return [isText ? quoted(text.value) : parse(text.value)];
    } catch (error) {
      text.ariaInvalid = "true";
      throw new Error(`${name}: ${messageOf(error)}`);
    }
  };
  return { element: field(name, about, text), read };
}
