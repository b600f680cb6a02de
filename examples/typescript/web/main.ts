import { wsconnect } from "@nats-io/nats-core";
import type { NatsConnection } from "@nats-io/nats-core";
import { subscribe } from "../src/subscribe.ts";
import type { Cursor } from "../src/subscribe.ts";
import { showBlock, showCorrection, showStatus } from "./page.ts";

const RETRY_MS = 2000;

const url = new URLSearchParams(location.search).get("nats") ?? "ws://127.0.0.1:9222";
let cursor: Cursor | undefined;

async function connect(): Promise<NatsConnection> {
  try {
    // The page reconnects by itself, so that it can say what is wrong meanwhile.
    return await wsconnect({ servers: url, reconnect: false, timeout: 5000 });
  } catch (cause) {
    throw new Error(`Cannot reach NATS at ${url}. Start \`fuelcast dev\`, or add ?nats=ws://… to the address`, {
      cause,
    });
  }
}

async function follow(connection: NatsConnection): Promise<void> {
  const onWarning = (warning: Error) => {
    showStatus("error", warning.message);
  };
  const events = await subscribe(connection, "blocks", { from: cursor ?? "tip", onWarning });
  showStatus("live", `Connected to ${url}, and waiting for the next block`);
  try {
    for await (const event of events) {
      if (event.event === "record") showBlock(event.value);
      else if (event.event === "correction") showCorrection(event);
      else showStatus("live", `Live at block ${event.height}, from ${url}`);
    }
  } finally {
    cursor = events.cursor();
  }
}

showStatus("connecting", `Connecting to ${url}…`);
for (;;) {
  try {
    const connection = await connect();
    await follow(connection).finally(() => connection.close());
  } catch (error) {
    showStatus("error", `${error instanceof Error ? error.message : String(error)}. Trying again…`);
  }
  await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
}
