// Follows the newest blocks without asking: the server pushes the stream's records, and then its state.
//
// A state is pushed only while it is the stream's newest, and whatever disturbs a record commits first. So a state
// that differs from the last only by new blocks confirms the records that came before it, as a read of the state
// would. On anything else this ends, and the subscription asks.

import { nanos } from "@nats-io/nats-core";
import type { Msg, Subscription } from "@nats-io/nats-core";
import type { Cursor } from "../cursor.ts";
import { MAX_HEIGHT, heightOf, overlap } from "../heights.ts";
import { pause } from "../waiting.ts";
import { Consumer } from "./consumer.ts";
import { FORMAT, parseObject, termOf } from "./layout.ts";
import type { State } from "./layout.ts";
import { SUBSCRIPTION_DESCRIPTION } from "./presence.ts";
import { newInbox } from "./replies.ts";
import type { Stored } from "./scan.ts";
import { TIMEOUT_MS } from "./store.ts";
import type { Message, Store } from "./store.ts";
import { isNewest } from "./view.ts";
import type { View } from "./view.ts";

/** A subscriber that leaves more than this untaken reads by asking, at its own pace. */
const MAX_HELD_BYTES = 8 << 20;
const PULL_MESSAGES = 16_384;
const PULL_BYTES = 4 << 20;
const PULL_LIFETIME_MS = 10_000;
/** The server removes the consumer this long after its last pull, or after its page has closed. */
const REMOVED_AFTER_MS = 3000;
/** After this long with no block, the leader is asked whether there really is none. */
const MAX_SILENCE_MS = 2000;
/** How long a commit that the leader has named may take to be pushed. */
const PUSH_WAIT_MS = 250;
const PULL_EXPIRED = 408;

/** New blocks' records, in the order of their heights, and the view that ends with them. */
export interface Commits {
  view: View;
  records: Stored[];
  /** Messages were gone before their turn came. Mostly those are older states, but a purge looks the same. */
  hasGap: boolean;
}

/** Whether all that the cursor wants has yet to be written, and nothing else is being written. */
export function isAtTip({ state, runs, kept }: View, cursor: Cursor): boolean {
  const isQuiet = !state.republish && !state.catching_up && kept.to < cursor.next;
  const isWhole = cursor.replay.length === 0 && cursor.partial.length === 0;
  return isQuiet && isWhole && !runs.some((run) => overlap(run, { from: kept.to + 1, to: MAX_HEIGHT }));
}

export class Tip {
  readonly #store: Store;
  readonly #consumer: Consumer;
  readonly #inbox: Subscription;
  readonly #onEnd: () => void;
  #view: View;
  #sequence: number;
  /** Those that a state has confirmed, and those that have come since. */
  #committed: Stored[] = [];
  #pending: Stored[] = [];
  #hasCommits = false;
  // The view was taken before the consumer was made.
  #hasGap = true;
  #heldBytes = 0;
  /** What the open pull may still bring. */
  #left = { messages: 0, bytes: 0 };
  #deadline: ReturnType<typeof setTimeout> | undefined;
  #hasEnded = false;
  #wake: (() => void) | undefined;

