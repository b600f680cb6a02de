// The examples, PostGraphile, and a project that the package's command makes. They use the built package.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { existsSync, readFileSync, readdirSync, renameSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { after, test } from "node:test";
import { promisify } from "node:util";
import { orderBook } from "../../../../examples/entities/src/spark.ts";
import { Contracts, subscribeDecoded } from "../../src/abi/index.ts";
import { moduleOf } from "../../src/entities/project/types.ts";
import { overHttp } from "../../src/http.ts";
import { EXCHANGE, TIP, dev, exchange } from "../support/deployment.ts";
import { drain, only } from "../support/events.ts";
import { LIMIT, scratch, start, until } from "../support/processes.ts";
import { Model, id } from "./support/model.ts";
import { Postgres, freePort } from "./support/postgres.ts";

const [EXAMPLES, COMMAND, SPARK] = ["../../examples/entities", "dist/entities/project/command.js", "../../../shared/abis/spark-market.json"].map((path) => resolve(path));
const postgres = await Postgres.start();
after(() => postgres.stop());

async function run(cwd: string, program: string, args: string[], env: Record<string, string> = {}): Promise<string> {
  // With NODE_TEST_CONTEXT, a project's own `node --test` would report to this test and never fail.
  const inherited = { ...process.env, NODE_TEST_CONTEXT: undefined, DATABASE_URL: undefined, FROM: undefined };
  const ended = promisify(execFile)(program, args, { cwd, env: { ...inherited, ...env } });
  return ended.then(({ stdout }) => stdout, (error) => assert.fail(error.stdout + error.stderr));
}

test("the pools and the holders are right, and PostGraphile serves the tables with no configuration", LIMIT, async (t) => {
  const [all, holders] = [await dev(t, "utxos,logs,receipts"), await postgres.schema()];
  const [client, env] = [overHttp(all.api), { FUELCAST_URL: all.api, TO: String(TIP) }];
  await run(EXAMPLES, process.execPath, ["--import", "tsx", "src/pools.ts"], { ...env, DATABASE_URL: postgres.url });
  const port = await freePort();
  start(t, process.execPath, [join(EXAMPLES, "node_modules/postgraphile/cli.js"), "--host", "127.0.0.1", "--port", String(port), "--connection", postgres.url]);
  await run(EXAMPLES, process.execPath, ["--import", "tsx", "src/holders.ts"], { ...env, DATABASE_URL: holders.url });

  const events = only("record", await drain(await subscribeDecoded(client, new Contracts(exchange()), { to: TIP })));
  const valuesOf = (name: string) => events.filter(({ decoded }) => decoded.name === name).map(({ decoded }) => decoded.value);
  const pool = valuesOf("PriceEvent")[0].pair.join("/");
  const swaps = valuesOf("SwapEvent").filter(({ bought }) => pool.endsWith(bought.asset));
  const query = `{ poolById(id: "${pool}") { swaps sold } allCandles(condition: { pool: "${pool}" }, orderBy: HOUR_ASC) { nodes { open close } }
    allFuelcastIndexers { nodes { completeHeight isHealing } } }`;
  const request = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify({ query }) };
  const { data, errors } = await until("PostGraphile", () => fetch(`http://127.0.0.1:${port}/graphql`, request).then((response) => response.json(), () => null));
  assert.equal(errors, undefined);
  assert.deepEqual(data.poolById, { swaps: swaps.length, sold: String(swaps.reduce((sum, { sold }) => sum + BigInt(sold.amount), 0n)) });
  const prices = valuesOf("PriceEvent").filter(({ pair }) => pair.join("/") === pool);
  assert.deepEqual([data.allCandles.nodes[0].open, data.allCandles.nodes.at(-1).close], [prices[0].price, prices.at(-1).price]);
  assert.deepEqual(data.allFuelcastIndexers.nodes, [{ completeHeight: String(TIP), isHealing: false }]);

  const recordsOf = async (stream: string, filter: object) => only("record", await drain(await client.subscribe(stream, { filter, to: TIP }))).map(({ value }) => value);
  const sums = (changes: [string, bigint][]) => {
    const totals = new Map<string, bigint>();
    for (const [key, change] of changes) totals.set(key, (totals.get(key) ?? 0n) + change);
    return [...totals].filter(([, total]) => total !== 0n).map(([key, total]) => `${key} ${total}`).sort();
  };
  const lines = async (sql: string) => (await holders.sql(sql)).map((row) => Object.values(row).join(" ")).sort();
  const coins = (await recordsOf("utxos", { kind: "coin" })).map((coin) => [`${coin.owner}/${coin.asset_id}`, BigInt(coin.amount) * (coin.event === "spent" ? -1n : 1n)]);
  const mints = (await recordsOf("receipts", { kind: ["mint", "burn"], status: "success" })).map((mint) => [mint.asset_id, BigInt(mint.amount) * (mint.kind === "burn" ? -1n : 1n)]);
  assert(coins.length > 0 && mints.length > 0);
  assert.deepEqual([await lines("SELECT id, balance FROM holding"), await lines("SELECT id, supply FROM asset WHERE supply <> 0")], [sums(coins), sums(mints)]);
});

