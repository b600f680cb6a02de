// Runs a program against a database, through lost connections and rebuilds.

import { randomUUID } from "node:crypto";
import type { Client } from "../common.ts";
import { FuelcastError } from "../errors.ts";
import { heightIn, warnOnConsole } from "../options.ts";
import type { Height, Unset } from "../options.ts";
import { abortable, following } from "../waiting.ts";
import { Follower } from "./follower.ts";
import type { Program } from "./handlers/program.ts";
import { patiently } from "./patience.ts";
import type { Patience } from "./patience.ts";
import type { Position } from "./position.ts";
import { Reporter, progressPrinter } from "./progress.ts";
import type { Progress } from "./progress.ts";
import { answersIn } from "./sql/answers.ts";
import type { Build } from "./sql/build.ts";
import { Catalog } from "./sql/catalog.ts";
import type { Database } from "./sql/database.ts";
import { borrowEmbedded, openFolder } from "./sql/embedded.ts";
import type { Embedded } from "./sql/embedded.ts";
import { openServer } from "./sql/server.ts";
import type { ServerOptions } from "./sql/server.ts";
import { startOf, tipOf } from "./start.ts";
import { Writer } from "./writer.ts";

const SPAN_WEIGHT = 1000;
const CACHE_MEGABYTES = 32;
/** Node.js 20 cannot write text at higher offsets of a buffer. */
const MAX_CACHE_MEGABYTES = 2000;
/** A rebuild is swapped in once it is this close to the tip. */
const CAUGHT_UP_WITHIN_BLOCKS = 10;

export interface RunOptions {
  /** Where the tables start. By default at the contracts' `from`, or else at the genesis block. Another start rebuilds them. */
  from?: Height | "first" | Unset;
  /** Ends the run once the tables are complete up to this height. */
  to?: Height | Unset;
  /** Ends the run, with no error. */
  signal?: AbortSignal | Unset;
  /** Told of waits, and of logs that do not decode. `console.warn` by default. */
  onWarning?: ((warning: FuelcastError) => void) | Unset;
  /** Called once a second. By default, a line now and then goes to standard error. */
  onProgress?: ((progress: Progress) => void) | Unset;
  /** About how much memory holds the rows that were used last. By default 32. */
  cacheMegabytes?: number | Unset;
  /** @internal Tests make spans small, so that a short chain has many. */
  spanWeight?: number;
}

/** A `postgres://` URL, a folder for an embedded PostgreSQL, or an open `PGlite`. */
export type Place = string | Embedded;

/** The options, checked. */
interface Plan extends Patience {
  client: Client;
  program: Program;
  from: number | "first" | null;
  to: number;
  report: (progress: Progress) => void;
  spanWeight: number;
  cacheBytes: number;
}

function planOf(program: Program, client: Client, options: RunOptions): Plan {
  if (typeof (client as Partial<Client> | Unset)?.subscribe !== "function") {
    throw new FuelcastError("invalid", "`run` takes a client first, such as `overHttp(url)`");
  }
  const [first, last, cache] = [options.from ?? null, options.to ?? Infinity, options.cacheMegabytes ?? CACHE_MEGABYTES];
  const from = first === null || first === "first" ? first : heightIn(first, '`from` must be a height or "first"');
  const to = last === Infinity ? Infinity : heightIn(last, "`to` must be a height");
  if (typeof from === "number" && from > to) throw new FuelcastError("invalid", `from ${from} is above to ${to}`);
  if (!(cache >= 0 && cache <= MAX_CACHE_MEGABYTES)) throw new FuelcastError("invalid", `\`cacheMegabytes\` must be a number from 0 to ${MAX_CACHE_MEGABYTES}`);
  const [signal, warn, report] = [following(options.signal).signal, options.onWarning ?? warnOnConsole, options.onProgress ?? progressPrinter()];
  return { client, program, from, to, signal, warn, report, spanWeight: options.spanWeight ?? SPAN_WEIGHT, cacheBytes: cache * 2 ** 20 };
}

