// `fuelcast/surrealdb`: keeps tables of SurrealDB equal to streams, and to a contract's events.

import type { Surreal } from "surrealdb";
import type { Contracts } from "../abi/contracts.ts";
import type { Client } from "../client.ts";
import { FuelcastError } from "../errors.ts";
import type { FilterOfEach, StreamName } from "../filter.ts";
import { mirror } from "../mirror.ts";
import { planOf } from "../options.ts";
import type { FollowOptions, Height, Unset } from "../options.ts";
import { Database } from "./database.ts";
import { feedOfEvents, feedOfStream } from "./feeds.ts";
import type { Feed } from "./feeds.ts";
import { Tables, positionsIn, savedCursor } from "./tables.ts";

export interface SurrealOptions<S extends StreamName, Events> extends Omit<FollowOptions, "from"> {
  /** Each gets a table of its name. */
  streams?: readonly S[] | Unset;
  /** By stream: `{ outputs: { owner } }`. */
  filter?: FilterOfEach<S> | Unset;
  /** Each of their events gets a table. */
  contracts?: Contracts<Events> | Unset;
  /** Where a new table starts; by default, as far back as its stream goes. One that exists goes on from its cursor. */
  from?: Height | "first" | Unset;
}

/**
 * Runs until `to` is reached or `signal` aborts. `surreal` must be connected, with a namespace and a database chosen.
 * It waits while the database, NATS or the service is away.
 */
export async function mirrorToSurreal<S extends StreamName = never, Events = never>(
  client: Client,
  surreal: Surreal,
  options: SurrealOptions<S, Events>,
): Promise<void> {
  const { streams, filter, contracts, ...rest } = options;
  if (!surreal.isConnected) throw new FuelcastError("invalid", "connect to SurrealDB first: `await surreal.connect(…)`");
  if (contracts && typeof contracts.names !== "function") {
    throw new FuelcastError("invalid", "`contracts` is made with `new Contracts(…)`, from fuelcast/abi");
  }
  const following = { ...rest, from: rest.from ?? "first" };
  const { signal, close, warn } = planOf(following);
  const named = [...new Set([streams ?? []].flat())] as S[];
  const stray = Object.keys(filter ?? {}).find((name) => !named.includes(name as S));
  if (stray !== undefined) throw new FuelcastError("invalid", `the filter goes by stream, and ${stray} is none of \`streams\``);
  const feeds = await Promise.all(named.map((stream) => feedOfStream(client, stream, filter?.[stream] ?? undefined)));
  if (contracts) feeds.push(await feedOfEvents(client, contracts));
  if (feeds.length === 0) throw new FuelcastError("invalid", "name `streams`, `contracts` or both");

  const [database, running] = [new Database(surreal, signal, warn), [] as Promise<void>[]];
  try {
    // Before the claim too, so that a refusal leaves the database as it was.
    await cursorsOf(client, database, feeds, signal);
    await database.claim();
    const holding = database.hold();
    const follow = async () => {
      const cursors = await cursorsOf(client, database, feeds, signal);
      const subscribe = (feed: Feed) => feed.subscribe({ ...following, signal, from: cursors.get(feed) ?? following.from });
      const opened = await Promise.all(feeds.map(async (feed) => ({ feed, rows: await subscribe(feed) })));
      signal.throwIfAborted();
      for (const { feed, rows } of opened) {
        const tables = new Tables(database, feed);
        const created = cursors.get(feed) ? Promise.resolve() : tables.create(rows.cursor());
        running.push(created.then(() => mirror(rows, tables)));
      }
      await Promise.all(running);
    };
    await Promise.race([holding, follow()]);
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    close();
    await Promise.allSettled(running);
    await database.release();
  }
}

/** Fails if the database holds what these feeds cannot go on from. */
async function cursorsOf(client: Client, database: Database, feeds: Feed[], signal: AbortSignal) {
  const tables = await database.tables();
  const positions = await positionsIn(database, tables);
  for (const { stream } of feeds) {
    const { chain_id: chain } = (await client.subscribe(stream, { signal })).cursor();
    signal.throwIfAborted();
    const other = positions.find(({ chain_id }) => chain_id !== chain);
    if (other) throw new FuelcastError("invalid", `the tables hold chain ${other.chain_id}, but ${stream} is of chain ${chain}`);
  }
  return new Map(feeds.map((feed) => [feed, savedCursor(feed, positions, tables)]));
}