test("the order book follows Spark's events, and heals", { ...LIMIT, skip: !existsSync(SPARK) && "../shared/abis is missing" }, async () => {
  const [market, abi, model, schema] = [id(1), JSON.parse(readFileSync(SPARK, "utf8")), new Model(), await postgres.schema()];
  const hex = (bytes: number, value = 0) => value.toString(16).padStart(2 * bytes, "0");
  const [user, balance, BUY, SELL] = [hex(40, 2), hex(32), 0, 1];
  const log = (name: string, ...fields: string[]) => {
    const [log_id] = new Contracts({ id: market, abi }).logIds([name]);
    return { stream: "logs" as const, value: { status: "success", kind: "log_data", contract_id: market, log_id, data: `0x${fields.join("")}` } };
  };
  const open = (order: number, side: number, amount: number) => log("OpenOrderEvent", hex(8, amount), hex(32), hex(8, side), hex(32, order), hex(8, 70), user, balance);
  model.add(open(1, SELL, 3), open(2, SELL, 5));
  model.add(open(3, BUY, 4), open(4, BUY, 1));
  model.add(log("TradeOrderEvent", hex(32, 1), hex(32, 3), hex(16), user, hex(8, 4), hex(8, 70), hex(4), hex(32), user, user, balance, balance, hex(1)));
  model.add(log("CancelOrderEvent", hex(32, 4), user, balance));
  const book = async () => {
    await orderBook([market], abi).run(model.client, schema.url, { to: model.tip, onProgress: () => undefined, onWarning: assert.fail });
    const queries = ["right(id, 1), remaining FROM open_order", "side, price, amount FROM level", "trades, volume, last_price FROM market"];
    return Promise.all(queries.map(async (query) => (await schema.sql(`SELECT ${query} ORDER BY 1`)).map((row) => Object.values(row).join(" "))));
  };
  assert.deepEqual(await book(), [["2 5"], ["Sell 70 5"], ["1 4 70"]]);
  model.put(1, open(1, SELL, 10), open(2, SELL, 5));
  assert.deepEqual(await book(), [["1 6", "2 5"], ["Sell 70 11"], ["1 4 70"]]);
});

test("one command makes a typed project that passes its test and fills a table, and the README's table heals", { timeout: 600_000 }, async (t) => {
  const [logs, project] = [await dev(t, "logs", ["--block-ms", "3600000", "--spoil", "50"]), join(scratch(t), "my dex")];
  const make = (abi: string, contract = EXCHANGE.id) => run(".", process.execPath, [COMMAND, "new", project, "--abi", abi, "--contract", contract]);
  await assert.rejects(make("package.json"), /the parsed JSON that `forc build` writes/);
  await assert.rejects(make(EXCHANGE.abiFile, "0x12"), /--contract=0x12 is not valid/);
  assert(!existsSync(project));
  await make(EXCHANGE.abiFile);
  await assert.rejects(make(EXCHANGE.abiFile), /is not empty/);
  await run(project, "npm", ["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"]);

  // The compiler also checks that each value which the decoder gives is of its generated type, and that wrong handlers are refused.
  const fixture = (name: string) => JSON.parse(readFileSync(`../../tests/abis/${name}.json`, "utf8"));
  const values = fixture("values").filter((each: object) => "value" in each);
  for (const abi of ["every-type", "odd-types"]) {
    const lines = values.filter((each) => each.abi === abi).map(({ event, value }, at) => `export const value${at}: Events[${JSON.stringify(event)}] = ${JSON.stringify(value)};\n`);
    writeFileSync(join(project, `src/${abi}.ts`), moduleOf(fixture(abi)) + lines.join(""));
  }
  writeFileSync(join(project, "src/typed.ts"), readFileSync("test/entities/support/typed.ts", "utf8"));
  const readme = readFileSync("../../README.md", "utf8");
  writeFileSync(join(project, "src/readme.ts"), /```ts\n(.*?)```/s.exec(readme)[1]);
  await run(project, "npm", ["test"]);

  await run(project, "npm", ["start"], { FUELCAST_URL: logs.api, TO: String(TIP) });
  const swaps = await drain(await subscribeDecoded(overHttp(logs.api), new Contracts(exchange()), { events: ["SwapEvent"], to: TIP }));
  const printed = await run(project, "npm", ["run", "--silent", "sql", "SELECT count FROM event WHERE id = 'SwapEvent'"]);
  assert.deepEqual(JSON.parse(printed), { count: String(only("record", swaps).length) });
  assert(!readdirSync(join(project, "data")).some((name) => name.startsWith("fuelcast")));

  renameSync(join(project, "src/readme.ts"), join(project, "src/indexer.ts"));
  const reserve = async (): Promise<string> => {
    await run(project, "npm", ["start"], { FUELCAST_URL: logs.api, TO: "200" });
    return JSON.parse(await run(project, "npm", ["run", "--silent", "sql", "SELECT * FROM pool"])).reserve;
  };
  await until("the wrong amount", async () => readme.includes(`the reserve is ${await reserve()}\n`));
  await logs.republish({});
  assert(readme.includes(`it has healed to ${await reserve()}\n`));
});
