import assert from "node:assert/strict";
import { test } from "node:test";
import { subscribe } from "../src/index.ts";
import { TIP, dev, fatten } from "./support/deployment.ts";
import { assertSame, clientsOf, drain, only, read, survivors } from "./support/events.ts";
import { LIMIT } from "./support/processes.ts";

const ALL = { from: 0, to: TIP };
const ranges = (events) => only("correction", events).map(({ from, to }) => [from, to]);

/** Goes on from one cursor in both clients, which must give the same events and end at the same cursor. */
async function resumeInBoth(outputs, from) {
  const ours = await read(outputs.connection, "outputs", { from, to: TIP });
  const theirs = await outputs.tailFrom(from, "--to", TIP);
  assertSame(ours.events, theirs.events);
  // An idle publisher may commit between the two.
  const place = (cursor) => ({ ...cursor, seen: { ...cursor.seen, serial: 0, sequence: 0 } });
  assert.deepEqual(place(ours.cursor), place(theirs.cursor));
  return ours;
}

/** Leaves a wrong, a missing and a stray record, and returns their heights. */
async function damage(outputs, records) {
  const [wrong, missing, beside] = [20, 90, 160].map((from) => records.find(({ value }) => value.height >= from));
  await outputs.put(wrong.key, { ...wrong.value, amount: "1" });
  await outputs.remove(missing.key);
  await outputs.put(beside.key.replace(/\.\d+\./, ".99."), beside.value);
  return [wrong, missing, beside].map(({ value }) => value.height);
}

test("put corrects only the blocks that it changed, and its bucket is still read in order", LIMIT, async (t) => {
  const outputs = await dev(t, "outputs");
  const truth = await outputs.tail("--to", TIP);
  const heights = await damage(outputs, only("record", truth));
  const before = await outputs.tailFrom(null, "--to", TIP);
  assertSame((await read(outputs.connection, "outputs", ALL)).events, before.events);

  await outputs.republish({ STRATEGY: "put", REASON: "three faults" });
  assert((await outputs.state()).runs.length > 1);
  assertSame((await read(outputs.connection, "outputs", ALL)).events, truth);
  const after = await resumeInBoth(outputs, before.cursor);
  assert.deepEqual(
    only("correction", after.events),
    heights.map((height) => ({ event: "correction", from: height, to: height, reason: "republish: three faults" })),
  );
  assert.deepEqual(survivors([...before.events, ...after.events]), only("record", truth));

  // Corrections that are owed, and a replay that is under way, are part of the cursor.
  for (const count of [1, 4]) {
    let left = count;
    const begun = await read(outputs.connection, "outputs", { from: before.cursor, to: TIP }, () => --left === 0);
    assertSame([...begun.events, ...(await resumeInBoth(outputs, begun.cursor)).events], after.events);
  }

  await outputs.republish({ STRATEGY: "put" });
  assert.deepEqual((await resumeInBoth(outputs, after.cursor)).events, []);
});

test("delete corrects what was delivered of its range, a half block included", LIMIT, async (t) => {
  const outputs = await dev(t, "outputs");
  const truth = only("record", await outputs.tail("--to", TIP));
  const middle = truth.find(({ value }, at) => value.height >= 120 && truth[at + 1].value.height === value.height);
  const before = await read(outputs.connection, "outputs", ALL, ({ key }) => key === middle.key);

  await outputs.republish({ START_BLOCK: 30, END_BLOCK: 40 });
  const spared = await resumeInBoth(outputs, before.cursor);
  assert.deepEqual(ranges(spared.events), [[30, 40]]);
  assert.deepEqual(survivors([...before.events, ...spared.events]), truth);

  await outputs.republish({ START_BLOCK: 100 });
  const hit = await resumeInBoth(outputs, before.cursor);
  assert.deepEqual(ranges(hit.events), [
    [30, 40],
    [100, middle.value.height],
  ]);
  assert.deepEqual(survivors([...before.events, ...hit.events]), truth);
});

test("with `rewind`, a correction reaches the last height that was delivered, over either way in", LIMIT, async (t) => {
  const outputs = await dev(t, "outputs");
  const truth = only("record", await outputs.tail("--from", 140, "--to", 170));
  const middle = truth.find(({ value }, at) => value.height >= 160 && truth[at + 1].value.height === value.height);
  const { cursor: from } = await read(outputs.connection, "outputs", { from: 140 }, ({ key }) => key === middle.key);
  for (const height of [155, 150]) await outputs.republish({ START_BLOCK: height, END_BLOCK: height });
  for (const client of clientsOf(outputs)) {
    const subscription = await client.subscribe("outputs", { from, to: 170, rewind: true });
    const events = await drain(subscription);
    assert.deepEqual(ranges(events), [[150, middle.value.height]]);
    assert.deepEqual(only("record", events), truth.filter(({ value }) => value.height >= 150));
    assert.equal(subscription.cursor().start, 140);
  }
});

test("a record that arrives behind the cursor with no changelog entry is surfaced", LIMIT, async (t) => {
  const outputs = await dev(t, "outputs");
  const before = await read(outputs.connection, "outputs", ALL);
  const { key, value } = only("record", before.events)[50];
  await outputs.put(key, { ...value, amount: "1" });
  const { events } = await resumeInBoth(outputs, before.cursor);
  assert.deepEqual(events[0], {
    event: "correction",
    from: value.height,
    to: value.height,
    reason: "a record was written with no changelog entry",
  });
  assert.equal(events.find((event) => event.key === key).value.amount, "1");
});

test("a slow consumer is sent only a few megabytes ahead, and is right although a job ran under its read", LIMIT, async (t) => {
  const blocks = await dev(t, "blocks");
  const truth = only("record", await blocks.tail("--to", TIP));
  await fatten(blocks, 50, 79);
  const events = [];
  for await (const event of await subscribe(blocks.connection, "blocks", ALL)) {
    if (events.push(event) === 1) await blocks.republish({});
  }
  const [[from, to], ...others] = ranges(events);
  assert(from === 0 && to >= 50 && to < 70 && others.length === 0, String(ranges(events)));
  assert.deepEqual(survivors(events), truth);
});

test("live through reorgs and restarts, a consumer ends with the chain's true records", LIMIT, async (t) => {
  const { connection, tail, state } = await dev(t, "outputs", ["--block-ms", "100", "--reorg-every", "5"]);
  const events = [];
  let from = "tip";
  // Each loop is longer than the last, since only one that has caught up meets a fork.
  for (let length = 25; only("correction", events).length < 4; length += 25) {
    let left = length;
    const step = await read(connection, "outputs", { from }, () => --left === 0);
    events.push(...step.events);
    from = step.cursor;
  }
  assert(only("correction", events).every(({ reason }) => reason.startsWith("reorg")));

  // No fork of this chain is deeper than two blocks.
  const final = (await state()).block_number;
  const rest = await read(connection, "outputs", { from }, ({ height }) => height > final + 5);
  const records = survivors([...events, ...rest.events]).filter(({ value }) => value.height <= final);
  assert(records.length > 0);
  assert.deepEqual(records, only("record", await tail("--from", from.start, "--to", final)));
});
