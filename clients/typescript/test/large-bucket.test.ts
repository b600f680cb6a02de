import assert from "node:assert/strict";
import { test } from "node:test";
import { scan } from "../src/nats/scan.ts";
import { Store } from "../src/nats/store.ts";
import { dev } from "./support/deployment.ts";
import { LIMIT } from "./support/processes.ts";

const KEYS = 510_000;

test("a search makes no consumer in the older part of a large bucket", LIMIT, async (t) => {
  const { connection, manager } = await dev(t, "blocks");
  await manager.streams.add({ name: "KV_large", subjects: ["$KV.large.>"] });
  for (let key = 1; key <= KEYS; key++) {
    const subject = `$KV.large.${key}.${key % 500}`;
    // An acknowledgement now and then, since a server drops what piles up.
    if (key % 5000 === 0) await connection.request(subject, "x", { timeout: 20_000 });
    else connection.publish(subject, "x");
  }
  const starts = [];
  const callback = (_, request) => starts.push(request.json().config.opt_start_seq);
  connection.subscribe("$JS.API.CONSUMER.CREATE.KV_large.>", { callback });
  connection.subscribe("$JS.API.CONSUMER.CREATE.KV_large", { callback });
  const read = async (pattern, first, last) => {
    const store = new Store({ connection, manager, bucketOf: () => "large", stream: "large", pattern });
    assert.equal((await store.span()).messages, KEYS);
    let next = first;
    for await (const { sequence } of scan(store, first, last, "values")) assert.equal(sequence, next++);
    assert.equal(next, last + 1);
    return starts.splice(0);
  };
  const [ofLongRead] = await read(new Map([["kind", null]]), 1, 40_000);
  assert(ofLongRead > 1);
  const [ofSearch] = await read(new Map([["kind", new Set(["7", "8"])]]), 305_001, 310_000);
  assert(ofSearch > 306_000 && ofSearch < 306_100, `a search makes one at ${ofSearch}`);
});
