// How far the tables have come, and the changes of that. No IO.

import type { Cursor } from "../common.ts";
import type { StreamName } from "../filter.ts";
import type { RecordValue } from "../subscription.ts";

export interface Range {
  from: number;
  to: number;
}

/** Where a subscription goes on. */
export interface Bookmark {
  from: Cursor | number | "first";
  /** By height, the records that the cursor has passed of blocks that are not whole yet. */
  begun: [height: number, records: [StreamName, RecordValue][]][];
}

/** It is stored in the same statement as whatever changes it. */
export interface Position {
  readonly bookmark: Bookmark;
  /** The lowest height that the tables cover. */
  readonly start: number;
  /** The highest height that the journal covers. */
  readonly head: number;
  /** Heights up to `head` that the subscription will deliver again, ascending. Healing waits until there are none. */
  readonly awaited: readonly Range[];
  /** The lowest height that was corrected since the tables were last right. */
  readonly healingFrom: number | null;
  /** Whether the tables hold blocks that the chain has dropped. New blocks must not be added to those, so healing goes first. */
  readonly hasDeadBlocks: boolean;
  /** The spans up to this height have their final size. */
  readonly merged: number;
  /** The last error of a handler, until the tables are complete up to its height or its block is dropped. */
  readonly failure: { height: number; message: string } | null;
}

export function positionAt(start: number, from: Bookmark["from"]): Position {
  return { bookmark: { from, begun: [] }, start, head: start - 1, awaited: [], healingFrom: null, hasDeadBlocks: false, merged: -1, failure: null };
}

/** The height up to which the tables equal those of a fresh run. */
export function completeHeight({ start, head, healingFrom }: Position): number | null {
  const height = healingFrom === null ? head : Math.min(head, healingFrom - 1);
  return height >= start ? height : null;
}

/** These heights will be delivered again, and may have changed. */
export function awaiting(position: Position, { from, to }: Range): Position {
  const added = { from: Math.max(from, position.start), to: Math.min(to, position.head) };
  if (added.from > added.to) return position;
  const awaited: Range[] = [];
  for (const range of [...position.awaited, added].sort((one, other) => one.from - other.from)) {
    const last = awaited.at(-1);
    if (last && range.from <= last.to + 1) last.to = Math.max(last.to, range.to);
    else awaited.push({ ...range });
  }
  return { ...position, awaited, healingFrom: Math.min(position.healingFrom ?? Infinity, added.from) };
}

/** The journal now reaches up to `height`, though the bookmark does not. So the subscription will deliver those heights again. */
export function aheadOfBookmark(position: Position, height: number): Position {
  return awaiting({ ...position, head: Math.max(position.head, height) }, { from: position.head + 1, to: height });
}

/** The subscription has delivered everything up to `height`. */
export function delivered(position: Position, height: number, bookmark: Bookmark): Position {
  const awaited = position.awaited.filter(({ to }) => to > height).map(({ from, to }) => ({ from: Math.max(from, height + 1), to }));
  return withoutPassedFailure({ ...position, bookmark, awaited, head: Math.max(position.head, height) });
}

/** Whether every height from this one up to the head is awaited. Only such heights can be dropped, since only they come again. */
export function awaitsAllFrom({ awaited, head }: Position, height: number): boolean {
  const last = awaited.at(-1);
  return last !== undefined && last.from <= height && height <= head && last.to === head;
}

/** The journal has dropped the blocks from this height on. */
export function cutFrom(position: Position, height: number): Position {
  const awaited = position.awaited.filter(({ from }) => from < height).map(({ from, to }) => ({ from, to: Math.min(to, height - 1) }));
  const failure = position.failure && position.failure.height < height ? position.failure : null;
  return { ...position, awaited, failure, head: height - 1, merged: Math.min(position.merged, height - 1) };
}

export function healed(position: Position): Position {
  return withoutPassedFailure({ ...position, healingFrom: null, hasDeadBlocks: false });
}

function withoutPassedFailure(position: Position): Position {
  const { failure } = position;
  return failure && failure.height <= (completeHeight(position) ?? -1) ? { ...position, failure: null } : position;
}
