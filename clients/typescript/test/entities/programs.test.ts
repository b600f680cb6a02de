// An indexer beside a real fuelcast, a real PostgreSQL and an embedded one, each of which may be killed.

import assert from "node:assert/strict";
import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import type { TestContext } from "node:test";
import { PGlite } from "@electric-sql/pglite";
import { indexer } from "../../src/entities/index.ts";
import type { RunOptions } from "../../src/entities/index.ts";
import { queryFolder } from "../../src/entities/sql/embedded.ts";
import { overHttp } from "../../src/http.ts";
import type { Client } from "../../src/http.ts";
import { overNats } from "../../src/index.ts";
import { TIP, dev, separate } from "../support/deployment.ts";
import { drain, only } from "../support/events.ts";
import { LIMIT, defer, scratch, start, until } from "../support/processes.ts";
import { tablesIn } from "./support/market.ts";
import { Postgres, completes, statusOf } from "./support/postgres.ts";
import type { Schema } from "./support/postgres.ts";
import { PROGRAM, calls, expectedTables, swaps } from "./support/swaps.ts";

const postgres = await Postgres.start();
after(() => postgres.stop());

const SWAPS = { status: "success", log_id: "333756270465550129" } as const;
/** Of `dev --reorg-every`, in blocks. */
const DEEPEST_REORG = 2;
const QUIET = { spanWeight: 20, onProgress: () => undefined, onWarning: () => undefined };

/** Returns what stops it. */
function follow(t: TestContext, client: Client, { url }: Pick<Schema, "url">, options: RunOptions = {}): () => Promise<void> {
  const stop = new AbortController();
  const running = indexer(swaps).run(client, url, { ...QUIET, ...options, signal: stop.signal });
  const end = (): Promise<void> => (stop.abort(), running);
  defer(t, end);
  return end;
}

const program = (t: TestContext, args: unknown[], env = {}) => start(t, process.execPath, ["--import", "tsx", PROGRAM, ...args.map(String)], env);

async function becomes(schema: Schema, expected: unknown): Promise<void> {
  await until("the tables", () => tablesIn(schema, swaps).then((tables) => assert.deepEqual(tables, expected)).then(() => true, () => false));
  await completes(schema, TIP);
}

test("the tables follow a wrong old record of `dev`, its correction, and a republish that changes nothing", LIMIT, async (t) => {
  const [logs, schema] = [await dev(t, "logs", ["--block-ms", "3600000", "--spoil", "50"]), await postgres.schema()];
  const [client, unspoiled] = [overHttp(logs.api), await expectedTables(overHttp((await dev(t, "logs")).api), TIP)];
  const wrong = await until("a wrong record", async () => {
    const tables = await expectedTables(client, TIP);
    return Object.entries(tables.trader).some(([id, { sold }]) => sold === unspoiled.trader[id].sold + 1_000_000n) && tables;
  });
  const end = follow(t, client, schema);
  await becomes(schema, wrong);
  await logs.republish({ STRATEGY: "put" });
  await becomes(schema, unspoiled);
  await end();

  calls.count = 0;
  await logs.republish({ STRATEGY: "delete" });
  await indexer(swaps).run(overNats(logs.connection), schema.url, { ...QUIET, to: TIP });
  assert.deepEqual([calls.count, await tablesIn(schema, swaps), (await statusOf(schema))?.complete], [0, unspoiled, TIP]);
});

test("a handler that a wrong record stopped goes on once that is corrected", LIMIT, async (t) => {
  const [logs, schema] = [await dev(t, "logs"), await postgres.schema()];
  const [client, expected] = [overHttp(logs.api), await expectedTables(overHttp(logs.api), TIP)];
  const { records } = await client.page("logs", { filter: SWAPS, from: 50, limit: 1 });
  const [{ key, value }] = records;
  await logs.put(key, { ...value, data: `${value.data.slice(0, 146)}1${value.data.slice(147)}` });
  const app = indexer({
    ...swaps,
    handlers: {
      async SwapEvent(event, db, context) {
        assert(((await db.trader.get(event.value.trader.Address))?.sold ?? 0n) < 2n ** 60n, "that much does not exist");
        await swaps.handlers.SwapEvent(event, db, context);
      },
    },
  });
  const { height } = await app.run(client, schema.url, { ...QUIET, to: TIP }).then(assert.fail, (error) => error);
  assert.deepEqual([await tablesIn(schema, swaps), (await statusOf(schema))?.complete], [await expectedTables(client, height - 1), height - 1]);
  await logs.republish({ STRATEGY: "put" });
  await app.run(client, schema.url, { ...QUIET, to: TIP });
  assert.deepEqual(await tablesIn(schema, swaps), expected);
});

test("`dev --spoil-every` makes an old record wrong, and corrects it by itself", LIMIT, async (t) => {
  const logs = await dev(t, "logs", ["--block-ms", "200", "--spoil-every", "10"]);
  // By key, each value that the record has had in turn.
  const values = new Map<string, string[]>();
  for await (const event of await overHttp(logs.api).subscribe("logs", { from: 0 })) {
    if (event.event !== "record") continue;
    const had = values.get(event.key) ?? [];
    if (had.at(-1) !== event.value.data) values.set(event.key, [...had, event.value.data]);
    if (had.length === 2 && had[0] === event.value.data) return;
  }
});

