import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { EXCHANGE, TIP, dev, exchange } from "./support/deployment.ts";
import { only } from "./support/events.ts";
import { FUELCAST_BIN, LIMIT, scratch, start, until } from "./support/processes.ts";

const begin = (t, url, plan) => start(t, process.execPath, ["--import", "tsx", "test/support/surreal.ts", url, JSON.stringify(plan)]);

async function use(t, url, plan) {
  const { code, stdout, stderr } = await begin(t, url, plan).ended;
  assert.equal(code, 0, stderr);
  return JSON.parse(stdout);
}

test("after kills, both kinds of republish and reorgs, it equals a fresh mirror", LIMIT, async (t) => {
  const live = await dev(t, "outputs,logs", ["--block-ms", "300", "--reorg-every", "4"]);
  const [url, wanted] = [`surrealkv://${scratch(t)}/kept`, { contract: exchange(), options: { streams: ["outputs"] } }];
  const [wrong, missing] = only("record", await live.tail("--from", 50, "--to", 60)).filter(({ value }) => value.amount);
  await live.put(wrong.key, { ...wrong.value, amount: "1" });
  await live.remove(missing.key);

  const jobs = [null, { STRATEGY: "put", START_BLOCK: 40, END_BLOCK: 70 }, { STRATEGY: "delete", START_BLOCK: 100, END_BLOCK: 150 }];
  for (const [at, job] of jobs.entries()) {
    const running = begin(t, url, { ...wanted, source: at === 1 ? live.api : live.url });
    await running.prints(new RegExp(`complete to (${job ? "[2-9]\\d\\d" : "\\d+"})\n`));
    if (job) await live.republish(job);
    await setTimeout(Math.random() * 1500);
    await running.kill();
  }

  const last = (await live.state()).block_number;
  const tables = ["outputs", "swap_event", "price_event", "swap_error", "undecoded_logs"];
  const query = tables.map((table) => `SELECT * FROM ${table} WHERE height <= ${last};`).join("");
  const finish = (url) => use(t, url, { ...wanted, source: live.url, options: { ...wanted.options, to: last + 3 }, query });
  const [kept, fresh] = [await finish(url), await finish("mem://")];
  assert.deepEqual(kept, fresh);
  const swaps = await live.tailOf("logs", "--to", last, "--abi", EXCHANGE.abiFile, "--contract", EXCHANGE.id, "--event", "SwapEvent");
  const expected = [only("record", await live.tail("--to", last)), only("record", swaps)];
  assert.deepEqual(kept.results.slice(0, 2).map((rows) => rows.length), expected.map((records) => records.length));
  assert.equal(kept.results[0].find(({ id }) => id.includes(wrong.key)).amount, wrong.value.amount);
});

test("a new block is in all tables or in none, and a stream that holds the others back is named", LIMIT, async (t) => {
  const receipts = await dev(t, "receipts", ["--block-ms", "500"]);
  const publishBlocks = () => start(t, FUELCAST_BIN, ["run"], { NATS_URL: receipts.url, FUEL_NODE_URL: receipts.node, STREAMS: "blocks" });
  const blocks = publishBlocks();
  await until("the second stream", async () => (await receipts.fuelcast("get", "blocks", TIP)).code === 0);
  const newest = (table) => `(SELECT VALUE height FROM ${table} ORDER BY height DESC LIMIT 1)[0]`;
  const watch = `[(SELECT name, complete_height, state, waits_for FROM fuelcast_positions ORDER BY name),
    ${newest("blocks")}, ${newest("receipts")}, count(SELECT id FROM receipts WHERE height < 200 AND tx_index = 99)]`;
  const running = begin(t, "mem://", { source: receipts.api, options: { streams: ["blocks", "receipts"], from: 190 }, watch });
  const snapshots = () => Array.from(running.output.stderr.matchAll(/^snapshot (.*)\n/gm), ([, json]) => JSON.parse(json));
  const stands = (what, isSo) => until(what, () => snapshots().findLast(([positions]) => isSo(...positions))?.[0]);
  await running.prints(/^(snapshot)/m);
  await stands("both to follow", (one, other) => one.complete_height > TIP && one.state === "following" && other.state === "following");

  await blocks.stop();
  const [{ complete_height: held }] = await stands("the holdup", (_, other) => other.waits_for === "blocks");
  await running.prints(/(blocks holds back receipts at block \d+)/);
  for (const [[one, other], ...heights] of snapshots()) {
    assert.equal(one.complete_height, other.complete_height);
    if (one.complete_height) assert(heights[0] === one.complete_height && heights[1] <= one.complete_height, String(heights));
  }

  // By then more waits than it keeps in memory, so it reads no new blocks. It still takes corrections.
  await receipts.reaches("more blocks", (now) => now.block_number > held + 30);
  const { key, value } = only("record", await receipts.tail("--from", 195, "--to", 199))[0];
  await receipts.put(key.replace(/\.\d+\./, ".99."), { ...value, tx_index: 99 });
  await until("the correction", () => snapshots().at(-1)[3] === 1);
  publishBlocks();
  await stands("both to go on", (one, other) => one.complete_height > held + 30 && other.complete_height === one.complete_height && !other.waits_for);
});

