// From a new block at a subscriber to its committed rows, beside one prepared statement that commits the same rows.

import { setTimeout } from "node:timers/promises";
import pg from "pg";
import { indexer } from "../src/entities/index.ts";
import { Model, contractOf, id } from "../test/entities/support/model.ts";
import { completes } from "../test/entities/support/postgres.ts";
import type { Postgres } from "../test/entities/support/postgres.ts";
import { orderBook } from "./order-book.ts";

const BLOCKS = 600;
/** Blocks come one at a time, so nothing of one overlaps with the next. */
const PAUSE_MS = 5;

const book = contractOf({
  OrderCreated: ["order_id", "trader", "quantity"],
  OrderMatched: ["maker_id", "quantity", "price"],
  OrderCancelled: ["order_id"],
  FeesCollected: ["base_fees"],
  Settled: ["trader", "quantity"],
});

const BARE = `WITH orders AS (INSERT INTO "order" VALUES ($1, $3, 5, 'open'), ($2, $3, 0, 'filled')
    ON CONFLICT (id) DO UPDATE SET remaining = excluded.remaining, status = excluded.status),
  traders AS (INSERT INTO trader VALUES ($3, $4, $5) ON CONFLICT (id) DO UPDATE SET orders = excluded.orders, volume = excluded.volume)
  INSERT INTO market VALUES ($6, $4, $5, $5, 7) ON CONFLICT (id) DO UPDATE SET trades = excluded.trades, volume = excluded.volume, fees = excluded.fees`;

/** Returns the milliseconds of each block, and of each bare commit. They take turns. */
export async function latencies(postgres: Postgres): Promise<[number[], number[]]> {
  const [model, schema, stop] = [new Model(), await postgres.schema(), new AbortController()];
  // The end of the statement that adds a span is the moment at which its rows are committed.
  let onCommit = (): void => undefined;
  const { query } = pg.Client.prototype;
  pg.Client.prototype.query = function (this: pg.Client, ...given: [{ text?: string }]) {
    const result = query.apply(this, given);
    if (given[0].text?.includes('"market" AS present')) void result.then(onCommit);
    return result;
  };
  const running = indexer(orderBook([id(1)], book.abi)).run(model.client, schema.url, { signal: stop.signal, onProgress: () => undefined });
  await completes(schema, 0);
  const [bare, own, baseline] = [new pg.Client(schema.url), [] as number[], [] as number[]];
  await bare.connect();
  const time = async (samples: number[], work: () => Promise<unknown>): Promise<void> => {
    await setTimeout(PAUSE_MS);
    const started = performance.now();
    await work();
    samples.push(performance.now() - started);
  };
  for (let order = 1; order <= BLOCKS; order++) {
    const trader = order % 50;
    const trade = [["OrderCreated", order, trader, 5], ["OrderMatched", order - 1, 5, 7], ["OrderCancelled", order - 1], ["FeesCollected", 5], ["Settled", trader, 5]] as const;
    const logs = trade.map(([name, ...values]) => book.log(id(1), name, ...values));
    await time(own, () => new Promise<void>((resolve) => ((onCommit = resolve), model.add(...logs))));
    await time(baseline, () => bare.query({ name: "bare", text: BARE, values: [id(BLOCKS + order + 1), id(BLOCKS + order), `bare ${trader}`, order, order, id(2)] }));
  }
  stop.abort();
  await Promise.all([running, bare.end()]);
  pg.Client.prototype.query = query;
  return [own, baseline];
}
