// Follows the swaps of the exchange that `fuelcast dev` simulates.

import { Contracts, subscribeDecoded } from "fuelcast/abi";
import { mirror, overHttp } from "fuelcast/http";
import type { Client, FuelcastError } from "fuelcast/http";
import abi from "../../exchange-abi.json";
import { Activity } from "./activity";
import { messageOf, pause } from "./page";
import { showComplete, showStatus } from "./status";
import { BLOCKS, Swaps } from "./swaps";
import type { SwapEvent } from "./swaps";

const RETRY_MS = 2000;
/** A fork takes back a few blocks. A chain that is shorter by more was restored, or `dev` has begun a new one. */
const MAX_FORK_DEPTH = 8;

const exchange = new Contracts<{ SwapEvent: SwapEvent }>({ id: `0x${"e0".repeat(32)}`, abi });
const address = new URLSearchParams(location.search);

async function connect(): Promise<Client> {
  const servers = address.get("nats");
  if (!servers) return overHttp(address.get("api") ?? "http://127.0.0.1:8090");
  // Only then is the NATS library loaded.
  const [{ wsconnect }, { overNats }] = await Promise.all([import("@nats-io/nats-core"), import("fuelcast")]);
  // Once it has connected, the library reconnects by itself.
  const connection = await wsconnect({ servers, maxReconnectAttempts: -1, timeout: 5000 }).catch((cause: unknown) => {
    throw new Error(`NATS does not answer at ${servers}`, { cause });
  });
  return overNats(connection);
}

async function follow(client: Client, activity: Activity): Promise<void> {
  const onWarning = ({ code, message }: FuelcastError) => {
    showStatus(code === "syncing" ? "waiting" : "error", message);
  };
  const from = Math.max((await client.tip("logs")) - BLOCKS + 1, 0);
  const events = await subscribeDecoded(client, exchange, { events: ["SwapEvent"], from, skipExpired: true, onWarning });
  const swaps = new Swaps((transaction) => void activity.showPayerOf(transaction));
  activity.showAgain();
  await mirror(events, {
    apply(height, logs) {
      swaps.add(height, logs.flatMap(({ key, decoded, value }) => (decoded ? { ...decoded.value, key, transaction: value.tx_id } : [])));
    },
    async undo(wrong) {
      swaps.drop(wrong);
      // A subscription never goes below its start, and the chart would then show heights that do not exist.
      if ((await client.tip("logs")) < swaps.last - MAX_FORK_DEPTH) throw new Error("The chain has become shorter");
    },
    commit(_cursor, complete) {
      swaps.draw(complete);
      if (complete !== null && complete >= swaps.last) showComplete(complete);
      else showStatus("waiting", "Mending…");
    },
  });
}

/** Shows each failure, and tries again until `attempt` has a result. */
async function keepTrying<Result>(attempt: () => Promise<Result>): Promise<Result> {
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      showStatus("error", `${messageOf(error)}. Trying again…`);
      await pause(RETRY_MS);
    }
  }
}

const connected = keepTrying(connect);
// At once, so that its form works while the page connects.
const activity = new Activity(connected);
void connected.then((client) => keepTrying(() => follow(client, activity)));
