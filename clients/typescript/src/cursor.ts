// Exactly what a consumer has been given. No IO.

import { FuelcastError } from "./errors.ts";
import { MAX_HEIGHT, contains, heightOf, isHeight, within } from "./heights.ts";
import type { Range } from "./heights.ts";

export const CURSOR_FORMAT = 1;

/** Heights that were delivered wrong. Drop what you derived from them; their right records follow. */
export interface Correction extends Range {
  reason: string;
}

/** Plain JSON, in the Rust client's shape. It belongs to one chain, and to its streams and their filters. */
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
  if (!isWhole(saved)) throw new FuelcastError("invalid", "the cursor is damaged");
  // Not `structuredClone`, which refuses the proxies that Vue and others wrap their state in.
  return JSON.parse(JSON.stringify(saved)) as Cursor;
}

/** The same, if it is of this bucket and filter. */
export function restore(saved: Cursor, bucket: string, filter: string): Cursor {
  const cursor = checkCursor(saved);
  if (cursor.bucket === bucket && cursor.filter === filter) return cursor;
  const reason = `the cursor is for ${saved.filter.split("\n", 1).join()} in ${saved.bucket}, and not for ${filter} in ${bucket}`;
  throw new FuelcastError("invalid", reason);
}

function isWhole(cursor: Cursor): boolean {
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

/** Whether the consumer holds nothing yet. */
export function isUntouched(cursor: Cursor): boolean {
  return cursor.next === cursor.start && cursor.partial.length === 0;
}

/** Moves the start up to `height`, unless the consumer holds anything. */
export function slideStart(cursor: Cursor, height: number): void {
  if (isUntouched(cursor) && cursor.start < height) cursor.start = cursor.next = height;
}

/** Gives up what is still to come below `firstBlock`. Returns whether there was any. */
export function skipExpired(cursor: Cursor, firstBlock: number): boolean {
  if (wanted(cursor).from >= firstBlock) return false;
  [cursor.start, cursor.next] = [firstBlock, Math.max(cursor.next, firstBlock)];
  cursor.replay = within(cursor.replay, { from: firstBlock, to: MAX_HEIGHT });
  cursor.partial = cursor.partial.filter((key) => heightOf(key) >= firstBlock);
  return true;
}

/** The height up to which all has been delivered and nothing awaits its correction. */
export function heightOfCursor(cursor: Cursor): number | null {
  const height = wanted(cursor).from - 1;
  return height >= cursor.start ? height : null;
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
