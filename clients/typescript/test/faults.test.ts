import assert from "node:assert/strict";
import { cpSync, renameSync, rmSync } from "node:fs";
import { test } from "node:test";
import { JetStreamApiError } from "@nats-io/jetstream";
import { subscribe } from "../src/index.ts";
import { READER, TIP, connectTo, fatten, refusalsOf, separate } from "./support/deployment.ts";
import { assertSame, only, read, survivors } from "./support/events.ts";
import { LIMIT, until } from "./support/processes.ts";

const ALL = { from: 0, to: TIP };

test("a read-only user rides out a server restart in the middle of a read", LIMIT, async (t) => {
  const blocks = await separate(t, "blocks");
  await blocks.stopPublisher();
  await fatten(blocks, 50, 59);
  const reader = await connectTo(t, blocks.url, READER);
  const refusals = refusalsOf(reader);

  const [events, warnings] = [[], []];
  const subscription = await subscribe(reader, "blocks", { ...ALL, onWarning: ({ code }) => warnings.push(code) });
  const loop = subscription[Symbol.asyncIterator]();
  events.push((await loop.next()).value);
  let reading;
  await blocks.whileDown(async () => {
    reading = (async () => {
      for await (const event of loop) events.push(event);
    })();
    await until("a warning", () => warnings.includes("unavailable"));
  });
  await reading;
  assertSame(events, await blocks.tail("--to", TIP));
  assert.deepEqual(refusals, []);
});

test("a restored bucket corrects all that was delivered", LIMIT, async (t) => {
  const blocks = await separate(t, "blocks");
  await blocks.whileDown((data) => cpSync(data, `${data}.backup`, { recursive: true }));
  await blocks.republish({ START_BLOCK: 190 });
  const { cursor } = await read(blocks.connection, "blocks", { from: 150, to: TIP });
  await blocks.stopPublisher();
  await blocks.whileDown((data) => {
    rmSync(data, { recursive: true });
    renameSync(`${data}.backup`, data);
  });

  const { events } = await read(blocks.connection, "blocks", { from: cursor, to: TIP });
  assert.deepEqual(events[0], {
    event: "correction",
    from: 150,
    to: TIP,
    reason: "the bucket lost data, or was restored from a backup",
  });
  assertSame(events, (await blocks.tailFrom(cursor, "--to", TIP)).events);
});

test("nothing is handed out of a range while it is being withdrawn", LIMIT, async (t) => {
  const blocks = await separate(t, "blocks");
  await blocks.stopPublisher();
  // A real job is over too soon, so its states are written here. Its old records are still there.
  const state = await blocks.state();
  const range = { from: 100, to: 120 };
  const job = { ...range, id: "job", cause: "republish", strategy: "delete", reason: null, pass: 1, changed: [range] };
  const commit = (step, more) =>
    blocks.setState({ ...state, serial: state.serial + step, changelog: 1, republish: { ...job, ...more } });
  await commit(1, { phase: "withdrawing", next_block: 100, finished_at: null });

  const before = await read(blocks.connection, "blocks", ALL, ({ event }) => event === "progress");
  assert.deepEqual(before.events.at(-1), { event: "progress", height: 99 });
  await commit(2, { phase: "publishing", next_block: 110, finished_at: null });
  const during = await read(blocks.connection, "blocks", { from: before.cursor }, ({ event }) => event === "progress");
  assert.deepEqual(during.events.at(-1), { event: "progress", height: 109 });
  await commit(3, { phase: "finished", next_block: 121, finished_at: 1 });
  const after = await read(blocks.connection, "blocks", { from: during.cursor, to: TIP });
  const events = [...before.events, ...during.events, ...after.events];
  assert.deepEqual([only("record", events).length, survivors(events).length], [TIP + 1, TIP + 1]);
});

test("an unordered run too large for one pass is read in order", LIMIT, async (t) => {
  const blocks = await separate(t, "blocks");
  await blocks.stopPublisher();
  await fatten(blocks, 31, 60);
  const { events } = await read(blocks.connection, "blocks", ALL);
  assert.deepEqual(
    only("record", events).map(({ value }) => value.height),
    [...Array(TIP + 1).keys()],
  );
  assert.equal(only("record", events).filter(({ value }) => value.padding).length, 30);
});

test("a bucket that was purged behind its state is not read", LIMIT, async (t) => {
  const blocks = await separate(t, "blocks");
  await blocks.stopPublisher();
  const state = await blocks.state();
  const purge = (options) => blocks.manager.streams.purge("KV_fuel_blocks_0_1", options);

  await purge({ filter: "$KV.fuel_blocks_0_1.7" });
  await assert.rejects(subscribe(blocks.connection, "blocks"), { code: "data_lost" });

  // Release 0.1.0 counts no live messages.
  await blocks.setState({ ...state, live: undefined });
  await assert.doesNotReject(subscribe(blocks.connection, "blocks"));
  await purge({ filter: "$KV.fuel_blocks_0_1.>" });
  await assert.rejects(subscribe(blocks.connection, "blocks"), { code: "data_lost" });

  await blocks.setState({ ...state, live: undefined, messages: undefined });
  await assert.doesNotReject(subscribe(blocks.connection, "blocks"));
  await purge({ seq: state.anchor + 1 });
  await assert.rejects(subscribe(blocks.connection, "blocks"), { code: "data_lost" });
});

test("far from the bucket's end it filters by itself, also with no consumer to spare", LIMIT, async (t) => {
  const outputs = await separate(t, "outputs");
  await outputs.stopPublisher();
  const options = { ...ALL, filter: { kind: "coin" } };
  const expected = await outputs.tail("--to", TIP, "--filter", "kind=coin");
  await Promise.all(Array.from({ length: 6000 }, () => outputs.write("fuelcast.fuel_outputs_0_1.fence", "")));
  const requests = [];
  outputs.connection.subscribe("$JS.API.>", { callback: (_, request) => requests.push(request.string()) });
  assertSame((await read(outputs.connection, "outputs", options)).events, expected);
  assert.ok(requests.length > 0 && !requests.some((request) => request.includes(".coin.")));

  t.mock.method(Object.getPrototypeOf(outputs.manager.consumers), "add", () =>
    Promise.reject(new JetStreamApiError({ code: 400, err_code: 10026, description: "maximum consumers limit reached" })),
  );
  assertSame((await read(outputs.connection, "outputs", options)).events, expected);
});
