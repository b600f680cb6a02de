// An indexer for the exchange of `fuelcast dev`, whose totals depend on the order of the swaps.
//
// As a program: swaps.ts URL DATABASE [TO]. With STOP_AT set, it kills itself in the handler of that many swaps later.

import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { Contracts, subscribeDecoded } from "../../../src/abi/index.ts";
import { indexer } from "../../../src/entities/index.ts";
import type { Definition } from "../../../src/entities/index.ts";
import { overHttp } from "../../../src/http.ts";
import type { Client } from "../../../src/http.ts";
import type { Tables } from "./market.ts";

const abi = JSON.parse(readFileSync(new URL("../../../../../examples/exchange-abi.json", import.meta.url), "utf8"));
const contracts = [{ id: `0x${"e0".repeat(32)}`, abi }];

export const calls = { count: 0 };

function afterSwap(trader: { sold: bigint; digest: bigint } | undefined, amount: string) {
  return { sold: (trader?.sold ?? 0n) + BigInt(amount), digest: (31n * (trader?.digest ?? 0n) + BigInt(amount)) % 2n ** 80n };
}

export const swaps: Definition = {
  contracts,
  entities: { trader: { sold: "bigint", digest: "bigint" } },
  handlers: {
    async SwapEvent({ value }, db) {
      if (++calls.count === Number(process.env.STOP_AT)) process.kill(process.pid, "SIGKILL");
      db.trader.set(value.trader.Address, afterSwap(await db.trader.get(value.trader.Address), value.sold.amount));
    },
  },
};

/** The same tables from a plain subscription. It starts again if a correction comes. */
export async function expectedTables(client: Client, to: number): Promise<Tables> {
  const trader: Tables[string] = {};
  for await (const event of await subscribeDecoded(client, new Contracts(contracts), { events: ["SwapEvent"], to })) {
    if (event.event === "correction") return expectedTables(client, to);
    if (event.event !== "record") continue;
    const { value } = event.decoded;
    trader[value.trader.Address] = afterSwap(trader[value.trader.Address], value.sold.amount);
  }
  return { trader };
}

export const PROGRAM = fileURLToPath(import.meta.url);
if (process.argv[1] === PROGRAM) {
  const [url, database, to] = process.argv.slice(2);
  await indexer(swaps).run(overHttp(url), database, { to: to ? Number(to) : null, spanWeight: 20 });
}
