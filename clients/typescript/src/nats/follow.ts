// Reads one stream straight from NATS. The cursor moves just before each event, so that it is right after every one.

import { noteGiven, reach, slideStart, wanted } from "../cursor.ts";
import type { Cursor } from "../cursor.ts";
import { FuelcastError } from "../errors.ts";
import { chainOrder, heightOf } from "../heights.ts";
import type { Plan } from "../options.ts";
import type { Source, Step } from "../subscription.ts";
import { pause } from "../waiting.ts";
import { batches, readRecord } from "./batches.ts";
import type { Batch } from "./batches.ts";
import { bringUpTo, seenIn } from "./corrections.ts";
import { Presence } from "./presence.ts";
import type { Migrator } from "./revisions.ts";
import type { Store } from "./store.ts";
import { Tip, isAtTip } from "./tip.ts";
import type { VersionWatch } from "./version.ts";
import { checkKept, confirms, firstBlocked, lossOf, lowestHeld, takeView } from "./view.ts";
import type { View } from "./view.ts";

/** How often the stream is looked at when no commit is overheard. */
const POLL_MS = 1000;
/** How long a subscription goes on asking, when its stream could not be pushed. */
const PUSH_RETRY_MS = 10_000;

export class NatsSource implements Source {
  cursor: Cursor;
  readonly #store: Store;
  readonly #plan: Plan;
  readonly #version: VersionWatch;
  /** Without one, records come as they are stored. */
  readonly #migrator: Migrator | null;
  #nextPushTry = 0;

  constructor(store: Store, cursor: Cursor, plan: Plan, version: VersionWatch, migrator: Migrator | null) {
    this.cursor = cursor;
    this.#store = store;
    this.#plan = plan;
    this.#version = version;
    this.#migrator = migrator;
  }

  async *steps(): AsyncGenerator<Step, void> {
    const presence = new Presence(this.#store);
    try {
      yield* this.#owed();
      while (!(yield* this.#round(presence)));
    } finally {
      presence.end();
    }
  }

  /** Gives out all that one view allows. True once the last height is delivered. */
  async *#round(presence: Presence): AsyncGenerator<Step, boolean> {
    const [store, { last, from, signal }] = [this.#store, this.#plan];
    // Before the view is taken, so that no commit is missed.
    const commit = await store.overhearCommit();
    try {
      const view = await takeView(store);
      await (view ? this.#version.checkIfDue() : this.#version.check());
      const loss = view ? null : await lossOf(store);
      if (loss) throw loss;
      if (view) {
        const cursor = await bringUpTo(store, view, this.cursor);
        if (!cursor) return false;
        this.cursor = cursor;
        yield* this.#owed();
        if (from === "first") slideStart(cursor, lowestHeld(view));
        for (let hasRead = false; ; hasRead = true) {
          const heights = wanted(cursor);
          if (heights.from > last) {
            if (cursor.start > last) checkKept(store, view, last);
            // A stranger may have replaced a record before it was read, which only a newer view shows.
            return !hasRead;
          }
          checkKept(store, view, heights.from);
          const placeEnd = heights.from < view.kept.from ? view.kept.from - 1 : view.kept.to;
          heights.to = Math.min(heights.to, last, placeEnd, firstBlocked(view, heights) - 1);
          if (heights.to < heights.from) break;
          for await (const batch of batches(store, view, cursor, heights, this.#migrator)) yield* this.#give(batch);
          const wasDisturbed = wanted(cursor).from <= heights.to;
          if (wasDisturbed) return false;
        }
        if (isAtTip(view, cursor) && this.#nextPushTry <= Date.now() && (yield* this.#pushed(view, presence))) return false;
      }
      await pause(POLL_MS, signal, commit.heard);
      return false;
    } finally {
      commit.stop();
    }
  }

  /** Gives out new blocks for as long as they are pushed. False if they cannot be. */
  async *#pushed(start: View, presence: Presence): AsyncGenerator<Step, boolean> {
    const [store, { cursor }, { last }] = [this.#store, this, this.#plan];
    const tip = await Tip.open(store, start, presence.show.bind(presence));
    this.#nextPushTry = Date.now() + (tip ? POLL_MS : PUSH_RETRY_MS);
    if (!tip) return false;
    presence.hide();
    try {
      const checkVersion = () => this.#version.checkIfDue();
      for (let commits; cursor.next <= last && (commits = await tip.next(checkVersion)); ) {
        const { view, hasGap } = commits;
        const batch: Batch = { from: cursor.next, to: Math.min(view.kept.to, last), records: [] };
        if (batch.to < batch.from) continue;
        if (hasGap && !(await confirms(store, view, batch))) break;
        const inOrder = commits.records
          .map((record) => ({ record, height: heightOf(record.key) }))
          .filter(({ height }) => batch.from <= height && height <= batch.to)
          .sort((one, other) => one.height - other.height || chainOrder(one.record.key, other.record.key));
        for (const { record } of inOrder) {
          const whole = await readRecord(store, record, this.#migrator);
          // A job may have removed an oversized value since.
          if (!whole) return true;
          batch.records.push(whole);
        }
        cursor.seen = await seenIn(store, view, cursor.seen);
        yield* this.#give(batch);
        await checkVersion();
      }
      return true;
    } finally {
      tip.end();
    }
  }

  *#owed(): Generator<Step, void> {
    for (let correction; (correction = this.cursor.owed.shift()); ) yield { event: "correction", ...correction };
  }

  *#give({ records, to }: Batch): Generator<Step, void> {
    const [{ cursor }, { last, warn }] = [this, this.#plan];
    let height: number | undefined;
    for (const { key, value } of records) {
      if (height !== undefined && heightOf(key) > height) {
        reach(cursor, height + 1);
        yield { event: "whole" };
      }
      height = heightOf(key);
      noteGiven(cursor, key);
      if (value) yield { event: "record", key, value };
      else warn(new FuelcastError("not_a_record", `the value of ${key} is not a record`));
    }
    reach(cursor, to + 1);
    const isReplaying = cursor.replay.some(({ from }) => from <= last);
    yield isReplaying ? { event: "whole" } : { event: "progress", height: Math.min(wanted(cursor).from - 1, last) };
  }
}
