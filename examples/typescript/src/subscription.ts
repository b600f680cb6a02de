// Gives out the events. The cursor moves just before each, so that it is right after every one.

import { batches } from "./batches.ts";
import type { Batch } from "./batches.ts";
import { bringUpTo } from "./corrections.ts";
import { noteGiven, reach, slideStart, wanted } from "./cursor.ts";
import type { Correction, Cursor } from "./cursor.ts";
import { FuelcastError, hasCode } from "./errors.ts";
import type { RecordValue } from "./layout.ts";
import { bePresent } from "./presence.ts";
import type { Migrator } from "./revisions.ts";
import type { Store } from "./store.ts";
import type { VersionWatch } from "./version.ts";
import { checkKept, firstBlocked, lossOf, takeView } from "./view.ts";
import { pause } from "./waiting.ts";

/** How often the stream is looked at when no commit is overheard, or after a failure. */
const POLL_MS = 1000;

export type Event =
  /** The next record. Each comes once and in chain order, apart from those that follow a correction. */
  | { event: "record"; key: string; value: RecordValue }
  /** All is delivered up to this height, also if the filter matched nothing. */
  | { event: "progress"; height: number }
  | ({ event: "correction" } & Correction);

interface Plan {
  /** The subscription ends after this height. */
  last: number;
  /** It starts at whichever height is the lowest when it first reads. */
  startsAtFirst: boolean;
  /** Without one, records come as they are stored. */
  migrator: Migrator | null;
  version: VersionWatch;
}

/** It reads only when it is iterated. After a `break`, another loop goes on with the next event. */
export class Subscription implements AsyncIterable<Event> {
  readonly #store: Store;
  readonly #plan: Plan;
  #cursor: Cursor;
  #isIterated = false;

  constructor(store: Store, cursor: Cursor, plan: Plan) {
    this.#store = store;
    this.#cursor = cursor;
    this.#plan = plan;
  }

  /** Where it stands, just after the last event that it gave out. */
  cursor(): Cursor {
    return structuredClone(this.#cursor);
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Event, void> {
    if (this.#isIterated) throw new FuelcastError("invalid", "a subscription feeds one loop at a time");
    this.#isIterated = true;
    const { signal } = this.#store.source;
    const leave = bePresent(this.#store);
    try {
      signal?.throwIfAborted();
      yield* this.#follow();
    } catch (error) {
      if (!signal?.aborted) throw error;
    } finally {
      leave();
      this.#isIterated = false;
    }
  }

  async *#follow(): AsyncGenerator<Event, void> {
    yield* this.#owed();
    let warnedOf: string | null = null;
    for (;;) {
      try {
        if (yield* this.#round()) return;
        warnedOf = null;
      } catch (error) {
        if (!hasCode(error, "unavailable", "damaged_value", "data_lost")) throw error;
        if (warnedOf !== error.code) this.#store.source.warn(error);
        warnedOf = error.code;
        await pause(POLL_MS, this.#store.source.signal);
      }
    }
  }

  /** Gives out all that one view allows. True once the last height is delivered. */
  async *#round(): AsyncGenerator<Event, boolean> {
    const store = this.#store;
    const { last, startsAtFirst, migrator, version } = this.#plan;
    // Before the view is taken, so that no commit is missed.
    const commit = await store.overhearCommit();
    try {
      const view = await takeView(store);
      await (view ? version.checkIfDue() : version.check());
      const loss = view ? null : await lossOf(store);
      if (loss) throw loss;
      if (view) {
        const cursor = await bringUpTo(store, view, this.#cursor);
        if (!cursor) return false;
        this.#cursor = cursor;
        yield* this.#owed();
        if (startsAtFirst) slideStart(cursor, view.kept.from);
        for (let hasRead = false; ; hasRead = true) {
          const heights = wanted(cursor);
          if (heights.from > last) {
            if (cursor.start > last) checkKept(store, view, last);
            // A stranger may have replaced a record before it was read, which only a newer view shows.
            return !hasRead;
          }
          checkKept(store, view, heights.from);
          heights.to = Math.min(heights.to, last, view.kept.to, firstBlocked(view, heights) - 1);
          if (heights.to < heights.from) break;
          for await (const batch of batches(store, view, cursor, heights, migrator)) yield* this.#give(batch);
          const wasDisturbed = wanted(cursor).from <= heights.to;
          if (wasDisturbed) return false;
        }
      }
      await pause(POLL_MS, store.source.signal, commit.heard);
      return false;
    } finally {
      commit.stop();
    }
  }

  *#owed(): Generator<Event, void> {
    for (;;) {
      this.#store.source.signal?.throwIfAborted();
      const correction = this.#cursor.owed.shift();
      if (!correction) return;
      yield { event: "correction", ...correction };
    }
  }

  *#give({ records, to }: Batch): Generator<Event, void> {
    const cursor = this.#cursor;
    const { last } = this.#plan;
    const { signal, warn } = this.#store.source;
    for (const { key, value } of records) {
      signal?.throwIfAborted();
      noteGiven(cursor, key);
      if (value) yield { event: "record", key, value };
      else warn(new FuelcastError("not_a_record", `the value of ${key} is not a record`));
    }
    signal?.throwIfAborted();
    reach(cursor, to + 1);
    const isReplaying = cursor.replay.some(({ from }) => from <= last);
    if (!isReplaying) yield { event: "progress", height: Math.min(wanted(cursor).from - 1, last) };
  }
}
