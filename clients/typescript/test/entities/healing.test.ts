// What a healing costs and what readers see meanwhile, with corrections that the tests choose.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import type { TestContext } from "node:test";
import { setTimeout } from "node:timers/promises";
import { HandlerError, indexer } from "../../src/entities/index.ts";
import type { Definition, Progress, RunOptions } from "../../src/entities/index.ts";
import { EntityTable } from "../../src/entities/sql/entity-table.ts";
import { LIMIT, defer, until } from "../support/processes.ts";
import { tablesIn } from "./support/market.ts";
import { Model, contractOf, id } from "./support/model.ts";
import { Postgres, completes, statusOf } from "./support/postgres.ts";

const postgres = await Postgres.start();
after(() => postgres.stop());

const BANK = id(1);
const bank = contractOf({ Paid: ["user", "amount"], Opened: ["branch_id"] });
const paid = (user: number, amount: number, contract = BANK) => bank.log(contract, "Paid", user, amount);

/** Sums each user's payments, with one block in each span. `calls` has the height of each call, and `before` runs first in each. */
async function bankOf(t: TestContext, ...blocks: Parameters<Model["add"]>[]) {
  const [model, schema, calls] = [new Model(), await postgres.schema(), [] as number[]];
  for (const block of blocks) model.add(...block);
  const hooks: { before?: (height: number, amount: string) => unknown } = {};
  const definition: Definition = {
    contracts: [{ id: BANK, abi: bank.abi }],
    templates: { branch: bank.abi },
    entities: { user: { total: "bigint" } },
    handlers: {
      async Paid({ value, log }, db) {
        calls.push(log.height);
        await hooks.before?.(log.height, value.amount);
        db.user.set(value.user, { total: ((await db.user.get(value.user))?.total ?? 0n) + BigInt(value.amount) });
      },
      Opened: ({ value }, _, { follow }) => follow("branch", value.branch_id),
    },
  };
  const run = (options: RunOptions = { to: model.tip }, changes: Partial<Definition> = {}) =>
    indexer({ ...definition, ...changes }).run(model.client, schema.url, { spanWeight: 1, onProgress: () => undefined, ...options });
  const follow = (options: RunOptions = {}, changes: Partial<Definition> = {}) => {
    const stop = new AbortController();
    const running = run({ ...options, signal: stop.signal }, changes);
    defer(t, () => (stop.abort(), running));
  };
  const totals = async () => Object.fromEntries(Object.entries((await tablesIn(schema, definition)).user).map(([user, row]) => [user, Number(row.total)]));
  /** A row's version changes with every write of it. */
  const versions = () => schema.sql('SELECT id, xmin::text FROM "user" ORDER BY id');
  return { model, schema, calls, hooks, run, follow, totals, versions };
}

test("a correction that brings the same records runs no handler and changes no row", LIMIT, async (t) => {
  const { model, schema, calls, run, versions } = await bankOf(t, [paid(1, 5)], [], [paid(2, 7), paid(1, 1)], [paid(1, 2)]);
  await run();
  const before = await versions();
  calls.length = 0;
  model.correct(1, 3, "republish");
  await run();
  model.correct(0, model.tip, "the bucket has lost data");
  await run();
  assert.deepEqual([calls, await versions(), (await statusOf(schema))?.complete], [[], before, 4]);
});

test("only what depends on a change is run again, and a change that comes to nothing stops spreading", LIMIT, async (t) => {
  const { model, calls, run, totals, versions } = await bankOf(t, [paid(1, 5)], [paid(2, 5)], [paid(1, 5)], [paid(2, 5)], [paid(1, 5)]);
  await run();
  calls.length = 0;
  const [, second] = await versions();
  model.put(1, paid(1, 6));
  await run();
  assert.deepEqual([calls.splice(0), await totals(), (await versions())[1]], [[1, 3, 5], { 1: 16, 2: 10 }, second]);

  const before = await versions();
  model.put(1, paid(1, 4));
  model.put(3, paid(1, 7));
  await run();
  assert.deepEqual([calls, await versions()], [[1, 3], before]);
});

