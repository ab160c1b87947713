// Reads JSON Schemas, and shows them as a tree of fields.

import { div, h, span } from "../shared/dom.js";
import { folded } from "../shared/parts.js";

/** Deeper fields open on request, which also ends a schema that holds itself. */
const OPEN_LEVELS = 3;
const MAX_NESTING = 12;

/** @param {Schema} schema */
const alternatives = (schema) =>
  (schema.anyOf ?? schema.oneOf ?? schema.allOf ?? []).filter((it) => it.type !== "null");

/**
 * Follows references, and looks through a choice between one thing and null.
 * @param {OpenApi} api
 * @param {Schema} schema
 */
export function resolve(api, schema = {}) {
  for (let hops = 0; hops < MAX_NESTING; hops++) {
    const { $ref, anyOf, oneOf, allOf, ...own } = schema;
    const options = alternatives(schema);
    if ($ref) schema = { ...api.components.schemas[$ref.split("/").pop() ?? ""], ...own };
    else if (options.length === 1) schema = { ...options[0], ...own };
    else break;
  }
  return schema;
}

/** @type {(api: OpenApi, schema: Schema | undefined, depth?: number) => string} */
export function typeName(api, given, depth = 0) {
  const schema = resolve(api, given);
  const inner = (/** @type {Schema | undefined} */ it) =>
    depth < MAX_NESTING ? typeName(api, it, depth + 1) : "…";
  const values = "const" in schema ? [schema.const] : schema.enum;
  if (values) return values.map((value) => JSON.stringify(value)).join(" | ");
  if (alternatives(schema).length) return [...new Set(alternatives(schema).map(inner))].join(" | ");
  if (schema.prefixItems) return `[${schema.prefixItems.map(inner).join(", ")}]`;
  if (schema.type === "array") {
    const length =
      schema.minItems !== undefined && schema.minItems === schema.maxItems ? `${schema.minItems} × ` : "";
    return `[${length}${inner(schema.items)}${length ? "" : ", …"}]`;
  }
  return schema.format === "binary" ? "file" : [schema.type ?? "any"].flat().join(" | ");
}

/**
 * The objects that a value of this schema may be, or be a list of.
 * @type {(api: OpenApi, schema: Schema | undefined, depth?: number) => Schema[]}
 */
function objectsIn(api, given, depth = 0) {
  const schema = resolve(api, given);
  const inner = depth < MAX_NESTING ? [...alternatives(schema), ...(schema.items ? [schema.items] : [])] : [];
  return schema.properties ? [schema] : inner.flatMap((it) => objectsIn(api, it, depth + 1));
}

/** @type {(api: OpenApi, schema: Schema | undefined, level?: number) => HTMLElement} */
export function schemaTree(api, schema, level = 0) {
  const groups = objectsIn(api, schema).map(({ properties = {}, required = [] }) => {
    const fields = Object.entries(properties).map(([name, inner]) => {
      const { description } = resolve(api, inner);
      const tree = () => schemaTree(api, inner, level + 1);
      return h(
        "li",
        {},
        div(
          "label",
          span("name", name),
          h("code", {}, typeName(api, inner)),
          required.includes(name) && span("required", "required"),
        ),
        description && h("p", { class: "quiet" }, description),
        objectsIn(api, inner).length > 0 && (level + 1 < OPEN_LEVELS ? tree() : folded("Fields", tree)),
      );
    });
    return h("ul", { class: "schema" }, fields);
  });
  return div("stack close", groups.length ? groups : h("code", {}, typeName(api, schema)));
}
