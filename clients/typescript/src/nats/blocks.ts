// Reads records in chain order and bounded memory, by merging a bucket's runs.

import { chainOrder, contains, heightOf, overlap } from "../heights.ts";
import type { Range } from "../heights.ts";
import type { Run } from "./layout.ts";
import { scan } from "./scan.ts";
import type { Detail, Stored } from "./scan.ts";
import type { Store } from "./store.ts";

/** Reading this many messages costs about as much as one more step of a search. */
const SEEK_PRECISION = 64;
/** What one pass over an unordered run keeps, beyond its lowest height. */
const PASS_BYTES = 8 << 20;
/** A search tells its progress after about this many keys that are not wanted. */
const MAX_SKIPPED = 50_000;

export interface Block {
  height: number;
  records: Stored[];
}

interface Head {
  /** No record that is left lies lower, so a run is not opened before this height is wanted. */
  lowest: number;
  peeked: Stored | null;
  rest: AsyncGenerator<Stored, void>;
}

/**
 * Each of these heights that has a wanted record. One that is replaced during the read may be left out.
 * A long search now and then gives a height with none, up to which it is done.
 */
export async function* blocks(store: Store, runs: Run[], heights: Range, detail: Detail): AsyncGenerator<Block> {
  const heads = new Set<Head>();
  for (const run of runs) {
    const wanted = overlap(run, heights);
    const read = run.ordered ? ordered : unordered;
    if (wanted) heads.add({ lowest: wanted.from, peeked: null, rest: read(store, run, wanted, detail) });
  }
  let skipped = 0;
  try {
    while (heads.size > 0) {
      const height = Math.min(...[...heads].map((head) => head.lowest));
      // Runs may overlap, and a key may be written again during the read.
      const newest = new Map<string, Stored>();
      for (const head of heads) {
        while (head.lowest <= height) {
          const { peeked } = head;
          if (peeked && !store.isWanted(peeked.key)) skipped += 1;
          else if (peeked && peeked.sequence > (newest.get(peeked.key)?.sequence ?? 0)) newest.set(peeked.key, peeked);
          const next = await head.rest.next();
          if (next.done) {
            heads.delete(head);
            break;
          }
          head.peeked = next.value;
          head.lowest = heightOf(next.value.key);
        }
      }
      if (newest.size > 0) yield { height, records: [...newest.values()].sort((a, b) => chainOrder(a.key, b.key)) };
      else if (skipped >= MAX_SKIPPED) {
        skipped = 0;
        yield { height, records: [] };
      }
    }
  } finally {
    for (const head of heads) await head.rest.return();
  }
}

async function* ordered(store: Store, run: Run, wanted: Range, detail: Detail): AsyncGenerator<Stored, void> {
  for await (const record of scan(store, await seek(store, run, wanted.from), run.last_sequence, detail)) {
    const height = heightOf(record.key);
    if (contains(wanted, height)) yield record;
    else if (height > wanted.to && contains(run, height)) return;
  }
}

/** Reads the whole run as often as it takes, each time keeping the lowest heights that fit. */
async function* unordered(store: Store, run: Run, wanted: Range, detail: Detail): AsyncGenerator<Stored, void> {
  for (let from = wanted.from; from <= wanted.to;) {
    const kept = { from, to: wanted.to };
    const byHeight = new Map<number, Stored[]>();
    let bytes = 0;
    for await (const record of scan(store, run.first_sequence, run.last_sequence, detail)) {
      const height = heightOf(record.key);
      if (!contains(kept, height) || !store.isWanted(record.key)) continue;
      if (!byHeight.has(height)) byHeight.set(height, []);
      // A copy, or it would keep alive the whole buffer that it arrived in.
      byHeight.get(height)?.push({ ...record, value: new Uint8Array(record.value) });
      bytes += weight(record);
      while (bytes > PASS_BYTES && byHeight.size > 1) {
        const highest = Math.max(...byHeight.keys());
        for (const dropped of byHeight.get(highest) ?? []) bytes -= weight(dropped);
        byHeight.delete(highest);
        kept.to = highest - 1;
      }
    }
    for (const [, records] of [...byHeight].sort(([one], [other]) => one - other)) yield* records;
    from = kept.to + 1;
  }
}

function weight(record: Stored): number {
  const overhead = 256;
  return overhead + record.key.length + record.value.length;
}

/** Bisects an ordered run for a sequence shortly before its first record of `height` or above. */
async function seek(store: Store, run: Run, height: number): Promise<number> {
  let [low, high] = [run.first_sequence, run.last_sequence];
  while (height > run.from && high - low > SEEK_PRECISION) {
    const middle = Math.floor((low + high) / 2);
    const found = await probe(store, run, middle, high);
    if (found && found.height < height) low = found.sequence + 1;
    else high = middle;
  }
  return low;
}

/** Some record of the run between two sequences. Other messages say nothing, so it looks ever further on. */
async function probe(store: Store, run: Run, first: number, last: number) {
  for (let at = first; at <= last;) {
    const message = await store.nextMessage(at, ">");
    if (!message || message.sequence > last) break;
    const { key, sequence } = message;
    if (key !== null && contains(run, heightOf(key))) return { height: heightOf(key), sequence };
    at = sequence + 1 + 2 * (at - first);
  }
  return null;
}
