import { jetstreamManager } from "@nats-io/jetstream";
import type { NatsConnection } from "@nats-io/nats-core";
import { seenIn } from "./corrections.ts";
import { CURSOR_FORMAT, restore } from "./cursor.ts";
import type { Cursor } from "./cursor.ts";
import { FuelcastError } from "./errors.ts";
import { patternOf } from "./filter.ts";
import type { Filter, StreamName } from "./filter.ts";
import { MAX_HEIGHT, isHeight } from "./heights.ts";
import { Store, TIMEOUT_MS } from "./store.ts";
import { Subscription } from "./subscription.ts";
import { checkKept, takeView } from "./view.ts";

export { FuelcastError };
export type { Cursor, Filter, StreamName, Subscription };
export type { Correction } from "./cursor.ts";
export type { Event, RecordValue } from "./subscription.ts";

export interface Options<S extends StreamName> {
  /** Only records whose keys have these tokens. The server applies it. */
  filter?: Filter<S>;
  /** A height, the stream's lowest, the next block (the default), or just after a cursor's last event. */
  from?: number | "first" | "tip" | Cursor;
  /** Ends the iteration once all is delivered up to this height. */
  to?: number;
  /** Ends the iteration, with no error. */
  signal?: AbortSignal;
  /** The publisher's `API_VERSION`: "0.1" by default. */
  apiVersion?: string;
  /** The publisher's `BUCKET_PREFIX`: "fuel" by default. */
  bucketPrefix?: string;
  /** Told of what the subscription waits out or passes over. By default it goes to `console.warn`. */
  onWarning?: (warning: FuelcastError) => void;
}

/** Follows a stream: records in chain order, progress, and corrections. */
export async function subscribe<S extends StreamName>(
  connection: NatsConnection,
  stream: S,
  options: Options<S> = {},
): Promise<Subscription> {
  const { filter = {}, from = "tip", to = MAX_HEIGHT, signal, onWarning = warnOnConsole } = options;
  if (!isHeight(to)) throw new FuelcastError("invalid", "`to` must be a height");
  if (typeof from === "number" && from > to) throw new FuelcastError("invalid", `from ${from} is above to ${to}`);
  const pattern = patternOf(stream, filter);
  const bucketOf = bucketNames(options.bucketPrefix ?? "fuel", options.apiVersion ?? "0.1");
  // The check would need leave to read the account's details.
  const manager = await jetstreamManager(connection, { checkAPI: false, timeout: TIMEOUT_MS });
  const store = new Store({ connection, manager, stream, pattern, bucketOf, signal });
  const cursor = typeof from === "object" ? restore(from, store.bucket, pattern) : await firstCursor(store, from);
  return new Subscription(store, cursor, to, onWarning);
}

function warnOnConsole(warning: FuelcastError): void {
  console.warn(`fuelcast: ${warning.message}`);
}

function bucketNames(prefix: string, apiVersion: string): (name: string) => string {
  const version = /^v?(\d+)[._](\d+)$/i.exec(apiVersion)?.slice(1).map(Number).join("_");
  if (version === undefined) throw new FuelcastError("invalid", "`apiVersion` must be two numbers, such as 0.1");
  if (!/^[\w-]{1,64}$/.test(prefix)) {
    throw new FuelcastError("invalid", "`bucketPrefix` must be up to 64 letters, digits, `-` and `_`");
  }
  return (name) => `${prefix}_${name}_${version}`;
}

async function firstCursor(store: Store, from: number | "first" | "tip"): Promise<Cursor> {
  const view = await takeView(store);
  if (!view) {
    const advice = "Check the NATS URL, the API version and the bucket prefix";
    throw new FuelcastError("not_published", `nothing is published in ${store.bucket}. ${advice}`);
  }
  const start = from === "first" ? view.kept.from : from === "tip" ? view.kept.to + 1 : from;
  if (!isHeight(start)) throw new FuelcastError("invalid", '`from` must be a height, "first", "tip" or a cursor');
  checkKept(store, view, start);
  return {
    format: CURSOR_FORMAT,
    bucket: store.bucket,
    filter: store.source.pattern,
    chain_id: view.state.chain_id,
    start,
    next: start,
    replay: [],
    partial: [],
    owed: [],
    seen: await seenIn(store, view),
  };
}
