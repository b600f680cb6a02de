// One seed of the property test: random changes of the chain and random kills, and after each a comparison with a fresh run.

import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import pg from "pg";
import { HandlerError, indexer } from "../../../src/entities/index.ts";
import { MARKET, POISON, definitionOf, freshRun, market, randomRecord, tablesIn } from "./market.ts";
import { Model } from "./model.ts";
import type { ModelRecord } from "./model.ts";
import { statusOf } from "./postgres.ts";
import type { Schema } from "./postgres.ts";

const ROUNDS = 12;

class Killed extends Error {}

const poison = market.log(MARKET, "Deposit", 0, POISON);
const isPoison = ({ value }: ModelRecord): boolean => value.data === poison.value.data;

/** The Lehmer generator. */
function randomOf(seed: number): (limit: number) => number {
  let state = 1 + ((seed * 7919) % 2_147_483_646);
  return (limit) => (state = (state * 48_271) % 2_147_483_647) % limit;
}

function cure(model: Model): void {
  for (const [height, records] of model.blocks.entries()) {
    if (records.some(isPoison)) model.put(height, ...records.filter((record) => !isPoison(record)));
  }
}

function changesOf(model: Model, below: (limit: number) => number): Record<string, () => void> {
  const block = () => Array.from({ length: below(5) }, () => randomRecord(below));
  const grow = (count: number): void => {
    for (let left = count; left > 0; left--) model.add(...block());
  };
  const anyHeight = (): number => 1 + below(model.tip);
  const fork = (reason?: string): void => {
    const depth = 1 + below(Math.min(model.tip - 1, below(4) === 0 ? 30 : 4));
    model.cut(model.tip + 1 - depth, reason);
    grow(1 + below(depth + 2));
  };
  return {
    "new blocks": () => grow(1 + below(15)),
    "a put of a whole block": () => model.put(anyHeight(), ...block()),
    "a put of one record": () => {
      const height = anyHeight();
      model.put(height, ...model.blocks[height].toSpliced(below(3), below(2), randomRecord(below)));
    },
    "a put that brings many records": () => model.put(anyHeight(), ...Array.from({ length: 8 }, block).flat()),
    "an old record that makes a handler throw": () => model.put(anyHeight(), ...block(), poison),
    "a new record that makes a handler throw": () => model.add(...block(), poison),
    "the correction of such records": () => cure(model),
    "a delete": () => {
      const from = anyHeight();
      const to = from + below(model.tip + 1 - from);
      model.correct(from, to, "republish");
      for (let height = from; height <= to; height++) if (below(6) === 0) model.put(height, ...block());
    },
    "a reorg": () => fork(),
    "a lost bucket": () => model.correct(0, model.tip, "the bucket has lost data"),
    "a lost bucket that is filled from another history": () => {
      model.correct(0, model.tip, "the bucket has lost data");
      fork("the bucket has lost data");
    },
  };
}

/** Returns the names of what happened. */
export async function checkSeed(seed: number, schema: Schema): Promise<string[]> {
  const [below, model, story] = [randomOf(seed), new Model(), [] as string[]];
  const changes = Object.entries(changesOf(model, below));
  /** Each state of the chain since the tables were last held to it. */
  let versions: ModelRecord[][][] = [];
  const change = (): void => {
    const [name, make] = changes[below(changes.length)];
    story.push(name);
    versions.push([...model.blocks]);
    make();
  };
  // The outside never gives the same answer twice.
  let asked = 0;
  const definition = definitionOf(() => ++asked / 4);
  const tuning = { spanWeight: 2 + below(10), cacheMegabytes: [0, 0.002, 1][below(3)], onProgress: () => undefined, onWarning: () => undefined };
  const patience = 1 + below(6);
  model.saysProgress = () => below(patience) === 0;
  for (let count = 0; count < 30; count++) model.add(randomRecord(below), randomRecord(below));

  const connection = new pg.Client(schema.url);
  await connection.connect();
  /** Runs to the tip. It may be killed before or after any statement, and the chain may change under it. */
  const run = async (): Promise<boolean> => {
    const [stop, to] = [new AbortController(), model.tip];
    let [untilKill, untilChange, isDisturbed] = [below(2) === 0 ? below(150) : -1, below(3) === 0 ? below(100) : -1, false];
    const step = (): void => {
      if (untilChange-- === 0) {
        change();
        isDisturbed = true;
        // The run would wait for ever for heights that a reorg has taken away.
        while (model.tip < to) model.add();
      }
      if (untilKill-- === 0) stop.abort();
      if (stop.signal.aborted) throw new Killed();
    };
    let last: Promise<unknown> = Promise.resolve();
    const query = (sql: string, values?: unknown[]) => {
      const result = last.then(step).then(() => connection.query(sql, values)).finally(step);
      last = result.catch(() => undefined);
      return result;
    };
    const transaction = async (work: (queries: { query: typeof query }) => Promise<void>) => {
      await query("BEGIN");
      await work({ query });
      await query("COMMIT");
    };
    const running = indexer(definition).run(model.client, { query, transaction }, { ...tuning, to, signal: stop.signal });
    const failure = await running.catch((error: unknown) => (error instanceof HandlerError ? error : Promise.reject(error)));
    await last;
    await connection.query("ROLLBACK");
    if (stop.signal.aborted) story.push("a kill");
    if (failure) {
      story.push("a handler's failure");
      assert(isDisturbed || model.blocks[failure.height]?.some(isPoison), `it failed at ${failure.height}, which was corrected before it started`);
      versions.push([...model.blocks]);
      cure(model);
    }
    return !stop.signal.aborted && !isDisturbed && !failure;
  };

  const freshRunOf = async (blocks: ModelRecord[][]) => {
    const prices = new Map((await schema.sql(`SELECT key, answer FROM fuelcast_${schema.name}.answers`)).map(({ key, answer }) => [key, Number(answer)]));
    return freshRun(definition, blocks, (hour) => prices.get(`price ${hour}`) ?? NaN);
  };
  /** Wherever a run is cut off, tables that do not say that they are healing are those of some state of the chain, at their height. */
  const checkInterrupted = async (): Promise<void> => {
    const status = await statusOf(schema);
    if (!status || status.is_healing) return;
    const [tables, count] = [await tablesIn(schema, definition), Number(status.complete ?? -1) + 1];
    for (const blocks of [model.blocks, ...versions].map((version) => version.slice(0, count))) {
      if (!blocks.flat().some(isPoison) && isDeepStrictEqual(tables, await freshRunOf(blocks))) return;
    }
    assert.fail(`the tables say that they are complete up to ${count - 1}, and are those of no state of the chain`);
  };

  try {
    for (let round = 0; round < ROUNDS; round++) {
      for (let count = round === 0 ? 0 : 1 + below(3); count > 0; count--) change();
      if (round > 0 && below(15) === 0) {
        definition.version = round;
        story.push("a rebuild");
      }
      while (!(await run())) {
        await checkInterrupted();
        if (below(3) === 0) change();
      }
      const expected = await freshRunOf(model.blocks);
      versions = [];
      const { error, ...status } = (await statusOf(schema)) ?? {};
      // No correction comes for a block that failed and so was never taken. Its error stays until the chain has that height again.
      assert(error === null || String(error).includes(`at height ${model.tip + 1},`), String(error));
      assert.deepEqual([status, await tablesIn(schema, definition)], [{ complete: model.tip, is_healing: false, is_rebuilding: false }, expected]);
    }
  } catch (cause) {
    throw new Error(`seed ${seed} fails after: ${story.join(", ")}`, { cause });
  } finally {
    await connection.end();
  }
  return story;
}
