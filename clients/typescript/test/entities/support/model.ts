// A deployment in memory, whose subscriptions follow docs/consuming.md. A test decides every record and every correction.

import { createHash } from "node:crypto";
import type { Client } from "../../../src/http.ts";

export interface ModelRecord {
  stream: "logs" | "utxos";
  value: Record<string, unknown>;
}

interface ModelCursor {
  start: number;
  next: number;
  /** Heights below `next` that are to come again, ascending. */
  replay: number[];
  /** By height, how many of its records were given. */
  partial: Record<number, number>;
  /** How many of the changelog's entries it has seen, and the highest block. */
  seen: { entries: number; tip: [number] | null };
}

type Filter = Record<string, Record<string, string[]>>;

export const id = (number: number): string => `0x${number.toString(16).padStart(64, "0")}`;

/** An ABI whose events are structs of `u64` and, where a name ends in `_id`, `b256`. `log` makes the record of one. */
export function contractOf(events: Record<string, string[]>) {
  const hash = (text: string): string => createHash("sha256").update(text).digest("hex");
  const [names, typeOf] = [Object.keys(events), (field: string) => (field.endsWith("_id") ? "b256" : "u64")];
  const logId = (name: string): string => String(BigInt(`0x${hash(name).slice(0, 16)}`));
  const abi = {
    specVersion: "1",
    encodingVersion: "1",
    concreteTypes: [
      ...["u64", "b256"].map((type) => ({ type, concreteTypeId: type })),
      ...names.map((name, at) => ({ type: `struct ${name}`, concreteTypeId: name, metadataTypeId: at })),
    ],
    metadataTypes: names.map((name, at) => ({
      type: `struct ${name}`,
      metadataTypeId: at,
      components: events[name].map((field) => ({ name: field, typeId: typeOf(field) })),
    })),
    loggedTypes: names.map((name) => ({ logId: logId(name), concreteTypeId: name })),
  };
  const log = (contract: string, name: string, ...values: number[]): ModelRecord => {
    const data = values.map((value, at) => value.toString(16).padStart(typeOf(events[name][at]) === "u64" ? 16 : 64, "0"));
    return { stream: "logs", value: { status: "success", kind: "log_data", contract_id: contract, log_id: logId(name), data: `0x${data.join("")}` } };
  };
  return { abi, log };
}

export class Model {
  /** By height. Block 0 is empty. */
  readonly blocks: ModelRecord[][] = [[]];
  /** The lowest height that is published. */
  first = 0;
  /** Heights that a job has withdrawn. Subscriptions wait for them. */
  readonly withdrawn = new Set<number>();
  /** Whether a subscription says progress after a block, where it need not. */
  saysProgress: () => boolean = () => true;
  /** A subscription waits for this after each block, as it would for a slow network. */
  afterBlock: (() => Promise<void>) | undefined;
  readonly #ids = [0];
  readonly #changelog: { from: number; to: number; reason: string }[] = [];
  #madeBlocks = 0;
  #sleepers: (() => void)[] = [];

  get tip(): number {
    return this.blocks.length - 1;
  }

