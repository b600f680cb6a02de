// Writes src/records.ts from the committed schemas. With --check it only says whether that file is stale.

import { readFileSync, readdirSync, writeFileSync } from "node:fs";

interface Schema {
  title?: string;
  description?: string;
  type: string | string[];
  pattern?: string;
  "x-kinds"?: string[];
  items?: Schema;
  properties?: Record<string, Schema>;
  required?: string[];
}

interface Stream {
  name: string;
  key: string[];
  value: Schema;
}

const API_VERSION = "0.1";
const FOLDER = new URL(`../../../schemas/${API_VERSION}/`, import.meta.url);
const TARGET = new URL("../src/records.ts", import.meta.url);

const fieldsOf = (schema: Schema) => Object.entries(schema.properties ?? {});
const isNullable = (schema: Schema) => [schema.type].flat().includes("null");
const isDecimal = (schema: Schema) => schema.pattern?.startsWith("^[0-9]") === true;
const comment = ({ description }: Schema, indent = "") =>
  description ? `${indent}/** ${description.replaceAll("\n", " ")} */\n` : "";

/** Without null. */
function typeOf(schema: Schema): string {
  if (schema["x-kinds"]) return schema["x-kinds"].map((kind) => JSON.stringify(kind)).join(" | ");
  if (schema.pattern) return isDecimal(schema) ? "U64" : schema.pattern.includes("{64}") ? "Id" : "Hex";
  if (schema.items) return `${typeOf(schema.items)}[]`;
  if (schema.properties) {
    const fields = fieldsOf(schema).map(([name, it]) => `${name}: ${typeOf(it)}${isNullable(it) ? " | null" : ""}`);
    return `{ ${fields.join("; ")} }`;
  }
  const type = [schema.type].flat()[0] ?? "unknown";
  return type === "integer" ? "number" : type;
}

/** Whether a kind has a field, as the start of the field's description says. Null if that names no kinds. */
function presence(field: Schema, kind: string, kinds: string[]): "always" | "sometimes" | "never" | null {
  const [, allBut, list] = /^(all but )?([a-z_, ]+):/.exec(field.description?.toLowerCase() ?? "") ?? [];
  const words = list?.split(/[, ]+/).filter((word) => word !== "and");
  if (!words) return null;
  const unknown = words.find((word) => word !== "sometimes" && !kinds.includes(word));
  if (unknown) throw new Error(`"${field.description ?? ""}" names ${unknown}, which is no kind`);
  const at = words.indexOf(kind);
  if (allBut) return at < 0 ? "always" : "never";
  return at < 0 ? "never" : words.slice(0, at).includes("sometimes") ? "sometimes" : "always";
}

/** A union with a member for each kind. Each member has every field, so that any can be read before narrowing. */
function recordType({ value }: Stream): string {
  const tag = value.properties?.kind ? "kind" : "consensus";
  const kinds = value.properties?.[tag]?.["x-kinds"] ?? [];
  const line = (name: string, field: Schema, has: ReturnType<typeof presence>, indent: string) => {
    const [isRequired, type] = [value.required?.includes(name), typeOf(field)];
    if (has === "never") return `${indent}${name}${isRequired ? ": null" : "?: undefined"};\n`;
    const isCertain = has === "always" || !isNullable(field);
    const rest = isCertain ? `: ${type}` : isRequired ? `: ${type} | null` : `?: ${type}`;
    return `${comment(field, indent)}${indent}${name}${rest};\n`;
  };
  const fields = fieldsOf(value).filter(([name]) => name !== tag);
  const varying = fields.filter(([, field]) => isNullable(field) && presence(field, "", kinds));
  const common = fields.filter((field) => !varying.includes(field)).map(([name, it]) => line(name, it, null, "  "));
  const member = (kind: string) => {
    const own = varying.map(([name, field]) => line(name, field, presence(field, kind, kinds), "      "));
    return `  | {\n      ${tag}: "${kind}";\n${own.join("")}    }\n`;
  };
  return `${comment(value)}export type ${value.title ?? ""} = {\n${common.join("")}} & (\n${kinds.map(member).join("")});\n`;
}

/** The fields of the key that follow the height. */
function tokensOf({ key, value }: Stream): [string, Schema][] {
  return key.slice(1).flatMap((token) => fieldsOf(value).filter(([name]) => name === token));
}

function filterType(stream: Stream): string {
  const line = ([name, field]: [string, Schema]) => {
    const isNumber = isDecimal(field) || field.type === "integer";
    const one = isNumber ? "number | bigint | string" : (field["x-kinds"] ? typeOf(field) : "string");
    return `${comment(field, "    ")}    ${name}?: Values<${one}>;\n`;
  };
  const lines = tokensOf(stream).map(line).join("");
  return `  ${stream.name}: ${lines ? `{\n${lines}  }` : "Record<string, never>"};\n`;
}

function tokenTable(stream: Stream): string {
  const form = (field: Schema) =>
    field["x-kinds"] ?? (typeOf(field) !== "Id" ? "decimal" : isNullable(field) ? "id or none" : "id");
  const lines = tokensOf(stream).map(([name, field]) => `    ${name}: ${JSON.stringify(form(field))},\n`);
  return `  ${stream.name}: {\n${lines.join("")}  },\n`;
}

const streams = readdirSync(FOLDER)
  .sort()
  .map((file) => {
    const { revisions } = JSON.parse(readFileSync(new URL(file, FOLDER), "utf8")) as { revisions: Stream[] };
    return { ...(revisions.at(-1) as Stream), name: file.replace(".json", "") };
  });

const text = `// Generated from schemas/${API_VERSION} by \`npm run generate\`.

/** 32 bytes, as \`0x\` and 64 hex digits in lower case. */
export type Id = string;
/** Any number of bytes, as \`0x\` and hex digits. */
export type Hex = string;
/** A number of up to 64 bits, in decimal. Read it with \`BigInt\`. */
export type U64 = string;

/** One value, or any of several. */
export type Values<T> = T | readonly T[] | ReadonlySet<T>;

${streams.map(recordType).join("\n")}
/** Each stream's record. */
export interface Records {
${streams.map(({ name, value }) => `  ${name}: ${value.title ?? ""};\n`).join("")}}

/** What each stream can be filtered by. */
export interface Filters {
${streams.map(filterType).join("")}}

export const API_VERSION = "${API_VERSION}";

/** The tokens that follow the height in each stream's keys, in order, each with its form or its kinds. */
export const TOKENS: Record<keyof Records, Record<string, "decimal" | "id" | "id or none" | string[]>> = {
${streams.map(tokenTable).join("")}};
`;

if (!process.argv.includes("--check")) writeFileSync(TARGET, text);
else if (readFileSync(TARGET, "utf8") !== text) {
  console.error("src/records.ts is stale. Run `npm run generate` in clients/typescript.");
  process.exitCode = 1;
}
