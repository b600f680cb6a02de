// What is mirrored: each stream, and the contracts' events, with their tables and how a record becomes a row.

import { Decimal } from "surrealdb";
import type { Contracts } from "../abi/contracts.ts";
import { subscribeLogs } from "../abi/logs.ts";
import { sha256 } from "../bytes.ts";
import type { Client } from "../client.ts";
import { patternName, patternOf } from "../filter.ts";
import type { Filter, StreamName } from "../filter.ts";
import type { FollowOptions } from "../options.ts";
import { TOKENS } from "../records.ts";
import type { Log } from "../records.ts";
import type { Subscription } from "../subscription.ts";

/** A decimal of SurrealDB has 96. */
const MAX_DECIMAL_BITS = 64;
const MAX_NAME_LENGTH = 47;
const UNDECODED = "undecoded_logs";
const EVENT_INDEXES = ["height", "tx_id", "contract_id"];

export interface Row {
  event: "record";
  key: string;
  blockId: string;
  table: string;
  fields: Record<string, unknown>;
}

/** Tables that advance together, under one cursor. */
export interface Feed {
  name: string;
  /** The stream that it is read from. */
  stream: StreamName;
  /** All that decides which rows it has. */
  scope: string;
  /** Whether it says by itself where it starts, as contracts that all have a `from` do. */
  hasStart: boolean;
  /** Each with the fields that get an index. */
  tables: Map<string, string[]>;
  subscribe(options: FollowOptions): Promise<Subscription<Row>>;
}

/** In a record, only 64-bit numbers are text of nothing but digits. So a new revision's are known too. */
function withDecimals(value: unknown): unknown {
  if (typeof value === "string") return /^\d{1,20}$/.test(value) ? new Decimal(value) : value;
  if (Array.isArray(value)) return value.map(withDecimals);
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([name, inner]) => [name, withDecimals(inner)]));
}

export async function feedOfStream(client: Client, stream: StreamName, filter: Filter<StreamName> | undefined): Promise<Feed> {
  const scope = await patternName(patternOf(stream, filter));
  // SurrealDB keeps `id` for the row's own.
  const field = (name: string) => (name === "id" ? "identifier" : name);
  const rowOf = ({ key, value }: { key: string; value: { block_id: string } }): Row => {
    const fields = Object.entries(value).map(([name, inner]): [string, unknown] => [field(name), withDecimals(inner)]);
    return { event: "record", key, blockId: value.block_id, table: stream, fields: Object.fromEntries(fields) };
  };
  const ids = Object.entries(TOKENS[stream]).filter(([name, form]) => form === "id" || form === "id or none" || name === "log_id");
  return {
    name: stream,
    stream,
    scope,
    hasStart: false,
    tables: new Map([[stream, ["height", ...ids.map(([name]) => field(name))]]]),
    subscribe: async (options) => (await client.subscribe(stream, { ...options, filter })).converted(rowOf),
  };
}

/** By event, in snake case. */
function tableNames(events: string[]): Map<string, string> {
  const taken = new Set([UNDECODED]);
  const nameOf = (event: string) => {
    const words = event.replace(/([a-z\d])([A-Z])|([A-Z])(?=[A-Z][a-z])/g, "$1$3_$2").toLowerCase().match(/[a-z\d]+/g);
    const plain = (words?.join("_") ?? "unnamed").slice(0, MAX_NAME_LENGTH);
    const first = Object.hasOwn(TOKENS, plain) || /^(fuelcast_|\d)/.test(plain) ? `event_${plain}` : plain;
    let name = first;
    for (let number = 2; taken.has(name); number++) name = `${first}_${number}`;
    taken.add(name);
    return name;
  };
  return new Map(events.sort().map((event) => [event, nameOf(event)]));
}

export async function feedOfEvents<Events>(client: Client, contracts: Contracts<Events>): Promise<Feed> {
  const names = tableNames(contracts.names());
  const rowOf = ({ key, value: log }: { key: string; value: Log }): Row => {
    const { height, time, tx_id, contract_id, tx_index, index: log_index, status: tx_status } = log;
    const own = { height, time, tx_id, contract_id, tx_index, log_index, tx_status };
    const rowIn = (table: string, fields: Row["fields"]): Row => ({ event: "record", key, blockId: log.block_id, table, fields });
    const exact = (digits: string, bits: number) => (bits <= MAX_DECIMAL_BITS ? new Decimal(digits) : digits);
    const { decoded, decode_error: error } = contracts.decodeWith(log, exact);
    if (!decoded) return rowIn(UNDECODED, { ...own, log_id: new Decimal(log.log_id), data: log.data, error });
    const value: unknown = decoded.value;
    const isObject = typeof value === "object" && value !== null && Object.getPrototypeOf(value) === Object.prototype;
    const fields = new Map<string, unknown>(Object.entries(own));
    for (const [name, inner] of Object.entries(isObject && contracts.isStruct(log) ? value : { value })) {
      let free = name;
      while (free === "id" || fields.has(free)) free = `event_${free}`;
      fields.set(free, inner);
    }
    return rowIn(names.get(decoded.name) ?? UNDECODED, Object.fromEntries(fields));
  };
  return {
    name: "events",
    stream: "logs",
    scope: await sha256(new TextEncoder().encode(contracts.describe())),
    hasStart: contracts.firstHeight() > 0,
    tables: new Map([...names.values(), UNDECODED].map((table) => [table, EVENT_INDEXES])),
    subscribe: async (options) => (await subscribeLogs(client, contracts, options)).converted(rowOf),
  };
}
