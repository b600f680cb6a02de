// Pools and hourly candles of the exchange that `fuelcast dev` simulates.

import { indexer } from "fuelcast/entities";
import { abi } from "./exchange-abi.ts";
import { run } from "./run.ts";

const EXCHANGE = `0x${"e0".repeat(32)}`;
const HOUR = 3600;

await run(
  "pools",
  indexer({
    contracts: [{ id: EXCHANGE, abi }],
    entities: {
      pool: { sold: "bigint", bought: "bigint", swaps: "int", last_trader: "text" },
      candle: { pool: "text", hour: "bigint", open: "bigint", high: "bigint", low: "bigint", close: "bigint" },
    },
    handlers: {
      async SwapEvent({ value: { trader, sold, bought } }, db) {
        const id = `${sold.asset}/${bought.asset}`;
        const pool = (await db.pool.get(id)) ?? { sold: 0n, bought: 0n, swaps: 0 };
        db.pool.set(id, {
          sold: pool.sold + BigInt(sold.amount),
          bought: pool.bought + BigInt(bought.amount),
          swaps: pool.swaps + 1,
          last_trader: "Address" in trader ? trader.Address : trader.ContractId,
        });
      },
      async PriceEvent({ value, log }, db) {
        const [pool, hour, price] = [value.pair.join("/"), log.time - (log.time % HOUR), BigInt(value.price)];
        const { open, high, low } = (await db.candle.get(`${pool}@${hour}`)) ?? { open: price, high: price, low: price };
        db.candle.set(`${pool}@${hour}`, {
          pool,
          hour: BigInt(hour),
          open,
          high: price > high ? price : high,
          low: price < low ? price : low,
          close: price,
        });
      },
    },
  }),
);
