// PostgreSQL in this process, through the package `@electric-sql/pglite`.

import { mkdir, readdir, rm, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import type { PGlite } from "@electric-sql/pglite";
import { FuelcastError } from "../../errors.ts";
import { peer, refusal, secondWriter } from "./database.ts";
import type { Database, Queries } from "./database.ts";
import { connectToHolder, isLock, lockFolder } from "./folder-lock.ts";
import { answerQuery, askQuery, linesOf } from "./folder-queries.ts";

/** Lies in the folder while the database is being made. A start that finds it makes the database again. */
const UNFINISHED = "fuelcast-unfinished";
const MIN_TIDY_INTERVAL_MS = 60_000;
/** Tidying waits at least this many times as long as it last took. */
const TIDY_PAUSE_FACTOR = 20;

interface EmbeddedQueries {
  query(sql: string, values?: unknown[]): Promise<{ rows: unknown[] }>;
}

/** An open `PGlite`. */
export interface Embedded extends EmbeddedQueries {
  transaction(work: (queries: EmbeddedQueries) => Promise<void>): Promise<unknown>;
}

const inUse = new WeakSet<Embedded>();

function queriesOf(embedded: EmbeddedQueries): Queries {
  return {
    query: async <Row>(sql: string, values?: unknown[]) =>
      (await embedded.query(sql, values).catch((error: unknown) => Promise.reject(refusal(error as Error)))).rows as Row[],
  };
}

/** Uses a PGlite that the caller has opened, and leaves it open. */
export function borrowEmbedded(embedded: Embedded): Database {
  if (inUse.has(embedded)) throw secondWriter("this PGlite");
  inUse.add(embedded);
  const reader = queriesOf(embedded);
  let tidyAt = Date.now() + MIN_TIDY_INTERVAL_MS;
  return {
    reader,
    async query(sql, values) {
      // PGlite has no background workers, so dead rows and its log would grow for as long as it is open.
      const began = Date.now();
      if (began > tidyAt) {
        tidyAt = Infinity;
        await reader.query("VACUUM (ANALYZE)");
        await reader.query("CHECKPOINT");
        tidyAt = Date.now() + Math.max(MIN_TIDY_INTERVAL_MS, TIDY_PAUSE_FACTOR * (Date.now() - began));
      }
      return reader.query(sql, values);
    },
    async transaction(work) {
      await embedded.transaction((queries) => work(queriesOf(queries)));
    },
    close() {
      inUse.delete(embedded);
      return Promise.resolve();
    },
  };
}

export async function openFolder(folder: string): Promise<Database> {
  const { PGlite } = await peer("@electric-sql/pglite", import("@electric-sql/pglite"));
  let release = (): Promise<void> => Promise.resolve();
  let onOpen: (embedded: PGlite) => void = () => undefined;
  const opened = new Promise<PGlite>((resolve) => (onOpen = resolve));
  try {
    await mkdir(folder, { recursive: true });
    release = await lockFolder(folder, (socket) => void answerQuery(socket, async (sql) => readOnly(await opened, sql)));
    await prepare(folder);
    const embedded = await PGlite.create(resolve(folder));
    await rm(join(folder, UNFINISHED), { force: true });
    onOpen(embedded);
    return { ...borrowEmbedded(embedded), close: () => embedded.close().finally(release) };
  } catch (cause) {
    await release();
    if (cause instanceof FuelcastError) throw cause;
    throw new FuelcastError("invalid", `${folder} cannot be opened as an embedded database: ${(cause as Error).message}`, { cause });
  }
}

/** The indexer has the same session, so the transaction is rolled back with whatever the query has set. */
function readOnly(embedded: PGlite, sql: string): Promise<string[]> {
  return embedded.transaction(async (transaction) => {
    const queries = queriesOf(transaction);
    await queries.query("SET TRANSACTION READ ONLY");
    const lines = await linesOf(queries, sql);
    await transaction.rollback();
    return lines;
  });
}

/** Returns each row as JSON. While an indexer has the folder open, that answers, and the query may only read. */
export async function queryFolder(folder: string, sql: string): Promise<string[]> {
  const holder = await connectToHolder(folder);
  if (holder) return askQuery(holder, sql);
  const database = await openFolder(folder);
  try {
    return await linesOf(database, sql);
  } finally {
    await database.close();
  }
}

async function prepare(folder: string): Promise<void> {
  const names = (await readdir(folder)).filter((name) => !isLock(name) && name !== "lost+found" && !name.startsWith("."));
  if (names.includes(UNFINISHED)) {
    for (const name of names) if (name !== UNFINISHED) await rm(join(folder, name), { recursive: true });
  } else if (names.length === 0) {
    await writeFile(join(folder, UNFINISHED), "");
  } else if (!names.includes("PG_VERSION")) {
    throw new FuelcastError("invalid", `${folder} holds other files, and no database. Give a new or empty folder`);
  }
}
