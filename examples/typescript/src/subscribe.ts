import { jetstreamManager } from "@nats-io/jetstream";
import type { NatsConnection } from "@nats-io/nats-core";
import { seenIn } from "./corrections.ts";
import { CURSOR_FORMAT, restore } from "./cursor.ts";
import type { Cursor } from "./cursor.ts";
import { FuelcastError } from "./errors.ts";
import { patternOf } from "./filter.ts";
import type { Filter, StreamName } from "./filter.ts";
import { MAX_HEIGHT, isHeight } from "./heights.ts";
import { Migrator } from "./revisions.ts";
import { Store, TIMEOUT_MS } from "./store.ts";
import { Subscription } from "./subscription.ts";
import { VersionWatch } from "./version.ts";
import { checkKept, lossOf, takeView } from "./view.ts";

export { FuelcastError };
export type { Cursor, Filter, StreamName, Subscription };
export type { Correction } from "./cursor.ts";
export type { RecordValue } from "./layout.ts";
export type { Event } from "./subscription.ts";

export interface Options<S extends StreamName> {
  /** Only records whose keys have these tokens. The server applies it. */
  filter?: Filter<S>;
  /** A height, the stream's lowest, the next block (the default), or just after a cursor's last event. */
  from?: number | "first" | "tip" | Cursor;
  /** Ends the iteration once all is delivered up to this height. */
  to?: number;
  /** Ends the iteration, with no error. */
  signal?: AbortSignal;
  /** The schema revision that the caller was written for. Without it, records come as they are stored. */
  revision?: number;
  /** The publisher's `API_VERSION`: "0.1" by default. */
  apiVersion?: string;
  /** The publisher's `BUCKET_PREFIX`: "fuel" by default. */
  bucketPrefix?: string;
  /** The JetStream domain, if the buckets are in another than the server's own. */
  domain?: string;
  /** Told of waits, of what is passed over, and of a version that is not live. `console.warn` by default. */
  onWarning?: (warning: FuelcastError) => void;
}

/** Follows a stream: records in chain order, progress, and corrections. */
export async function subscribe<S extends StreamName>(
  connection: NatsConnection,
  stream: S,
  options: Options<S> = {},
): Promise<Subscription> {
  const { filter = {}, from = "tip", to = MAX_HEIGHT, signal, revision, domain, onWarning: warn = warnOnConsole } = options;
  if (!isHeight(to)) throw new FuelcastError("invalid", "`to` must be a height");
  if (typeof from === "number" && from > to) throw new FuelcastError("invalid", `from ${from} is above to ${to}`);
  if (revision !== undefined && !(Number.isInteger(revision) && revision >= 1)) {
    throw new FuelcastError("invalid", "`revision` must be a whole number from 1");
  }
  if (domain !== undefined) checkName("domain", domain);
  const pattern = patternOf(stream, filter);
  const names = bucketNames(options.bucketPrefix ?? "fuel", options.apiVersion ?? "0.1");
  // The check would need leave to read the account's details.
  const manager = await jetstreamManager(connection, { checkAPI: false, timeout: TIMEOUT_MS, domain });
  const store = new Store({ connection, manager, stream, pattern, ...names, signal, warn });
  const version = new VersionWatch(store);
  await version.check();
  const cursor =
    typeof from === "object" ? restore(from, store.bucket, pattern) : await firstCursor(store, version, from);
  const migrator = revision === undefined ? null : new Migrator(store, revision);
  return new Subscription(store, cursor, { last: to, startsAtFirst: from === "first", migrator, version });
}

function warnOnConsole(warning: FuelcastError): void {
  console.warn(`fuelcast: ${warning.message}`);
}

function checkName(option: string, name: string): void {
  if (!/^[\w-]{1,64}$/.test(name)) {
    throw new FuelcastError("invalid", `\`${option}\` must be up to 64 letters, digits, \`-\` and \`_\``);
  }
}

function bucketNames(prefix: string, apiVersion: string) {
  const version = /^v?(\d+)[._](\d+)$/i.exec(apiVersion)?.slice(1).map(Number).join("_");
  if (version === undefined) throw new FuelcastError("invalid", "`apiVersion` must be two numbers, such as 0.1");
  checkName("bucketPrefix", prefix);
  return { version, versionsBucket: `${prefix}_versions`, bucketOf: (name: string) => `${prefix}_${name}_${version}` };
}

async function firstCursor(store: Store, version: VersionWatch, from: number | "first" | "tip"): Promise<Cursor> {
  const view = await takeView(store);
  if (!view) {
    const reason = `nothing is published in ${store.bucket}. ${version.advice()}`;
    throw (await lossOf(store)) ?? new FuelcastError("not_published", reason);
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
