// An order book's state: each order's remainder, and totals for each trader and market.

import type { Db, Definition } from "../src/entities/index.ts";

const entities = {
  order: { trader: "text", remaining: "bigint", status: "text" },
  trader: { orders: "int", volume: "bigint" },
  market: { trades: "int", volume: "bigint", fees: "bigint", price: "bigint" },
} as const;

type Tables = Db<typeof entities>;

const marketOf = async (db: Tables, id: string) => (await db.market.get(id)) ?? { trades: 0, volume: 0n, fees: 0n, price: 0n };
const traderOf = async (db: Tables, id: string) => (await db.trader.get(id)) ?? { orders: 0, volume: 0n };
const idOf = (trader: string | { Address: string }): string => (typeof trader === "string" ? trader : trader.Address);

/** Counts the calls of one of the five handlers. */
export const calls = { trades: 0 };

export function orderBook(ids: string[], abi: object): Definition<typeof entities> {
  return {
    contracts: ids.map((id) => ({ id, abi })),
    entities,
    handlers: {
      async OrderCreated({ value }, db) {
        calls.trades++;
        const trader = await traderOf(db, idOf(value.trader));
        db.trader.set(idOf(value.trader), { ...trader, orders: trader.orders + 1 });
        db.order.set(value.order_id, { trader: idOf(value.trader), remaining: BigInt(value.quantity), status: "open" });
      },
      async OrderMatched({ value, log }, db) {
        const [maker, market] = await Promise.all([db.order.get(value.maker_id), marketOf(db, log.contract_id)]);
        const quantity = BigInt(value.quantity);
        if (maker) db.order.set(value.maker_id, { ...maker, remaining: maker.remaining > quantity ? maker.remaining - quantity : 0n });
        db.market.set(log.contract_id, { ...market, trades: market.trades + 1, volume: market.volume + quantity, price: BigInt(value.price) });
      },
      async OrderCancelled({ value }, db) {
        const order = await db.order.get(value.order_id);
        if (order) db.order.set(value.order_id, { ...order, status: order.remaining ? "cancelled" : "filled" });
      },
      async FeesCollected({ value, log }, db) {
        const market = await marketOf(db, log.contract_id);
        db.market.set(log.contract_id, { ...market, fees: market.fees + BigInt(value.base_fees) });
      },
      async Settled({ value }, db) {
        const trader = await traderOf(db, idOf(value.trader));
        db.trader.set(idOf(value.trader), { ...trader, volume: trader.volume + BigInt(value.quantity) });
      },
    },
  };
}
