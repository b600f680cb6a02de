// The promise: after any corrections and kills, the tables equal those of a fresh run.
//
// ENTITIES_SEEDS and ENTITIES_FIRST_SEED choose other seeds.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Workspace } from "../../src/entities/handlers/workspace.ts";
import type { Statement } from "../../src/entities/sql/statement.ts";
import { Journal } from "../../src/entities/sql/journal.ts";
import { LIMIT } from "../support/processes.ts";
import { Postgres } from "./support/postgres.ts";
import { checkSeed } from "./support/property.ts";

const [FIRST, COUNT] = [Number(process.env.ENTITIES_FIRST_SEED ?? 1), Number(process.env.ENTITIES_SEEDS ?? 6)];
const postgres = await Postgres.start();
after(() => postgres.stop());

async function checkSeeds(first: number, count: number): Promise<Set<string>> {
  const happened = new Set<string>();
  for (let seed = first; seed < first + count; seed++) for (const name of await checkSeed(seed, await postgres.schema())) happened.add(name);
  return happened;
}

test("the tables equal a fresh run after puts, deletes, reorgs, lost buckets, rebuilds and kills", { timeout: COUNT * LIMIT.timeout }, async () => {
  const happened = await checkSeeds(FIRST, COUNT);
  for (const name of ["a put of one record", "a delete", "a reorg", "a lost bucket", "a kill", "a handler's failure"]) assert(happened.has(name), name);
});

const [{ close }, { passOn }] = [Workspace.prototype, Journal.prototype];

/** Ways to break the tracking of dependencies. Each replaces one method. */
const BREAKS = {
  "a row that is only read is not noted": [Workspace, "close", function (this: Workspace) {
    return new Map([...close.call(this)].filter(([, { before, after }]) => before !== after));
  }],
  "a row that is written counts as not read": [Workspace, "close", function (this: Workspace) {
    return new Map([...close.call(this)].map(([key, { before, after }]) => [key, { before: before === after ? before : undefined, after }]));
  }],
  "a change is not carried to the spans that read it": [Journal, "passOn", function (this: Journal, statement: Statement, height: number, rows: Map<string, string | null>) {
    passOn.call(this, statement, height, new Map([...rows].slice(1)));
  }],
} as const;

for (const [name, [{ prototype }, method, broken]] of Object.entries(BREAKS)) {
  test(`that test fails if ${name}`, LIMIT, async (t) => {
    t.mock.method(prototype, method, broken);
    await assert.rejects(checkSeeds(1, 6), ({ cause }: Error) => cause instanceof assert.AssertionError);
  });
}
