// Turns a value in Fuel's encoding, version 1, into the JSON that `fuelcast tail --abi` prints. The bytes may be anybody's.
//
// Fuel's own coder is not used, because it loses information: it reads `Some(None)` as `None`, and drops bytes of text
// that is not UTF-8. The Rust decoder and this one are both held to tests/abis/values.json.

import { MAX_DEPTH, found } from "./types.ts";
import type { Type } from "./types.ts";

/** A log's JSON may be this large whatever the log's size, and then this many times larger than the log. */
const [FREE_JSON_BYTES, MAX_GROWTH] = [64 << 10, 256];
const MAX_JSON_BYTES = 16 << 20;
/** Lengths and the numbers of variants take this many bytes. */
const WORD = 8;
const OPTION = "enum std::option::Option";

const NO_DIGIT = 16;
/** By a character's code, its value as a small hex digit. A pattern takes three times as long, since it guesses wrong at every other digit. */
const DIGITS = new Uint8Array(128).map((_, code) => ("0123456789abcdef" + String.fromCharCode(code)).indexOf(String.fromCharCode(code)));

function isPlainHex(data: string): boolean {
  let all = 0;
  for (let at = "0x".length; at < data.length; at++) all |= DIGITS[data.charCodeAt(at)] ?? NO_DIGIT;
  return all < NO_DIGIT && data.startsWith("0x");
}

// With `ignoreBOM`, a byte order mark stays part of the text.
const [lenientUtf8, encoder] = [new TextDecoder("utf-8", { ignoreBOM: true }), new TextEncoder()];

export type Json = null | boolean | number | string | Json[] | { [field: string]: Json };

/** Makes the value of a number that has more than 32 bits. */
export type LargeNumber = (digits: string, bits: number) => unknown;

/** Decodes a log's data, given as `0x` hex. It throws an error that says what is wrong with the bytes. */
export type Decoder = (data: string, number: LargeNumber) => unknown;

/** The bytes of one log that are still to be read. */
class Input {
  readonly number: LargeNumber;
  readonly #hex: string;
  readonly #maxJsonBytes: number;
  #at = "0x".length;
  #jsonBytes = 0;

  constructor(data: string, number: LargeNumber) {
    const isPlain = isPlainHex(data);
    if (data.length % 2 !== 0 || !(isPlain || /^0x[\da-f]*$/i.test(data))) throw new Error("its data is not hex");
    this.number = number;
    this.#hex = isPlain ? data : data.toLowerCase();
    this.#maxJsonBytes = Math.min(MAX_JSON_BYTES, this.left() * MAX_GROWTH + FREE_JSON_BYTES);
  }

