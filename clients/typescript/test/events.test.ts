import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { Contracts, subscribeDecoded } from "../src/abi/index.ts";
import { EXCHANGE, TIP, dev, exchange } from "./support/deployment.ts";
import { assertSame, clientsOf, drain, only } from "./support/events.ts";
import { LIMIT, start } from "./support/processes.ts";

const inTests = (path) => fileURLToPath(new URL(`../../../tests/${path}`, import.meta.url));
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

test("every type has the manual's form", LIMIT, async (t) => {
  const file = inTests("abis/every-type.json");
  const { code, stdout, stderr } = await start(t, process.execPath, [inTests("sdk/encode.js"), file, "1", "40"]).ended;
  assert.equal(code, 0, stderr);
  const contracts = new Contracts({ id: EXCHANGE.id, abi: JSON.parse(readFileSync(file, "utf8")) });
  for (const { log_id, data, value } of stdout.trim().split("\n").map((line) => JSON.parse(line))) {
    const { decoded, decode_error } = contracts.decode(log(log_id, data));
    assert.deepEqual([decode_error, decoded?.value], [undefined, value]);
  }
});

test("a log that anyone could have made is an error of its own", () => {
  const { abi } = exchange();
  const [swap, , error] = abi.loggedTypes.map(({ logId }) => logId);
  const unit = abi.concreteTypes.find(({ type }) => type === "()").concreteTypeId;
  abi.metadataTypes.push({ type: "generic T", metadataTypeId: 20 }, { type: "struct std::vec::Vec", metadataTypeId: 21, typeParameters: [20], components: [] });
  abi.concreteTypes.push({ type: "struct std::vec::Vec<()>", concreteTypeId: "units", metadataTypeId: 21, typeArguments: [unit] });
  abi.loggedTypes.push({ logId: "5", concreteTypeId: "units" });
  const contracts = new Contracts({ id: EXCHANGE.id, abi, from: 1 });
  const word = (number) => number.toString(16).padStart(16, "0");
  for (const [given, why] of [
    [log(error, `0x${word(0)}`, 0), /no ABI at this height/],
    [log("9", "0x"), /no log id 9/],
    [log(swap, undefined), /no data/],
    [log(swap, "0x00"), /it is no SwapEvent/],
    [log(error, `0x${word(7)}`), /it is no SwapError/],
    [log(error, `0x${word(0)}00`), /1 bytes are left over/],
    [log("5", `0x${word(2 ** 50)}`), /items that take no bytes/],
  ]) {
    assert.match(contracts.decode(given).decode_error, why);
  }
  for (const wrong of [{}, "abi.json", { ...abi, specVersion: "2" }]) {
    assert.throws(() => new Contracts({ id: EXCHANGE.id, abi: wrong }), { code: "invalid" });
  }
});
