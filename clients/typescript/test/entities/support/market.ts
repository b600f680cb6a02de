// A made-up market with a handler of each kind that real indexers have, and a plain run of those handlers to compare with.

import { Contracts } from "../../../src/abi/index.ts";
import type { Definition } from "../../../src/entities/index.ts";
import type { Log } from "../../../src/http.ts";
import { contractOf, id } from "./model.ts";
import type { ModelRecord } from "./model.ts";
import type { Schema } from "./postgres.ts";

export const MARKET = id(0xaa);
export const market = contractOf({
  Deposit: ["user", "amount"],
  Withdrawal: ["user", "amount"],
  Trade: ["price", "amount"],
  Opened: ["order", "user", "amount"],
  Filled: ["order", "amount"],
  Moved: ["user", "amount", "is_long"],
  Renamed: ["user", "name"],
  PoolMade: ["pool_id"],
});
/** A deposit of this much makes its handler throw. */
export const POISON = 666;
export const pool = contractOf({ Swap: ["amount"] });

export type Tables = Record<string, Record<string, unknown>>;

/** `priceOf` is the outside, which is asked for each hour's price. */
export function definitionOf(priceOf: (hour: number) => number): Definition {
  return {
    contracts: [{ id: MARKET, abi: market.abi }],
    templates: { pool: pool.abi },
    entities: {
      account: { balance: "bigint", last_height: "int" },
      candle: { open: "bigint", close: "bigint", value: "float" },
      order: { user: "text", remaining: "bigint", fills: "json?" },
      position: { size: "bigint", collateral: "bigint", is_long: "boolean?" },
      name: { name: "text" },
      pool: { swaps: "int", volume: "bigint" },
      receipt: { pool: "text" },
    },
    handlers: {
      // Running sums over several events.
      async Deposit({ value, log }, db) {
        if (value.amount === String(POISON)) throw new Error("nobody has that much");
        db.account.set(value.user, { balance: BigInt((await db.account.get(value.user))?.balance ?? 0) + BigInt(value.amount), last_height: log.height });
      },
      async Withdrawal({ value, log }, db) {
        const account = await db.account.get(value.user);
        if (account && account.balance >= BigInt(value.amount)) db.account.set(value.user, { balance: account.balance - BigInt(value.amount), last_height: log.height });
      },
      // The first and the latest value in a bucket of time, and a price from outside.
      async Trade({ value, log }, db, { ask }) {
        const hour = Math.floor(log.time / 3600);
        const [candle, price] = await Promise.all([db.candle.get(String(hour)), ask(`price ${hour}`, () => priceOf(hour))]);
        db.candle.set(String(hour), { open: candle?.open ?? BigInt(value.price), close: BigInt(value.price), value: (candle?.value ?? 0) + price * Number(value.amount) });
      },
      // A row that later events look up, change and delete. Which account is read depends on the order.
      Opened({ value }, db) {
        db.order.set(value.order, { user: value.user, remaining: BigInt(value.amount), fills: null });
      },
      async Filled({ value, log }, db) {
        const order = await db.order.get(value.order);
        if (!order) return;
        const [remaining, account] = [order.remaining - BigInt(value.amount), await db.account.get(order.user)];
        if (remaining > 0n) db.order.set(value.order, { ...order, remaining, fills: [...(order.fills ?? []), { amount: value.amount, at: log.height }] });
        else db.order.delete(value.order);
        if (account) db.account.set(order.user, { ...account, balance: account.balance + 1n });
      },
      // A fold in which order matters.
      async Moved({ value }, db) {
        const position = await db.position.get(value.user);
        const size = (position?.size ?? 0n) + (value.is_long === "1" ? 1n : -1n);
        const collateral = size === 0n ? 0n : 2n * (position?.collateral ?? 0n) + BigInt(value.amount);
        db.position.set(value.user, { size, collateral, is_long: size === 0n ? null : size > 0n });
      },
      // Rows that are written and never read.
      Renamed({ value }, db) {
        if (value.name === "0") db.name.delete(value.user);
        else db.name.set(value.user, { name: value.name });
      },
      // Contracts that a factory makes, and ids that a counter gives out.
      PoolMade({ value }, _, { follow }) {
        follow("pool", value.pool_id);
      },
      async Swap({ value, log }, db) {
        const { swaps, volume } = (await db.pool.get(log.contract_id)) ?? { swaps: 0, volume: 0n };
        db.pool.set(log.contract_id, { swaps: swaps + 1, volume: volume + BigInt(value.amount) });
        db.receipt.set(`${log.contract_id.slice(-1)}.${swaps}`, { pool: log.tx_id });
      },
    },
    streams: {
      utxos: {
        filter: { kind: "coin" },
        async handler(utxo, db) {
          const account = await db.account.get(String(utxo.amount));
          if (account) db.account.set(String(utxo.amount), { ...account, balance: account.balance / 2n });
        },
      },
    },
  };
}

