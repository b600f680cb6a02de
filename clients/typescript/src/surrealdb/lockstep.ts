// Writes all feeds in the same transactions, so that a new block appears in all tables at once.

import type { Cursor } from "../cursor.ts";
import { FuelcastError } from "../errors.ts";
import { mirror } from "../mirror.ts";
import type { Mirror } from "../mirror.ts";
import type { Plan } from "../options.ts";
import type { Subscription } from "../subscription.ts";
import { pause } from "../waiting.ts";
import { Backlog } from "./backlog.ts";
import type { Level, Portion } from "./backlog.ts";
import type { Database } from "./database.ts";
import type { Row } from "./feeds.ts";
import { MAX_REQUEST_SIZE, sizeOf } from "./staging.ts";
import { Transaction } from "./tables.ts";
import type { Tables } from "./tables.ts";

/** Streams are published apart, so a shorter wait for one of them is usual. */
const PATIENCE_MS = 5000;
/** How often a feed that takes no new blocks asks for its corrections, and how often waiting feeds are looked at. */
const LOOK_INTERVAL_MS = 2000;

/** A feed's tables, and what feeds them. */
export interface Lane {
  tables: Tables;
  /** It stands where the tables do. */
  first: Subscription<Row>;
  /** Opens another, from a cursor. */
  resume(from: Cursor, to: number): Promise<Subscription<Row>>;
}

interface Running extends Lane {
  backlog: Backlog;
  /** Whether its subscription has reached the last height. */
  hasEnded: boolean;
  /** Since when the heights below `reach` have been read and not written. */
  unwritten: { since: number; reach: number } | null;
}

/** Ends a subscription whose backlog is full and waits for another feed. */
class Held extends Error {}

export class Lockstep {
  readonly #database: Database;
  readonly #plan: Plan;
  readonly #lanes: Running[];
  /** A feed is not read on while this much of it waits. So a usual commit is one request. */
  readonly #maxSize: number;
  #change = newChange();

  constructor(database: Database, plan: Plan, lanes: Lane[]) {
    this.#database = database;
    this.#plan = plan;
    this.#lanes = lanes.map((lane) => ({ ...lane, backlog: new Backlog(lane.first.cursor()), hasEnded: false, unwritten: null }));
    this.#maxSize = MAX_REQUEST_SIZE / 4 / lanes.length;
  }

  /** The first of these tasks ends when all tables are complete up to the last height, and the others when the plan is closed. */
  start(): Promise<void>[] {
    return [this.#write(), ...this.#lanes.map((lane) => this.#read(lane))];
  }

  async #write(): Promise<void> {
    for (;;) {
      this.#plan.signal.throwIfAborted();
      const [level, transaction] = [Backlog.levelOf(this.#lanes.map(({ backlog }) => backlog)), new Transaction()];
      for (const { tables, backlog } of this.#lanes) tables.advance(transaction, backlog.take(level));
      const highest = Math.max(...this.#lanes.map(({ tables: { cursor } }) => (cursor.next > cursor.start ? cursor.next : 0)));
      for (const lane of this.#lanes) lane.tables.settle(transaction, highest, this.#awaitedBy(lane, level));
      if (transaction.statements.length > 0) {
        this.#announce();
        await this.#database.write(transaction.statements, transaction.variables);
      } else if (!level.disputedBy && this.#lanes.every(({ hasEnded }) => hasEnded)) {
        return;
      } else {
        await pause(LOOK_INTERVAL_MS, this.#plan.signal, this.#change.promise);
      }
    }
  }

  /** The stream that has long held back a feed's new blocks. It is also named in a warning, once. */
  #awaitedBy(lane: Running, { height, heldBy, disputedBy }: Level): string | null {
    const [next, reach] = [lane.tables.cursor.next, lane.backlog.reach()];
    if (next >= Math.min(lane.unwritten?.reach ?? 0, reach)) lane.unwritten = reach > next ? { since: Date.now(), reach } : null;
    const other = this.#lanes.find(({ backlog }) => backlog === (lane.backlog === heldBy ? disputedBy : heldBy));
    if (!other || !lane.unwritten || Date.now() - lane.unwritten.since < PATIENCE_MS) return null;
    const [{ stream }, { name }] = [other.tables.feed, lane.tables.feed];
    if (lane.tables.waitsFor !== stream) {
      const why = disputedBy ? "since they differ in" : "at";
      this.#plan.warn(new FuelcastError("not_reached", `${stream} holds back ${name} ${why} block ${height}`));
    }
    return stream;
  }

  /** It never ends by itself, since corrections matter until the other feeds have reached the last height too. */
  async #read(lane: Running): Promise<never> {
    const { last, signal } = this.#plan;
    for (let [rows, to] = [lane.first, last]; ; rows = await lane.resume(lane.backlog.read, to)) {
      try {
        await mirror(rows, this.#intakeOf(lane));
        signal.throwIfAborted();
        lane.hasEnded = to === last;
        this.#announce();
        await (lane.hasEnded ? pause(LOOK_INTERVAL_MS, signal) : this.#waitForRoom(lane));
      } catch (error) {
        if (!(error instanceof Held)) throw error;
      }
      // A subscription tells of corrections only while it is read. So while the backlog is full, the next one goes up
      // to the height that has been read already, which gives the corrections and no new block.
      to = this.#hasRoom(lane) ? last : Math.min(last, lane.backlog.read.next - 1);
    }
  }

  #intakeOf(lane: Running): Mirror<Row> {
    let arrived: Omit<Portion, "cursor"> = { corrections: [], blocks: [] };
    let size = 0;
    return {
      apply(height, rows) {
        const block = { height, rows, size: sizeOf(rows) };
        arrived.blocks.push(block);
        size += block.size;
      },
      undo(wrong) {
        arrived.blocks = arrived.blocks.filter(({ height }) => height < wrong.from || height > wrong.to);
        arrived.corrections.push(wrong);
      },
      isFull: () => size > this.#maxSize,
      commit: async (cursor) => {
        lane.backlog.add({ ...arrived, cursor });
        [arrived, size, lane.hasEnded] = [{ corrections: [], blocks: [] }, 0, false];
        this.#announce();
        if (!(await this.#waitForRoom(lane))) throw new Held();
      },
    };
  }

  #hasRoom({ backlog }: Running): boolean {
    return backlog.size() <= this.#maxSize;
  }

  /** False if there is none after a while. */
  async #waitForRoom(lane: Running): Promise<boolean> {
    for (const deadline = Date.now() + LOOK_INTERVAL_MS; !this.#hasRoom(lane); ) {
      if (Date.now() >= deadline) return false;
      await pause(deadline - Date.now(), this.#plan.signal, this.#change.promise);
    }
    return true;
  }

  /** Wakes all that wait for a backlog to change. */
  #announce(): void {
    this.#change.resolve();
    this.#change = newChange();
  }
}

function newChange(): { promise: Promise<void>; resolve: () => void } {
  let resolve = (): void => undefined;
  const promise = new Promise<void>((own) => (resolve = own));
  return { promise, resolve };
}
