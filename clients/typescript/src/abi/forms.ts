// Turns what Fuel's coder gives into the JSON that `fuelcast tail --abi` prints. docs/events.md has the forms.

import type { JsonAbi } from "@fuel-ts/abi-coder";
import { toHex } from "../bytes.ts";

const MAX_DEPTH = 48;
const MAX_STEPS = 200_000;

export type Json = null | boolean | number | string | Json[] | { [field: string]: Json };

/** A type with its generics filled in. */
export interface Type {
  name: string;
  given: Type[];
  parts: [name: string, type: Type][];
}

interface Reference {
  typeId: number | string;
  typeArguments?: readonly Reference[] | undefined;
}

const IDS = ["address::Address", "asset_id::AssetId", "contract_id::ContractId"].map((name) => `struct std::${name}`);
const BYTES = ["raw untyped slice", "struct std::bytes::Bytes"];
const [VEC, OPTION, U128] = ["struct std::vec::Vec", "enum std::option::Option", "struct std::u128::U128"];

/** Fails for a type that the coder would not get through in a time that follows a log's size. */
export function resolve(abi: JsonAbi, concreteTypeId: string): Type {
  const concrete = new Map(abi.concreteTypes.map((type) => [type.concreteTypeId, type]));
  const declared = new Map(abi.metadataTypes.map((type) => [type.metadataTypeId, type]));
  let steps = 0;
  const follow = ({ typeId, typeArguments = [] }: Reference, around: Map<number, Type>, depth: number): Type => {
    if (depth > 3 * MAX_DEPTH || ++steps > MAX_STEPS) throw new Error("its type is recursive, or too large");
    if (typeof typeId === "string") {
      const { type, metadataTypeId, typeArguments: ids = [] } = found(concrete.get(typeId));
      if (metadataTypeId === undefined) return { name: type, given: [], parts: [] };
      return follow({ typeId: metadataTypeId, typeArguments: ids.map((id) => ({ typeId: id })) }, new Map(), depth + 1);
    }
    const argument = around.get(typeId);
    if (argument) return argument;
    const { type: name, components = [], typeParameters } = found(declared.get(typeId));
    const given = typeArguments.map((reference) => follow(reference, around, depth + 1));
    // A tuple or an array has no parameters of its own, and uses those of the type around it.
    const within = typeParameters ? new Map(typeParameters.map((id, at) => [id, found(given[at])])) : around;
    if (name === VEC && takesNoBytes(found(given[0]))) throw new Error("it has a list of items that take no bytes");
    const parts = components.map((part): Type["parts"][0] => [part.name, follow(part, within, depth + 1)]);
    return { name, given, parts };
  };
  return follow({ typeId: concreteTypeId }, new Map(), 0);
}

function found<T>(declaration: T | undefined): T {
  if (declaration === undefined) throw new Error("the ABI refers to a type that it does not declare");
  return declaration;
}

function takesNoBytes({ name, parts }: Type): boolean {
  const isEmpty = /^(str\[|\[_; )0\]$/.test(name);
  return isEmpty || (/^(struct |\(|\[)/.test(name) && parts.every(([, part]) => takesNoBytes(part)));
}

/** Whether its values are decimal text, and then of how many bits. */
function decimalBits({ name }: Type): number | undefined {
  return name === "u64" || name === "raw untyped ptr" ? 64 : name === U128 ? 128 : name === "u256" ? 256 : undefined;
}

/** `number` turns the digits of a large number, and its bits, into a value. */
export function toJson(type: Type, value: unknown, number: (digits: string, bits: number) => unknown): unknown {
  const { name, given, parts } = type;
  const [fields, bits] = [value as Record<string, unknown>, decimalBits(type)];
  const inner = (part: Type | undefined, held: unknown) => toJson(found(part), held, number);
  if (value === undefined) return null;
  if (name === U128) return number(String((BigInt(String(fields.upper)) << 64n) + BigInt(String(fields.lower))), 128);
  if (bits) return number((value as { toString(): string }).toString(), bits);
  if (IDS.includes(name)) return fields.bits;
  if (BYTES.includes(name)) return toHex(value as Iterable<number>);
  if (name === OPTION) return given[0]?.name === OPTION ? someOf(given[0], value, inner) : inner(given[0], value);
  if (name === VEC) return (value as unknown[]).map((item) => inner(given[0], item));
  if (Array.isArray(value)) return value.map((item, at) => inner(parts[name.startsWith("[") ? 0 : at]?.[1], item));
  if (typeof value !== "object") return value;
  const held = parts.filter(([field]) => Object.hasOwn(fields, field));
  return Object.fromEntries(held.map(([field, part]) => [field, inner(part, fields[field])]));
}

/** An `Option` directly inside another is written as an enum. */
function someOf({ given: [held] }: Type, value: unknown, inner: (part: Type | undefined, held: unknown) => unknown): unknown {
  return { Some: held?.name === OPTION ? someOf(held, value, inner) : inner(held, value) };
}