  /** Adds a block, in which each record has a transaction of its own. */
  add(...records: ModelRecord[]): void {
    this.#ids.push(++this.#madeBlocks);
    this.blocks.push(this.#placed(this.blocks.length, records));
    this.wake();
  }

  /** Gives a block other records, as a `put` job does. */
  put(height: number, ...records: ModelRecord[]): void {
    this.blocks[height] = this.#placed(height, records);
    this.correct(height, height, "republish");
  }

  /** Drops the blocks from `height` on. What is added next is another history. */
  cut(height: number, reason = "reorg: the node has other blocks"): void {
    const { tip } = this;
    this.blocks.length = this.#ids.length = height;
    this.correct(height, tip, reason);
  }

  correct(from: number, to: number, reason: string): void {
    this.#changelog.push({ from, to, reason });
    this.wake();
  }

  wake(): void {
    for (const sleeper of this.#sleepers.splice(0)) sleeper();
  }

  get client(): Client {
    const subscribe = async (streams: string[], options: { filter: Filter; from: ModelCursor | number | "first"; to: number | null; signal: AbortSignal }) => {
      const start = options.from === "first" ? this.first : options.from;
      const cursor = typeof start === "number" ? { start, next: start, replay: [], partial: {}, seen: { entries: this.#changelog.length, tip: null } } : structuredClone(start);
      const events = this.#events(cursor, streams, options.filter, options.to ?? Infinity, options.signal);
      return { cursor: () => structuredClone(cursor), [Symbol.asyncIterator]: () => events };
    };
    const page = async () => ({ searched: { from: this.first, to: this.tip } });
    return { subscribe, page, tip: async () => this.tip, block: async () => ({ consensus: "poa" }) } as unknown as Client;
  }

  #placed(height: number, records: ModelRecord[]): ModelRecord[] {
    const place = { schema: 1, height, block_id: id(this.#ids[height]), time: 600 * height, index: 0 };
    return records.map(({ stream, value }, at) => ({ stream, value: { ...value, ...place, tx_index: at, tx_id: id(1000 * height + at) } }));
  }

  async *#events(cursor: ModelCursor, streams: string[], filter: Filter, last: number, signal: AbortSignal) {
    const matches = ({ stream, value }: ModelRecord) => Object.entries(filter[stream]).every(([token, values]) => values.includes(String(value[token])));
    signal.addEventListener("abort", this.wake.bind(this));
    for (let owesProgress = false; !signal.aborted; ) {
      cursor.seen.tip = [this.tip];
      const entry = this.#changelog[cursor.seen.entries];
      if (entry) {
        const correction = correct(cursor, entry.from, entry.to);
        if (correction) yield { event: "correction", ...correction, reason: entry.reason };
        continue;
      }
      const height = cursor.replay[0] ?? cursor.next;
      if (height > Math.min(last, this.tip) || this.withdrawn.has(height)) {
        if (owesProgress && cursor.replay.length === 0) yield { event: "progress", height: cursor.next - 1 };
        else if (height > last) return;
        else await new Promise<void>((resolve) => this.#sleepers.push(resolve));
        owesProgress = false;
        continue;
      }
      const records = streams.flatMap((stream) => this.blocks[height].filter((record) => record.stream === stream && matches(record)));
      const given = cursor.partial[height] ?? 0;
      if (given < records.length) {
        cursor.partial[height] = given + 1;
        yield { event: "record", key: `${height}.${given}`, ...structuredClone(records[given]) };
        continue;
      }
      Reflect.deleteProperty(cursor.partial, height);
      if (cursor.replay.shift() === undefined) cursor.next++;
      owesProgress = cursor.replay.length > 0 || !this.saysProgress();
      if (!owesProgress) yield { event: "progress", height: cursor.next - 1 };
      if (this.afterBlock) await this.afterBlock();
    }
  }
}

/** Takes the changelog's next entry, and returns the heights of it that the cursor has been given. */
function correct(cursor: ModelCursor, first: number, last: number): { from: number; to: number } | null {
  cursor.seen.entries++;
  const [from, to] = [Math.max(first, cursor.start), Math.min(last, cursor.next in cursor.partial ? cursor.next : cursor.next - 1)];
  const replay = new Set(cursor.replay);
  for (let height = from; height <= to; height++) {
    Reflect.deleteProperty(cursor.partial, height);
    if (height < cursor.next) replay.add(height);
  }
  // Heights that reach the end are taken back, since the chain may be shorter.
  while (!(cursor.next in cursor.partial) && replay.delete(cursor.next - 1)) cursor.next--;
  cursor.replay = [...replay].sort((one, other) => one - other);
  return from <= to ? { from, to } : null;
}