test("during a healing the tables take new blocks, say that they are healing, and show nothing of it until the end", LIMIT, async (t) => {
  const { model, schema, hooks, follow, totals } = await bankOf(t, [paid(1, 1)], [paid(2, 1)], ...Array.from({ length: 12 }, () => [paid(2, 1), paid(3, 1)]));
  const states = new Set<Progress["state"]>();
  follow({ onProgress: ({ state }) => states.add(state) });
  await completes(schema, 14);

  // The records are withdrawn for a while, as by a `delete` job.
  model.withdrawn.add(2);
  model.put(2, paid(2, 100), paid(4, 1));
  model.add(paid(1, 1));
  await until("a new block while the correction waits", async () => (await totals())[1] === 2 && states.has("waiting"));
  assert.deepEqual(await statusOf(schema), { complete: 1, is_healing: true, is_rebuilding: false, error: null });

  const seen: unknown[] = [];
  hooks.before = async (height) => {
    if (height === 3 && model.tip === 15) model.add(paid(2, 1000));
    if (height === 14) seen.push([await totals(), (await statusOf(schema))?.complete]);
  };
  model.withdrawn.clear();
  model.wake();
  await completes(schema, 16);
  assert.deepEqual(seen.at(-1), [{ 1: 2, 2: 1013, 3: 12 }, 1]);
  assert.deepEqual(await totals(), { 1: 2, 2: 1112, 3: 12, 4: 1 });
});

test("a run to a height that the tables have passed heals up to there, also if a later block is corrected too", LIMIT, async (t) => {
  const { model, schema, run, totals } = await bankOf(t, ...[1, 2, 3, 4, 5, 6].map((user) => [paid(user, 1)]));
  await run();
  for (const height of [1, 4]) model.put(height, paid(height, 2));
  await run({ to: 2 });
  assert.deepEqual([await totals(), (await statusOf(schema))?.complete], [{ 1: 2, 2: 1, 3: 1, 4: 2, 5: 1, 6: 1 }, 6]);
});

test("a reorg to a shorter chain takes its blocks out at once", LIMIT, async (t) => {
  const { model, schema, follow, totals } = await bankOf(t, [paid(1, 1)], [paid(1, 2)], [paid(2, 4)]);
  follow();
  await completes(schema, 3);
  model.cut(2);
  await until("the tables to go back", async () => (await statusOf(schema))?.complete === 1 && !(await statusOf(schema))?.is_healing);
  assert.deepEqual(await totals(), { 1: 1 });
});

