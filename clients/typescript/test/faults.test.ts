import assert from "node:assert/strict";
import { cpSync, renameSync, rmSync } from "node:fs";
import { test } from "node:test";
import { subscribe } from "../src/index.ts";
import { READER, TIP, connectTo, fatten, refusalsOf, separate } from "./support/deployment.ts";
import { assertSame, drain, read } from "./support/events.ts";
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

test("a bucket that was purged behind its state is not read", LIMIT, async (t) => {
  const blocks = await separate(t, "blocks");
  await blocks.stopPublisher();
  const warnings = [];
  const waiting = await subscribe(blocks.connection, "blocks", { onWarning: ({ code }) => warnings.push(code) });
  const reading = drain(waiting);
  await until("the loop to wait at the tip", async () => (await blocks.consumers()) === 1);
  await blocks.manager.streams.purge("KV_fuel_blocks_0_1", { filter: "$KV.fuel_blocks_0_1.7" });
  await until("a warning", () => warnings.includes("data_lost"));
  await assert.rejects(subscribe(blocks.connection, "blocks"), { code: "data_lost" });
  waiting.close();
  assert.deepEqual(await reading, []);
});
