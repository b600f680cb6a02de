// Exactly what a consumer has been given. No IO.

import { FuelcastError } from "./errors.ts";
import { MAX_HEIGHT, contains, heightOf, isHeight, within } from "./heights.ts";
import type { Range } from "./heights.ts";

export const CURSOR_FORMAT = 1;

/** Heights that were delivered wrong. Drop what you derived from them; their right records follow. */
export interface Correction extends Range {
  reason: string;
}

/** Plain JSON, in the Rust client's shape. It belongs to one stream, filter and chain. */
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

/** A copy of a saved cursor, which may have come from anywhere. */
export function restore(saved: Cursor | null, bucket: string, filter: string): Cursor {
  if (saved && saved.format > CURSOR_FORMAT) {
    throw new FuelcastError("invalid", "the cursor was saved by a newer fuelcast");
  }
  if (!saved || !isWhole(saved)) throw new FuelcastError("invalid", "the cursor is damaged");
  if (saved.bucket !== bucket || saved.filter !== filter) {
    const reason = `the cursor is for ${saved.filter} in ${saved.bucket}, and not for ${filter} in ${bucket}`;
    throw new FuelcastError("invalid", reason);
  }
  return structuredClone(saved);
}

function isWhole(cursor: Cursor): boolean {
  try {
    const { seen } = cursor;
    return (
      [cursor.start, cursor.next].every(isHeight) &&
      [...cursor.replay, ...cursor.owed].every(({ from, to }) => isHeight(from) && isHeight(to) && from <= to) &&
      [seen.generation, ...cursor.partial].every((text) => typeof text === "string") &&
      [cursor.format, seen.serial, seen.sequence, seen.changelog].every(Number.isInteger) &&
      [seen.tip, seen.job].every((pair) => pair === null || Array.isArray(pair))
    );
  } catch {
    return false;
  }
}

/** Moves the start up to `height`, unless the consumer holds anything. */
export function slideStart(cursor: Cursor, height: number): void {
  const isUntouched = cursor.next === cursor.start && cursor.partial.length === 0;
  if (isUntouched && cursor.start < height) cursor.start = cursor.next = height;
}

/** The heights to deliver next. */
export function wanted(cursor: Cursor): Range {
  return { ...(cursor.replay[0] ?? { from: cursor.next, to: MAX_HEIGHT }) };
}

/** The last key that was given out of a height, if only a part of it was. */
export function lastKeyOf(cursor: Cursor, height: number): string | undefined {
  return cursor.partial.find((key) => heightOf(key) === height);
}

function isPartial(cursor: Cursor, height: number): boolean {
  return lastKeyOf(cursor, height) !== undefined;
}

/** The heights from which the consumer may have derived something, ascending. */
export function delivered(cursor: Cursor): Range[] {
  const ranges: Range[] = [];
  let from = cursor.start;
  for (const gap of [...cursor.replay, { from: cursor.next, to: MAX_HEIGHT }]) {
    const to = isPartial(cursor, gap.from) ? gap.from : gap.from - 1;
    if (from <= to) ranges.push({ from, to });
    from = gap.to + 1;
  }
  return ranges;
}

/** Owes the consumer a correction for whichever of these heights it was given. */
export function correct(cursor: Cursor, changed: Range, reason: string): void {
  const wrong = within(delivered(cursor), changed);
  cursor.owed.push(...wrong.map((range) => ({ ...range, reason })));
  cursor.partial = cursor.partial.filter((key) => !wrong.some((range) => contains(range, heightOf(key))));

  const replay: Range[] = [];
  for (const upper of [...cursor.replay, ...wrong].sort((one, other) => one.from - other.from)) {
    const lower = replay.at(-1);
    // Ranges that touch become one, unless the upper one is partly delivered.
    if (lower && upper.from <= lower.to + 1 && !isPartial(cursor, upper.from)) lower.to = Math.max(lower.to, upper.to);
    else replay.push(upper);
  }
  // A range that reaches `next` is not replayed but taken back: after a reorg the chain may be shorter.
  for (const last of replay.toReversed()) {
    if (last.to + 1 < cursor.next || isPartial(cursor, cursor.next)) break;
    cursor.next = Math.min(cursor.next, last.from);
    replay.pop();
  }
  cursor.replay = replay;
}

/** All of the wanted heights below `height` are delivered. */
export function reach(cursor: Cursor, height: number): void {
  const { from } = wanted(cursor);
  if (height <= from) return;
  cursor.partial = cursor.partial.filter((key) => heightOf(key) !== from);
  const [first] = cursor.replay;
  if (!first) cursor.next = height;
  else if (height > first.to) cursor.replay.shift();
  else first.from = height;
}

export function noteGiven(cursor: Cursor, key: string): void {
  const height = heightOf(key);
  reach(cursor, height);
  const at = cursor.partial.findIndex((last) => heightOf(last) === height);
  cursor.partial[at < 0 ? cursor.partial.length : at] = key;
}
