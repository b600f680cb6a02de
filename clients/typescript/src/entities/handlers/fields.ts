// The kinds of fields: which values fit each, and their forms in memory and in SQL.

import { inspect } from "node:util";
import type { FieldKind } from "../definition.ts";

/** A field's value in memory. That of a `json` field is its text, so that no handler can change it in place. */
export type Value = string | number | bigint | boolean | null;

/** An index entry of PostgreSQL holds about 2,700 bytes. */
const MAX_ID_BYTES = 2000;
const MAX_INT = 2 ** 31 - 1;
/** PostgreSQL's `numeric` has up to 131,072 digits. */
const BIGINT_LIMIT = 10n ** 131_072n;
const NEGATIVE_LIMIT = -BIGINT_LIMIT;

interface Kind {
  column: string;
  /** Completes the sentence "It must be …". */
  wants: string;
  /** Returns undefined for a value that does not fit. */
  fit(given: unknown): Value | undefined;
  /** From the column's value as text. */
  parse(text: string): Value;
}

/** PostgreSQL refuses the character NUL, and half of a surrogate pair would come back as another character. */
export function isText(given: unknown): given is string {
  return typeof given === "string" && !/[\0\p{Surrogate}]/u.test(given);
}

export function isId(given: unknown): given is string {
  return isText(given) && (given.length <= MAX_ID_BYTES / 3 || Buffer.byteLength(given) <= MAX_ID_BYTES);
}

export function checkId(id: unknown, what: string): asserts id is string {
  if (!isId(id)) {
    throw new TypeError(`${what} must be text of up to ${MAX_ID_BYTES} bytes with no NUL character, and is ${shown(id)}`);
  }
}

export function shown(value: unknown): string {
  return inspect(value, { breakLength: Infinity, depth: 6, maxStringLength: 200, maxArrayLength: 20 });
}

/**
 * Returns undefined unless the value would come back from JSON as it is. Keys are sorted: `jsonb` has an order of its own, and
 * a handler must see the same object whether it comes from memory or from the table.
 */
export function jsonOf(given: unknown): string | undefined {
  function checked(this: Record<string, unknown>, key: string): unknown {
    const value = this[key];
    if (!isText(key)) throw new TypeError();
    if (value === null || typeof value === "boolean" || isText(value) || Number.isFinite(value) || Array.isArray(value)) return value;
    if (value === undefined && !Array.isArray(this)) return value;
    if (Object.prototype.toString.call(value) !== "[object Object]") throw new TypeError();
    return Object.fromEntries(Object.entries(value as object).sort(([one], [other]) => (one < other ? -1 : 1)));
  }
  try {
    return JSON.stringify(given, checked);
  } catch {
    return undefined;
  }
}

export const KINDS: Record<FieldKind, Kind> = {
  text: { column: "text", wants: "text with no NUL character", fit: (given) => (isText(given) ? given : undefined), parse: String },
  int: {
    column: "integer",
    wants: 'a whole number of up to 32 bits (the type "bigint" has no such limit)',
    fit: (given) => (typeof given === "number" && Number.isInteger(given) && given >= -MAX_INT - 1 && given <= MAX_INT ? given + 0 : undefined),
    parse: Number,
  },
  bigint: {
    column: "numeric",
    wants: "a bigint, such as 1n or BigInt(amount)",
    fit: (given) => (typeof given === "bigint" && given < BIGINT_LIMIT && given > NEGATIVE_LIMIT ? given : undefined),
    parse: BigInt,
  },
  // Adding 0 turns -0 into 0, as storing it would.
  float: { column: "double precision", wants: "a finite number", fit: (given) => (Number.isFinite(given) ? (given as number) + 0 : undefined), parse: Number },
  boolean: { column: "boolean", wants: "true or false", fit: (given) => (typeof given === "boolean" ? given : undefined), parse: (text) => text === "true" },
  json: {
    column: "jsonb",
    wants: "plain JSON, with no bigint, NaN or NUL character",
    fit: jsonOf,
    parse: (text) => jsonOf(JSON.parse(text)) ?? text,
  },
};
