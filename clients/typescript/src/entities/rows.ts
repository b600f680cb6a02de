// The rows of the tables as new blocks find them: from memory where possible, and else from the database.

import { splitKey } from "./handlers/entity.ts";
import type { Stored } from "./handlers/entity.ts";
import { isId } from "./handlers/fields.ts";
import type { Load } from "./handlers/runner.ts";
import type { Trace } from "./journal/trace.ts";
import { KeyFilter } from "./key-filter.ts";
import { Recent } from "./recent.ts";
import type { Queries } from "./sql/database.ts";
import type { Change, EntityTable } from "./sql/entity-table.ts";

/** Each query that finds no row also reads this many ids into the filter. So filling it costs about what it saves. */
const IDS_PER_MISS = 200;
const NO_ROW = "";

/** How much of a table's ids the filter has. */
interface Scan {
  table: EntityTable;
  after: string | null;
  isDone: boolean;
}

export class Rows {
  readonly #queries: Queries;
  readonly #recent: Recent;
  readonly #filter = new KeyFilter();
  readonly #scans: Scan[];
  /** The last span's trace. Its commit may still be under way, so the tables cannot answer for these rows. */
  #latest: Trace = new Map();

  private constructor(queries: Queries, scans: Scan[], cacheBytes: number) {
    [this.#queries, this.#scans, this.#recent] = [queries, scans, new Recent(cacheBytes)];
  }

  /** No commit of rows may be under way. The filter has all ids of an empty table from the start. */
  static async open(queries: Queries, tables: readonly EntityTable[], cacheBytes: number): Promise<Rows> {
    const scans: Scan[] = [];
    for (const table of tables) scans.push({ table, after: null, isDone: (await table.ids(queries, null, 1)).length === 0 });
    return new Rows(queries, scans, cacheBytes);
  }

  readonly load: Load = (key, guess) => {
    const known = this.#known(key);
    if (known !== undefined) return known;
    const [number, id] = splitKey(key);
    const scan = this.#scans[number] as Scan;
    const others = [...new Set(guess(key))].filter((other) => other !== id && isId(other) && this.#known(scan.table.entity.prefix + other) === undefined);
    return this.#query(scan, id, others);
  };

  /**
   * Takes in a span that is about to be committed, and returns its changes by the entity's number. The commit of the span
   * before it must have ended.
   */
  note(trace: Trace): Change[][] {
    const changes = this.#scans.map((): Change[] => []);
    this.#latest = trace;
    for (const [key, { before, after }] of trace) {
      this.#recent.set(key, after ?? NO_ROW);
      if (after === before) continue;
      const [number, id] = splitKey(key);
      const isUnseen = after !== null && typeof before !== "string" && this.#filter.add(key);
      changes[number]?.push({ id, row: after, isNew: before === null || (isUnseen && this.#scans[number]?.isDone === true) });
    }
    return changes;
  }

  /** Undefined if only the table can tell. */
  #known(key: string): Stored | undefined {
    const latest = this.#latest.get(key);
    if (latest) return latest.after;
    const cached = this.#recent.get(key);
    if (cached !== undefined) return cached === NO_ROW ? null : cached;
    return this.#scans[splitKey(key)[0]]?.isDone && !this.#filter.mayHave(key) ? null : undefined;
  }

  /** Reads one row, and with it others into the cache. No commit that is under way has any of them, since `#latest` has not. */
  async #query(scan: Scan, id: string, others: readonly string[]): Promise<Stored> {
    const rows = await scan.table.find(this.#queries, [id, ...others]);
    for (const other of others) this.#recent.set(scan.table.entity.prefix + other, rows.get(other) ?? NO_ROW);
    const found = rows.get(id) ?? null;
    if (found === null && !scan.isDone && !this.#filter.isFull) {
      const ids = await scan.table.ids(this.#queries, scan.after, IDS_PER_MISS);
      for (const each of ids) this.#filter.add(scan.table.entity.prefix + each);
      scan.after = ids.at(-1) ?? scan.after;
      scan.isDone ||= ids.length < IDS_PER_MISS;
    }
    return found;
  }
}
