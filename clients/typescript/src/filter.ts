// Spells a filter as keys do. A token that is spelt wrong would silently match nothing.

import { sha256 } from "./bytes.ts";
import { FuelcastError } from "./errors.ts";
import { TOKENS } from "./records.ts";
import type { Filters, Records } from "./records.ts";

export type StreamName = keyof Records;

/** Only records whose keys have one of the values that each token is given. */
export type Filter<S extends StreamName> = Filters[S];

/** A filter for each of several streams. */
export type FilterOfEach<S extends StreamName> = { [Name in S]?: Filter<Name> | null | undefined };

/** By token, in the key's order: its values, sorted, or null for any. */
export type Pattern = Map<string, Set<string> | null>;

const MAX_VALUES = 100_000;
/** A longer pattern is known by its hash. */
const MAX_NAME_BYTES = 1024;
/** No transaction has it, so it stands for a set that is empty. */
const NO_TX_INDEX = "4294967295";

function spell(name: string, form: string | string[], value: unknown): string {
  if (typeof value === "number" && !Number.isSafeInteger(value)) {
    throw new FuelcastError("invalid", `${name}=${value} is not exact. Give it as a string or a bigint`);
  }
  const text = String(value).trim().toLowerCase();
  if (Array.isArray(form) ? form.includes(text) : form === "id or none" && text === "_") return text;
  if (form === "decimal" && /^\d{1,20}$/.test(text)) return BigInt(text).toString();
  if (typeof form === "string" && form !== "decimal" && /^(0x)?[0-9a-f]{64}$/.test(text)) return `0x${text.slice(-64)}`;
  const id = `64 hex digits, with or without 0x${form === "id" ? "" : ", or _"}`;
  const allowed = Array.isArray(form) ? form.join(", ") : form === "decimal" ? "a decimal number" : id;
  throw new FuelcastError("invalid", `${name}=${String(value).slice(0, 100)} is not valid. Allowed: ${allowed}`);
}

export function idOf(name: string, value: unknown): string {
  return spell(name, "id", value);
}

/** A function or a `Map` has no entries, and so would let everything through. */
export function checkPlain(filter: unknown): void {
  if (filter !== undefined && filter !== null && Object.prototype.toString.call(filter) !== "[object Object]") {
    throw new FuelcastError("invalid", "a filter is an object, such as { owner }");
  }
}

export function patternOf(stream: StreamName, filter: object | null | undefined): Pattern {
  if (!Object.hasOwn(TOKENS, stream)) {
    throw new FuelcastError("invalid", `the streams are ${Object.keys(TOKENS).join(", ")}`);
  }
  checkPlain(filter);
  const forms = new Map(Object.entries(TOKENS[stream]));
  const pattern: Pattern = new Map([...forms.keys()].map((name) => [name, null]));
  let [count, isEmpty] = [0, false];
  for (const [name, given] of Object.entries<unknown>({ ...filter })) {
    const form = forms.get(name);
    if (!form) {
      const allowed = [...forms.keys()].join(", ") || "nothing";
      throw new FuelcastError("invalid", `${stream} cannot be filtered by ${name}. Allowed: ${allowed}`);
    }
    // A wallet that is not connected yet must not be shown everybody's records.
    if (given === undefined || given === null) {
      throw new FuelcastError("invalid", `the filter's ${name} is ${String(given)}. Leave it out to match all, or give [] to match none`);
    }
    const values: unknown[] = Array.isArray(given) || given instanceof Set ? [...(given as Iterable<unknown>)] : [given];
    if ((count += values.length) > MAX_VALUES) {
      throw new FuelcastError("invalid", `a stream's filter has at most ${MAX_VALUES} values`);
    }
    isEmpty ||= values.length === 0;
    if (values.length > 0) pattern.set(name, new Set(values.map((value) => spell(name, form, value)).sort()));
  }
  return isEmpty ? pattern.set("tx_index", new Set([NO_TX_INDEX])) : pattern;
}

/** Like a key, with `*` for any value. A long one is known by its hash. */
export async function patternName(pattern: Pattern): Promise<string> {
  const text = ["*", ...[...pattern.values()].map((set) => (set ? [...set].join(",") : "*"))].join(".");
  return text.length <= MAX_NAME_BYTES ? text : `sha256:${await sha256(new TextEncoder().encode(text))}`;
}
