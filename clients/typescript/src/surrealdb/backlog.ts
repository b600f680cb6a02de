// What has been read for a feed and is not written yet, and how much of it may be written.
//
// Each feed has its own subscription, so that a correction concerns that feed alone. Subscriptions advance at their
// own pace, and their new blocks wait here until every feed has them:
//
//   inputs    ==========|--------|........    = in the tables
//   outputs   ==========|--------|            - read by all, so the next commit writes it
//                     floor    level          . waits for `outputs`

import type { Correction, Cursor } from "../cursor.ts";
import { heightOf } from "../heights.ts";
import type { Row } from "./feeds.ts";

/** How far below the floor the ids of blocks are remembered, to notice that a stream has moved to another fork. */
const REMEMBERED_BLOCKS = 1000;

export interface Block {
  height: number;
  rows: Row[];
  /** As `sizeOf` counts it. */
  size: number;
}

/** What a subscription gave between two of its cursors, or a feed's part of one commit. The corrections come first. */
export interface Portion {
  corrections: Correction[];
  blocks: Block[];
  cursor: Cursor;
}

/** The lowest height that cannot be written to all feeds, and why. */
export interface Level {
  height: number;
  /** The one that lacks that block, or whose block is disputed. */
  heldBy: Backlog;
  /** One that has a different block there, as while only one of two streams has followed a reorg. */
  disputedBy?: Backlog;
}

export class Backlog {
  /** The subscription's cursor. */
  read: Cursor;
  /** The cursor of the last portion. */
  #taken: Cursor;
  /** Once the corrections are applied, the tables have no row from this height on. */
  #floor: number;
  #corrections: Correction[] = [];
  #blocks: Block[] = [];
  readonly #blockIds = new Map<number, string>();

  /** For tables that stand at `cursor`. */
  constructor(cursor: Cursor) {
    this.read = this.#taken = cursor;
    this.#floor = cursor.next;
  }

  static levelOf(all: Backlog[]): Level {
    const heldBy = all.reduce((lowest, other) => (other.reach() < lowest.reach() ? other : lowest));
    let level: Level = { height: heldBy.reach(), heldBy };
    for (const backlog of all) {
      for (const [height, id] of backlog.#blockIds) {
        if (height < backlog.#floor || height >= level.height) continue;
        const disputedBy = all.find((other) => (other.#blockIds.get(height) ?? id) !== id);
        if (disputedBy) level = { height, heldBy: backlog, disputedBy };
      }
    }
    return level;
  }

  add({ corrections, blocks, cursor }: Portion): void {
    // A cursor that owes a correction has gone back already, while the tables still have those rows.
    const storedBelow = Math.max(this.#taken.next, ...this.#taken.owed.map(({ to }) => to + 1));
    for (const { from, to, reason } of corrections) {
      this.#blocks = this.#blocks.filter(({ height }) => height < from || height > to);
      this.#forgetIds((height) => from <= height && height <= to);
      if (to + 1 >= this.#floor) this.#floor = Math.min(this.#floor, from);
      if (from < storedBelow) this.#corrections.push({ from, to: Math.min(to, storedBelow - 1), reason });
    }
    for (const block of blocks) {
      // One damaged record seldom starts a dispute, since the first and the last have to agree.
      const [id, lastId] = [block.rows[0]?.blockId, block.rows.at(-1)?.blockId];
      if (id !== undefined && id === lastId) this.#blockIds.set(block.height, id);
      this.#blocks.push(block);
    }
    this.#floor = Math.max(Math.min(this.#floor, cursor.next), cursor.start);
    this.read = cursor;
  }

  /** Blocks above a corrected range do not count, or they could keep out the records that they wait for. */
  size(): number {
    const wanted = this.read.replay[0]?.from ?? this.read.next;
    return this.#blocks.reduce((sum, { height, size }) => sum + (height < wanted ? size : 0), 0);
  }

  /** The first height from the floor on that has not been read. */
  reach(): number {
    const gap = this.read.replay.find(({ to }) => to >= this.#floor);
    return Math.max(gap?.from ?? this.read.next, this.#floor);
  }

  /** Takes out the corrections, the blocks that replace stored ones, and the new blocks below `level`. Null if that changes nothing. */
  take(level: Level): Portion | null {
    const end = Math.max(level.height, this.#floor);
    const [cursor, blocks] = [cut(this.read, end), this.#blocks.filter(({ height }) => height < end)];
    const placeOf = ({ next, replay, owed }: Cursor) => JSON.stringify([next, replay, owed]);
    if (blocks.length === 0 && this.#corrections.length === 0 && placeOf(cursor) === placeOf(this.#taken)) return null;
    this.#blocks = this.#blocks.filter(({ height }) => height >= end);
    [this.#floor, this.#taken] = [cursor.next, cursor];
    this.#forgetIds((height) => height < cursor.next - REMEMBERED_BLOCKS);
    return { corrections: this.#corrections.splice(0), blocks, cursor };
  }

  #forgetIds(isOver: (height: number) => boolean): void {
    for (const height of this.#blockIds.keys()) if (isOver(height)) this.#blockIds.delete(height);
  }
}

/** The same cursor, as if it had been given nothing from `end` on. */
function cut(cursor: Cursor, end: number): Cursor {
  const replay = cursor.replay.filter(({ from }) => from < end).map(({ from, to }) => ({ from, to: Math.min(to, end - 1) }));
  return { ...cursor, next: Math.min(cursor.next, end), replay, partial: cursor.partial.filter((key) => heightOf(key) < end) };
}
