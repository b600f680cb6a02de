import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { test } from "node:test";
import { subscribe } from "../src/index.ts";
import { TIP, connectTo, dev } from "./support/deployment.ts";
import { assertSame, only, read } from "./support/events.ts";
import { LIMIT, until } from "./support/processes.ts";

const ALL = { from: 0, to: TIP };

for (const stream of ["blocks", "transactions", "inputs", "outputs", "receipts", "logs", "utxos", "identifiers"]) {
  test(`${stream}: history equals the Rust client's, whole and filtered by every token`, LIMIT, async (t) => {
    const { connection, tail } = await dev(t, stream);
    const { events } = await read(connection, stream, { from: "first", to: TIP });
    assertSame(events, await tail("--to", TIP));
    assertSame((await read(connection, stream, { from: 77, to: 150 })).events, await tail("--from", 77, "--to", 150));

    const record = only("record", events).at(-1);
    const tx = ["tx_index", "tx_id"];
    const names = {
      blocks: [],
      transactions: [...tx, "kind", "status"],
      inputs: [...tx, "index", "kind", "owner", "asset_id"],
      outputs: [...tx, "index", "kind", "owner", "asset_id"],
      receipts: [...tx, "index", "status", "kind", "from", "to", "asset_id"],
      logs: [...tx, "index", "status", "contract_id", "log_id"],
      utxos: [...tx, "index", "event", "kind", "owner", "asset_id"],
      identifiers: [...tx, "kind", "id"],
    }[stream];
    const filter = Object.fromEntries(names.map((name) => [name, record.value[name] ?? "_"]));
    assert.deepEqual(only("record", (await read(connection, stream, { ...ALL, filter })).events).at(-1), record);
  });
}

test("a filter takes an id in any spelling, and progress comes when nothing matches", LIMIT, async (t) => {
  const { connection, tail } = await dev(t, "outputs");
  const { owner } = only("record", await tail("--to", TIP)).findLast(({ value }) => value.kind === "change").value;
  const expected = await tail("--to", TIP, "--filter", `owner=${owner},kind=change`);
  assert(only("record", expected).length > 1);
  for (const spelt of [owner, owner.toUpperCase(), owner.slice(2)]) {
    assertSame(
      (await read(connection, "outputs", { ...ALL, filter: { owner: spelt, kind: "change" } })).events,
      expected,
    );
  }
  const { events } = await read(connection, "outputs", { ...ALL, filter: { owner: "e".repeat(64) } });
  assert.deepEqual(events, [{ event: "progress", height: TIP }]);
});

test("a restart after any event, also in mid-block, repeats and loses nothing", LIMIT, async (t) => {
  const { connection, tail, tailFrom } = await dev(t, "utxos");
  const expected = await tail("--from", 100, "--to", 106);
  const events = [];
  let [from, midBlock] = [100, null];
  while (events.at(-1)?.event !== "progress") {
    const step = await read(connection, "utxos", { from, to: 106 }, () => true);
    events.push(...step.events);
    from = step.cursor;
    const coming = expected[events.length];
    if (coming?.value?.height === from.next) midBlock = { from, given: events.length };
  }
  assertSame(events, expected);
  assertSame((await tailFrom(midBlock.from, "--to", 106)).events, expected.slice(midBlock.given));
});

