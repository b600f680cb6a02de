// Reads a range of sequences with nothing left out.
//
// A consumer is quick, but it can vanish, drop messages, or sit on a replica that lags. So whenever it
// has nothing to give, the stream's leader is asked for the next message, and only its "none" ends a read.

import { nanos } from "@nats-io/nats-core";
import { Consumer } from "./consumer.ts";
import { replies } from "./replies.ts";
import { TIMEOUT_MS } from "./store.ts";
import type { Message, Store } from "./store.ts";

/** Asking for this many messages one by one costs less than making a consumer. */
const FEW_MESSAGES = 8;
/** The most messages that the server is left to search. */
const NEAR_END = 5000;
/** Without a consumer, up to this many messages are asked for at once, one request each. */
const SINGLE_READS = 32;
/** With fewer messages, any consumer is quickly made. */
const SMALL_BUCKET = 50_000;
/** An archive's usual window stays below this. */
const LARGE_BUCKET = 500_000;
/** Enough to find where a height starts. */
const SHORT_READ_MS = 10;
/** About how long writes wait for each key while a consumer is made. */
const WAIT_MS = 0.00025;
/** Enough for a search that is near the server to get through the older half. */
const SEARCH_MS = 0.05;
const NO_ROOM_PAUSE_MS = 2000;
const BATCH_MESSAGES = 1024;
const BATCH_BYTES = 2 << 20;
/** The server removes a consumer that a closed page left behind. */
const IDLE_LIFETIME_MS = 30_000;
/** `fuelcast versions list` does not count consumers with this description: they stand for nobody. */
const READ_DESCRIPTION = "fuelcast read";

export type Detail = "keys" | "values";

/**
 * The records with wanted keys, from sequence `first` to `last`. Others may come too, and show how far it has got.
 *
 * A server's search for the next match has no upper bound, and holds up writes to the bucket while it runs.
 * So the server filters only near the bucket's end.
 */
export async function* scan(store: Store, first: number, last: number, detail: Detail): AsyncGenerator<Stored> {
  const filter = Math.max(store.lastSpan.last, last) - first <= NEAR_END ? store.wanted : null;
  let reading: Reading | null = null;
  let [noRoomUntil, msWithout, singleReads] = [0, 0, 1];
  try {
    for (let next = Math.max(first, 1); next <= last;) {
      if (reading?.isSpent()) {
        reading.consumer.remove();
        reading = null;
      }
      const mayConsume = reading !== null || (Date.now() >= noRoomUntil && msWithout >= timeWithout(store, next));
      if (!reading && mayConsume && last - next >= FEW_MESSAGES) {
        reading = await Reading.start(store, next, detail, filter);
        if (!reading) noRoomUntil = Date.now() + NO_ROOM_PAUSE_MS;
      }
      let batch = (await reading?.pull(Math.min(BATCH_MESSAGES, last - next + 1))) ?? [];
      if (batch.length === 0) {
        const started = performance.now();
        batch = await readSingly(store, next, mayConsume || filter ? 1 : singleReads, filter);
        if (batch.length === 0) return;
        msWithout += performance.now() - started;
        // Batches grow while their messages are small, so that a slow link brings each in time.
        const fitting = Math.ceil(BATCH_BYTES / Math.max(1, ...batch.map(({ value }) => value.length)));
        singleReads = Math.min(fitting, singleReads * 4, SINGLE_READS);
        reading?.consumer.remove();
        reading = null;
      }
      for (const { sequence, key, value } of batch) {
        if (key !== null && next <= sequence && sequence <= last) yield { sequence, key, value };
        next = Math.max(next, sequence + 1);
      }
    }
  } finally {
    reading?.consumer.remove();
  }
}

/**
 * For how many milliseconds a read asks for messages one by one before it makes a consumer at `start`.
 *
 * For a consumer that starts in the older half of a bucket, the server goes through every key while writes wait.
 * A read first spends as long without. A search gives up only if it is so far from the server that it would take hours.
 */
function timeWithout({ lastSpan: { last, messages }, source }: Store, start: number): number {
  // The server halves its files and not its messages, so this leaves a margin.
  if (last - start < messages * 0.4 || messages < SMALL_BUCKET) return 0;
  if (messages < LARGE_BUCKET) return SHORT_READ_MS;
  const isSearch = [...source.pattern.values()].some((set) => set !== null);
  return messages * (isSearch ? SEARCH_MS : WAIT_MS);
}

/** Asks the leader for the first message at or after each of the next few sequences. Some come twice. */
async function readSingly(store: Store, first: number, count: number, filter: string | null): Promise<Message[]> {
  const found = await Promise.all(Array.from({ length: count }, (_, at) => store.nextMessage(first + at, filter ?? ">")));
  return found.flatMap((message) => message ?? []).sort((one, other) => one.sequence - other.sequence);
}

export interface Stored extends Message {
  key: string;
}

/** A consumer, and whether a read can go on with it. */
class Reading {
  readonly consumer: Consumer;
  readonly #store: Store;
  #usedAt = Date.now();
  #isBroken = false;

  private constructor(store: Store, consumer: Consumer) {
    this.consumer = consumer;
    this.#store = store;
  }

  /** Null if there is no room for another consumer. */
  static async start(store: Store, start: number, detail: Detail, filter: string | null): Promise<Reading | null> {
    const consumer = await Consumer.create(store, start, {
      description: READ_DESCRIPTION,
      ...(filter === null ? {} : { filter_subject: filter }),
      headers_only: detail === "keys",
      inactive_threshold: nanos(IDLE_LIFETIME_MS),
    });
    return consumer && new Reading(store, consumer);
  }

  isSpent(): boolean {
    return this.#isBroken || Date.now() - this.#usedAt > IDLE_LIFETIME_MS / 2;
  }

  // The library's `fetch` waits a second or more for a batch that is not full.
  async pull(wanted: number): Promise<Message[]> {
    this.#usedAt = Date.now();
    const [{ consumer }, { connection, signal }] = [this, this.#store.source];
    const [count, batch] = [Math.min(wanted, consumer.maxBatch), [] as Message[]];
    const body = JSON.stringify({ batch: count, max_bytes: BATCH_BYTES, no_wait: true });
    for await (const reply of replies(connection, { subject: consumer.subject, body, waitMs: TIMEOUT_MS }, signal)) {
      // A status, which ends the batch.
      if (!reply.reply) return batch;
      const taken = consumer.take(reply);
      if (!taken) break;
      if (batch.push(taken.message) === count || taken.pending === 0) return batch;
    }
    this.#isBroken = true;
    return batch;
  }
}
