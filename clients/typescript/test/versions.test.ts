import assert from "node:assert/strict";
import { test } from "node:test";
import { subscribe } from "../src/index.ts";
import { READER, connectTo, fatten, separate } from "./support/deployment.ts";
import { drain } from "./support/events.ts";
import { LIMIT, until } from "./support/processes.ts";

test("a subscription is told of its version's life in the Rust client's words", LIMIT, async (t) => {
  const blocks = await separate(t, "blocks");
  await blocks.stopPublisher();
  await blocks.setVersions("0_10", { status: "syncing" });
  await blocks.setVersions("0_2", { status: "live" });
  await blocks.setVersions("0_0", { status: "retired" });
  const others = "Other versions: 0.2 (live), 0.10 (syncing)";
  const assertRustSays = async (message) => {
    const { stderr } = await blocks.fuelcast("tail", "blocks", "--to", 0);
    assert(stderr.includes(message), stderr);
  };

  await blocks.setVersions("0_1", { status: "syncing" });
  const warnings = [];
  const onWarning = ({ code, message }) => code !== "unavailable" && warnings.push([code, message]);
  const subscription = await subscribe(blocks.connection, "blocks", { onWarning });
  const syncing = `API version 0.1 is still syncing, so it lacks the newest blocks. ${others}`;
  assert.deepEqual(warnings, [["syncing", syncing]]);
  await assertRustSays(syncing);

  const retired = { code: "retired", message: `API version 0.1 is retired (use 0.2). ${others}` };
  const ending = assert.rejects(drain(subscription), retired);
  await blocks.succeed("versions", "deprecate", "0.1", "--sunset", "2020-01-31", "--note", "use 0.2");
  await until("a second warning", () => warnings.length > 1);
  const deprecated = `API version 0.1 is deprecated, and may be retired from 2020-01-31 (use 0.2). ${others}`;
  await assertRustSays(deprecated);

  await blocks.succeed("versions", "retire", "0.1", "--yes");
  await ending;
  assert.deepEqual(warnings.slice(1), [["deprecated", deprecated]]);
  for (const from of ["tip", subscription.cursor()]) {
    await assert.rejects(subscribe(blocks.connection, "blocks", { from }), retired);
  }
  await assertRustSays(retired.message);
});

test("a loop counts as one consumer, also in mid-read and after a server restart", LIMIT, async (t) => {
  const blocks = await separate(t, "blocks");
  await blocks.stopPublisher();
  await fatten(blocks, 50, 59);
  const descriptions = async () =>
    (await blocks.manager.consumers.list("KV_fuel_blocks_0_1").next()).map(({ config }) => config.description);
  const counts = (count) => until(`${count} consumers`, async () => (await blocks.consumers()) === count);
  const reader = await connectTo(t, blocks.url, READER);
  const subscription = await subscribe(reader, "blocks", { from: 0 });

  const loop = subscription[Symbol.asyncIterator]();
  await loop.next();
  await counts(1);
  assert.deepEqual(new Set(await descriptions()), new Set(["fuelcast read", "fuelcast subscription"]));
  await blocks.whileDown(() => undefined);
  await counts(1);
  await loop.return();
  await counts(0);

  await subscription[Symbol.asyncIterator]().next();
  await counts(1);
  await reader.close();
  await counts(0);
});
