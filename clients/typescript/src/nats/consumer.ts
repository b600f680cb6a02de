// A pull consumer of a data bucket, which notices a message that was dropped on its way.

import { AckPolicy, DeliverPolicy, JetStreamApiError } from "@nats-io/jetstream";
import type { ConsumerConfig } from "@nats-io/jetstream";
import type { Msg } from "@nats-io/nats-core";
import type { Message, Store } from "./store.ts";

const MAXIMUM_CONSUMERS_LIMIT = 10026;

export class Consumer {
  /** As the server has taken it. */
  readonly config: ConsumerConfig;
  /** Where a pull is sent. */
  readonly subject: string;
  /** A server can limit the messages of one pull. */
  readonly maxBatch: number;
  readonly #store: Store;
  readonly #name: string;
  #delivered = 0;

  private constructor(store: Store, name: string, config: ConsumerConfig) {
    const { apiPrefix = "$JS.API" } = store.source.manager.getOptions();
    this.config = config;
    this.subject = `${apiPrefix}.CONSUMER.MSG.NEXT.KV_${store.bucket}.${name}`;
    this.maxBatch = config.max_batch ?? Infinity;
    this.#store = store;
    this.#name = name;
  }

  /** Null if the bucket or the account has all the consumers that it may. */
  static async create(store: Store, start: number, more: Partial<ConsumerConfig>): Promise<Consumer | null> {
    const usual = { ack_policy: AckPolicy.None, mem_storage: true, num_replicas: 1 };
    const config = { ...usual, deliver_policy: DeliverPolicy.StartSequence, opt_start_seq: start, ...more };
    const created = await store.ask((manager) =>
      manager.consumers.add(`KV_${store.bucket}`, config).catch((error: unknown) => {
        if (error instanceof JetStreamApiError && error.code === MAXIMUM_CONSUMERS_LIMIT) return null;
        throw error;
      }),
    );
    return created && new Consumer(store, created.name, created.config);
  }

  /** The message in a reply, and how many more the consumer has. Null if it is not the next one. */
  take(reply: Msg): { message: Message; pending: number } | null {
    // The longer form adds a domain and an account before the stream's name.
    const tokens = (reply.reply ?? "").split(".");
    const [sequence = 0, number, , pending = 0] = tokens.slice(tokens.length === 9 ? 5 : 7).map(Number);
    if (number !== ++this.#delivered) return null;
    return { message: this.#store.message(sequence, reply.subject, reply.headers, reply.data), pending };
  }

  /** A courtesy: it expires anyway. */
  remove(): void {
    this.#store.source.manager.consumers.delete(`KV_${this.#store.bucket}`, this.#name).catch(() => false);
  }
}
