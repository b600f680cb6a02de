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
const OMITTED = 0;

type Packed = [key: string, before: Stored | typeof OMITTED, after: Stored | typeof OMITTED];

export function packTrace(trace: Trace): Uint8Array {
  const packed: Packed[] = [];
  for (const [key, { before, after }] of trace) packed.push([key, before === undefined ? OMITTED : before, after === before ? OMITTED : after]);
  return compress(JSON.stringify(packed));
}

export function unpackTrace(bytes: Uint8Array): Trace {
  const trace: Trace = new Map();
  for (const [key, packedBefore, after] of JSON.parse(expand(bytes)) as Packed[]) {
    const before = packedBefore === OMITTED ? undefined : packedBefore;
    trace.set(key, { before, after: after === OMITTED ? (before ?? null) : after });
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