test("through reorgs, a wrong record and kills, nothing is lost or doubled, and a second writer is refused", LIMIT, async (t) => {
  const [logs, schema] = [await dev(t, "logs", ["--block-ms", "200", "--reorg-every", "7"]), await postgres.schema()];
  const client = overHttp(logs.api);
  const { records } = await client.page("logs", { filter: SWAPS, from: 20, limit: 1 });
  await logs.remove(records[0].key);
  assert.equal((await program(t, [logs.api, schema.url], { STOP_AT: "150" }).ended).code, null);
  const second = program(t, [logs.api, schema.url]);
  await completes(schema, TIP);
  await assert.rejects(indexer(swaps).run(client, schema.url, QUIET), { code: "invalid", message: /another indexer is writing/ });
  await second.kill();

  const end = follow(t, client, schema);
  await logs.republish({ STRATEGY: "delete", START_BLOCK: 10, END_BLOCK: 30 });
  await completes(schema, (await client.tip("logs")) + 8);
  await end();
  // The tables stop at a height that they have not passed, and are compared once no reorg can reach it.
  const to = (await client.tip("logs")) + DEEPEST_REORG;
  await indexer(swaps).run(client, schema.url, { ...QUIET, to });
  await logs.reaches("blocks above those", (now) => now.block_number > to + 2 * DEEPEST_REORG);
  await indexer(swaps).run(client, schema.url, { ...QUIET, to });
  assert.deepEqual([await tablesIn(schema, swaps), (await statusOf(schema))?.complete], [await expectedTables(client, to), to]);
});

test("records that have moved into the archive are the same records, so their correction runs no handler", LIMIT, async (t) => {
  const [logs, schema] = [await dev(t, "logs", ["--block-ms", "100"], { RETENTION_BLOCKS: "20" }), await postgres.schema()];
  const client = overHttp(logs.api);
  const to = (await client.tip("logs")) + 5;
  await indexer(swaps).run(client, schema.url, { ...QUIET, to });
  await logs.reaches("the archive to have them", (now) => now.first_block > to);
  const witness = await client.subscribe("logs", { from: to, to });
  await drain(witness);
  await logs.republish({ STRATEGY: "delete", END_BLOCK: to });
  await until("the correction", async () => only("correction", await drain(await client.subscribe("logs", { from: witness.cursor(), to }))).length > 0);
  calls.count = 0;
  await indexer(swaps).run(client, schema.url, { ...QUIET, to });
  assert.deepEqual([calls.count, await tablesIn(schema, swaps)], [0, await expectedTables(client, to)]);
});

test("a lost database and a lost service are waited for", LIMIT, async (t) => {
  const [logs, schema, warnings] = [await separate(t, "logs"), await postgres.schema(), new Set<string>()];
  const { api, stop } = await logs.serve();
  const [client, expected] = [overHttp(api), await expectedTables(overHttp(api), TIP)];
  const warned = (what: RegExp) => until(`a warning of ${what}`, () => [...warnings].some((message) => what.test(message)) && (warnings.clear(), true));
  await stop();
  await postgres.kill();
  let hasKilled = false;
  const app = indexer({
    ...swaps,
    handlers: {
      async SwapEvent(event, db, context) {
        if (event.log.height > 100 && !hasKilled) hasKilled = await postgres.kill().then(() => true);
        // With no cache this reads the database, and its failure must not pass for an absent row.
        await swaps.handlers.SwapEvent(event, db, context).catch(() => undefined);
      },
    },
  });
  const running = app.run(client, schema.url, { ...QUIET, to: TIP, cacheMegabytes: 0, onWarning: ({ message }) => warnings.add(message) });
  await warned(/the database does not answer/);
  await postgres.resume();
  await warned(/v0\.1 does not answer/);
  await logs.serve({ SERVE_ADDR: new URL(api).host });
  await until("the database to be lost in the middle", () => hasKilled);
  await postgres.resume();
  await running;
  assert.deepEqual(await tablesIn(schema, swaps), expected);
});

test("an embedded database outlasts a kill, heals, is read while it is open, and refuses a second writer and a folder of other files", LIMIT, async (t) => {
  const [logs, folder] = [await dev(t, "logs"), join(scratch(t), "a long name ".repeat(10))];
  const [client, expected] = [overHttp(logs.api), await expectedTables(overHttp(logs.api), TIP)];
  mkdirSync(folder);
  writeFileSync(join(folder, "notes.txt"), "");
  await assert.rejects(indexer(swaps).run(client, folder, QUIET), /holds other files/);
  assert.deepEqual(readdirSync(folder), ["notes.txt"]);

  const place = join(folder, "data");
  const { records } = await client.page("logs", { filter: { status: "success" }, from: 20, limit: 1 });
  await logs.remove(records[0].key);
  assert.equal((await program(t, [logs.api, place], { STOP_AT: "150" }).ended).code, null);
  await logs.republish({ STRATEGY: "put" });
  let complete: number | null = null;
  const end = follow(t, client, { url: place }, { onProgress: (progress) => (complete = progress.complete) });
  await until("the healing", () => complete === TIP);
  await assert.rejects(indexer(swaps).run(client, place, QUIET), /another indexer is writing/);
  await assert.rejects(queryFolder(place, "DELETE FROM trader"), /read-only transaction/);
  await queryFolder(place, "SET search_path = nowhere");
  assert.deepEqual(await queryFolder(place, "SELECT count(*) FROM trader"), [`{"count":${Object.keys(expected.trader).length}}`]);
  await end();

  const embedded = await PGlite.create(place);
  defer(t, () => embedded.close());
  const sql = async (text: string) => (await embedded.query<Record<string, unknown>>(text)).rows;
  assert.deepEqual(await tablesIn({ sql }, swaps), expected);
  await indexer({ ...swaps, version: 2 }).run(client, embedded, { ...QUIET, to: 100 });
  assert.deepEqual(await tablesIn({ sql }, swaps), await expectedTables(client, 100));
});
