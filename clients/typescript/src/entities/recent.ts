// A cache of text with a bounded size. It lies outside the JavaScript heap, where it would take several times its size and keep the collector busy.

import { hashesOf } from "./hashes.ts";

/** With one slot for each of this many bytes, few entries push another out of its slot. */
const BYTES_PER_SLOT = 64;
/** Each entry starts with its length. */
const HEAD_BYTES = 4;
/** A UTF-16 unit takes at most this much in UTF-8. */
const BYTES_PER_UNIT = 3;
/** Stands between an entry's key and its value. No key has it. */
const SEPARATOR = "\0";

/** Entries are written around a ring, so the oldest are overwritten. A key has one slot, which leads to the slot's last entry. */
export class Recent {
  readonly #ring: Buffer;
  /** For each slot, what `#written` was at the start of its entry. */
  readonly #slots: Float64Array;
  /** Counts all bytes that the ring has been through. */
  #written = 0;

  constructor(maxBytes: number) {
    this.#ring = Buffer.allocUnsafeSlow(Math.floor(maxBytes));
    this.#slots = new Float64Array(1 + Math.floor(maxBytes / BYTES_PER_SLOT)).fill(-Infinity);
  }

  get(key: string): string | undefined {
    const start = this.#slots[this.#slotOf(key)] ?? -Infinity;
    if (this.#written - start > this.#ring.length) return undefined;
    const at = (start % this.#ring.length) + HEAD_BYTES;
    const text = this.#ring.toString("utf8", at, at + this.#ring.readUInt32LE(at - HEAD_BYTES));
    return text[key.length] === SEPARATOR && text.startsWith(key) ? text.slice(key.length + 1) : undefined;
  }

  set(key: string, value: string): void {
    const [ring, text] = [this.#ring, key + SEPARATOR + value];
    const room = HEAD_BYTES + BYTES_PER_UNIT * text.length;
    if (room > ring.length) {
      this.#slots[this.#slotOf(key)] = -Infinity;
      return;
    }
    const left = ring.length - (this.#written % ring.length);
    if (room > left) this.#written += left;
    const at = this.#written % ring.length;
    const bytes = ring.write(text, at + HEAD_BYTES);
    ring.writeUInt32LE(bytes, at);
    this.#slots[this.#slotOf(key)] = this.#written;
    this.#written += HEAD_BYTES + bytes;
  }

  #slotOf(key: string): number {
    return (hashesOf(key)[0] >>> 0) % this.#slots.length;
  }
}
