// node encode.js ABI SEED COUNT
//
// Has the SDK encode COUNT random values of each logged type. Prints a line for each, with its log id, its
// bytes, and the JSON that the manual promises for it.

import { Buffer } from "node:buffer";
import { readFileSync } from "node:fs";
import { argv } from "node:process";
import { Interface } from "fuels";

const [path, seed, count] = argv.slice(2);
const abi = JSON.parse(readFileSync(path, "utf8"));

let state = Number(seed);
function below(limit) {
  state = (state * 48271) % 2147483647;
  return state % limit;
}
const times = (length, make) => Array.from({ length }, make);
const hex = (bytes) => `0x${Buffer.from(bytes).toString("hex")}`;
const bytes = (length) => times(length, () => below(256));
// The least and the greatest come often.
const number = (length) => BigInt(hex([bytes(length), times(length, () => 0), times(length, () => 255)][below(5) % 3]));
const text = (length) => times(length, () => String.fromCharCode(below(128))).join("");

const concrete = (id) => {
  const { type, metadataTypeId, typeArguments = [] } = abi.concreteTypes.find((it) => it.concreteTypeId === id);
  return metadataTypeId === undefined ? { name: type } : declared(metadataTypeId, typeArguments.map(concrete), new Map());
};
const applied = ({ typeId, typeArguments = [] }, around) =>
  typeof typeId === "string" ? concrete(typeId) : declared(typeId, typeArguments.map((it) => applied(it, around)), around);
function declared(id, given, around) {
  const { type, components = [], typeParameters } = abi.metadataTypes.find((it) => it.metadataTypeId === id);
  const within = typeParameters ? new Map(typeParameters.map((parameter, at) => [parameter, given[at]])) : around;
  return around.get(id) ?? { name: type, given, parts: components.map((it) => [it.name, applied(it, within)]) };
}

// A value as the SDK takes it, and as fuelcast gives it.
function random({ name, given, parts }, isInsideOption = false) {
  const same = (value) => [value, value];
  const list = (types) => {
    const items = types.map((type) => random(type));
    return [0, 1].map((side) => items.map((item) => item[side]));
  };
  const [, length] = /^(?:u|str\[|\[_; )(\d+)\]?$/.exec(name) ?? [];
  const kind = name.split("::").at(-1);
  if (name === "()") return [undefined, null];
  if (name === "bool") return same(below(2) === 1);
  if (name === "b256") return same(hex(bytes(32)));
  if (name.startsWith("u")) return same((length > 32 ? String : Number)(number(length / 8)));
  if (name.startsWith("str[")) return same(text(Number(length)));
  if (name === "str" || kind === "String") return same(text(below(20)));
  if (name === "raw untyped slice" || kind === "Bytes") {
    const value = bytes(below(20));
    return [value, hex(value)];
  }
  if (kind === "B512") return same(hex(bytes(64)));
  if (["Address", "AssetId", "ContractId"].includes(kind)) {
    const bits = hex(bytes(32));
    return [{ bits }, bits];
  }
  if (kind === "U128") {
    const value = number(16);
    return [{ upper: String(value >> 64n), lower: String(BigInt.asUintN(64, value)) }, String(value)];
  }
  if (kind === "Vec") return list(times(below(4), () => given[0]));
  if (name.startsWith("[")) return list(times(Number(length), () => parts[0][1]));
  if (name.startsWith("(")) return list(parts.map(([, type]) => type));
  if (kind === "Option") {
    // The SDK has no way to write a `None` directly inside a `Some`.
    if (!isInsideOption && below(3) === 0) return [undefined, null];
    const [sdk, json] = random(given[0], true);
    return [sdk, isInsideOption ? { Some: json } : json];
  }
  if (name.startsWith("enum")) {
    const [variant, type] = parts[below(parts.length)];
    return type.name === "()" ? same(variant) : random(type).map((held) => ({ [variant]: held }));
  }
  return list(parts.map(([, type]) => type)).map((values) => Object.fromEntries(values.map((it, at) => [parts[at][0], it])));
}

const coder = new Interface(abi);
for (const { logId, concreteTypeId } of abi.loggedTypes) {
  for (const [sdk, value] of times(Number(count), () => random(concrete(concreteTypeId)))) {
    console.log(JSON.stringify({ log_id: logId, data: hex(coder.encodeType(concreteTypeId, sdk)), value }));
  }
}
