import assert from "node:assert/strict";
import { test } from "node:test";
import { overHttp } from "../src/http.ts";
import { overNats, subscribe } from "../src/index.ts";
import { READER, connectTo, separate } from "./support/deployment.ts";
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
  const clients = [overNats(blocks.connection), overHttp((await blocks.serve()).api)];
  const retired = { code: "retired", message: `API version 0.1 is retired (use 0.2). ${others}` };
  const followers = await Promise.all(
    clients.map(async (client) => {
      const warnings = [];
      const onWarning = ({ code, message }) => code !== "unavailable" && warnings.push([code, message]);
      const subscription = await client.subscribe("blocks", { onWarning });
      return { client, subscription, warnings, ending: assert.rejects(drain(subscription), retired) };
    }),
  );
  const warned = (count) => until(`${count} warnings`, () => followers.every(({ warnings }) => warnings.length >= count));
  await warned(1);
  const syncing = `API version 0.1 is still syncing, so it lacks the newest blocks. ${others}`;
  await assertRustSays(syncing);

  await blocks.succeed("versions", "deprecate", "0.1", "--sunset", "2020-01-31", "--note", "use 0.2");
  await warned(2);
  const deprecated = `API version 0.1 is deprecated, and may be retired from 2020-01-31 (use 0.2). ${others}`;
  await assertRustSays(deprecated);

  await blocks.succeed("versions", "retire", "0.1", "--yes");
  for (const { client, subscription, warnings, ending } of followers) {
    await ending;
    assert.deepEqual(warnings, [["syncing", syncing], ["deprecated", deprecated]]);
    await assert.rejects(client.subscribe("blocks"), retired);
    await assert.rejects(drain(await client.subscribe("blocks", { from: subscription.cursor() })), retired);
  }
  await assertRustSays(retired.message);
  // Nothing runs for this one, so another version's service says it.
  await assert.rejects(subscribe(blocks.connection, "blocks", { apiVersion: "0.0" }), { code: "retired" });
});

test("each loop counts in `versions list`, over either way in and after a server restart", LIMIT, async (t) => {
  const blocks = await separate(t, "blocks");
  const counts = (count) => until(`${count} consumers`, async () => (await blocks.consumers()) === count);
  const clients = [overNats(await connectTo(t, blocks.url, READER)), overHttp((await blocks.serve()).api)];
  const open = (at) => clients[at % 2].subscribe("blocks", { onWarning: () => undefined });
  const all = await Promise.all(Array.from({ length: 10 }, (_, at) => open(at)));
  const loops = all.map((subscription) => drain(subscription));
  await counts(10);
  for (const subscription of all.splice(0, 3)) subscription.close();
  await counts(7);
  await blocks.whileDown(() => undefined);
  await counts(7);
  for (const subscription of all) subscription.close();
  await Promise.all(loops);
  await counts(0);
});