test("a new table on a part of the chain needs a start", LIMIT, async (t) => {
  const { url: source } = await dev(t, "outputs,logs", undefined, { START_BLOCK: "180" });
  const query = "(INFO FOR DB).tables";
  for (const plan of [{ options: { streams: ["outputs"], to: TIP } }, { contract: exchange(), options: { to: TIP } }]) {
    const { error, results } = await use(t, "mem://", { source, ...plan, query });
    assert.match(error, /starts at block 180, which is no genesis block/);
    assert.deepEqual(results, [{}]);
  }
  const heights = "SELECT VALUE [first_height, complete_height, state] FROM fuelcast_positions";
  for (const plan of [{ options: { streams: ["outputs"], from: "first", to: TIP } }, { contract: { ...exchange(), from: 180 }, options: { to: TIP } }]) {
    assert.deepEqual(await use(t, "mem://", { source, ...plan, query: heights }), { results: [[[180, TIP, "following"]]] });
  }
});

test("amounts are exact, and a new revision's field needs nothing", LIMIT, async (t) => {
  const all = await dev(t, "outputs,logs,identifiers");
  const changes = only("record", await all.tail("--to", TIP, "--filter", "kind=change"));
  await all.put(changes[0].key, { ...changes[0].value, schema: 2, fee: "18446744073709551615" });
  const options = { streams: ["outputs", "identifiers"], filter: { outputs: { kind: "change" } }, to: TIP };
  const query = `SELECT math::sum(amount) AS total FROM outputs GROUP ALL; SELECT VALUE fee + 1 FROM outputs WHERE schema = 2;
    SELECT VALUE [type::is_decimal(sold.amount), trader.Address] FROM ONLY swap_event LIMIT 1; SELECT VALUE price FROM ONLY price_event LIMIT 1;
    SELECT VALUE identifier FROM ONLY identifiers LIMIT 1; SELECT VALUE [first_height, complete_height] FROM fuelcast_positions`;
  const { error, results } = await use(t, "mem://", { source: all.url, contract: exchange(), options, query });
  const [[{ total }], fees, [isDecimal, trader], price, identifier, positions] = results;
  assert.equal(BigInt(total), changes.reduce((sum, { value }) => sum + BigInt(value.amount), 0n));
  assert.deepEqual([error, fees, isDecimal, positions], [undefined, ["18446744073709551616"], true, Array(3).fill([0, TIP])]);
  assert.match(`${price} ${trader} ${identifier}`, /^\d{20,} 0x\w{64} 0x\w{64}$/);
});

test("over HTTP it waits through a 503, and takes blocks and records above the server's 4 MiB", LIMIT, async (t) => {
  const outputs = await dev(t, "outputs");
  const records = only("record", await outputs.tail("--to", 9));
  const [huge, ...large] = records.filter(({ value }) => value.height === 1).slice(0, 8);
  const padding = `${"é😀".repeat(200_000)}${"x".repeat(4 << 20)}`;
  await outputs.putOversized(huge.key, { ...huge.value, nested: [{ padding }, "5"] });
  for (const { key, value } of large) await outputs.put(key, { ...value, padding: "x".repeat(900_000) });
  const query = `SELECT VALUE [crypto::sha256(nested[0].padding), type::is_decimal(nested[1])] FROM outputs WHERE nested;
    SELECT VALUE string::len(padding) FROM outputs WHERE padding; count(SELECT id FROM outputs); SELECT * FROM fuelcast_staged`;
  const plan = { source: outputs.api, options: { streams: ["outputs"], to: 9 }, query, overHttpServer: true };
  const hash = createHash("sha256").update(padding).digest("hex");
  const results = [[[hash, true]], Array(7).fill(900_000), records.length, []];
  assert.deepEqual(await use(t, "mem://", plan), { failuresLeft: 0, results });
});

test("another chain, filter or writer is refused, and so is a table that is not its own", LIMIT, async (t) => {
  const { url: source } = await dev(t, "outputs,blocks");
  const [url, options] = [`surrealkv://${scratch(t)}/kept`, { streams: ["outputs"], to: 20 }];
  const query = "SELECT count() FROM outputs GROUP ALL; (INFO FOR DB).tables.blocks";
  const { results } = await use(t, url, { source, options, query });
  for (const [plan, message] of [
    [{ options: { ...options, filter: { outputs: { kind: "coin" } } } }, /outputs was mirrored with the filter .* REMOVE TABLE/],
    [{ options: { streams: ["blocks"] }, before: "UPDATE fuelcast_positions SET chain_id = 9" }, /hold chain 9, but blocks is of chain 7357/],
    [{ options, before: "DELETE fuelcast_positions" }, /a table outputs that fuelcast did not make/],
  ]) {
    const refused = await use(t, url, { source, query, ...plan });
    assert.match(refused.error, message);
    assert.deepEqual(refused.results, results);
  }
  assert.deepEqual(await use(t, url, { source, options, query, before: "REMOVE TABLE outputs" }), { results });

  const states = await use(t, url, { source, options: { streams: ["blocks"], to: 30 }, query: "SELECT VALUE name + ' ' + state FROM fuelcast_positions" });
  assert.deepEqual(states.results, [["blocks following", "outputs idle"]]);

  const { rival, error } = await use(t, "mem://", { source, options: { streams: ["blocks"] }, rival: true });
  for (const message of [rival, error]) assert.match(message, /another mirror is writing/);
});
