// A request whose answer comes in several messages.

import { createInbox } from "@nats-io/nats-core";
import type { ConnectionOptions, Msg, NatsConnection } from "@nats-io/nats-core";
import { FuelcastError } from "../errors.ts";
import { onAbort } from "../waiting.ts";

const NO_RESPONDERS = 503;

export function newInbox(connection: NatsConnection): string {
  // A user's permissions may depend on the prefix. NATS's own libraries read it here too.
  return createInbox((connection as { options?: ConnectionOptions }).options?.inboxPrefix);
}

/** Sorts a failure of the NATS client by what the caller should do. */
export function failureOf(connection: NatsConnection, cause: unknown): FuelcastError {
  if (connection.isClosed()) return new FuelcastError("closed", "the connection to NATS is closed", { cause });
  const reason = cause instanceof Error ? cause.message : String(cause);
  return new FuelcastError("unavailable", `NATS: ${reason}`, { cause });
}

/** Ends when nobody listens on the subject, or no further message comes within `waitMs`. */
export async function* replies(
  connection: NatsConnection,
  { subject, body, waitMs }: { subject: string; body: string; waitMs: number },
  signal: AbortSignal | undefined,
): AsyncGenerator<Msg, void> {
  signal?.throwIfAborted();
  try {
    const inbox = newInbox(connection);
    const messages = connection.subscribe(inbox);
    const end = () => {
      messages.unsubscribe();
    };
    let timer = setTimeout(end, waitMs);
    const forget = onAbort(signal, end);
    try {
      connection.publish(subject, body, { reply: inbox });
      for await (const message of messages) {
        if (message.headers?.code === NO_RESPONDERS) break;
        clearTimeout(timer);
        timer = setTimeout(end, waitMs);
        yield message;
      }
    } finally {
      clearTimeout(timer);
      forget();
      end();
    }
  } catch (cause) {
    throw failureOf(connection, cause);
  }
  signal?.throwIfAborted();
  if (connection.isClosed()) throw failureOf(connection, undefined);
}
