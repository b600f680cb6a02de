// A Bloom filter of rows' keys. Most reads that miss the cache are for a row that does not exist yet, and this spares them a query.

import { hashesOf } from "./hashes.ts";

const WORDS = 1 << 22;
/** With more bits set than this, most keys seem to be there, so the filter is not worth filling any further. */
const MAX_USEFUL_BITS = WORDS * 24;

export class KeyFilter {
  readonly #words = new Int32Array(WORDS);
  #bits = 0;

  get isFull(): boolean {
    return this.#bits > MAX_USEFUL_BITS;
  }

  /** Returns true only for a key that was never added before. */
  add(key: string): boolean {
    const [at, mask] = placeOf(key);
    const word = this.#words[at] ?? 0;
    for (let added = mask & ~word; added !== 0; added &= added - 1) this.#bits++;
    this.#words[at] = word | mask;
    return (word & mask) !== mask;
  }

  /** False only for a key that was never added. */
  mayHave(key: string): boolean {
    const [at, mask] = placeOf(key);
    return ((this.#words[at] ?? 0) & mask) === mask;
  }
}

/** A key has up to four bits, all in one word. One hash chooses the word, and the other the bits. */
function placeOf(key: string): [at: number, mask: number] {
  const [word, bits] = hashesOf(key);
  return [word & (WORDS - 1), (1 << bits) | (1 << (bits >>> 5)) | (1 << (bits >>> 10)) | (1 << (bits >>> 15))];
}
