// The replies to one request over NATS, and to the messages that follow it up.

import { createInbox, headers } from "@nats-io/nats-core";
import type { ConnectionOptions, Msg, NatsConnection, Subscription } from "@nats-io/nats-core";
import { FuelcastError } from "../errors.ts";
import type { Unset } from "../options.ts";
import { onAbort } from "../waiting.ts";

const NO_RESPONDERS = 503;

/** For each connection, what is to be called when it breaks or is restored. */
const interruptions = new WeakMap<NatsConnection, Set<() => void>>();

/** Replies are lost while a connection is broken, and so are requests that were made meanwhile. */
function onInterruption(connection: NatsConnection, callback: () => void): () => void {
  const callbacks = interruptions.get(connection) ?? new Set();
  if (!interruptions.has(connection)) {
    interruptions.set(connection, callbacks);
    void (async () => {
      for await (const { type } of connection.status()) {
        if (type === "disconnect" || type === "reconnect") for (const each of callbacks) each();
      }
    })();
  }
  callbacks.add(callback);
  return () => void callbacks.delete(callback);
}

export class Inbox {
  readonly #connection: NatsConnection;
  readonly #signal: AbortSignal | undefined;
  readonly #subscription: Subscription;
  readonly #messages: AsyncIterator<Msg>;
  readonly #listeners: (() => void)[];
  #wasInterrupted = false;

  constructor(connection: NatsConnection, signal: AbortSignal | Unset) {
    signal?.throwIfAborted();
    this.#connection = connection;
    this.#signal = signal ?? undefined;
    // A user's permissions may depend on the prefix. NATS's own libraries read it here too.
    const subject = createInbox((connection as { options?: ConnectionOptions }).options?.inboxPrefix);
    try {
      this.#subscription = connection.subscribe(subject);
    } catch (cause) {
      throw this.#failure(cause);
    }
    this.#messages = this.#subscription[Symbol.asyncIterator]();
    const interrupt = () => {
      this.#wasInterrupted = true;
      this.close();
    };
    this.#listeners = [onAbort(this.#signal, this.close), onInterruption(connection, interrupt)];
  }

  /** Publishes a message whose replies come here. `part` numbers it, if it is one of several. */
  send(subject: string, body: string, part?: string): void {
    const options = { reply: this.#subscription.getSubject(), headers: part === undefined ? undefined : headers() };
    options.headers?.set("Fuelcast-Part", part ?? "");
    try {
      this.#connection.publish(subject, body, options);
    } catch (cause) {
      throw this.#failure(cause);
    }
  }

  /** Null if nobody listens where the last message was sent, or nothing comes within `waitMs`. */
  async next(waitMs: number): Promise<Msg | null> {
    const timer = setTimeout(this.close, waitMs);
    const next = await this.#messages.next().catch((cause: unknown) => Promise.reject(this.#failure(cause))).finally(() => {
      clearTimeout(timer);
    });
    this.#signal?.throwIfAborted();
    if (!next.done) return next.value.headers?.code === NO_RESPONDERS ? null : next.value;
    if (this.#wasInterrupted || this.#isClosed()) throw this.#failure(new Error("the connection was lost"));
    return null;
  }

  readonly close = (): void => {
    for (const forget of this.#listeners) forget();
    this.#subscription.unsubscribe();
  };

  #isClosed(): boolean {
    return this.#connection.isClosed() || this.#connection.isDraining();
  }

  /** Sorts a failure of the NATS client by what the caller should do. */
  #failure(cause: unknown): FuelcastError {
    if (this.#isClosed()) return new FuelcastError("closed", "the connection to NATS is closed", { cause });
    return new FuelcastError("unavailable", `NATS: ${cause instanceof Error ? cause.message : String(cause)}`, { cause });
  }
}
