// The `db` that handlers are given. It keeps their writes in memory, and notes every row that they read or write.

import type { Db, Entities, Table } from "../definition.ts";
import type { Trace } from "../journal/trace.ts";
import type { Entity, Stored } from "./entity.ts";
import { checkId } from "./fields.ts";
import type { Value } from "./fields.ts";

/** Finds a row as it was before the workspace's first event. */
type Find = (key: string) => Stored | Promise<Stored>;

type Values = readonly Value[] | null;

interface Slot {
  key: string;
  /** Undefined if the row was written without being read. */
  before: Stored | undefined;
  values: Values | Promise<Values>;
  isWritten: boolean;
}

export class Workspace {
  readonly db: Db<Entities>;
  readonly #find: Find;
  readonly #slots = new Map<Entity, Map<string, Slot>>();
  /** The last read that is still waiting. Later reads queue behind it, so their order does not depend on what is cached. */
  #waiting: Promise<unknown> | null = null;
  #fault: { error: unknown } | null = null;
  #isClosed = false;

  constructor(entities: readonly Entity[], find: Find) {
    this.#find = find;
    this.db = Object.fromEntries(entities.map((entity) => [entity.name, this.table(entity)]));
  }

  table(entity: Entity): Table {
    const slots = this.#slots.get(entity) ?? new Map<string, Slot>();
    this.#slots.set(entity, slots);
    const write = (id: string, values: Values): void => {
      const slot = slots.get(id) ?? this.#add(entity, slots, id);
      slot.values = values;
      slot.isWritten = true;
    };
    return {
      get: (id) => {
        const { values } = slots.get(id) ?? this.#read(entity, this.#add(entity, slots, id));
        if (this.#waiting === null && !(values instanceof Promise)) return Promise.resolve(entity.rowOf(values)) as never;
        return this.inTurn(Promise.resolve(values).then((found) => entity.rowOf(found))) as never;
      },
      set: (id, row) => {
        write(id, entity.valuesOf(id, row));
      },
      delete: (id) => {
        write(id, null);
      },
    };
  }

  /** Gives a handler the result once all that it asked for earlier has been given. */
  inTurn<Result>(result: Promise<Result>): Promise<Result> {
    const turn = Promise.allSettled([this.#waiting, result]).then(() => result);
    const done = (): void => {
      if (this.#waiting === waiting) this.#waiting = null;
    };
    const waiting: Promise<void> = turn.then(done, done);
    this.#waiting = waiting;
    return turn;
  }

  /** Notes a failure of the database. A handler may catch it, and must not get a wrong row committed by that. */
  guard<Result>(work: Promise<Result>): Promise<Result> {
    return work.catch((error: unknown) => {
      this.#fault ??= { error };
      throw error;
    });
  }

  /** Whether `settle` has anything to do. */
  get isUnsettled(): boolean {
    return this.#waiting !== null || this.#fault !== null;
  }

  /** Waits for reads that a handler has left behind, and throws if the database has failed. */
  async settle(): Promise<void> {
    while (this.#waiting) await this.#waiting;
    if (this.#fault) throw this.#fault.error;
  }

  /** Ends the workspace, and returns what the handlers read and wrote. */
  close(): Trace {
    this.#isClosed = true;
    const trace: Trace = new Map();
    for (const [entity, slots] of this.#slots) {
      for (const { key, before, values, isWritten } of slots.values()) {
        trace.set(key, { before, after: isWritten ? entity.store(values as Values) : (before ?? null) });
      }
      slots.clear();
    }
    return trace;
  }

  #add(entity: Entity, slots: Map<string, Slot>, id: string): Slot {
    if (this.#isClosed) throw new Error(`db.${entity.name} was used after its handler had returned. Await all work in the handler`);
    checkId(id, `an id of ${entity.name}`);
    const slot: Slot = { key: entity.prefix + id, before: undefined, values: null, isWritten: false };
    slots.set(id, slot);
    return slot;
  }

  #read(entity: Entity, slot: Slot): Slot {
    const fill = (stored: Stored): Values => {
      const values = entity.restore(stored);
      slot.before = stored;
      if (!slot.isWritten) slot.values = values;
      return values;
    };
    const found = this.#find(slot.key);
    if (found instanceof Promise) slot.values = this.guard(found).then(fill);
    else fill(found);
    return slot;
  }
}
