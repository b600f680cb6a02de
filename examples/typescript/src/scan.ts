// Reads a range of sequences with nothing left out.
//
// A consumer is quick, but it can vanish, drop messages, or sit on a replica that lags. So whenever it
// has nothing to give, the stream's leader is asked for the next message, and only its "none" ends a read.

import { AckPolicy, DeliverPolicy, JetStreamApiError } from "@nats-io/jetstream";
import { nanos } from "@nats-io/nats-core";
import { TIMEOUT_MS } from "./store.ts";
import type { Message, Store } from "./store.ts";

/** Asking for this many messages one by one costs less than making a consumer. */
const FEW_MESSAGES = 8;
/** The most messages that the server is left to search. */
const NEAR_END = 5000;
/** Without a consumer, this many messages are asked for at once, one request each. */
const SINGLE_READS = 32;
const NO_ROOM_PAUSE_MS = 2000;
const MAXIMUM_CONSUMERS_LIMIT = 10026;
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
  const filter = Math.max(store.lastSequence, last) - first <= NEAR_END ? store.wanted : null;
  let consumer: Consumer | null = null;
  let noRoomUntil = 0;
  try {
    for (let next = Math.max(first, 1); next <= last;) {
      if (consumer?.isSpent()) {
        consumer.remove();
        consumer = null;
      }
      const hasRoom = Date.now() >= noRoomUntil;
      if (!consumer && hasRoom && last - next >= FEW_MESSAGES) {
        consumer = await Consumer.create(store, next, detail, filter);
        if (!consumer) noRoomUntil = Date.now() + NO_ROOM_PAUSE_MS;
      }
      let batch = (await consumer?.pull(Math.min(BATCH_MESSAGES, last - next + 1))) ?? [];
      if (batch.length === 0) {
        batch = await readSingly(store, next, hasRoom || filter ? 1 : SINGLE_READS, filter);
        if (batch.length === 0) return;
        consumer?.remove();
        consumer = null;
      }
      for (const { sequence, key, value } of batch) {
        if (key !== null && next <= sequence && sequence <= last) yield { sequence, key, value };
        next = Math.max(next, sequence + 1);
      }
    }
  } finally {
    consumer?.remove();
  }
}

/** Asks the leader for the first message at or after each of the next few sequences. Some come twice. */
async function readSingly(store: Store, first: number, count: number, filter: string | null): Promise<Message[]> {
  const found = await Promise.all(Array.from({ length: count }, (_, at) => store.nextMessage(first + at, filter ?? ">")));
  return found.flatMap((message) => message ?? []).sort((one, other) => one.sequence - other.sequence);
}

export interface Stored extends Message {
  key: string;
}

class Consumer {
  private readonly store: Store;
  private readonly name: string;
  /** A server can limit the messages of one pull. */
  private readonly maxBatch: number;
  private delivered = 0;
  private usedAt = Date.now();
  private isBroken = false;

  private constructor(store: Store, name: string, maxBatch: number) {
    this.store = store;
    this.name = name;
    this.maxBatch = maxBatch;
  }

  /** Null if the bucket or the account has all the consumers that it may. */
  static async create(store: Store, start: number, detail: Detail, filter: string | null): Promise<Consumer | null> {
    const config = {
      description: READ_DESCRIPTION,
      deliver_policy: DeliverPolicy.StartSequence,
      opt_start_seq: start,
      ...(filter === null ? {} : { filter_subject: filter }),
      ack_policy: AckPolicy.None,
      headers_only: detail === "keys",
      mem_storage: true,
      num_replicas: 1,
      inactive_threshold: nanos(IDLE_LIFETIME_MS),
    };
    const created = await store.ask((manager) =>
      manager.consumers.add(`KV_${store.bucket}`, config).catch((error: unknown) => {
        if (error instanceof JetStreamApiError && error.code === MAXIMUM_CONSUMERS_LIMIT) return null;
        throw error;
      }),
    );
    return created && new Consumer(store, created.name, created.config.max_batch ?? Infinity);
  }

  isSpent(): boolean {
    return this.isBroken || Date.now() - this.usedAt > IDLE_LIFETIME_MS / 2;
  }

  pull(count: number): Promise<Message[]> {
    this.usedAt = Date.now();
    return this.store.ask(() => this.receive(Math.min(count, this.maxBatch)));
  }

  /** A courtesy: it expires anyway. */
  remove(): void {
    this.store.source.manager.consumers.delete(`KV_${this.store.bucket}`, this.name).catch(() => false);
  }

  // The library's `fetch` waits a second or more for a batch that is not full.
  private async receive(count: number): Promise<Message[]> {
    const { connection, manager } = this.store.source;
    const { apiPrefix = "$JS.API" } = manager.getOptions();
    const inbox = this.store.newInbox();
    const replies = connection.subscribe(inbox);
    const timer = setTimeout(replies.unsubscribe.bind(replies), TIMEOUT_MS);
    const batch: Message[] = [];
    try {
      const request = JSON.stringify({ batch: count, max_bytes: BATCH_BYTES, no_wait: true });
      const subject = `${apiPrefix}.CONSUMER.MSG.NEXT.KV_${this.store.bucket}.${this.name}`;
      connection.publish(subject, request, { reply: inbox });
      for await (const reply of replies) {
        // A status, which ends the batch.
        if (!reply.reply) return batch;
        // The longer form adds a domain and an account before the stream's name.
        const tokens = reply.reply.split(".");
        const [sequence = 0, number, , pending] = tokens.slice(tokens.length === 9 ? 5 : 7).map(Number);
        if (number !== ++this.delivered) break;
        batch.push(this.store.message(sequence, reply.subject, reply.headers, reply.data));
        if (batch.length === count || pending === 0) return batch;
      }
      this.isBroken = true;
      return batch;
    } finally {
      clearTimeout(timer);
      replies.unsubscribe();
    }
  }
}
