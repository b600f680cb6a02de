// A cache of text with a bounded size.

/** About what an entry takes beside its characters. */
const ENTRY_BYTES = 100;

/** It has two generations. When the young one is full, the old one is dropped, and with it whatever was not used meanwhile. */
export class Recent<Value extends string | null> {
  readonly #generationBytes: number;
  #young = new Map<string, Value>();
  #old = new Map<string, Value>();
  #youngBytes = 0;

  constructor(maxBytes: number) {
    this.#generationBytes = maxBytes / 2;
  }

  get(key: string): Value | undefined {
    const young = this.#young.get(key);
    if (young !== undefined) return young;
    const old = this.#old.get(key);
    if (old !== undefined) this.set(key, old);
    return old;
  }

  set(key: string, value: Value): void {
    const before = this.#young.get(key);
    this.#youngBytes += (value?.length ?? 0) + (before === undefined ? key.length + ENTRY_BYTES : -(before?.length ?? 0));
    this.#young.set(key, value);
    if (this.#youngBytes > this.#generationBytes) [this.#old, this.#young, this.#youngBytes] = [this.#young, new Map<string, Value>(), 0];
  }
}
