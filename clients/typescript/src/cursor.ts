// Exactly what a consumer has been given. The service works out corrections and expiry; here a cursor only moves past records.

import { FuelcastError } from "./errors.ts";
import { heightOf, isHeight } from "./heights.ts";
import type { Range } from "./heights.ts";

const CURSOR_FORMAT = 1;

/** Heights that were delivered wrong. Drop what you derived from them; their right records follow. */
export interface Correction extends Range {
  reason: string;
}

/** Plain JSON, in the Rust client's shape. It belongs to one chain, and to its streams and the tokens that they are filtered by. */
export interface Cursor {
  format: number;
  bucket: string;
  filter: string;
  chain_id: number;
  start: number;
  /** The lowest height that has never been delivered whole. */
  next: number;
  /** Heights below `next` that were corrected and are to be delivered again, ascending. */
  replay: Range[];
  /** The last key given out of each height that is only partly delivered. */
  partial: string[];
  /** Corrections that are known and not yet given out. */
  owed: Correction[];
  seen: Seen;
  /** Only from a subscription that was aborted before it had started: where that was to begin. */
  begins?: number | "first" | "tip";
}

/** The state of the stream that the rest of the cursor has been brought up to. */
export interface Seen {
  generation: string;
  serial: number;
  term: string | null;
  sequence: number;
  tip: [height: number, idStart: string] | null;
  /** The number of the newest changelog entry, and its id where that is known. */
  changelog: number;
  entry_id: string | null;
  /** If that entry's job was running: its pass, and the height below which its changes are dealt with. */
  job: [pass: number, settled: number] | null;
}

/** The cursor of a subscription that never started. */
export function beforeStart(begins: number | "first" | "tip"): Cursor {
  const seen = { generation: "", serial: 0, term: null, sequence: 0, tip: null, changelog: 0, entry_id: null, job: null };
  const position = { start: 0, next: 0, replay: [], partial: [], owed: [] };
  return { format: CURSOR_FORMAT, bucket: "", filter: "", chain_id: 0, ...position, seen, begins };
}

/** A copy of a saved cursor, which may have come from anywhere. */
export function checkCursor(saved: Cursor): Cursor {
  if (saved.format > CURSOR_FORMAT) throw new FuelcastError("invalid", "the cursor was saved by a newer fuelcast");
  if (!isWellFormed(saved)) throw new FuelcastError("invalid", "the cursor is damaged");
  // Not `structuredClone`, which refuses the proxies that Vue and others wrap their state in.
  // A cursor file of `fuelcast tail` has a checksum, which would no longer fit once the cursor moves, and a list that only `tail` uses.
  return JSON.parse(JSON.stringify({ ...saved, sha256: undefined, list: undefined })) as Cursor;
}

function isWellFormed(cursor: Cursor): boolean {
  try {
    const { seen } = cursor;
    return (
      [cursor.start, cursor.next].every(isHeight) &&
      [...cursor.replay, ...cursor.owed].every(({ from, to }) => isHeight(from) && isHeight(to) && from <= to) &&
      [cursor.filter, seen.generation, ...cursor.partial].every((text) => typeof text === "string") &&
      [cursor.format, seen.serial, seen.sequence, seen.changelog].every(Number.isInteger) &&
      [seen.tip, seen.job].every((pair) => pair === null || Array.isArray(pair))
    );
  } catch {
    return false;
  }
}

/** The lowest height that is still to be delivered. */
function firstWanted(cursor: Cursor): number {
  return cursor.replay[0]?.from ?? cursor.next;
}

/** The height up to which all has been delivered and nothing awaits its correction. */
export function heightOfCursor(cursor: Cursor): number | null {
  const height = firstWanted(cursor) - 1;
  return height >= cursor.start ? height : null;
}

/** Notes that all below the next record's `height` is delivered. Returns whether that completes a block that was begun. */
export function moveTo(cursor: Cursor, height: number): boolean {
  if (height <= firstWanted(cursor)) return false;
  const begun = cursor.partial.length;
  cursor.partial = cursor.partial.filter((key) => heightOf(key) >= height);
  cursor.replay = cursor.replay.filter(({ to }) => to >= height).map(({ from, to }) => ({ from: Math.max(from, height), to }));
  cursor.next = Math.max(cursor.next, height);
  return cursor.partial.length < begun;
}

/** Notes the last key that was given out of its height. */
export function noteGiven(cursor: Cursor, key: string): void {
  const at = cursor.partial.findIndex((last) => heightOf(last) === heightOf(key));
  cursor.partial[at < 0 ? cursor.partial.length : at] = key;
}
