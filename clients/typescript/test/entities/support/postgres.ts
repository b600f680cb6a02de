// A real PostgreSQL of a test file's own, from the folder of programs in `POSTGRES_BIN`.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import type { ChildProcess } from "node:child_process";
import { once } from "node:events";
import { chownSync, mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import pg from "pg";
import { until } from "../../support/processes.ts";

/** PostgreSQL refuses to run as root. */
const USER = process.getuid?.() === 0 ? { uid: 65_534, gid: 65_534 } : {};

export type Rows = Record<string, unknown>[];

export interface Schema {
  /** Its connections have this schema as their own. */
  url: string;
  name: string;
  sql(text: string, values?: unknown[]): Promise<Rows>;
}

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await promisify(server.close.bind(server))();
  return port;
}

export class Postgres {
  readonly #folder = mkdtempSync(join(tmpdir(), "fuelcast-pg-"));
  readonly #settings: string[];
  readonly #pools: pg.Pool[] = [];
  #server: ChildProcess | undefined;
  #schemas = 0;
  port = 0;

  private constructor(settings: string[]) {
    this.#settings = settings;
  }

  /** By default it does not wait for the disk. */
  static async start(settings = ["fsync=off"]): Promise<Postgres> {
    const postgres = new Postgres(settings);
    postgres.port = await freePort();
    if (USER.uid) chownSync(postgres.#folder, USER.uid, USER.gid);
    const options = ["-D", "data", "--username=fuel", "--auth=trust", "--no-sync", "--encoding=UTF8", "--no-locale"];
    await promisify(execFile)(program("initdb"), options, { cwd: postgres.#folder, ...USER });
    await postgres.resume();
    return postgres;
  }

  get url(): string {
    return `postgres://fuel@127.0.0.1:${this.port}/postgres`;
  }

  get pid(): number {
    return this.#server?.pid ?? 0;
  }

  async resume(): Promise<void> {
    const options = ["-D", "data", "-h", "127.0.0.1", "-p", String(this.port), "-k", "", ...this.#settings.flatMap((setting) => ["-c", setting])];
    this.#server = spawn(program("postgres"), options, { cwd: this.#folder, stdio: "ignore", ...USER });
    const sql = this.#connect(this.url);
    await until("PostgreSQL to start", () => sql("SELECT 1").catch(() => null));
  }

  /** As in a crash: it recovers from its log at the next start. */
  async kill(): Promise<void> {
    const server = this.#server;
    this.#server = undefined;
    if (server?.kill("SIGQUIT")) await once(server, "exit");
  }

  async stop(): Promise<void> {
    await Promise.all(this.#pools.map((pool) => pool.end()));
    await this.kill();
    rmSync(this.#folder, { recursive: true, force: true });
  }

  /** An empty schema, which to an indexer is as good as a database. */
  async schema(): Promise<Schema> {
    const name = `test_${++this.#schemas}`;
    const url = `${this.url}?options=-csearch_path%3D${name}`;
    const sql = this.#connect(url);
    await sql(`CREATE SCHEMA ${name}`);
    return { url, name, sql };
  }

  #connect(url: string): Schema["sql"] {
    const pool = new pg.Pool({ connectionString: url, max: 1, idleTimeoutMillis: 1000 }).on("error", () => undefined);
    this.#pools.push(pool);
    return async (text, values) => (await pool.query(text, values)).rows;
  }
}

function program(name: string): string {
  assert(process.env.POSTGRES_BIN, "set POSTGRES_BIN, or use scripts/test-typescript");
  return join(process.env.POSTGRES_BIN, name);
}

/** The row of `fuelcast_indexer`, or undefined while there is none to read. */
export async function statusOf({ sql }: Pick<Schema, "sql">): Promise<Record<string, unknown> | undefined> {
  return (await sql("SELECT complete_height::int AS complete, is_healing, is_rebuilding, error FROM fuelcast_indexer").catch(() => []))[0];
}

export function completes(schema: Schema, height: number): Promise<unknown> {
  return until(`the tables to be complete up to ${height}`, async () => {
    const status = await statusOf(schema);
    return status && Number(status.complete) >= height && !status.is_healing && !status.is_rebuilding;
  });
}
