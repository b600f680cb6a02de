import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import { test } from "node:test";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { overHttp } from "../src/http.ts";
import { overNats } from "../src/index.ts";
import { TIP, dev, separate } from "./support/deployment.ts";
import { assertSame, clientsOf, drain, only } from "./support/events.ts";
import { LIMIT } from "./support/processes.ts";

test("options mean what they do elsewhere in JavaScript", LIMIT, async (t) => {
  const outputs = await dev(t, "outputs");
  const expected = await outputs.tail("--to", 9);
  for (const client of clientsOf(outputs)) {
    const read = async (options) => drain(await client.subscribe("outputs", options));
    const unset = { filter: undefined, from: null, signal: null, revision: undefined };
    for (const options of [{ to: 9 }, { to: 9n, filter: null }, { from: "0", to: "9" }, { ...unset, to: 9 }]) {
      assertSame(await read(options), expected);
    }
    assert.deepEqual(await read({ to: 9, filter: { owner: [] } }), [{ event: "progress", height: 9 }]);
    assert.deepEqual(await read({ from: "tip", to: 9 }), []);
    for (const options of [undefined, null, { to: Infinity }]) {
      assert.equal((await client.subscribe("outputs", options)).cursor().next, TIP + 1);
    }
    const { events, cursor } = await client.subscribe("outputs", { to: 4 }).then(async (it) => ({ events: await drain(it), cursor: it.cursor() }));
    assertSame([...events, ...(await read({ from: new Proxy(cursor, {}), to: 9 }))], expected);
  }
});

test("a filter that would be ignored is refused", async () => {
  const client = overHttp("http://127.0.0.1:1/v0.1/blocks?order=desc", { fetch: (url) => assert.fail(url) });
  for (const options of [{ kind: "coin" }, { filter: () => false }, { filter: new Map([["kind", "coin"]]) }]) {
    await assert.rejects(client.subscribe("outputs", options), { code: "invalid", message: /filter/ });
  }
  for (const owner of [undefined, null, [undefined]]) {
    const refusal = { name: "FuelcastError", code: "invalid", message: /owner( is |=)(undefined|null)/ };
    await assert.rejects(client.subscribe("outputs", { filter: { owner } }), refusal);
    await assert.rejects(client.subscribe(["inputs", "outputs"], { filter: { outputs: { owner } } }), refusal);
    await assert.rejects(client.page("outputs", { filter: { kind: "coin", owner } }), refusal);
  }
  await assert.rejects(client.page(["outputs"], { outputs: { kind: "coin" } }), { code: "invalid" });
  await assert.rejects(client.tip(null), { message: /:1\/v0.1\/cursor\?streams=blocks$/ });
  assert.throws(() => overNats("nats://127.0.0.1:1", null), { code: "invalid" });
});

test("where `fetch` cannot stream, or something else answers, a subscription fails and does not end empty", LIMIT, async (t) => {
  const { api } = await dev(t, "blocks");
  const withoutBody = async (...request) => Object.defineProperty(await fetch(...request), "body", { value: undefined });
  await assert.rejects(drain(await overHttp(api, { fetch: withoutBody }).subscribe("blocks", { to: 2 })), { code: "unsupported" });
  const from = (await overHttp(api).subscribe("blocks")).cursor();
  const page = overHttp(api, { fetch: async () => new Response("<!doctype html>") });
  await assert.rejects(drain(await page.subscribe("blocks", { from })), { code: "invalid", message: /no events/ });
});

test("a timeout ends the loop although garbage is collected meanwhile", LIMIT, async (t) => {
  setFlagsFromString("--expose-gc");
  const collecting = setInterval(runInNewContext("gc"), 100);
  t.after(() => clearInterval(collecting));
  for (const client of clientsOf(await dev(t, "blocks"))) {
    assert.deepEqual(await drain(await client.subscribe("blocks", { signal: AbortSignal.timeout(1000) })), []);
  }
});

test("an abort before or during the start gives a subscription that has ended", LIMIT, async (t) => {
  const blocks = await dev(t, "blocks");
  for (const client of clientsOf(blocks)) {
    for (const isEarly of [true, false]) {
      const mount = new AbortController();
      if (isEarly) mount.abort();
      const starting = client.subscribe("blocks", { from: 200, signal: mount.signal });
      mount.abort();
      const subscription = await starting;
      assert.deepEqual(await drain(subscription), []);
      assert.deepEqual(getEventListeners(mount.signal, "abort"), []);
      const from = JSON.parse(JSON.stringify(subscription.cursor()));
      assert.equal(only("record", await drain(await client.subscribe("blocks", { from, to: TIP }))).length, 2);
    }
    const waiting = await client.subscribe("blocks");
    setTimeout(() => waiting.close(), 100);
    assert.deepEqual(await drain(waiting), []);
    await assert.rejects(client.block(1, { signal: AbortSignal.abort() }), { name: "AbortError" });
  }
});

test("it can go on past heights that have expired", LIMIT, async (t) => {
  const blocks = await separate(t, "blocks");
  const clients = [overNats(blocks.connection), overHttp((await blocks.serve()).api)];
  const begun = await clients[0].subscribe("blocks", { to: 10 });
  await drain(begun);
  await blocks.expireBelow(150);
  const expected = await blocks.tail("--from", 150, "--to", TIP);
  for (const [client, from] of clients.flatMap((client) => [[client, begun.cursor()], [client, 5]])) {
    const read = async (more) => drain(await client.subscribe("blocks", { from, to: TIP, ...more }));
    await assert.rejects(read(), { code: "below_first_block", firstBlock: 150 });
    const warnings = [];
    assertSame(await read({ skipExpired: true, onWarning: ({ code }) => warnings.push(code) }), expected);
    assert.deepEqual(warnings, ["below_first_block"]);
  }
});