/** `below(n)` gives a random number under n. */
export function randomRecord(below: (limit: number) => number): ModelRecord {
  const [user, order, amount, made] = [below(6), below(8), 1 + below(5), 0xb0 + below(4)];
  const choices = [
    market.log(MARKET, "Deposit", user, amount),
    market.log(MARKET, "Withdrawal", user, amount),
    market.log(MARKET, "Trade", below(100), amount),
    market.log(MARKET, "Opened", order, user, 2 * amount),
    market.log(MARKET, "Filled", order, amount),
    market.log(MARKET, "Filled", order, amount),
    market.log(MARKET, "Moved", user, amount, below(2)),
    market.log(MARKET, "Renamed", user, below(3)),
    below(3) === 0 ? market.log(MARKET, "PoolMade", made) : market.log(id(made), "Deposit", user, amount),
    pool.log(id(made), "Swap", amount),
    { stream: "utxos" as const, value: { kind: below(4) === 0 ? "message" : "coin", amount: String(user) } },
  ];
  return choices[below(choices.length)];
}

/** Runs the handlers on plain objects. It shares no code with the indexer, apart from the decoder. */
export async function freshRun(definition: Definition, blocks: ModelRecord[][], priceOf: (hour: number) => number): Promise<Tables> {
  const tables: Tables = Object.fromEntries(Object.keys(definition.entities).map((name) => [name, {}]));
  const tableOf = (rows: Tables[string]) => ({
    get: async (key: string) => rows[key],
    set: (key: string, row: unknown) => (rows[key] = row),
    delete: (key: string) => Reflect.deleteProperty(rows, key),
  });
  const db = Object.fromEntries(Object.entries(tables).map(([name, rows]) => [name, tableOf(rows)]));
  const contracts = new Contracts([{ id: MARKET, abi: market.abi }, ...[0, 1, 2, 3].map((made) => ({ id: id(0xb0 + made), abi: pool.abi }))]);
  const followed = new Set([MARKET]);
  const context = { follow: (_: string, contract: string) => followed.add(contract), ask: async (key: string) => priceOf(Number(key.split(" ")[1])) };
  for (const block of blocks) {
    const waiting: Log[] = [];
    for (const { stream, value } of block) {
      if (stream === "logs") waiting.push(value as Log);
      else if (value.kind === "coin") await definition.streams.utxos.handler(value, db, context);
      for (let at; (at = waiting.findIndex((log) => followed.has(log.contract_id))) >= 0; ) {
        const [log] = waiting.splice(at, 1);
        const { decoded } = contracts.decode(log);
        if (decoded) await definition.handlers[decoded.name]({ ...decoded, log }, db, context);
      }
    }
  }
  return tables;
}

/** The tables in one snapshot, with their values as handlers see them. */
export async function tablesIn({ sql }: Pick<Schema, "sql">, { entities }: Pick<Definition, "entities">): Promise<Tables> {
  const quoted = (name: string): string => `"${name.replaceAll('"', '""')}"`;
  const selects = Object.entries(entities).map(([name, fields]) => {
    const columns = Object.entries(fields).map(([field, type]) => `, ${quoted(field)}${type.startsWith("bigint") ? "::text" : ""}`);
    return `(SELECT json_agg(json_build_array(id${columns.join("")})) FROM ${quoted(name)})`;
  });
  const [{ all }] = await sql(`SELECT json_build_array(${selects.join(", ")}) AS all`);
  const tableOf = ([name, fields]: [string, Record<string, string>], at: number) => {
    const rowOf = (values: unknown[]) => Object.entries(fields).map(([field, type], at) => [field, type.startsWith("bigint") && values[at] !== null ? BigInt(String(values[at])) : values[at]]);
    return [name, Object.fromEntries(((all as unknown[][][])[at] ?? []).map(([key, ...values]) => [key, Object.fromEntries(rowOf(values))]))];
  };
  return Object.fromEntries(Object.entries(entities).map(tableOf));
}
