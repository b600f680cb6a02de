// Shows a subscription to `fuelcast versions list`, by a consumer that gets no messages.

import { AckPolicy, DeliverPolicy } from "@nats-io/jetstream";
import { nanos, nuid } from "@nats-io/nats-core";
import type { Store } from "./store.ts";

/** A server forgets the consumer when it restarts. */
const RENEWAL_INTERVAL_MS = 10_000;
/** The server removes the consumer this long after its inbox has lost its listener. */
const LINGER_MS = 2000;

/** Returns the function that ends it. A failure only means that the subscription is not counted. */
export function bePresent(store: Store): () => void {
  const { connection, manager } = store.source;
  if (connection.isClosed() || connection.isDraining()) return () => undefined;
  const [stream, name, inbox] = [`KV_${store.bucket}`, `fuelcast-${nuid.next()}`, store.newInbox()];
  const interest = connection.subscribe(inbox, { callback: () => undefined });
  const create = () =>
    manager.consumers
      .add(stream, {
        name,
        description: "fuelcast subscription",
        deliver_subject: inbox,
        deliver_policy: DeliverPolicy.New,
        filter_subject: `fuelcast.${store.bucket}.presence`,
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
