import assert from "node:assert/strict";
import { test } from "node:test";
import { subscribe } from "../src/index.ts";
import { TOKENS } from "../src/records.ts";
import { TIP, connectTo, dev } from "./support/deployment.ts";
import { assertSame, only, read } from "./support/events.ts";
import { LIMIT, until } from "./support/processes.ts";

const ALL = { from: 0, to: TIP };

test("each stream's history equals the Rust client's, whole and filtered by every token", LIMIT, async (t) => {
  const { connection, tailOf } = await dev(t, Object.keys(TOKENS).join());
  for (const [stream, tokens] of Object.entries(TOKENS)) {
    const { events } = await read(connection, stream, { from: 150, to: TIP });
    assertSame(events, await tailOf(stream, "--from", 150, "--to", TIP));
    const record = only("record", events).at(-1);
    const filter = Object.fromEntries(Object.keys(tokens).map((name) => [name, record.value[name] ?? "_"]));
    assert.deepEqual(only("record", (await read(connection, stream, { ...ALL, filter })).events).at(-1), record);
  }
});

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

test("a cursor goes on under other values, after one correction of all that it was given", LIMIT, async (t) => {
  const { connection, tail } = await dev(t, "outputs");
  const filter = { kind: ["coin", "variable"] };
  const { cursor } = await read(connection, "outputs", { from: 100, to: 120, filter: { kind: "coin" } });
  const first = await read(connection, "outputs", { from: cursor, to: 130, filter }, () => true);
  assert.deepEqual(first.events, [{ event: "correction", from: 100, to: 120, reason: "the filter has changed" }]);
  const rest = await read(connection, "outputs", { from: first.cursor, to: 130, filter });
  assertSame(rest.events, await tail("--from", 100, "--to", 130, "--filter", "kind=coin,variable"));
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
  const { connection, tail, putOversized } = await dev(t, "blocks");
  const [{ value: small }] = await tail("--from", 50, "--to", 50);
  const big = { ...small, padding: "abé".repeat(900_000) };
  await putOversized("50", big, JSON.stringify(big).replace("abé", "baé"));

  const [warnings, early] = [[], []];
  const options = { from: 49, to: 51, onWarning: ({ code }) => warnings.push(code) };
  const reading = read(connection, "blocks", options, (event) => !early.push(event));
  await until("a warning", () => warnings.includes("damaged_value"));
  assert.deepEqual(
    only("record", early).map(({ key }) => key),
    ["49"],
  );
  await putOversized("50", big);
  const { events } = await reading;
  assert.deepEqual(only("record", events)[1].value, big);
  assertSame(events, await tail("--from", 49, "--to", 51));
});

test("a value that is no record is reported and passed over", LIMIT, async (t) => {
  const { connection, tail, put } = await dev(t, "blocks");
  await put("50", "not JSON");
  await put("60", "[]");
  const warnings = [];
  const { events } = await read(connection, "blocks", { ...ALL, onWarning: ({ code, message }) => warnings.push(`${code}: ${message}`) });
  assertSame(events, (await tail("--to", TIP)).filter(({ key }) => key !== "60"));
  assert.match(warnings.join("\n"), /^not_a_record: the value of 50 is not a record.*\nnot_a_record: the value of 60 is not a record$/);
});

test("what cannot work is refused with the reason", LIMIT, async (t) => {
  const { connection } = await dev(t, "logs", undefined, { START_BLOCK: "120" });
  const { cursor } = await read(connection, "logs", { from: 120, to: 121 });
  const refusals = [
    [{ from: 119 }, "below_first_block", /no block 119: its lowest height is 120/],
    [{ from: -1 }, "invalid", /must be a height/],
    [{ from: 130, to: 129 }, "invalid", /is above/],
    [{ apiVersion: "9.9" }, "not_published", /9\.9\. Other versions: 0\.1 \(live\)$/],
    [{ bucketPrefix: "a.>" }, "invalid", /bucketPrefix/],
    [{ domain: "a.>" }, "invalid", /domain/],
    [{ revision: 0 }, "invalid", /revision/],
    [{ revision: "1" }, "invalid", /revision/],
    [{ filter: { contract_id: "0x12" } }, "invalid", /64 hex digits/],
    [{ filter: { status: "*" } }, "invalid", /success, failure/],
    [{ filter: { log_id: 2 ** 60 } }, "invalid", /not exact/],
    [{ filter: { owner: "e".repeat(64) } }, "invalid", /cannot be filtered by owner/],
    [{ from: cursor, filter: { status: "success" } }, "invalid", /the cursor is for \*.*Only a filter's values may change/],
    [{ from: { ...cursor, chain_id: 1 } }, "invalid", /for chain 1,/],
    [{ from: { ...cursor, format: 2 } }, "invalid", /newer fuelcast/],
    [{ from: {} }, "invalid", /damaged/],
  ];
  for (const [options, code, message] of refusals)
    await assert.rejects(read(connection, "logs", options), { code, message });
});

test("a signal ends the loop quietly, and a closed connection with an error", LIMIT, async (t) => {
  const { connection, url, consumers } = await dev(t, "receipts");
  const busy = new AbortController();
  const { events } = await read(connection, "receipts", { ...ALL, signal: busy.signal }, () => busy.abort());
  assert.equal(events.length, 1);
  await until("it to count no longer", async () => (await consumers()) === 0);

  const idle = new AbortController();
  const waiting = (await subscribe(connection, "receipts", { signal: idle.signal }))[Symbol.asyncIterator]().next();
  idle.abort();
  assert.equal((await waiting).done, true);

  const doomed = await connectTo(t, url);
  const next = (await subscribe(doomed, "receipts"))[Symbol.asyncIterator]().next();
  await Promise.all([assert.rejects(next, { code: "closed" }), doomed.close()]);
});