  private constructor(store: Store, consumer: Consumer, view: View, onEnd: () => void) {
    const { connection } = store.source;
    this.#store = store;
    this.#consumer = consumer;
    this.#view = view;
    this.#sequence = view.sequence;
    this.#onEnd = onEnd;
    const callback = (error: Error | null, reply: Msg) => {
      if (!this.#hasEnded && (error || !this.#receive(reply))) this.end();
    };
    this.#inbox = connection.subscribe(newInbox(connection), { callback });
    void this.#inbox.closed.then(this.end.bind(this));
    this.#pull();
  }

  /** Null if the stream cannot be pushed. It goes on while the subscriber is busy, and calls `onEnd` once. */
  static async open(store: Store, view: View, onEnd: () => void): Promise<Tip | null> {
    // 2.9 takes one filter, and sending every record would cost it more than being asked does.
    if (store.wanted !== null && store.source.connection.info?.version.startsWith("2.9.")) return null;
    const filters = store.wanted === null ? {} : { filter_subjects: [store.wanted, store.controlSubject("state")] };
    const config = { description: SUBSCRIPTION_DESCRIPTION, inactive_threshold: nanos(REMOVED_AFTER_MS), ...filters };
    // The view's last message may be a newer state than its own.
    const consumer = await Consumer.create(store, view.sequence, config);
    return consumer && store.ask(() => Promise.resolve(new Tip(store, consumer, view, onEnd)));
  }

  /** Waits for a commit, and calls `meanwhile` now and then. Null if the subscription has to ask. */
  async next(meanwhile: () => Promise<void>): Promise<Commits | null> {
    for (let isOverdue = false; !this.#hasCommits && !this.#hasEnded; ) {
      const woken = new Promise<void>((resolve) => (this.#wake = resolve));
      await pause(isOverdue ? PUSH_WAIT_MS : MAX_SILENCE_MS, this.#store.source.signal, woken);
      if (this.#hasNews()) break;
      if (isOverdue) return null;
      await meanwhile();
      // The consumer may be gone, or sit on a replica that lags.
      isOverdue = !(await isNewest(this.#store, this.#view));
    }
    if (this.#hasEnded) return null;
    const commits = { view: this.#view, records: this.#committed, hasGap: this.#hasGap };
    [this.#committed, this.#hasCommits, this.#hasGap] = [[], false, this.#hasGap && this.#sequence > this.#view.sequence];
    this.#heldBytes = this.#pending.reduce((bytes, record) => bytes + weight(record), 0);
    return commits;
  }

  end(): void {
    if (this.#hasEnded) return;
    [this.#hasEnded, this.#committed, this.#pending] = [true, [], []];
    clearTimeout(this.#deadline);
    this.#inbox.unsubscribe();
    this.#consumer.remove();
    this.#wake?.();
    this.#onEnd();
  }

  #hasNews(): boolean {
    return this.#hasCommits || this.#hasEnded;
  }

  #pull(): void {
    this.#left = { messages: Math.min(PULL_MESSAGES, this.#consumer.maxBatch), bytes: PULL_BYTES };
    const request = { batch: this.#left.messages, max_bytes: PULL_BYTES, expires: nanos(PULL_LIFETIME_MS) };
    clearTimeout(this.#deadline);
    this.#deadline = setTimeout(this.end.bind(this), PULL_LIFETIME_MS + TIMEOUT_MS);
    try {
      const reply = this.#inbox.getSubject();
      this.#store.source.connection.publish(this.#consumer.subject, JSON.stringify(request), { reply });
    } catch {
      this.end();
    }
  }

  /** False once a message may have been missed, or is no part of a new block. */
  #receive(reply: Msg): boolean {
    if (!reply.reply) {
      const isFull = this.#left.bytes < PULL_BYTES && reply.headers?.description.includes("MaxBytes");
      if (reply.headers?.code !== PULL_EXPIRED && !isFull) return false;
      this.#pull();
      return true;
    }
    const taken = this.#consumer.take(reply);
    if (!taken || !this.#note(reply.subject, taken.message)) return false;
    this.#left.messages -= 1;
    this.#left.bytes -= (reply as Msg & { size(): number }).size();
    // The server sends no status after a pull that meets either limit exactly.
    if (this.#left.messages === 0 || this.#left.bytes <= 0) this.#pull();
    return this.#heldBytes <= MAX_HELD_BYTES;
  }

  #note(subject: string, { sequence, key, value }: Message): boolean {
    const store = this.#store;
    const isNew = sequence > this.#sequence;
    this.#hasGap ||= store.wanted === null && sequence > this.#sequence + 1;
    this.#sequence = sequence;
    if (subject === store.controlSubject("state")) {
      const state = parseObject(value) as State | null;
      return !!state && ((!isNew && state.serial === this.#view.state.serial) || this.#commit(state, sequence));
    }
    const name = subject.startsWith(store.keyPrefix) ? subject.slice(store.keyPrefix.length) : null;
    if (!isNew || name === null || !store.isWanted(name)) return true;
    const last = this.#pending.at(-1);
    if (key === null || heightOf(key) < (last ? heightOf(last.key) : this.#view.kept.to + 1)) return false;
    // A copy, or it would keep alive the whole buffer that it arrived in.
    const record = { sequence, key, value: new Uint8Array(value) };
    this.#pending.push(record);
    this.#heldBytes += weight(record);
    return true;
  }

  /** False unless the state differs from the last only by the blocks that have come. */
  #commit(state: State, sequence: number): boolean {
    const { state: before, kept: had } = this.#view;
    if (state.format > FORMAT || !Array.isArray(state.terms) || state.block_number === null) return false;
    // A loss, another writer and a job each change one of these.
    const history = (of: State) => JSON.stringify([of.generation, termOf(of, of.serial), of.changelog]);
    const [kept, last] = [{ from: state.first_block, to: state.block_number }, this.#pending.at(-1)];
    const onlyAdds = kept.from <= had.to + 1 && had.to <= kept.to && (!last || heightOf(last.key) <= kept.to);
    if (history(state) !== history(before) || state.serial <= before.serial || state.republish || !onlyAdds) return false;
    this.#hasGap ||= state.serial > before.serial + 1;
    for (const record of this.#pending) this.#committed.push(record);
    [this.#view, this.#pending, this.#hasCommits] = [{ state, runs: state.runs, sequence, kept }, [], true];
    this.#wake?.();
    return true;
  }
}

function weight({ key, value }: Stored): number {
  return key.length + value.length;
}
