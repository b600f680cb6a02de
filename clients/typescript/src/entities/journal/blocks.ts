// A block's records as the journal keeps them. No IO.

import type { RecordValue } from "../../subscription.ts";
import type { Item } from "../handlers/sources.ts";
import { compress, expand } from "./packing.ts";

/** A large record weighs as much as one small record for each of this many characters. So weight bounds a span's memory too. */
const CHARACTERS_PER_WEIGHT = 4096;

/** A block that has at least one record for the handlers. */
export interface Block {
  height: number;
  /** About the number of its records. */
  weight: number;
  /** Its entries as JSON. A correction has changed a block exactly if this differs. */
  json: string;
}

/**
 * An item, or how it differs from the last one of its taker, which has the same fields: each changed field's place and value.
 * Records of one block have most values in common, so that halves the text and the time to make it.
 */
type Entry = Item | [taker: Item[0], ...changes: unknown[]];

/** The fields of a taker's last record. */
interface Last {
  names: string[];
  values: unknown[];
}

/** Returns null if the record has other fields than the last. */
function changesOf([taker, record]: Item, { names, values }: Last): Entry | null {
  const entry: Entry = [taker];
  let at = 0;
  for (const name in record) {
    const value = record[name];
    if (name !== names[at]) return null;
    if (value !== values[at]) entry.push(at, (values[at] = value));
    at++;
  }
  return at === names.length ? entry : null;
}

export function blockOf(height: number, items: readonly Item[]): Block {
  const lasts = new Map<Item[0], Last>();
  const entries = items.map((item) => {
    const last = lasts.get(item[0]);
    const changes = last && changesOf(item, last);
    if (!changes) lasts.set(item[0], { names: Object.keys(item[1]), values: Object.values(item[1]) });
    return changes ?? item;
  });
  const json = JSON.stringify(entries);
  return { height, weight: Math.max(items.length, Math.ceil(json.length / CHARACTERS_PER_WEIGHT)), json };
}

export function itemsIn({ json }: Block): Item[] {
  const lasts = new Map<Item[0], { names: string[]; record: RecordValue }>();
  return (JSON.parse(json) as Entry[]).map((entry) => {
    const [taker, first] = entry;
    const last = lasts.get(taker);
    if (!last || typeof first === "object") {
      lasts.set(taker, { names: Object.keys(first as RecordValue), record: first as RecordValue });
      return entry as Item;
    }
    last.record = { ...last.record };
    for (let at = 1; at < entry.length; at += 2) last.record[last.names[entry[at] as number] as string] = entry[at + 1];
    return [taker, last.record];
  });
}

export function weightOf(parts: readonly { weight: number }[]): number {
  return parts.reduce((sum, { weight }) => sum + weight, 0);
}

/** Whether two blocks of one height belong to different histories of the chain. */
export function areRivals(one: Block, other: Block): boolean {
  const ids = new Set(itemsIn(one).map(([, record]) => record.block_id));
  return itemsIn(other).every(([, record]) => !ids.has(record.block_id));
}

/** One line for each block. */
export function packBlocks(blocks: readonly Block[]): Uint8Array {
  return compress(blocks.map(({ height, weight, json }) => `${height}\t${weight}\t${json}`).join("\n"));
}

export function unpackBlocks(bytes: Uint8Array): Block[] {
  const lines = expand(bytes).split("\n").filter(Boolean);
  return lines.map((line) => {
    const [height, weight, json = ""] = line.split("\t");
    return { height: Number(height), weight: Number(weight), json };
  });
}
