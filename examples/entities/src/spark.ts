// The open orders and the depth of a market of Spark, an order book on Fuel.

import { indexer } from "fuelcast/entities";
import type { Db, TypedAbi } from "fuelcast/entities";

/** The fields that the handlers use. `fuelcast-entities types` writes all of them from the market's ABI. */
interface Events {
  OpenOrderEvent: { order_id: string; order_type: "Buy" | "Sell"; amount: string; price: string; user: { Address: string } | { ContractId: string } };
  TradeOrderEvent: { base_sell_order_id: string; base_buy_order_id: string; trade_size: string; trade_price: string };
  CancelOrderEvent: { order_id: string };
}

const entities = {
  open_order: { market: "text", owner: "text", side: "text", price: "bigint", remaining: "bigint" },
  level: { market: "text", side: "text", price: "bigint", amount: "bigint" },
  market: { trades: "bigint", volume: "bigint", last_price: "bigint" },
} as const;

type Tables = Db<typeof entities>;

async function changeLevel(db: Tables, { market, side, price }: { market: string; side: string; price: bigint }, change: bigint): Promise<void> {
  const id = `${market}/${side}/${String(price)}`;
  const amount = ((await db.level.get(id))?.amount ?? 0n) + change;
  if (amount === 0n) db.level.delete(id);
  else db.level.set(id, { market, side, price, amount });
}

/** Takes `size` out of an order, or with no size all that remains. */
async function reduce(db: Tables, id: string, size?: bigint): Promise<void> {
  const order = await db.open_order.get(id);
  if (!order) return;
  const taken = size !== undefined && size < order.remaining ? size : order.remaining;
  await changeLevel(db, order, -taken);
  if (taken === order.remaining) db.open_order.delete(id);
  else db.open_order.set(id, { ...order, remaining: order.remaining - taken });
}

export function orderBook(markets: string[], abi: TypedAbi<Events>) {
  return indexer({
    contracts: markets.map((id) => ({ id, abi })),
    entities,
    // The handlers' own text does not show a change in the helpers above, so raise this with one.
    version: 1,
    handlers: {
      async OpenOrderEvent({ value, log }, db) {
        const owner = "Address" in value.user ? value.user.Address : value.user.ContractId;
        const order = { market: log.contract_id, owner, side: value.order_type, price: BigInt(value.price), remaining: BigInt(value.amount) };
        db.open_order.set(value.order_id, order);
        await changeLevel(db, order, order.remaining);
      },
      async TradeOrderEvent({ value, log }, db) {
        const size = BigInt(value.trade_size);
        for (const id of [value.base_sell_order_id, value.base_buy_order_id]) await reduce(db, id, size);
        const { trades, volume } = (await db.market.get(log.contract_id)) ?? { trades: 0n, volume: 0n };
        db.market.set(log.contract_id, { trades: trades + 1n, volume: volume + size, last_price: BigInt(value.trade_price) });
      },
      async CancelOrderEvent({ value }, db) {
        await reduce(db, value.order_id);
      },
    },
  });
}