test("an oversized value is fetched, and waited for while it fails its hash", LIMIT, async (t) => {
  const { connection, tail, put, write } = await dev(t, "blocks");
  const [{ value: small }] = await tail("--from", 50, "--to", 50);
  const big = { ...small, padding: "ab".repeat(300_000) };
  const text = JSON.stringify(big);
  const sha256 = `0x${createHash("sha256").update(text).digest("hex")}`;
  const object = `blocks.50.${sha256}`;
  const store = async (nuid, body) => {
    for (const chunk of body.match(/.{1,131072}/g)) await write(`$O.fuel_overflow_0_1.C.${nuid}`, chunk);
    const name = btoa(object).replaceAll("+", "-").replaceAll("/", "_");
    await write(`$O.fuel_overflow_0_1.M.${name}`, JSON.stringify({ name: object, nuid, size: body.length }));
  };
  await store("damaged", text.replace("abab", "baba"));
  await put("50", { height: 50, overflow: { object, size: text.length, sha256 } });

  const [warnings, early] = [[], []];
  const options = { from: 49, to: 51, onWarning: ({ code }) => warnings.push(code) };
  const reading = read(connection, "blocks", options, (event) => !early.push(event));
  await until("a warning", () => warnings.includes("damaged_value"));
  assert.deepEqual(
    only("record", early).map(({ key }) => key),
    ["49"],
  );
  await store("right", text);
  const { events } = await reading;
  assert.deepEqual(only("record", events)[1].value, big);
  assertSame(events, await tail("--from", 49, "--to", 51));
});

test("a value that is no record is reported and passed over", LIMIT, async (t) => {
  const { connection, tail, put } = await dev(t, "blocks");
  await put("50", "not JSON");
  const warnings = [];
  const { events } = await read(connection, "blocks", { ...ALL, onWarning: ({ message }) => warnings.push(message) });
  assertSame(events, await tail("--to", TIP));
  assert.deepEqual(warnings, ["the value of 50 is not a record"]);
});

test("what cannot work is refused with the reason", LIMIT, async (t) => {
  const { connection } = await dev(t, "logs", undefined, { START_BLOCK: "120" });
  const { cursor } = await read(connection, "logs", { from: 120, to: 121 });
  const refusals = [
    [{ from: 119 }, "below_first_block", /no block 119: its lowest height is 120/],
    [{ from: -1 }, "invalid", /must be a height/],
    [{ from: 130, to: 129 }, "invalid", /is above/],
    [{ apiVersion: "9.9" }, "not_published", /fuel_logs_9_9\. Other versions: 0\.1 \(live\)$/],
    [{ bucketPrefix: "a.>" }, "invalid", /bucketPrefix/],
    [{ domain: "a.>" }, "invalid", /domain/],
    [{ revision: 0 }, "invalid", /revision/],
    [{ revision: "1" }, "invalid", /revision/],
    [{ filter: { contract_id: "0x12" } }, "invalid", /64 hex digits/],
    [{ filter: { status: "*" } }, "invalid", /success, failure/],
    [{ filter: { log_id: 2 ** 60 } }, "invalid", /not exact/],
    [{ filter: { owner: "e".repeat(64) } }, "invalid", /cannot be filtered by owner/],
    [{ from: cursor, filter: { status: "success" } }, "invalid", /the cursor is for \*/],
    [{ from: { ...cursor, chain_id: 1 } }, "invalid", /for chain 1,/],
    [{ from: { ...cursor, format: 2 } }, "invalid", /newer fuelcast/],
    [{ from: {} }, "invalid", /damaged/],
  ];
  for (const [options, code, message] of refusals)
    await assert.rejects(read(connection, "logs", options), { code, message });
});

test("a signal ends the loop quietly, and a closed connection with an error", LIMIT, async (t) => {
  const { connection, url, manager } = await dev(t, "receipts");
  const busy = new AbortController();
  const { events } = await read(connection, "receipts", { ...ALL, signal: busy.signal }, () => busy.abort());
  assert.equal(events.length, 1);
  const consumers = async () => (await manager.streams.info("KV_fuel_receipts_0_1")).state.consumer_count;
  await until("its consumer to be removed", async () => (await consumers()) === 0);

  const idle = new AbortController();
  const waiting = (await subscribe(connection, "receipts", { signal: idle.signal }))[Symbol.asyncIterator]().next();
  idle.abort();
  assert.equal((await waiting).done, true);

  const doomed = await connectTo(t, url);
  const next = (await subscribe(doomed, "receipts"))[Symbol.asyncIterator]().next();
  await Promise.all([assert.rejects(next, { code: "closed" }), doomed.close()]);
});
