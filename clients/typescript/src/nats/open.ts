// Starts a subscription that reads one stream straight from NATS.

import { jetstreamManager } from "@nats-io/jetstream";
import type { NatsConnection } from "@nats-io/nats-core";
import type { Wanted } from "../client.ts";
import { CURSOR_FORMAT, restore } from "../cursor.ts";
import type { Cursor } from "../cursor.ts";
import { FuelcastError } from "../errors.ts";
import { patternName } from "../filter.ts";
import type { Plan, Start } from "../options.ts";
import type { Source } from "../subscription.ts";
import { seenIn } from "./corrections.ts";
import { NatsSource } from "./follow.ts";
import type { Names } from "./names.ts";
import { Migrator } from "./revisions.ts";
import { Store, TIMEOUT_MS } from "./store.ts";
import { VersionWatch } from "./version.ts";
import { checkKept, lossOf, lowestHeld, takeView } from "./view.ts";

export async function openStream(
  connection: NatsConnection,
  { prefix, version: apiVersion, domain }: Names,
  { stream, pattern, revision }: Wanted,
  plan: Plan,
): Promise<Source> {
  const { from, signal, warn } = plan;
  // The check would need leave to read the account's details.
  const manager = await jetstreamManager(connection, { checkAPI: false, timeout: TIMEOUT_MS, domain });
  const buckets = { versionsBucket: `${prefix}_versions`, bucketOf: (name: string) => `${prefix}_${name}_${apiVersion}` };
  const store = new Store({ connection, manager, stream, pattern, version: apiVersion, ...buckets, signal, warn });
  const [version, filter] = [new VersionWatch(store), await patternName(pattern)];
  await version.check();
  const cursor =
    typeof from === "object" ? restore(from, store.bucket, filter) : await firstCursor(store, version, from, filter);
  return new NatsSource(store, cursor, plan, version, revision === null ? null : new Migrator(store, revision));
}

async function firstCursor(store: Store, version: VersionWatch, from: Start, filter: string): Promise<Cursor> {
  const view = await takeView(store);
  if (!view) {
    const reason = `nothing is published in ${store.bucket}. ${version.advice()}`;
    throw (await lossOf(store)) ?? new FuelcastError("not_published", reason);
  }
  const start = from === "first" ? lowestHeld(view) : from === "tip" ? view.kept.to + 1 : from;
  checkKept(store, view, start);
  return {
    format: CURSOR_FORMAT,
    bucket: store.bucket,
    filter,
    chain_id: view.state.chain_id,
    start,
    next: start,
    replay: [],
    partial: [],
    owed: [],
    seen: await seenIn(store, view),
  };
}
