// One run of the order book's handlers, in a process of its own. It prints what that took as JSON.

import { readFileSync } from "node:fs";
import { Contracts, subscribeDecoded } from "../src/abi/index.ts";
import { indexer } from "../src/entities/index.ts";
import { overHttp } from "../src/http.ts";
import type { Client, Log } from "../src/http.ts";
import { calls, orderBook } from "./order-book.ts";

export interface Work {
  api: string;
  abiFile: string;
  contracts: string[];
  to: number;
  /** With none, the rows are kept in a `Map`. */
  database?: string;
  /** By the record's key, the wrong data that the indexer is given for it. They all lie in the first blocks. */
  wrong?: Record<string, string>;
}

export interface Done {
  /** Of the run, without the start of the process. */
  seconds: number;
  cpuSeconds: number;
  startCpuSeconds: number;
  peakMebibytes: number;
  trades: number;
  /** The sum of the markets' fees, if the rows are in a `Map`. */
  fees: string;
}

const work = JSON.parse(process.argv[2]) as Work;
const [client, definition] = [overHttp(work.api), orderBook(work.contracts, JSON.parse(readFileSync(work.abiFile, "utf8")))];
const maps = { order: new Map(), trader: new Map(), market: new Map() };

async function onMaps(): Promise<void> {
  const tableOf = (map: Map<string, unknown>) => ({ get: async (id: string) => map.get(id), set: map.set.bind(map) });
  const db = Object.fromEntries(Object.entries(maps).map(([name, map]) => [name, tableOf(map)]));
  for await (const event of await subscribeDecoded(client, new Contracts(definition.contracts), { to: work.to })) {
    if (event.event === "record") await definition.handlers[event.decoded.name]({ ...event.decoded, log: event.value }, db);
  }
}

/** A client that gives the wrong data. A real correction of those heights then brings the right data. */
function spoiling(wrong: Record<string, string>): Client {
  const subscribe = async (...question: Parameters<Client["subscribe"]>) => {
    const subscription = await client.subscribe(...question);
    async function* events() {
      for await (const event of subscription) yield event.event === "record" && event.key in wrong ? { ...event, value: { ...(event.value as Log), data: wrong[event.key] } } : event;
    }
    return { cursor: () => subscription.cursor(), [Symbol.asyncIterator]: events };
  };
  return { subscribe, page: client.page.bind(client), tip: client.tip.bind(client) } as unknown as Client;
}

async function inDatabase(database: string): Promise<void> {
  const [app, onProgress] = [indexer(definition), () => undefined];
  if (work.wrong) await app.run(spoiling(work.wrong), database, { onProgress, to: Math.max(...Object.keys(work.wrong).map((key) => parseInt(key))) });
  await app.run(client, database, { onProgress, to: work.to });
}

const cpuSeconds = (): number => (process.cpuUsage().user + process.cpuUsage().system) / 1e6;
const [started, startCpuSeconds] = [performance.now(), cpuSeconds()];
await (work.database ? inDatabase(work.database) : onMaps());
const done: Done = {
  seconds: (performance.now() - started) / 1000,
  cpuSeconds: cpuSeconds() - startCpuSeconds,
  startCpuSeconds,
  peakMebibytes: process.resourceUsage().maxRSS / 1024,
  trades: calls.trades,
  fees: String([...maps.market.values()].reduce((sum, { fees }) => sum + fees, 0n)),
};
console.log(JSON.stringify(done));
