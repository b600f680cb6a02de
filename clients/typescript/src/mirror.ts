// Keeps a store of the DApp's own equal to a subscription.

import { heightOfCursor } from "./cursor.ts";
import type { Correction, Cursor } from "./cursor.ts";
import { heightOf } from "./heights.ts";
import { isWhole } from "./subscription.ts";
import type { Step, Subscription } from "./subscription.ts";
import { pause } from "./waiting.ts";

/** A commit follows the block that takes it past this many records. */
const COMMIT_RECORDS = 2000;
/** How long a correction waits for its right records, so that one commit can replace the wrong ones. */
const MAX_WAIT_MS = 500;

/**
 * A table, a total or any other store. Make what `apply` and `undo` did durable in `commit` and not before, in one
 * transaction with the cursor, and subscribe from that cursor after a restart. Then a crash loses and doubles nothing.
 */
export interface Mirror<Given> {
  /** Takes in one block's matching records. A block without any is left out. After a correction, heights go back. */
  apply(height: number, records: Given[]): unknown;
  /** Drops all that came from these heights, and nothing from any other. */
  undo(wrong: Correction): unknown;
  /** The store is then complete up to `complete`, unless that is null. */
  commit(cursor: Cursor, complete: number | null): unknown;
  /** For a store that bounds its transactions: true asks for a commit as soon as a block is whole. */
  isFull?(): boolean;
}

/** Feeds `store` until the subscription ends or either fails. Each method may return a promise, which is awaited. */
export async function mirror<Given extends { event: "record"; key: string }>(
  source: Subscription<Given> | Promise<Subscription<Given>>,
  store: Mirror<Given>,
): Promise<void> {
  const subscription = await source;
  const steps = subscription.steps();
  let block: Given[] = [];
  /** Just after the last call of `apply` or `undo`, while that is not committed. */
  let uncommitted: Cursor | null = null;
  let count = 0;
  const commit = async () => {
    if (uncommitted) await store.commit(uncommitted, heightOfCursor(uncommitted));
    [uncommitted, count] = [null, 0];
  };
  try {
    for (;;) {
      const coming = steps.next();
      if (block.length === 0 && count > 0 && !(await comesSoon(coming))) await commit();
      const next = await coming;
      if (next.done) break;
      const step = next.value as Step;
      if (step.event === "record") {
        block.push(next.value as Given);
        continue;
      }
      if (block[0]) await store.apply(heightOf(block[0].key), block);
      if (step.event === "correction") await store.undo({ from: step.from, to: step.to, reason: step.reason });
      [uncommitted, count, block] = [subscription.cursor(), count + Math.max(block.length, 1), []];
      if (step.event === "progress" || (isWhole(step) && (count >= COMMIT_RECORDS || store.isFull?.()))) await commit();
    }
    await commit();
  } finally {
    subscription.close();
    await steps.return();
  }
}

async function comesSoon(coming: Promise<unknown>): Promise<boolean> {
  let hasCome = false;
  const note = () => void (hasCome = true);
  await pause(MAX_WAIT_MS, undefined, coming.then(note, note));
  return hasCome;
}