async function open(place: Place, options: ServerOptions): Promise<Database> {
  if (typeof (place as Partial<Embedded> | Unset)?.transaction === "function") return borrowEmbedded(place as Embedded);
  if (typeof place === "string" && /^postgres(ql)?:\/\//i.test(place.trim())) return openServer(place.trim(), options);
  if (typeof place === "string" && place.trim() !== "" && !/:\/\/|^postgres(ql)?:|\b(host|password|dbname)=/.test(place)) return openFolder(place);
  throw new FuelcastError("invalid", "the database is a postgres:// URL, a folder for an embedded PostgreSQL, or an open PGlite");
}

export async function run(program: Program, client: Client, place: Place, options: RunOptions): Promise<void> {
  const [plan, runId] = [planOf(program, client, options), randomUUID()];
  try {
    // Each attempt starts from what is stored, and knows nothing of the one before.
    await patiently(plan, async () => {
      plan.signal.throwIfAborted();
      const session = following(plan.signal);
      const fail = (error: unknown): void => {
        session.abort(error);
      };
      const database = await open(place, { runId, signal: session.signal, onLost: fail });
      try {
        await keep({ ...plan, signal: session.signal }, database, fail);
      } catch (error) {
        throw session.signal.aborted ? session.signal.reason : error;
      } finally {
        await database.close();
        session.abort();
      }
    });
  } catch (error) {
    if (!plan.signal.aborted) throw error;
  }
}

/** Keeps the tables, for as long as one connection lasts. */
async function keep(plan: Plan, database: Database, onFailure: (error: unknown) => void): Promise<void> {
  const { client, program, signal, to } = plan;
  const catalog = await Catalog.open(database, program);
  const answers = answersIn(database, catalog.answers);
  const tip = (): Promise<number> => tipOf(client, program, signal);
  for (;;) {
    const build = (await catalog.resume(plan.from === null ? null : String(plan.from))) ?? (await create(plan, catalog));
    const writer = new Writer(build, { ...plan, answers, reader: database.reader, onFailure });
    const follower = new Follower(build, writer, { ...plan, sources: program.sources });
    const reporter = new Reporter(build, writer, { ...plan, tip, onFailure });
    try {
      // A handler may be waiting for the outside, which must not hold up the end of the run.
      await abortable(build.isLive ? follower.advance(to) : catchUp(follower, to, () => patiently(plan, tip)), signal);
      if (build.isLive) {
        reporter.report();
        return;
      }
      await catalog.makeLive(build);
    } finally {
      reporter.stop();
      build.close();
    }
  }
}

async function create(plan: Plan, catalog: Catalog): Promise<Build> {
  const live = (await catalog.rows()).find(({ is_live }) => is_live);
  // A rebuild keeps the start that was given before. For "first" that is the height it came to, so that no rebuild loses history.
  const earlier = live?.asked_from === "first" ? (JSON.parse(live.position) as Position).start : live?.asked_from;
  const from = plan.from ?? (earlier === undefined || earlier === null ? null : Number(earlier));
  const position = await patiently(plan, () => startOf(plan.client, plan.program, from, plan.signal));
  return catalog.create(plan.from === null ? (live?.asked_from ?? null) : String(plan.from), position);
}

/** Goes to the tip, and again to where that is then, until the two are close or the distance no longer shrinks. */
async function catchUp(follower: Follower, to: number, tip: () => Promise<number>): Promise<void> {
  for (let [goal, distance] = [Math.min(to, await tip()), Infinity]; ; ) {
    await follower.advance(goal);
    const next = Math.min(to, await tip());
    if (next - goal <= CAUGHT_UP_WITHIN_BLOCKS || next - goal >= distance) return;
    [goal, distance] = [next, next - goal];
  }
}
