import assert from "node:assert/strict";
import { test } from "node:test";
import { overHttp } from "../src/http.ts";
import { mirror, overNats } from "../src/index.ts";
import { TIP, archived, dev, separate } from "./support/deployment.ts";
import { assertSame, clientsOf, drain, only, survivors } from "./support/events.ts";
import { LIMIT, until } from "./support/processes.ts";

const PARTS = "outputs,inputs,transactions,receipts,blocks";
const stranger = (number) => `0x${number.toString(16).padStart(64, "0")}`;

test("a set is followed from the archive into NATS, and an archived block is corrected", LIMIT, async (t) => {
  const outputs = await archived(t, "outputs");
  const owners = [...new Set(only("record", await outputs.tail("--to", 9)).map(({ value }) => value.owner))].slice(0, 3);
  const cursors = [];
  // The larger is known by its hash, is beyond the archive's index, and does not fit a URL.
  for (const owner of [owners, [...owners, ...Array.from({ length: 300 }, (_, at) => stranger(at + 1))]]) {
    const { events, cursor } = await outputs.tailFrom(null, "--from", 0, "--to", TIP, "--filter", `owner=${owner.join()}`);
    assert(only("record", events)[0].value.height < 10);
    for (const client of clientsOf(outputs)) {
      const subscription = await client.subscribe("outputs", { to: TIP, filter: { owner: new Set(owner) } });
      assertSame(await drain(subscription), events);
      assert.equal(subscription.cursor().filter, cursor.filter);
      cursors.push([client, owner, subscription.cursor()]);
    }
  }
  await outputs.republish({ START_BLOCK: 20, END_BLOCK: 29, STRATEGY: "delete" });
  for (const [client, owner, from] of cursors) {
    const events = await drain(await client.subscribe("outputs", { from, to: TIP, filter: { owner } }));
    assert.deepEqual(events[0], { event: "correction", from: 20, to: 29, reason: "republish" });
    const expected = await outputs.tail("--from", 20, "--to", 29, "--filter", `owner=${owners.join()}`);
    assert.deepEqual(survivors(events), only("record", expected));
  }
});

test("several streams have a cursor that is exact after every event, over either way in", LIMIT, async (t) => {
  const all = await dev(t, PARTS);
  const expected = await all.tailOf("inputs,outputs", "--with-transactions", "--filter", "outputs.kind=coin,change", "--from", 100, "--to", 103);
  const [clients, events] = [clientsOf(all), []];
  const options = { to: 103, withTransactions: true, filter: { outputs: { kind: ["coin", "change"] } } };
  for (let from = 100; events.at(-1)?.height !== 103; ) {
    const subscription = await clients[events.length % 2].subscribe(["inputs", "outputs"], { ...options, from });
    events.push(...(await drain(subscription, () => true)));
    from = JSON.parse(JSON.stringify(subscription.cursor()));
  }
  assertSame(events, expected);
  for (const client of clients) {
    const [first] = await drain(await client.subscribe(["blocks"], { to: 0 }));
    assert.equal(first.stream, "blocks");
    await assert.rejects(client.subscribe(["inputs", "outputs"], { filter: { kind: "coin" } }), /goes by stream/);
    await assert.rejects(client.subscribe(["inputs", "logs"]), { code: "not_published" });
  }
});

