// `fuelcast/surrealdb`: keeps tables of SurrealDB equal to streams, and to a contract's events.

import type { Surreal } from "surrealdb";
import type { Contracts } from "../abi/contracts.ts";
import type { Client } from "../client.ts";
import type { Cursor } from "../cursor.ts";
import { FuelcastError } from "../errors.ts";
import type { FilterOfEach, StreamName } from "../filter.ts";
import { checkGenesis } from "../genesis.ts";
import { planOf } from "../options.ts";
import type { FollowOptions, Height, Unset } from "../options.ts";
import { Database } from "./database.ts";
import { feedOfEvents, feedOfStream } from "./feeds.ts";
import type { Feed } from "./feeds.ts";
import { Lockstep } from "./lockstep.ts";
import type { Lane } from "./lockstep.ts";
import { Tables, markIdle, positionOf, positionsIn } from "./tables.ts";
import type { Position } from "./tables.ts";

export interface SurrealOptions<S extends StreamName, Events> extends Omit<FollowOptions, "from"> {
  /** Each gets a table of its name. */
  streams?: readonly S[] | Unset;
  /** By stream: `{ outputs: { owner } }`. */
  filter?: FilterOfEach<S> | Unset;
  /** Each of their events gets a table. */
  contracts?: Contracts<Events> | Unset;
  /** Where a new table starts; by default at the genesis block, which its stream must have. One that exists goes on from its cursor. */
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
  const plan = planOf({ ...rest, from: rest.from ?? "first" });
  const { signal, close, warn, last } = plan;
  const named = [...new Set([streams ?? []].flat())] as S[];
  const stray = Object.keys(filter ?? {}).find((name) => !named.includes(name as S));
  if (stray !== undefined) throw new FuelcastError("invalid", `the filter goes by stream, and ${stray} is none of \`streams\``);
  const feeds = await Promise.all(named.map((stream) => feedOfStream(client, stream, filter?.[stream] ?? undefined)));
  if (contracts) feeds.push(await feedOfEvents(client, contracts));
  if (feeds.length === 0) throw new FuelcastError("invalid", "name `streams`, `contracts` or both");

  const database = new Database(surreal, signal, warn);
  const laneOf = async ({ feed, earlier, from }: Beginning): Promise<Lane> => {
    const resume = (from: FollowOptions["from"], to: number) => feed.subscribe({ ...rest, signal, from, to });
    const first = await resume(from, last);
    return { tables: new Tables(feed, first.cursor(), earlier, last), first, resume };
  };
  let running: Promise<void>[] = [];
  try {
    // Before the claim too, so that a refusal leaves the database as it was.
    await beginningsOf(client, database, feeds, rest.from, signal);
    await database.claim();
    const follow = async () => {
      const lanes = await Promise.all((await beginningsOf(client, database, feeds, rest.from, signal)).map(laneOf));
      signal.throwIfAborted();
      await markIdle(database, feeds);
      signal.throwIfAborted();
      running = new Lockstep(database, plan, lanes).start();
      await Promise.race(running);
    };
    await Promise.race([database.hold(), follow()]);
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    close();
    await Promise.allSettled(running);
    await database.release();
  }
}

interface Beginning {
  feed: Feed;
  /** Unless its tables are new. */
  earlier?: Position;
  from: FollowOptions["from"];
}

/** Where each feed begins. Fails if the database holds what they cannot go on from, or if a new table's totals would be partial. */
async function beginningsOf(client: Client, database: Database, feeds: Feed[], asked: FollowOptions["from"], signal: AbortSignal) {
  const tables = await database.tables();
  const positions = await positionsIn(database, tables);
  const beginningOf = async (feed: Feed): Promise<Beginning> => {
    const { chain_id: chain, start } = (await client.subscribe(feed.stream, { from: "first", signal })).cursor();
    signal.throwIfAborted();
    const other = positions.find(({ chain_id }) => chain_id !== chain);
    if (other) throw new FuelcastError("invalid", `the tables hold chain ${other.chain_id}, but ${feed.stream} is of chain ${chain}`);
    const earlier = positionOf(feed, positions, tables);
    if (earlier) return { feed, earlier, from: JSON.parse(earlier.cursor) as Cursor };
    if ((asked !== undefined && asked !== null) || feed.hasStart) return { feed, from: asked ?? "first" };
    await checkGenesis(client, feed.stream, start, signal);
    return { feed, from: start };
  };
  return Promise.all(feeds.map(beginningOf));
}