test("a handler that throws stops the run before its block, and a start heals before it tries that block again", LIMIT, async (t) => {
  const { model, schema, calls, hooks, run, totals } = await bankOf(t, [paid(1, 666)], [paid(2, 1)], [paid(3, 1), paid(1, 1)], [paid(2, 1)]);
  const options = { to: 4, spanWeight: 100 };
  model.saysProgress = () => false;
  hooks.before = (height) => assert(height !== 3 || calls.at(-2) !== 3, "too much");
  const error = await run(options).then(assert.fail, (error) => error);
  assert(error instanceof HandlerError);
  assert.deepEqual([error.handler, error.height, error.event.value], ["Paid", 3, { user: "1", amount: "1" }]);
  assert.match(String(error.stack), /Paid failed at height 3, in transaction 0x.*too much\nIt was given \{ user: '1'.*healing\.test\.ts/s);
  assert.deepEqual(await totals(), { 1: 666, 2: 1 });
  assert.deepEqual(await statusOf(schema), { complete: 2, is_healing: false, is_rebuilding: false, error: error.message });

  model.put(1, paid(1, 6));
  const seen: unknown[] = [];
  hooks.before = async (height) => height === 3 && seen.push((await totals())[1]);
  await run(options);
  assert.deepEqual([seen, await totals(), (await statusOf(schema))?.error], [[6, 6], { 1: 7, 2: 2, 3: 1 }, null]);
});

test("a failure has the height of its block, whatever a wrong record says", LIMIT, async (t) => {
  const { model, hooks, run, totals } = await bankOf(t, [paid(1, 1)], [paid(1, 666)]);
  model.blocks[2][0].value.height = 900;
  hooks.before = (_, amount) => assert.notEqual(amount, "666");
  await assert.rejects(run({ to: 2, spanWeight: 100 }), { name: "HandlerError", height: 2 });
  assert.deepEqual(await totals(), { 1: 1 });
});

test("a handler that throws during a healing leaves the tables as they were, until its record is corrected", LIMIT, async (t) => {
  const { model, schema, hooks, run, totals } = await bankOf(t, [paid(1, 1)], [paid(1, 2)], [paid(1, 4)]);
  hooks.before = (_, amount) => assert.notEqual(amount, "666");
  await run();
  model.put(1, paid(1, 8));
  model.put(2, paid(1, 666));
  for (const attempt of [1, 2]) await assert.rejects(run(), { name: "HandlerError", height: 2 }, `attempt ${attempt}`);
  assert.deepEqual([await totals(), (await statusOf(schema))?.complete], [{ 1: 7 }, 0]);
  model.put(2, paid(1, 16));
  await run();
  assert.deepEqual([await totals(), (await statusOf(schema))?.error], [{ 1: 28 }, null]);
});

test("a contract is followed from its block on, and dropped when the event that named it is corrected away", LIMIT, async (t) => {
  const opened = (branch: number) => bank.log(BANK, "Opened", branch);
  const [one, other] = [id(7), id(8)];
  const { model, run, totals } = await bankOf(t, [paid(7, 1, one)], [paid(7, 2, one), opened(7)], [paid(7, 4, one), paid(8, 8, other)]);
  await run();
  assert.deepEqual(await totals(), { 7: 6 });
  model.put(2, paid(7, 2, one), opened(8));
  await run();
  assert.deepEqual(await totals(), { 8: 8 });
});

test("changed handlers rebuild the tables beside the old ones, and stored answers outlast that", LIMIT, async (t) => {
  const { model, schema, run, totals } = await bankOf(t, [paid(1, 1)], [paid(2, 2)], [paid(1, 4)]);
  let asked = 0;
  const rate = () => 10 * ++asked;
  const first: Partial<Definition> = { handlers: { Paid: async ({ value }, db, { ask }) => db.user.set(value.user, { total: BigInt(await ask("rate", rate)) }) } };
  await run(undefined, first);
  await schema.sql('CREATE VIEW everyone AS SELECT sum(total)::int AS total FROM "user"');

  const seen: unknown[] = [];
  const second: Partial<Definition> = {
    entities: { user: { total: "bigint", height: "int" }, added: {} },
    handlers: {
      async Paid({ value, log }, db, { ask }) {
        seen.push([await totals(), (await statusOf(schema))?.is_rebuilding]);
        if (value.user === "1") db.user.set(value.user, { total: BigInt(await ask("rate", rate)) + 1n, height: log.height });
        db.added.set(value.user, {});
      },
    },
  };
  await run(undefined, second);
  assert.deepEqual(seen.splice(0), Array(3).fill([{ 1: 10, 2: 10 }, true]));
  assert.deepEqual(await schema.sql('SELECT * FROM "user"'), [{ id: "1", total: "11", height: 3 }]);
  assert.deepEqual([asked, await schema.sql("SELECT * FROM everyone"), (await schema.sql("SELECT * FROM added")).length], [1, [{ total: 11 }], 2]);

  const abi = contractOf({ Paid: ["user", "amount"], Opened: ["branch_id"], Closed: [] }).abi;
  for (const [change, calls] of [[{}, 0], [{ version: 2 }, 3], [{ version: 2, contracts: [{ id: BANK, abi }] }, 3]] as const) {
    await run(undefined, { ...second, ...change });
    assert.equal(seen.splice(0).length, calls);
  }
  // The rebuilt tables heal as the first ones do.
  await run();
  model.put(1, paid(1, 8));
  await run();
  assert.deepEqual(await totals(), { 1: 12, 2: 2 });
  await assert.rejects(schema.sql("SELECT * FROM added"), /does not exist/);
  for (const reset of ['DROP TABLE "user" CASCADE', `DROP SCHEMA ${schema.name} CASCADE; CREATE SCHEMA ${schema.name}`]) {
    await schema.sql(reset);
    await run();
    assert.deepEqual([await totals(), (await statusOf(schema))?.complete], [{ 1: 12, 2: 2 }, 3]);
  }
});

test("small spans are merged, so the journal does not grow by a span for each block", LIMIT, async (t) => {
  const { model, schema, follow, totals } = await bankOf(t);
  follow({ spanWeight: 10 });
  for (let height = 1; height <= 60; height++) {
    model.add(paid(height % 3, 1));
    await completes(schema, height);
  }
  const count = async (table: string) => (await schema.sql(`SELECT FROM fuelcast_${schema.name}.build_1_${table}`)).length;
  await until("spans to be merged", async () => (await count("spans")) <= 40);
  model.put(5, paid(2, 101));
  await until("the healing", async () => (await totals())[2] === 120);
});

test("history is stored in whole spans however slowly it comes, and a subscription that stalls holds nothing back", LIMIT, async (t) => {
  const { model, schema, follow } = await bankOf(t, ...Array.from({ length: 200 }, (_, at) => [paid(at, 1)]));
  model.afterBlock = () => setTimeout(2);
  model.withdrawn.add(106);
  follow({ spanWeight: 10 });
  await completes(schema, 105);
  const [{ spans }] = await schema.sql(`SELECT count(*)::int AS spans FROM fuelcast_${schema.name}.build_1_spans`);
  const [{ commits }] = await schema.sql(`SELECT commits::int FROM fuelcast_${schema.name}.builds`);
  assert(Number(spans) <= 15 && Number(commits) <= 30, `${spans} spans in ${commits} commits`);
});

test("rows that do not fit in memory are read from their table, also after a restart", LIMIT, async (t) => {
  const { model, run, totals } = await bankOf(t);
  const users = (from: number, to: number) => Array.from({ length: to - from }, (_, at) => from + at);
  for (const [from, to] of [[0, 500], [250, 1000], [0, 1500]]) {
    for (let first = from; first < to; first += 50) model.add(...users(first, first + 50).map((user) => paid(user, 1)));
    await run({ to: model.tip, spanWeight: 50, cacheMegabytes: 0.01 });
  }
  assert.deepEqual(await totals(), Object.fromEntries(users(0, 1500).map((user) => [user, 1 + Number(user < 500) + Number(user >= 250 && user < 1000)])));
});

test("rows whose ids are made of events' values are fetched together, and not with a query each", LIMIT, async (t) => {
  const { model, schema, run } = await bankOf(t);
  const handlers: Definition["handlers"] = {
    async Paid({ value, log }, db) {
      const key = `${log.contract_id}/${value.user}`;
      db.user.set(key, { total: ((await db.user.get(key))?.total ?? 0n) + BigInt(value.amount) });
    },
  };
  const { mock } = t.mock.method(EntityTable.prototype, "find");
  for (const users of [200, 300]) {
    for (let first = 0; first < users; first += 100) model.add(...Array.from({ length: 100 }, (_, at) => paid(1e9 + first + at, 1)));
    await run({ to: model.tip, spanWeight: 100 }, { handlers });
  }
  assert.deepEqual(await schema.sql('SELECT total::int, count(*)::int FROM "user" GROUP BY 1 ORDER BY 1'), [{ total: 1, count: 100 }, { total: 2, count: 200 }]);
  assert(mock.callCount() <= 3, `${mock.callCount()} queries`);
});

test("with no start given, a stream that does not start at a genesis block is refused", LIMIT, async (t) => {
  const { model, schema, run, totals } = await bankOf(t, [paid(1, 1)], [paid(1, 2)], [paid(1, 4)]);
  model.first = 2;
  await assert.rejects(run(), { code: "below_first_block", firstBlock: 2, message: /logs starts at block 2.*partial.*from: 2/ });
  assert.equal(await statusOf(schema), undefined);
  await run({ from: "first", to: 3 });
  await run(undefined, { version: 2 });
  assert.deepEqual(await totals(), { 1: 6 });
  await run({ from: 3, to: 3 });
  assert.deepEqual(await totals(), { 1: 4 });

  const other = await bankOf(t, [paid(1, 1)], [paid(1, 2)]);
  other.model.first = 2;
  await other.run(undefined, { contracts: [{ id: BANK, abi: bank.abi, from: 2 }] });
  assert.deepEqual(await other.totals(), { 1: 2 });
});

test("progress has the height, the goal and the time left", LIMIT, async (t) => {
  const { model, hooks, run } = await bankOf(t, ...Array.from({ length: 12 }, () => [paid(1, 1)]));
  const reports: Progress[] = [];
  hooks.before = (height) => height === 5 && until("a report with the time left", () => reports.some(({ secondsLeft }) => secondsLeft));
  await run({ to: model.tip, onProgress: (progress) => reports.push(progress) });
  assert.equal(reports.find(({ secondsLeft }) => secondsLeft)?.state, "catching up");
  assert.deepEqual(reports.at(-1), { state: "live", complete: 12, height: 12, goal: 12, secondsLeft: null });
});
