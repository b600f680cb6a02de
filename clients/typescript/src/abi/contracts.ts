// Which ABI speaks for which contract, from which height on.

import { FuelcastError } from "../errors.ts";
import { idOf } from "../filter.ts";
import { heightIn } from "../options.ts";
import type { Height, Unset } from "../options.ts";
import type { Log } from "../records.ts";
import { decoderOf } from "./decode.ts";
import type { Decoder, Json, LargeNumber } from "./decode.ts";
import { resolverOf } from "./types.ts";
import type { Abi, Type } from "./types.ts";

export interface Contract {
  /** For a contract behind a proxy, the proxy's. */
  id: string;
  /** The JSON that `forc build` writes, parsed. */
  abi: object;
  /** By default, as far back as `logs` goes. The same id may come again with a later height and a newer ABI. */
  from?: Height | Unset;
}

/** Each event's value by the event's name. Give your own for typed events: `{ SwapEvent: { amount_in: string } }`. */
export type EventTypes = Record<string, Json>;

export type Decoded<Events = EventTypes> = {
  [Name in keyof Events & string]: { name: Name; value: Events[Name] };
}[keyof Events & string];

/** Anyone can log any bytes, so an error concerns one log alone. */
export type Decoding<Events = EventTypes> =
  | { decoded: Decoded<Events>; decode_error?: undefined }
  | { decoded: null; decode_error: string };

interface Logged {
  /** As Sway code writes it: `events::Pair<u64>`. */
  path: string;
  /** Text if the ABI does not describe it, which says why. */
  type: Type | string;
  /** Made for the first log of the type. */
  decoder?: Decoder;
}

const fails = (why: string) => ({ decoded: null, decode_error: why });
const asDigits: LargeNumber = (digits) => digits;

function loggedTypes(given: object): Map<string, Logged> {
  const abi = given as Abi;
  if (![abi.concreteTypes, abi.metadataTypes, abi.loggedTypes].every(Array.isArray)) {
    throw new FuelcastError("invalid", "an `abi` is the parsed JSON that `forc build` writes, with `specVersion` 1");
  }
  if (!/^1(\.|$)/.test(abi.specVersion) || abi.encodingVersion !== "1") {
    throw new FuelcastError("invalid", "only ABIs of `specVersion` 1 and `encodingVersion` 1 can be decoded");
  }
  try {
    const resolve = resolverOf(abi);
    const declarations = new Map(abi.concreteTypes.map(({ concreteTypeId, type }) => [concreteTypeId, type]));
    const logged = (id: string): Logged => {
      const path = (declarations.get(id) ?? id).replace(/\b(struct|enum) /g, "");
      try {
        return { path, type: resolve(id) };
      } catch (error) {
        return { path, type: (error as Error).message };
      }
    };
    return new Map(abi.loggedTypes.map(({ logId, concreteTypeId }) => [logId, logged(concreteTypeId)]));
  } catch (cause) {
    throw new FuelcastError("invalid", `the ABI is not as \`forc build\` writes it: ${(cause as Error).message}`, { cause });
  }
}

/** A DApp's contracts with their ABIs. It decodes their logs, and needs no server for that. */
export class Contracts<Events = EventTypes> {
  /** By contract, its ABIs from the newest down. */
  readonly #listed = new Map<string, { from: number; logged: Map<string, Logged> }[]>();
  /** By the name with paths. */
  readonly #names = new Map<string, string>();

  constructor(contracts: Contract | readonly Contract[]) {
    const read = new Map<object, Map<string, Logged>>();
    for (const { id, abi, from } of [contracts].flat()) {
      const logged = read.get(abi) ?? loggedTypes(Object(abi) as object);
      const [contract, first] = [idOf("id", id), heightIn(from ?? 0, "a contract's `from` must be a height")];
      const abis = [...(this.#listed.get(contract) ?? []), { from: first, logged }];
      this.#listed.set(contract, abis.sort((one, other) => other.from - one.from));
      read.set(abi, logged);
    }
    if (this.#listed.size === 0) throw new FuelcastError("invalid", "no contract is named");
    const paths = [...new Set([...read.values()].flatMap((logged) => [...logged.values()].map(({ path }) => path)))];
    const shorts = paths.map((path) => path.replace(/\w+::/g, ""));
    for (const [at, short] of shorts.entries()) {
      const path = paths[at] ?? short;
      this.#names.set(path, shorts.indexOf(short) === shorts.lastIndexOf(short) ? short : path);
    }
  }

  /** Every event's name: its type's, without the path unless two would clash. */
  names(): (keyof Events & string)[] {
    return [...this.#names.values()] as (keyof Events & string)[];
  }

  /** Decodes a log with the ABI that its contract had at its height. */
  decode(log: Log): Decoding<Events> {
    return this.decodeWith(log, asDigits);
  }

  /** @internal `number` makes the value of each number that has more than 32 bits. */
  decodeWith(log: Log, number: LargeNumber): Decoding<Events> {
    const abi = this.#abiOf(log);
    if (!abi) return fails("its contract has no ABI at this height");
    const logged = abi.logged.get(log.log_id);
    if (!logged) return fails(`the ABI has no log id ${log.log_id}`);
    const name = this.#names.get(logged.path) ?? logged.path;
    try {
      if (typeof logged.type === "string") throw new Error(logged.type);
      logged.decoder ??= decoderOf(logged.type);
      if (log.data === undefined) throw new Error("the log holds registers, and no data");
      return { decoded: { name, value: logged.decoder(log.data, number) } as Decoded<Events> };
    } catch (error) {
      return fails(`it is no ${name}: ${(error as Error).message.slice(0, 200)}`);
    }
  }

  /** @internal Whether a log's type is a struct, and no enum. */
  isStruct(log: Log): boolean {
    const type = this.#abiOf(log)?.logged.get(log.log_id)?.type;
    return typeof type === "object" && type.name.startsWith("struct ");
  }

  #abiOf(log: Log) {
    return this.#listed.get(log.contract_id)?.find(({ from }) => from <= log.height);
  }

  /** @internal */
  ids(): string[] {
    return [...this.#listed.keys()];
  }

  /** @internal The height from which one is wanted, or any. */
  firstHeight(id?: string): number {
    const abis = id === undefined ? [...this.#listed.values()].flat() : (this.#listed.get(id) ?? []);
    return abis.reduce((lowest, { from }) => Math.min(lowest, from), Infinity);
  }

  /** @internal A name may be with or without its path. */
  logIds(names: readonly string[]): string[] {
    const all = [...this.#listed.values()].flat().flatMap(({ logged }) => [...logged]);
    return names.flatMap((name) => {
      const ids = all.filter(([, { path }]) => path === name || this.#names.get(path) === name).map(([id]) => id);
      if (ids.length > 0) return ids;
      throw new FuelcastError("invalid", `no event is named ${name}. Allowed: ${this.names().join(", ")}`);
    });
  }

  /** @internal All that decides how a log is decoded. SurrealDB mirrors store its hash, so its form is fixed. */
  describe(): string {
    const types = (logged: Map<string, Logged>) => [...logged].map(([id, { path, type }]) => [id, path, type]).sort();
    const listed = [...this.#listed].sort(([one], [other]) => (one < other ? -1 : 1));
    return JSON.stringify(listed.map(([id, abis]) => [id, abis.map(({ from, logged }) => [from, types(logged)])]));
  }
}
