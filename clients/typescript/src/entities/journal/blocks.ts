// A block's records as the journal keeps them. No IO.

import type { Item } from "../handlers/sources.ts";
import { compress, expand } from "./packing.ts";

/** A large record weighs as much as one small record for each of this many characters. So weight bounds a span's memory too. */
const CHARACTERS_PER_WEIGHT = 4096;

/** A block that has at least one record for the handlers. */
export interface Block {
  height: number;
  /** About the number of its records. */
  weight: number;
  /** Its items as JSON. A correction has changed a block exactly if this differs. */
  json: string;
}

export function blockOf(height: number, items: readonly Item[]): Block {
  const json = JSON.stringify(items);
  return { height, weight: Math.max(items.length, Math.ceil(json.length / CHARACTERS_PER_WEIGHT)), json };
}

export function itemsIn({ json }: Block): Item[] {
  return JSON.parse(json) as Item[];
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
