import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { TIP, connectTo, deployment, dev, refusalsOf } from "./support/deployment.ts";
import { assertSame, read } from "./support/events.ts";
import { FUELCAST_BIN, LIMIT, NATS_SERVER_BIN, scratch, start, until } from "./support/processes.ts";

const PASSWORDS = { PUBLISHER_PASSWORD: "writes", SERVE_PASSWORD: "serves", DAPP_PASSWORD: "reads" };

async function serve(t, config) {
  const file = join(scratch(t), "nats.conf");
  writeFileSync(file, `listen: "127.0.0.1:-1"\n${config}`);
  const server = start(t, NATS_SERVER_BIN, ["-c", file], PASSWORDS);
  return { ...server, address: await server.prints(/Listening for client connections on (\S+)\n/) };
}

async function publishTo(t, url) {
  const { node } = await dev(t, "blocks");
  start(t, FUELCAST_BIN, ["run"], { NATS_URL: url, FUEL_NODE_URL: node, STREAMS: "blocks,outputs", HTTP_ADDR: "127.0.0.1:0" });
  return deployment(t, url, "blocks");
}

test("the DApp role of config/nats.conf allows all that a subscription does", LIMIT, async (t) => {
  const shipped = readFileSync(new URL("../../../config/nats.conf", import.meta.url), "utf8");
  const config = shipped
    .replace(/store_dir: "[^"]*"/, `store_dir: "${scratch(t)}"`)
    .replace(/127\.0\.0\.1:9222/, "127.0.0.1:-1");
  assert.notEqual(config, shipped);
  const { address } = await serve(t, config);
  const blocks = await publishTo(t, `nats://publisher:${PASSWORDS.PUBLISHER_PASSWORD}@${address}`);

  const dapp = await connectTo(t, address, { user: "dapp", pass: PASSWORDS.DAPP_PASSWORD, inboxPrefix: "_INBOX.dapp" });
  const refusals = refusalsOf(dapp);
  const { events } = await read(dapp, "blocks", { from: 0, to: TIP, revision: 1 });
  assertSame(events, await blocks.tail("--to", TIP));

  // A request in several parts goes on at a subject of the service's choice.
  const owner = Array.from({ length: 20_000 }, (_, at) => at.toString(16).padStart(64, "a"));
  assert.deepEqual((await read(dapp, "outputs", { to: 3, filter: { owner } })).events, [{ event: "progress", height: 3 }]);

  // The one refusal comes after any other, and shows that they are heard.
  dapp.publish("$KV.fuel_blocks_0_1.0", "{}");
  await until("the write to be refused", () => refusals.length > 0);
  assert.deepEqual(refusals, ["$KV.fuel_blocks_0_1.0"]);
});

test("a JetStream domain is reached through a leaf node", LIMIT, async (t) => {
  const hub = await serve(
    t,
    `jetstream { domain: hub, store_dir: "${scratch(t)}" }\nleafnodes { host: 127.0.0.1, port: -1 }`,
  );
  const remote = await hub.prints(/leafnode connections on (\S+)\n/);
  const leaf = await serve(t, `leafnodes { remotes: [{ url: "nats://${remote}" }] }`);
  const { tail } = await publishTo(t, `nats://${hub.address}`);

  const connection = await connectTo(t, leaf.address);
  await until("the leaf to join", () => connection.request("fuelcast.query.fuel_0_1", "/blocks/1").catch(() => null));
  const { events } = await read(connection, "blocks", { from: 0, to: TIP, domain: "hub" });
  assertSame(events, await tail("--to", TIP));
});
