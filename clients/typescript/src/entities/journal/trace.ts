// What the handlers of one span read and wrote. No IO.

import type { Stored } from "../handlers/entity.ts";
import { compress, expand } from "./packing.ts";

export interface Touch {
  /** The row as the span found it. Undefined if the span wrote it without reading it, and so does not depend on it. */
  before: Stored | undefined;
  /** The row as the span left it. */
  after: Stored;
}

/** By the row's key. */
export type Trace = Map<string, Touch>;

/** Stands for a `before` that was not read, and for an `after` that equals `before`. */
const OMITTED = "";
const NO_ROW = "null";

/** The first line has the keys, and each key then has a line for `before` and one for `after`. Rows are JSON, so they have no line break. */
export function packTrace(trace: Trace): Uint8Array {
  const lines = [JSON.stringify([...trace.keys()])];
  for (const { before, after } of trace.values()) lines.push(before === undefined ? OMITTED : (before ?? NO_ROW), after === before ? OMITTED : (after ?? NO_ROW));
  return compress(lines.join("\n"));
}

export function unpackTrace(bytes: Uint8Array): Trace {
  const [keys = "[]", ...lines] = expand(bytes).split("\n");
  const rows = lines.map((line) => (line === OMITTED ? undefined : line === NO_ROW ? null : line));
  const trace: Trace = new Map();
  for (const [at, key] of (JSON.parse(keys) as string[]).entries()) {
    const [before, after] = [rows[2 * at], rows[2 * at + 1]];
    trace.set(key, { before, after: after === undefined ? (before ?? null) : after });
  }
  return trace;
}

/** The trace that one run over consecutive spans would have left. */
export function joinTraces(traces: readonly Trace[]): Trace {
  const joined: Trace = new Map();
  for (const trace of traces) {
    for (const [key, touch] of trace) joined.set(key, { before: (joined.get(key) ?? touch).before, after: touch.after });
  }
  return joined;
}
