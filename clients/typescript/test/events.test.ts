import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { existsSync, readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { Contracts, subscribeDecoded } from "../src/abi/index.ts";
import { EXCHANGE, TIP, dev, exchange } from "./support/deployment.ts";
import { assertSame, clientsOf, drain, only } from "./support/events.ts";
import { LIMIT, start } from "./support/processes.ts";

const inTests = (path) => fileURLToPath(new URL(`../../../tests/${path}`, import.meta.url));
const readJson = (name) => JSON.parse(readFileSync(inTests(`abis/${name}.json`), "utf8"));
const log = (log_id, data, height = 1) => ({ contract_id: EXCHANGE.id, height, log_id, data });

test("a contract's events are those of `tail --abi`", LIMIT, async (t) => {
  const logs = await dev(t, "logs");
  const tail = (...more) => logs.tail("--to", TIP, "--abi", EXCHANGE.abiFile, "--contract", EXCHANGE.id, ...more);
  for (const client of clientsOf(logs)) {
    const read = async (contract, options) => drain(await subscribeDecoded(client, new Contracts(contract), { to: TIP, ...options }));
    assertSame(await read(exchange()), await tail());
    assertSame(await read({ ...exchange(), from: 150 }, { events: ["SwapEvent"] }), await tail("--event", "SwapEvent", "--from", 150));
    const failures = await read(exchange(), { events: ["exchange::SwapError"], filter: { status: "failure" } });
    assert.deepEqual(only("record", failures)[0].decoded, { name: "SwapError", value: "ZeroOutputAmount" });
    await assert.rejects(read(exchange(), { events: ["Swop"] }), /Allowed: SwapEvent, PriceEvent, SwapError/);
  }
});

test("every type has the manual's form, also in the ABIs of real contracts", LIMIT, async (t) => {
  const shared = inTests("../../shared/abis");
  if (!existsSync(shared)) t.diagnostic("skipped: the real contracts' ABIs, since there is no ../shared/abis");
  const real = existsSync(shared) ? readdirSync(shared).filter((name) => name.endsWith(".json")) : [];
  for (const file of [inTests("abis/every-type.json"), ...real.map((name) => join(shared, name))]) {
    const { code, stdout, stderr } = await start(t, process.execPath, [inTests("sdk/encode.js"), file, "1", "40"]).ended;
    assert.equal(code, 0, stderr);
    const contracts = new Contracts({ id: EXCHANGE.id, abi: JSON.parse(readFileSync(file, "utf8")) });
    for (const { log_id, data, value } of stdout.trim().split("\n").map((line) => JSON.parse(line))) {
      const { decoded, decode_error } = contracts.decode(log(log_id, data));
      assert.deepEqual([decode_error, decoded?.value], [undefined, value], file);
    }
  }
});

test("the same bytes give the same value as in Rust", () => {
  for (const { about, abi, event, data, value, error, json_bytes } of readJson("values")) {
    const contracts = new Contracts({ id: EXCHANGE.id, abi: readJson(abi) });
    const { decoded, decode_error } = contracts.decode(log(contracts.logIds([event])[0], `0x${data.replaceAll(" ", "")}`));
    assert.equal(decode_error, error && `it is no ${event}: ${error}`, about);
    if (json_bytes) assert.equal(JSON.stringify(decoded.value).length, json_bytes, about);
    else assert.deepEqual(decoded?.value, value, about);
  }
});

test("the hash of an ABI that SurrealDB mirrors store stays as it is", () => {
  const described = new Contracts({ id: "01".repeat(32), abi: readJson("every-type") }).describe();
  assert.equal(createHash("sha256").update(described).digest("hex"), "aa26eea98e1e936c9eaea05b5b27189313baa9dd87652466c6767c3116748a16");
});

test("a log that anyone could have made is an error of its own", () => {
  const { abi } = exchange();
  const [swap, , error] = abi.loggedTypes.map(({ logId }) => logId);
  abi.metadataTypes.push({ type: "struct Loop", metadataTypeId: 20, components: [{ name: "inner", typeId: 20 }] });
  abi.concreteTypes.push({ type: "struct Loop", concreteTypeId: "loop", metadataTypeId: 20 });
  abi.loggedTypes.push({ logId: "5", concreteTypeId: "loop" });
  const contracts = new Contracts({ id: EXCHANGE.id, abi, from: 1 });
  const word = (number) => number.toString(16).padStart(16, "0");
  for (const [given, why] of [
    [log(error, `0x${word(0)}`, 0), /no ABI at this height/],
    [log("9", "0x"), /no log id 9/],
    [log(swap, undefined), /no data/],
    [log(swap, "0x00"), /it is no SwapEvent/],
    [log(error, `0x${word(7)}`), /it is no SwapError/],
    [log(error, `0x${word(0)}00`), /1 bytes are left over/],
    [log(error, "0xzz"), /not hex/],
    [log("5", "0x"), /recursive/],
  ]) {
    assert.match(contracts.decode(given).decode_error, why);
  }
  for (const wrong of [{}, "abi.json", { ...abi, specVersion: "2" }, { ...abi, loggedTypes: [null] }]) {
    assert.throws(() => new Contracts({ id: EXCHANGE.id, abi: wrong }), { code: "invalid" });
  }
});
