// Definitions, names and values: what is refused, and what comes back from SQL as it went in.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { indexer } from "../../src/entities/index.ts";
import type { Definition } from "../../src/entities/index.ts";
import { blockOf, itemsIn, packBlocks, unpackBlocks } from "../../src/entities/journal/blocks.ts";
import { Recent } from "../../src/entities/recent.ts";
import { LIMIT } from "../support/processes.ts";
import { tablesIn } from "./support/market.ts";
import { Model, contractOf, id } from "./support/model.ts";
import { Postgres } from "./support/postgres.ts";

const postgres = await Postgres.start();
after(() => postgres.stop());

const clock = contractOf({ Tick: ["count"] });
const contracts = [{ id: id(1), abi: clock.abi }];
const QUIET = { onProgress: () => undefined };

test("a definition that cannot work is refused, with the reason", () => {
  const good = { contracts, entities: { a: { b: "int" } }, handlers: { Tick: () => undefined } };
  for (const [change, message] of [
    [{ entities: {} }, /needs `entities`/],
    [{ entities: { a: { b: "string" } } }, /a\.b has the type 'string'\. Allowed: text, int/],
    [{ entities: { a: { id: "text" } } }, /a\.id needs another name/],
    [{ entities: { a: { xmin: "text" } } }, /a\.xmin needs another name/],
    [{ entities: { ["é".repeat(32)]: {} } }, /1 to 63 bytes/],
    [{ entities: { fuelcast_indexer: {} } }, /fuelcast's own/],
    [{ handlers: { Tock: () => undefined } }, /no event is named Tock\. Allowed: Tick/],
    [{ handlers: { Tick: 1 } }, /handlers\.Tick must be a function/],
    [{ handlers: {} }, /at least one/],
    [{ contracts: [] }, /needs `contracts`/],
    [{ contracts: [{ id: "0x12", abi: clock.abi }] }, /64 hex digits/],
    [{ handler: {} }, /has no handler\. Allowed/],
    [{ streams: { coins: { handler: () => undefined } } }, /the streams are/],
    [{ streams: { utxos: { owner: id(1), handler: () => undefined } } }, /streams\.utxos has no owner/],
  ] as const) {
    assert.throws(() => indexer({ ...good, ...change } as Definition), { name: "FuelcastError", message });
  }
});

test("a value that does not fit its field is an error of the handler, which changes nothing", async () => {
  const good = { text: "a", int: 1, bigint: 1n, float: 0.5, boolean: true, json: {} };
  const entities = { row: Object.fromEntries(Object.keys(good).map((kind) => [kind, kind])) };
  const misfits = {
    text: [1, null, undefined, "a\0b", "\ud800"],
    int: [1.5, 2 ** 31, "1", 1n, NaN],
    bigint: [1, "1", 10n ** 131_072n],
    float: [NaN, Infinity, 1n],
    boolean: [0, "true"],
    json: [1n, { a: NaN }, [undefined], "\0", { "\0": 1 }, new Map(), new Date(0), null],
    misspelt: [1],
  };
  let [key, row]: [unknown, unknown] = ["a", good];
  const trial = indexer({ contracts, entities, handlers: { Tick: (_, db) => (db.row.delete("a"), db.row.set(key, row)) } } as Definition).trial();
  await trial.emit("Tick", {});
  for (const [field, values] of Object.entries(misfits)) {
    for (const value of values) {
      row = { ...good, [field]: value };
      await assert.rejects(trial.emit("Tick", {}, { height: 9 }), { name: "HandlerError", height: 9, message: new RegExp(`row(\\.| has no field )${field}`) });
    }
  }
  for ([key, row] of [1, undefined, "\0", "x".repeat(2001)].map((wrong) => [wrong, good])) await assert.rejects(trial.emit("Tick", {}), /an id of row must be text/);
  assert.deepEqual(trial.rows("row"), { a: good });
});

test("a trial runs factories, streams and questions with no server", async () => {
  const trial = indexer({
    contracts,
    templates: { clock: clock.abi },
    entities: { seen: { note: "json" } },
    handlers: {
      async Tick({ log }, db, { follow, ask }) {
        follow("clock", id(2));
        const row = await db.seen.get("set");
        // Changing a row that is not set again has no effect.
        if (row) row.note = "changed";
        db.seen.set(log.contract_id, { note: await ask("weather", () => assert.fail("the answer is given")) });
      },
    },
    streams: { blocks: { handler: (block, db) => db.seen.set("block", { note: block.height }) } },
  }).trial({ answers: { weather: "rain" } });
  trial.set("seen", "set", { note: [1] });
  for (const contract of [3, 1, 2]) await trial.emit("Tick", {}, { contract_id: id(contract) });
  await trial.record("blocks", { height: 5 });
  assert.deepEqual(trial.rows("seen"), { set: { note: [1] }, [id(1)]: { note: "rain" }, [id(2)]: { note: "rain" }, block: { note: 5 } });
  assert.deepEqual(trial.followed(), { [id(2)]: "clock" });
});

test("names stay names and values stay values, through a restart, a healing and a rebuild", LIMIT, async () => {
  const [model, schema] = [new Model(), await postgres.schema()];
  const [table, odd] = [`Order"; DROP TABLE x; --$1`, `'); DELETE FROM x; --\\ $1 {"a",NULL}\n\t🦀`];
  const fields = { select: "text", 'a"b': "bigint", "$1 %s": "float", constructor: "json?", fields: "int", excluded: "boolean?", toString: "text?" } as const;
  const rows = {
    [odd]: { select: odd, 'a"b': -(10n ** 200n) - 1n, "$1 %s": 0.1 + 0.2, constructor: { [odd]: [1e21, null], bb: "null", a: 5e-324 }, fields: -(2 ** 31), excluded: false, toString: "" },
    "": { select: "NULL", 'a"b': 0n, "$1 %s": -1.7976931348623157e308, constructor: "text", fields: 0, excluded: null, toString: null },
  };
  const read: string[] = [];
  const definition: Definition = {
    contracts,
    entities: { [table]: fields },
    handlers: {
      async Tick({ value }, db) {
        for (const [key, row] of Object.entries(rows)) {
          if (value.count === "1") db[table].set(key, row);
          const found = await db[table].get(key);
          if (value.count !== "0") assert.deepEqual(found, row);
          if (key === odd && found) read.push(JSON.stringify(found.constructor));
        }
      },
    },
  };
  const run = async (version: number) => {
    await indexer({ ...definition, version }).run(model.client, schema.url, { ...QUIET, to: model.tip });
    return tablesIn(schema, definition);
  };
  for (const count of [1, 2]) {
    model.add(clock.log(id(1), "Tick", count));
    assert.deepEqual(await run(1), { [table]: rows });
  }
  for (const height of [1, 2]) model.put(height, clock.log(id(1), "Tick", 0));
  assert.deepEqual(await run(1), { [table]: {} });
  model.put(1, clock.log(id(1), "Tick", 1));
  for (const version of [1, 2]) assert.deepEqual(await run(version), { [table]: rows });
  assert.equal(new Set(read).size, 1, "an object's keys have one order, wherever the row came from");
});

test("the journal gives back each record as it came, whatever its fields", () => {
  const records = ['{"a":1,"b":"x"}', '{"a":1,"b":"x"}', '{"a":{"c":[1]},"b":null}', '{"a":{"c":[1]},"b":null}', '{"b":2,"a":2}', '{"b":2}', '{"b":2,"c":"\\n\\t"}', "{}", "{}"];
  records.push('{"__proto__":1,"7":1}', '{"__proto__":{"x":1},"7":2}');
  for (const takers of [["events"], ["events", "logs"]]) {
    const items = records.flatMap((record) => takers.map((taker) => [taker, JSON.parse(record)]));
    const [block] = unpackBlocks(packBlocks([blockOf(3, items)]));
    assert.equal(JSON.stringify(itemsIn(block)), JSON.stringify(items));
  }
});

test("the cache gives a key's last value or none, however often it has wrapped around", () => {
  const [cache, lasts] = [new Recent(2000), new Map<string, string>()];
  let hits = 0;
  for (let step = 1; step < 20_000; step++) {
    const [written, read] = ["é".repeat((step * step) % 37), "é".repeat((7 * step) % 37)];
    lasts.set(written, step % 101 === 0 ? "x".repeat(3000) : "🦀".repeat(step % 11));
    cache.set(written, lasts.get(written));
    const found = cache.get(read);
    assert(found === undefined || found === lasts.get(read), `step ${step}`);
    hits += Number(found !== undefined);
  }
  assert(hits > 1000);
});

test("a table that the indexer did not make is left alone, and so is a place that is no database", LIMIT, async () => {
  const [model, schema] = [new Model(), await postgres.schema()];
  const app = indexer({ contracts, entities: { mine: {} }, handlers: { Tick: () => undefined } });
  await schema.sql("CREATE TABLE mine AS SELECT 1 AS precious");
  await assert.rejects(app.run(model.client, schema.url, QUIET), { code: "invalid", message: /has a "mine" that this indexer did not make/ });
  assert.deepEqual(await schema.sql("SELECT * FROM mine"), [{ precious: 1 }]);
  await assert.rejects(app.run(model.client, postgres.url.replace(/postgres$/, "absent"), QUIET), { code: "invalid", message: /"absent" does not exist/ });
  for (const place of ["", "sqlite://a.db", undefined]) await assert.rejects(app.run(model.client, place, QUIET), /the database is a postgres:\/\/ URL/);
});

test("records of several streams come in chain order, and a log that does not decode is passed over with a warning", LIMIT, async () => {
  const [model, schema, order, warnings] = [new Model(), await postgres.schema(), [] as string[], [] as string[]];
  const [tick, coin] = [clock.log(id(1), "Tick", 1), { stream: "utxos" as const, value: { kind: "coin" } }];
  const like = (change: object) => ({ ...tick, value: { ...tick.value, ...change } });
  model.add(coin, tick, like({ contract_id: id(2) }), like({ contract_id: id(2), status: "failure" }), like({ contract_id: id(3) }), like({ data: "0x00" }), coin);
  await indexer({
    contracts,
    entities: { unused: {} },
    handlers: { Tick: ({ log }) => order.push(`event ${log.tx_index}`) },
    streams: {
      logs: { filter: { contract_id: id(2) }, handler: (log) => order.push(`log ${log.tx_index}`) },
      utxos: { handler: (utxo) => order.push(`utxo ${utxo.tx_index}`) },
    },
  }).run(model.client, schema.url, { ...QUIET, to: 1, onWarning: ({ message }) => warnings.push(message) });
  assert.deepEqual(order, ["utxo 0", "event 1", "log 2", "utxo 6"]);
  assert.match(warnings.join(), /at height 1 is passed over: it is no Tick/);
});
