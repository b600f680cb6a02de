// Shows a subscription to `fuelcast versions list`, by a consumer that gets no messages.

import { AckPolicy, DeliverPolicy } from "@nats-io/jetstream";
import { nanos, nuid } from "@nats-io/nats-core";
import { newInbox } from "./replies.ts";
import type { Store } from "./store.ts";

/** A server forgets the consumer when it restarts. */
const RENEWAL_INTERVAL_MS = 10_000;
/** The server removes the consumer this long after its inbox has lost its listener. */
const LINGER_MS = 2000;

/** A subscription has one such consumer, wherever it stands. */
export const SUBSCRIPTION_DESCRIPTION = "fuelcast subscription";

/** It is hidden while the consumer of new blocks stands for the subscription. */
export class Presence {
  readonly #store: Store;
  #leave: (() => void) | null = null;
  #hasEnded = false;

  constructor(store: Store) {
    this.#store = store;
    this.show();
  }

  show(): void {
    if (!this.#hasEnded) this.#leave ??= bePresent(this.#store);
  }

  hide(): void {
    this.#leave?.();
    this.#leave = null;
  }

  end(): void {
    this.#hasEnded = true;
    this.hide();
  }
}

/** Returns the function that ends it. A failure only means that the subscription is not counted. */
function bePresent(store: Store): () => void {
  const { connection, manager } = store.source;
  if (connection.isClosed() || connection.isDraining()) return () => undefined;
  const [stream, name, inbox] = [`KV_${store.bucket}`, `fuelcast-${nuid.next()}`, newInbox(connection)];
  const interest = connection.subscribe(inbox, { callback: () => undefined });
  const create = () =>
    manager.consumers
      .add(stream, {
        name,
        description: SUBSCRIPTION_DESCRIPTION,
        deliver_subject: inbox,
        deliver_policy: DeliverPolicy.New,
        filter_subject: store.controlSubject("presence"),
        ack_policy: AckPolicy.None,
        mem_storage: true,
        num_replicas: 1,
        inactive_threshold: nanos(LINGER_MS),
      })
      .catch(() => null);
  let created = create();
  const renewal = setInterval(() => void (created = create()), RENEWAL_INTERVAL_MS);
  // Closing the connection ends it too, so that the timer does not keep a process alive.
  void interest.closed.then(async () => {
    clearInterval(renewal);
    // If it lingered, a loop that follows at once would count twice.
    if (await created) await manager.consumers.delete(stream, name).catch(() => false);
  });
  return () => {
    interest.unsubscribe();
  };
}
