// Cuts a read into batches, and gives out each only once it is known that no job disturbed it.

import { archivedBlocks } from "./archive.ts";
import { blocks } from "./blocks.ts";
import { lastKeyOf } from "../cursor.ts";
import type { Cursor } from "../cursor.ts";
import { FuelcastError } from "../errors.ts";
import { chainOrder } from "../heights.ts";
import type { Range } from "../heights.ts";
import { parseObject } from "./layout.ts";
import type { RecordValue } from "../subscription.ts";
import { wholeValue } from "./overflow.ts";
import type { Migrator } from "./revisions.ts";
import type { Stored } from "./scan.ts";
import type { Store } from "./store.ts";
import { confirms } from "./view.ts";
import type { View } from "./view.ts";

/** A batch ends with the block that takes it past this, which bounds what a slow consumer costs. */
const BATCH_BYTES = 1 << 20;

/** All the records of these heights that the cursor lacks. */
export interface Batch extends Range {
  records: Whole[];
}

interface Whole {
  key: string;
  /** Null if it is no JSON object. */
  value: RecordValue | null;
  bytes: number;
}

/** Null if its value is oversized, and cannot be fetched. */
export async function readRecord(store: Store, record: Stored, migrator: Migrator | null): Promise<Whole | null> {
  const whole = await wholeValue(store, record.value);
  if (!whole) return null;
  const value = parseObject(whole) as RecordValue | null;
  if (value) await migrator?.migrate(value);
  return { key: record.key, value, bytes: record.key.length + whole.length };
}

/** `heights` lie on one side of the window's start. Ends early if a job or retention got in between. */
export async function* batches(
  store: Store,
  view: View,
  cursor: Cursor,
  heights: Range,
  migrator: Migrator | null,
): AsyncGenerator<Batch> {
  let batch: Batch = { ...heights, records: [] };
  let bytes = 0;
  const reading = heights.to < view.kept.from ? archivedBlocks(store, heights) : blocks(store, view.runs, heights, "values");
  for await (const { height, records } of reading) {
    const given = lastKeyOf(cursor, height);
    const whole: Batch["records"] = [];
    for (const record of records.filter(({ key }) => given === undefined || chainOrder(key, given) > 0)) {
      const read = await readRecord(store, record, migrator);
      if (!read) {
        if (!(await confirms(store, view, { from: batch.from, to: height }))) return;
        // What lies before a value that cannot be fetched is delivered first.
        if (height > batch.from) yield { ...batch, to: height - 1 };
        const reason = `the oversized value of ${record.key} is missing or damaged`;
        throw new FuelcastError("damaged_value", `${reason}; \`fuelcast verify --repair\` stores it again`);
      }
      whole.push(read);
      bytes += read.bytes;
    }
    for (const record of whole) batch.records.push(record);
    if ((bytes >= BATCH_BYTES || records.length === 0) && height < heights.to) {
      batch.to = height;
      if (!(await confirms(store, view, batch))) return;
      yield batch;
      batch = { from: height + 1, to: heights.to, records: [] };
      bytes = 0;
    }
  }
  if (await confirms(store, view, batch)) yield batch;
}