  left(): number {
    return (this.#hex.length - this.#at) / 2;
  }

  /** The next bytes, as hex digits. */
  take(count: number | bigint): string {
    return this.#hex.slice(this.#skip(count), this.#at);
  }

  /** Most values fit a `number`, which is much quicker to make and to print. */
  unsigned(bytes: number): number | bigint {
    const [hex, start] = [this.#hex, this.#skip(bytes)];
    let value = 0;
    for (let at = start; at < this.#at; at++) value = 16 * value + (DIGITS[hex.charCodeAt(at)] ?? 0);
    return value <= Number.MAX_SAFE_INTEGER ? value : BigInt(`0x${hex.slice(start, this.#at)}`);
  }

  /** Moves past the next bytes, and returns where their digits start. */
  #skip(count: number | bigint): number {
    if (count > this.left()) throw new Error(`${String(count)} bytes are needed where ${this.left()} are left`);
    const start = this.#at;
    this.#at += 2 * Number(count);
    return start;
  }

  variant<T>(variants: readonly T[]): T {
    const number = this.unsigned(WORD);
    const variant = variants[Number(number)];
    if (variant === undefined) throw new Error(`an enum of ${variants.length} variants has none numbered ${String(number)}`);
    return variant;
  }

  /** Counts the size that the value would have as JSON. Every value adds to it, so this bounds time as well as memory. */
  count(jsonBytes: number): void {
    this.#jsonBytes += jsonBytes;
    if (this.#jsonBytes > this.#maxJsonBytes) throw new Error(`its JSON would be larger than ${this.#maxJsonBytes} bytes`);
  }
}

/** How the values of one type are read. */
interface Reader {
  /** No value is shorter. */
  minBytes: bigint;
  read(input: Input): unknown;
}

const jsonBytes = (value: Json): number => encoder.encode(JSON.stringify(value)).length;

function constant(value: null | string): Reader {
  const size = jsonBytes(value);
  const read = (input: Input) => {
    input.count(size);
    return value;
  };
  return { minBytes: 0n, read };
}

const UNIT = constant(null);

const BOOL: Reader = {
  minBytes: 1n,
  read(input) {
    const byte = input.unsigned(1);
    if (byte > 1) throw new Error(`a bool is ${String(byte)}`);
    input.count(String(byte === 1).length);
    return byte === 1;
  },
};

/** Only up to 32 bits is it a JSON number, since JavaScript rounds beyond 53. */
function unsigned(bytes: number): Reader {
  const read = (input: Input) => {
    const digits = String(input.unsigned(bytes));
    input.count(digits.length + (bytes < WORD ? 0 : '""'.length));
    return bytes < WORD ? Number(digits) : input.number(digits, 8 * bytes);
  };
  return { minBytes: BigInt(bytes), read };
}

/** With no `length`, each value starts with its own. The same holds for `text` and `list`. */
function bytes(length?: number): Reader {
  const read = (input: Input) => {
    const hex = `0x${input.take(length ?? input.unsigned(WORD))}`;
    input.count(hex.length + '""'.length);
    return hex;
  };
  return { minBytes: BigInt(length ?? WORD), read };
}

function text(length?: bigint): Reader {
  const read = (input: Input) => {
    const hex = input.take(length ?? input.unsigned(WORD));
    const value = lenientUtf8.decode(new Uint8Array(hex.length / 2).map((_, at) => parseInt(hex.slice(2 * at, 2 * at + 2), 16)));
    input.count(jsonBytes(value));
    return value;
  };
  return { minBytes: length ?? BigInt(WORD), read };
}

function list(item: Reader, length?: bigint): Reader {
  const read = (input: Input) => {
    const [count, items] = [length ?? BigInt(input.unsigned(WORD)), [] as unknown[]];
    if (count * item.minBytes > input.left()) throw new Error(`${String(count)} items cannot be in the ${input.left()} bytes left`);
    input.count("[]".length);
    while (items.length < count) {
      if (items.length > 0) input.count(",".length);
      items.push(item.read(input));
    }
    return items;
  };
  return { minBytes: length === undefined ? BigInt(WORD) : length * item.minBytes, read };
}

function tuple(items: Reader[]): Reader {
  const punctuation = "[]".length + Math.max(items.length - 1, 0);
  const read = (input: Input) => {
    input.count(punctuation);
    return items.map((item) => item.read(input));
  };
  return { minBytes: items.reduce((sum, { minBytes }) => sum + minBytes, 0n), read };
}

function struct(fields: [name: string, reader: Reader][]): Reader {
  const punctuation = fields.reduce((sum, [name]) => sum + jsonBytes(name) + ":".length, "{}".length + Math.max(fields.length - 1, 0));
  // A copy of this has every field already, so an assignment cannot take one called `__proto__` for the object's prototype.
  const blank = Object.fromEntries<unknown>(fields.map(([name]) => [name, null]));
  const read = (input: Input) => {
    input.count(punctuation);
    const value = { ...blank };
    for (const field of fields) value[field[0]] = field[1].read(input);
    return value;
  };
  return { minBytes: fields.reduce((sum, [, { minBytes }]) => sum + minBytes, 0n), read };
}

function oneOf(variants: Reader[]): Reader {
  return { minBytes: BigInt(WORD), read: (input) => input.variant(variants).read(input) };
}

/** The types that their name says everything about. */
const PLAIN = new Map<string, Reader>([
  ["()", UNIT],
  ["!", oneOf([])],
  ["bool", BOOL],
  ...[1, 2, 4, 8, 16, 32].map((size): [string, Reader] => [`u${8 * size}`, unsigned(size)]),
  ["raw untyped ptr", unsigned(8)],
  ["struct std::u128::U128", unsigned(16)],
  ["b256", bytes(32)],
  ["struct std::address::Address", bytes(32)],
  ["struct std::asset_id::AssetId", bytes(32)],
  ["struct std::contract_id::ContractId", bytes(32)],
  ["struct std::b512::B512", bytes(64)],
  ["raw untyped slice", bytes()],
  ["struct std::bytes::Bytes", bytes()],
  ["str", text()],
  ["struct std::string::String", text()],
]);

/** An `Option` directly inside another is written as an enum, or its `None` would read as the outer one's. */
function readerOf({ name, given, parts }: Type, depth: number, isInsideOption = false): Reader {
  if (depth > MAX_DEPTH) throw new Error(`its type is recursive, or nested more than ${MAX_DEPTH} deep`);
  const plain = PLAIN.get(name);
  if (plain) return plain;
  const [, sized, length] = /^(str\[|\[_;)\s*(\d+)\s*\]$/.exec(name) ?? [];
  if (sized === "str[") return text(BigInt(found(length)));
  if (name === "struct std::vec::Vec") return list(readerOf(found(given[0]), depth + 1));

  const members = parts.map(([member, part]): [string, Reader] => [member, readerOf(part, depth + 1, name === OPTION)]);
  const readers = members.map(([, reader]) => reader);
  if (sized && readers.length === 1) return list(found(readers[0]), BigInt(found(length)));
  if (name.startsWith("(") && readers.length > 0) return tuple(readers);
  if (new Set(parts.map(([member]) => member)).size < parts.length) throw new Error(`${name} is not declared as Sway declares it`);
  if (name === OPTION && !isInsideOption) return oneOf(readers);
  if (name.startsWith("struct ")) return struct(members);
  if (name.startsWith("enum ")) return oneOf(members.map((variant) => (variant[1] === UNIT ? constant(variant[0]) : struct([variant]))));
  throw new Error(`${name} is no type that can be decoded`);
}

/** Throws for a type of which no log can be decoded. */
export function decoderOf(type: Type): Decoder {
  const reader = readerOf(type, 1);
  return (data, number) => {
    const input = new Input(data, number);
    const value = reader.read(input);
    if (input.left() > 0) throw new Error(`${input.left()} bytes are left over after the value`);
    return value;
  };
}
