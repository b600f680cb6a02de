// Follows the swaps of the exchange that `fuelcast dev` simulates.

import { Contracts, subscribeDecoded } from "fuelcast/abi";
import { mirror, overHttp } from "fuelcast/http";
import type { Client } from "fuelcast/http";
import abi from "../../exchange-abi.json";
import { Activity } from "./activity";
import { byId, messageOf } from "./page";
import { BLOCKS, Swaps } from "./swaps";
import type { SwapEvent } from "./swaps";

const RETRY_MS = 2000;

const exchange = new Contracts<{ SwapEvent: SwapEvent }>({ id: `0x${"e0".repeat(32)}`, abi });
const address = new URLSearchParams(location.search);

async function connect(): Promise<Client> {
  const servers = address.get("nats");
  if (!servers) return overHttp(address.get("api") ?? "http://127.0.0.1:8090");
  // Only then is the NATS library loaded.
  const [{ wsconnect }, { overNats }] = await Promise.all([import("@nats-io/nats-core"), import("fuelcast")]);
  return overNats(await wsconnect({ servers, maxReconnectAttempts: -1, waitOnFirstConnect: true }));
}

function showStatus(state: "live" | "error", text: string): void {
  byId("status").dataset.state = state;
  byId("status").textContent = text;
}

async function follow(client: Client, activity: Activity): Promise<void> {
  const onWarning = (warning: Error) => {
    showStatus("error", warning.message);
  };
  const from = Math.max((await client.tip("logs")) - BLOCKS + 1, 0);
  const events = await subscribeDecoded(client, exchange, { events: ["SwapEvent"], from, skipExpired: true, onWarning });
  const swaps = new Swaps((transaction) => void activity.showPayerOf(transaction));
  activity.showAgain();
  await mirror(events, {
    apply(height, logs) {
      swaps.add(height, logs.flatMap(({ decoded, value }) => (decoded ? { ...decoded.value, transaction: value.tx_id } : [])));
    },
    undo(wrong) {
      swaps.drop(wrong);
    },
    commit(_cursor, complete) {
      swaps.draw(complete);
      showStatus("live", complete === null ? "Mending…" : `Complete to block ${complete}`);
    },
  });
}

async function run(client: Client): Promise<never> {
  for (const activity = new Activity(client); ; ) {
    await follow(client, activity).catch((error: unknown) => {
      showStatus("error", `${messageOf(error)}. Trying again…`);
    });
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

connect().then(run, (error: unknown) => {
  showStatus("error", messageOf(error));
});
