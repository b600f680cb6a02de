// The rows of the tables as new blocks find them: from memory where possible, and else from the database.

import type { Stored } from "./handlers/entity.ts";
import type { Load } from "./handlers/workspace.ts";
import type { Trace } from "./journal/trace.ts";
import { KeyFilter } from "./key-filter.ts";
import { Recent } from "./recent.ts";
import type { Queries } from "./sql/database.ts";
import type { EntityTable } from "./sql/entity-table.ts";

/** Each query that finds no row also reads this many ids into the filter. So filling it costs about what it saves. */
const IDS_PER_MISS = 200;

/** How much of a table's ids the filter has. */
interface Scan {
  table: EntityTable;
  after: string | null;
  isDone: boolean;
}

export class Rows {
  readonly #queries: Queries;
  readonly #recent: Recent<Stored>;
  readonly #filter = new KeyFilter();
  readonly #scans: Scan[];
  /** The last span's trace. Its commit may still be under way, so the tables cannot answer for these rows. */
  #latest: Trace = new Map();

  constructor(queries: Queries, tables: readonly EntityTable[], cacheBytes: number) {
    this.#queries = queries;
    this.#recent = new Recent(cacheBytes);
    this.#scans = tables.map((table) => ({ table, after: null, isDone: false }));
  }

  readonly load: Load = (entity, id) => {
    const key = entity.prefix + id;
    const cached = this.#recent.get(key);
    if (cached !== undefined) return cached;
    const latest = this.#latest.get(key);
    if (latest) return latest.after;
    const scan = this.#scans[entity.number] as Scan;
    return scan.isDone && !this.#filter.mayHave(key) ? null : this.#query(scan, id);
  };

  /** Takes in a span that is about to be committed. The commit of the span before it must have ended. */
  note(trace: Trace): void {
    this.#latest = trace;
    for (const [key, { before, after }] of trace) {
      this.#recent.set(key, after);
      if (after !== null && typeof before !== "string") this.#filter.add(key);
    }
  }

  async #query(scan: Scan, id: string): Promise<Stored> {
    const found = await scan.table.find(this.#queries, id);
    if (found === null && !scan.isDone && !this.#filter.isFull) {
      const ids = await scan.table.ids(this.#queries, scan.after, IDS_PER_MISS);
      for (const each of ids) this.#filter.add(scan.table.entity.prefix + each);
      scan.after = ids.at(-1) ?? scan.after;
      scan.isDone ||= ids.length < IDS_PER_MISS;
    }
    return found;
  }
}
