// Reads a subscription in the background, and gathers its events into deliveries of whole blocks.

import type { Client, Correction } from "../common.ts";
import { FuelcastError } from "../errors.ts";
import type { StreamName } from "../filter.ts";
import { heightOf } from "../heights.ts";
import type { RecordValue } from "../subscription.ts";
import { following } from "../waiting.ts";
import type { Item, Sources } from "./handlers/sources.ts";
import { blockOf } from "./journal/blocks.ts";
import type { Block } from "./journal/blocks.ts";
import { patiently } from "./patience.ts";
import type { Patience } from "./patience.ts";
import type { Bookmark } from "./position.ts";

/** Reading stops while this many deliveries wait. */
const MAX_WAITING = 1;
/** Further from the tip than this, more blocks are on their way, and a small delivery waits for them. */
const BEHIND_BLOCKS = 20;
const MAX_HOLD_MS = 1000;

export interface DeliveredBlock extends Block {
  items: Item[];
}

export interface Delivery {
  /** In ascending order. */
  blocks: DeliveredBlock[];
  weight: number;
  /** With these blocks, all that the subscription owed up to this height has come. */
  through: number;
  /** A correction that came after the blocks. */
  correction: Correction | null;
  /** Just after all of that. */
  bookmark: Bookmark;
  /** Whether the subscription is still reading history. */
  isBehind: boolean;
}

export interface FeedOptions extends Patience {
  client: Client;
  sources: Sources;
  /** A delivery ends with the block that brings it to this weight. */
  spanWeight: number;
  /** Called whenever `take` or `hasEnded` has something new to say. */
  wake: () => void;
}

export class Feed {
  readonly #options: FeedOptions;
  readonly #closing: AbortController;
  readonly #waiting: Delivery[] = [];
  /** By height, the records of blocks that may not be whole. A correction can interrupt a block, so there may be several. */
  readonly #begun: Map<number, [StreamName, RecordValue][]>;
  /** Whole blocks that no delivery has yet. */
  #gathered: Pick<Delivery, "blocks" | "weight" | "through"> = { blocks: [], weight: 0, through: -1 };
  /** Runs while the last of the waiting deliveries is held back to grow. Whole spans are cheaper to store, and need no merging. */
  #hold: NodeJS.Timeout | null = null;
  #onTaken: (() => void) | null = null;
  #end: { error?: unknown } | null = null;

  constructor(options: FeedOptions, bookmark: Bookmark, to: number) {
    this.#options = options;
    this.#closing = following(options.signal);
    this.#begun = new Map(bookmark.begun.map(([height, records]) => [height, [...records]]));
    void this.#read(bookmark.from, to)
      .then(
        () => (this.#end = {}),
        (error: unknown) => (this.#end = { error }),
      )
      .then(options.wake);
  }

  /** Whether all up to the last height has been taken. */
  get hasEnded(): boolean {
    return this.#end !== null && !("error" in this.#end) && this.#waiting.length === 0;
  }

  /** The next delivery, if one is ready. After the last, it throws the error that has ended the subscription. */
  take(): Delivery | undefined {
    if (this.#hold && this.#waiting.length === 1 && !this.#end) return undefined;
    const delivery = this.#waiting.shift();
    if (!delivery && this.#end && "error" in this.#end) throw this.#end.error;
    this.#onTaken?.();
    return delivery;
  }

  close(): void {
    this.#closing.abort();
    this.#release();
    this.#onTaken?.();
  }

  async #read(from: Bookmark["from"], to: number): Promise<void> {
    const { client, sources, spanWeight, warn } = this.#options;
    const { signal } = this.#closing;
    const options = { filter: sources.filter, from, to: to === Infinity ? null : to, signal, onWarning: warn };
    const subscription = await patiently({ signal, warn }, () => client.subscribe(sources.streams, options));
    let [height, records] = [-1, [] as [StreamName, RecordValue][]];
    for await (const event of subscription) {
      if (event.event === "record") {
        // The key is used for the height, since a wrong record may say anything.
        const next = heightOf(event.key);
        if (next !== height) {
          this.#gather(next - 1);
          [height, records] = [next, this.#begun.get(next) ?? []];
          this.#begun.set(height, records);
        }
        records.push([event.stream, event.value]);
        if (this.#gathered.weight < spanWeight) continue;
      } else {
        height = -1;
        if (event.event === "progress") this.#gather(event.height);
        else for (const begun of this.#begun.keys()) if (event.from <= begun && begun <= event.to) this.#begun.delete(begun);
      }
      const cursor = subscription.cursor();
      this.#deliver(cursor, event.event === "correction" ? event : null, (cursor.seen.tip?.[0] ?? 0) > cursor.next + BEHIND_BLOCKS);
      while (this.#waiting.length - (this.#hold ? 1 : 0) >= MAX_WAITING && !signal.aborted) await new Promise<void>((resolve) => (this.#onTaken = resolve));
    }
    signal.throwIfAborted();
    if (to === Infinity) throw new FuelcastError("unavailable", "the subscription has ended");
    this.#gather(to);
    this.#deliver(subscription.cursor(), null, false);
  }

  /** A subscription always goes on at the lowest height that it owes. So the blocks up to `through` are whole. */
  #gather(through: number): void {
    const gathered = this.#gathered;
    for (const [height, records] of [...this.#begun].sort(([one], [other]) => one - other)) {
      if (height > through) break;
      this.#begun.delete(height);
      const items = this.#options.sources.itemsOf(records);
      if (items.length === 0) continue;
      const block = { ...blockOf(height, items), items };
      gathered.blocks.push(block);
      gathered.weight += block.weight;
    }
    gathered.through = Math.max(gathered.through, through);
  }

  #deliver(cursor: Bookmark["from"], correction: Correction | null, isBehind: boolean): void {
    const { spanWeight, wake } = this.#options;
    const bookmark: Bookmark = { from: cursor, begun: [...this.#begun].map(([height, records]) => [height, [...records]]) };
    let delivery = { ...this.#gathered, correction, bookmark, isBehind };
    this.#gathered = { blocks: [], weight: 0, through: -1 };
    const last = this.#waiting.at(-1);
    // While the indexer is busy, small deliveries become one, and so one commit.
    if (last && !last.correction && last.weight < spanWeight && last.weight + delivery.weight <= 2 * spanWeight) {
      const [blocks, weight, through] = [last.blocks.concat(delivery.blocks), last.weight + delivery.weight, Math.max(last.through, delivery.through)];
      delivery = Object.assign(last, delivery, { blocks, weight, through });
    } else {
      this.#release();
      this.#waiting.push(delivery);
    }
    if (isBehind && !correction && delivery.weight < spanWeight) this.#hold ??= setTimeout(this.#onHeld, MAX_HOLD_MS);
    else this.#release();
    if (!this.#hold || this.#waiting.length > 1) wake();
  }

  readonly #onHeld = (): void => {
    this.#release();
    this.#options.wake();
  };

  #release(): void {
    clearTimeout(this.#hold ?? undefined);
    this.#hold = null;
  }
}