test("pages, a transaction, a block, activity and the tip are the service's answers", LIMIT, async (t) => {
  const all = await dev(t, PARTS);
  const coins = only("record", await all.tail("--to", TIP, "--filter", "kind=coin")).map(({ key, value }) => ({ key, value }));
  const { tx_id: id, owner } = coins.at(-1).value;
  for (const client of clientsOf(all)) {
    const rows = [];
    for (let page = null, isFirst = true; page || isFirst; isFirst = false) {
      const answer = await client.page("outputs", { filter: { kind: "coin" }, order: "desc", limit: 40, page });
      rows.push(...answer.records);
      page = answer.next;
    }
    assert.deepEqual(rows, coins.toReversed());
    const both = await client.page(["blocks", "transactions"], { from: 5, to: 5, limit: 2 });
    assert.deepEqual(both.records.map(({ stream, value }) => [stream, value.height]), [["blocks", 5], ["transactions", 5]]);
    assert.deepEqual(await client.transaction(id.toUpperCase()), JSON.parse(await all.succeed("get", "transactions", id, "--json")));
    assert.deepEqual([await client.transaction(stranger(1)), await client.block(TIP + 1)], [null, null]);
    assert.deepEqual([(await client.block(7n)).height, await client.tip(), await client.tip("outputs")], [7, TIP, TIP]);
    const activity = await client.activity(owner, { limit: 3 });
    assert.deepEqual(activity, await (await fetch(`${all.api}/addresses/${owner}/activity?limit=3`)).json());
    assert.equal((await client.activity(owner, { limit: 3, page: activity.next })).items.length, 3);
    await assert.rejects(client.page("outputs", { limit: 1001 }), { code: "too_large" });
    await assert.rejects(client.activity("../blocks"), { code: "invalid" });
  }
});

test("a mirror's totals are right through reorgs, a republish and restarts, over either way in", LIMIT, async (t) => {
  const live = await dev(t, "outputs,inputs", ["--block-ms", "250", "--reorg-every", "4"]);
  const last = (await live.state()).block_number + 40;
  const keep = async (client, streams) => {
    let saved = { cursor: 150, counts: {}, complete: null };
    let undone = 0;
    for (let length = 1; !(saved.complete >= last + 3 && undone > 0); length += 3) {
      t.signal.throwIfAborted();
      const [counts, stop] = [{ ...saved.counts }, new AbortController()];
      let left = length;
      await mirror(await client.subscribe(streams, { from: saved.cursor, signal: AbortSignal.any([t.signal, stop.signal]) }), {
        apply(height, records) {
          counts[height] = [...(counts[height] ?? []), ...records.map(({ key }) => key)];
          if (--left === 0) stop.abort();
        },
        undo({ from, to }) {
          undone += 1;
          for (let height = from; height <= to; height++) Reflect.deleteProperty(counts, height);
        },
        commit: async (cursor, complete) => (saved = JSON.parse(JSON.stringify({ cursor, counts, complete }))),
      });
    }
    const keys = Object.entries(saved.counts).flatMap(([height, keys]) => (height <= last ? keys : []));
    assert.deepEqual(keys, only("record", await live.tailOf([streams].flat().join(), "--from", 150, "--to", last)).map(({ key }) => key));
  };
  const keeping = clientsOf(live).flatMap((client) => [keep(client, "outputs"), keep(client, ["inputs", "outputs"])]);
  await Promise.all([...keeping, live.republish({ START_BLOCK: 160, END_BLOCK: 170 })]);
});

test("a subscription outlasts its service, and a request says when there is none", LIMIT, async (t) => {
  const blocks = await separate(t, "blocks", { ARCHIVE_SERVE: "false" });
  await assert.rejects(overNats(blocks.connection).block(1), { code: "unavailable", message: /fuelcast serve/ });
  const { api, stop } = await blocks.serve();
  const [events, warnings] = [[], []];
  const subscription = await overHttp(api).subscribe("blocks", { from: 199, onWarning: ({ code }) => warnings.push(code) });
  const reading = drain(subscription, (event) => events.push(event) && false);
  await until("the tip", () => events.at(-1)?.height === TIP);
  await stop();
  await until("a warning", () => warnings.includes("unavailable"));
  await assert.rejects(overHttp(api).block(1), { code: "unavailable" });
  await blocks.republish({ START_BLOCK: 200, END_BLOCK: 200 });
  await blocks.serve({ SERVE_ADDR: new URL(api).host });
  await until("the correction's end", () => only("correction", events).length > 0 && events.at(-1).height === TIP);
  subscription.close();
  assert.deepEqual(survivors(await reading), only("record", await blocks.tail("--from", 199, "--to", TIP)));
});
