import assert from "node:assert/strict";
import { test } from "node:test";
import { subscribe } from "../src/index.ts";
import { TIP, dev, fatten, separate } from "./support/deployment.ts";
import { assertSame, drain, only, read } from "./support/events.ts";
import { LIMIT } from "./support/processes.ts";

test("a start at the first block slides, and any other position that expires is an error", LIMIT, async (t) => {
  const { connection, expireBelow, fuelcast, tail, tailFrom } = await separate(t, "blocks");
  const { cursor } = await read(connection, "blocks", { from: 0, to: 10 });
  const open = (options) => subscribe(connection, "blocks", options);
  const [untouched, begun] = [await open({ from: "first", to: TIP }), await open({ from: "first", to: TIP })];
  const [fixed, overtaken] = [await open({ from: 11, to: TIP }), await open({ from: "first", to: 11 })];
  await drain(begun, ({ key }) => key === "11");
  await expireBelow(150);

  assertSame(await drain(untouched), await tail("--from", 150, "--to", TIP));
  const message = "fuel_blocks_0_1 has no block 11: its lowest height is 150";
  for (const behind of [begun, fixed, overtaken, await open({ from: cursor })]) {
    await assert.rejects(drain(behind), { code: "below_first_block", message: /its lowest height is 150$/, firstBlock: 150 });
  }
  assert((await fuelcast("tail", "blocks", "--from", 11)).stderr.includes(message));

  // A read that has reached its end needs none of what has expired.
  assert.deepEqual(await drain(await open({ from: cursor, to: 10 })), []);
  assert.deepEqual((await tailFrom(cursor, "--to", 10)).events, []);
});

test("blocks that expire under a read end it, and leave no gap", LIMIT, async (t) => {
  const blocks = await separate(t, "blocks");
  await blocks.stopPublisher();
  await fatten(blocks, 50, 79);
  const events = [];
  const subscription = await subscribe(blocks.connection, "blocks", { from: "first", to: TIP });
  await assert.rejects(
    drain(subscription, async (event) => {
      if (events.push(event) === 1) await blocks.expireBelow(150);
    }),
    { code: "below_first_block", message: /no block \d+: its lowest height is 150/ },
  );
  const keys = only("record", events).map(({ key }) => Number(key));
  const { next, partial } = subscription.cursor();
  assert.deepEqual(keys, [...Array(next).keys(), ...partial.map(Number)]);
});

test("heights that have expired get no correction", LIMIT, async (t) => {
  const blocks = await separate(t, "blocks");
  const { cursor } = await read(blocks.connection, "blocks", { from: 0, to: TIP });
  await blocks.republish({ START_BLOCK: 140, END_BLOCK: 155 });
  await blocks.expireBelow(150);
  await blocks.put("5", { height: 5 });

  const warnings = [];
  const onWarning = ({ code, message }) => warnings.push(`${code}: ${message}`);
  const { events } = await read(blocks.connection, "blocks", { from: cursor, to: TIP, onWarning });
  assert.match(warnings.join("\n"), /^missed_correction: a job or a new filter has changed .*140.*149,.*$/);
  assert.deepEqual(only("correction", events), [{ event: "correction", from: 150, to: 155, reason: "republish" }]);
  assertSame(events, (await blocks.tailFrom(cursor, "--to", TIP)).events);
});

test("a live subscription is undisturbed while old blocks expire", LIMIT, async (t) => {
  const blocks = await dev(t, "blocks", ["--block-ms", "200"], { RETENTION_BLOCKS: "50" });
  const before = await blocks.state();
  // With the archive that `dev` has, this window is cut back every 20 blocks.
  const to = before.block_number + 50;
  const { events, cursor } = await read(blocks.connection, "blocks", { from: "first", to });
  assert.deepEqual(
    events.filter(({ event }) => event !== "progress").map(({ key }) => Number(key)),
    [...Array(to + 1).keys()].slice(cursor.start),
  );
  assert((await blocks.state()).first_block > cursor.start);
});
