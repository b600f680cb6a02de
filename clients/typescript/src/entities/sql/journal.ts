// The SQL of the journal: spans, the index from rows to the spans that touch them, and what healing has yet to pass on.

import type { Stored } from "../handlers/entity.ts";
import { packBlocks, unpackBlocks, weightOf } from "../journal/blocks.ts";
import type { Block } from "../journal/blocks.ts";
import { packTrace, unpackTrace } from "../journal/trace.ts";
import type { Trace } from "../journal/trace.ts";
import type { Queries } from "./database.ts";
import type { EntityTable } from "./entity-table.ts";
import type { Statement } from "./statement.ts";

/** Stands where a span's height would, for a carry that no later span touches. Its value belongs in the entity's table. */
const END = 2 ** 40;

/** The index has 16 bytes of each key's SHA-256, which is a fifth of a usual key. */
function hashOf(key: string): string {
  return `substring(sha256(convert_to(${key}, 'UTF8')) FOR 16)`;
}

/** Drivers differ in how they give a `bigint`. */
type Height = string | number;

export interface SpanToHeal {
  height: number;
  /** Whether a correction has changed its records. */
  isStale: boolean;
  trace: Trace;
  /** By key, the rows that earlier spans now leave differently. */
  carried: Map<string, Stored>;
}

/**
 * A span is a run of blocks, with their records and their trace. It is known by a height, and owns the heights from there up to
 * the next span's. A carry says to a span: "this row now comes to you with this value".
 */
export class Journal {
  readonly #queries: Queries;
  readonly #spans: string;
  readonly #touches: string;
  readonly #carries: string;
  #isIndexed = false;

  /** `nameOf` gives each table's name as SQL. */
  constructor(queries: Queries, nameOf: (table: string) => string) {
    this.#queries = queries;
    [this.#spans, this.#touches, this.#carries] = [nameOf("spans"), nameOf("touches"), nameOf("carries")];
  }

  create(): string[] {
    return [
      `CREATE TABLE ${this.#spans} (height bigint PRIMARY KEY, weight integer NOT NULL, is_stale boolean NOT NULL, blocks bytea NOT NULL, trace bytea NOT NULL)`,
      // They are compressed already.
      `ALTER TABLE ${this.#spans} ALTER blocks SET STORAGE EXTERNAL, ALTER trace SET STORAGE EXTERNAL`,
      `CREATE INDEX ON ${this.#spans} (height) WHERE is_stale`,
      `CREATE TABLE ${this.#touches} (span bigint NOT NULL, key bytea NOT NULL)`,
      `CREATE TABLE ${this.#carries} (span bigint, key text COLLATE "C", value text, PRIMARY KEY (span, key))`,
    ];
  }

  /** Healing and merging need the index of the touches. It is made after the first catching up, which is several times cheaper than row by row. */
  async index(): Promise<void> {
    if (this.#isIndexed) return;
    const found = await this.#queries.query("SELECT FROM pg_index WHERE indrelid = $1::text::regclass", [this.#touches]);
    if (found.length === 0) await this.#queries.query(`ALTER TABLE ${this.#touches} ADD PRIMARY KEY (key, span)`);
    this.#isIndexed = true;
  }

  /** The heights and weights of the first spans above a height. */
  async spansAbove(height: number, limit: number): Promise<{ height: number; weight: number }[]> {
    const sql = `SELECT height, weight FROM ${this.#spans} WHERE height > $1 ORDER BY height LIMIT $2`;
    const rows = await this.#queries.query<{ height: Height; weight: number }>(sql, [height, limit], true);
    return rows.map((row) => ({ height: Number(row.height), weight: row.weight }));
  }

  /** The span that owns a height, if one does. */
  async spanOwning(height: number): Promise<number | null> {
    const [row] = await this.#queries.query<{ height: Height }>(`SELECT height FROM ${this.#spans} WHERE height <= $1 ORDER BY height DESC LIMIT 1`, [height], true);
    return row ? Number(row.height) : null;
  }

  /** The blocks of the spans from one to another. */
  async blocks(first: number, last = first): Promise<Block[]> {
    return (await this.#packed("blocks", first, last)).flatMap(unpackBlocks);
  }

  async traces(first: number, last = first): Promise<Trace[]> {
    return (await this.#packed("trace", first, last)).map(unpackTrace);
  }

  /** The lowest span that is stale or has a carry. */
  async nextToHeal(): Promise<SpanToHeal | null> {
    const [row] = await this.#queries.query<{ height: Height; is_stale: boolean; trace: Uint8Array; carried: [string, Stored][] | null }>(
      `SELECT height, is_stale, trace, (SELECT json_agg(json_build_array(key, value)) FROM ${this.#carries} WHERE span = height) AS carried
       FROM ${this.#spans} WHERE height = least((SELECT min(height) FROM ${this.#spans} WHERE is_stale), (SELECT min(span) FROM ${this.#carries}))`,
      [],
      true,
    );
    return row ? { height: Number(row.height), isStale: row.is_stale, trace: unpackTrace(row.trace), carried: new Map(row.carried) } : null;
  }

  /** For each of these keys that a span below `height` touches, the last such span. */
  async lastTouches(keys: readonly string[], height: number): Promise<{ key: string; span: number }[]> {
    const rows = await this.#queries.query<{ key: string; span: Height }>(
      `SELECT asked.key, last.span FROM jsonb_array_elements_text($1::text::jsonb) asked (key),
       LATERAL (SELECT span FROM ${this.#touches} WHERE key = ${hashOf("asked.key")} AND span < $2 ORDER BY span DESC LIMIT 1) last`,
      [JSON.stringify(keys), height],
      true,
    );
    return rows.map(({ key, span }) => ({ key, span: Number(span) }));
  }

  async hasCarries(): Promise<boolean> {
    return (await this.#queries.query(`SELECT span FROM ${this.#carries} LIMIT 1`)).length > 0;
  }

  /** Adds or replaces a span whose handlers have run. */
  put(statement: Statement, height: number, blocks: readonly Block[], trace: Trace): void {
    this.#insert(statement, height, blocks, trace, false, "weight = excluded.weight, blocks = excluded.blocks, trace = excluded.trace");
  }

  /** Gives a span other blocks, or adds one whose handlers have not run. A span keeps its trace until it is healed. */
  putStale(statement: Statement, height: number, blocks: readonly Block[]): void {
    this.#insert(statement, height, blocks, new Map(), true, "weight = excluded.weight, blocks = excluded.blocks, is_stale = true");
  }

  putTrace(statement: Statement, height: number, trace: Trace): void {
    statement.add(`UPDATE ${this.#spans} SET is_stale = false, trace = ${statement.bind(packTrace(trace), "bytea")} WHERE height = ${statement.bind(height, "bigint")}`);
  }

  remove(statement: Statement, first: number, last = first): void {
    statement.add(`DELETE FROM ${this.#spans} WHERE height BETWEEN ${statement.bind(first, "bigint")} AND ${statement.bind(last, "bigint")}`);
  }

  addTouches(statement: Statement, height: number, keys: readonly string[]): void {
    const [span, list] = [statement.bind(height, "bigint"), statement.bindJson(keys)];
    statement.add(`INSERT INTO ${this.#touches} (span, key) SELECT ${span}, ${hashOf("key")} FROM jsonb_array_elements_text(${list}) key`);
  }

  removeTouches(statement: Statement, touches: readonly [height: number, key: string][]): void {
    const pairs = `SELECT ${hashOf("pair->>1")}, (pair->>0)::bigint FROM jsonb_array_elements(${statement.bindJson(touches)}) pair`;
    statement.add(`DELETE FROM ${this.#touches} WHERE (key, span) IN (${pairs})`);
  }

  /** Ends a span's carries, and carries each row that it now leaves differently to the next span that touches the row. */
  passOn(statement: Statement, height: number, rows: ReadonlyMap<string, Stored>): void {
    const span = statement.bind(height, "bigint");
    const next = `SELECT min(span) FROM ${this.#touches} WHERE key = ${hashOf("pair->>0")} AND span > ${span}`;
    statement.add(`DELETE FROM ${this.#carries} WHERE span = ${span}`);
    statement.add(
      `INSERT INTO ${this.#carries} (span, key, value) SELECT coalesce((${next}), ${END}), pair->>0, pair->>1
       FROM jsonb_array_elements(${statement.bindJson([...rows])}) pair ON CONFLICT (span, key) DO UPDATE SET value = excluded.value`,
    );
  }

  /** A span that is added during a healing has seen the tables' old rows. So the healed ones now go to it, and not to the tables. */
  intercept(statement: Statement, height: number, keys: readonly string[]): void {
    const [span, list] = [statement.bind(height, "bigint"), statement.bindJson(keys)];
    statement.add(`UPDATE ${this.#carries} SET span = ${span} WHERE span = ${END} AND key IN (SELECT jsonb_array_elements_text(${list}))`);
  }

  /** Once no span is left to heal, this moves the remaining carries into the tables. */
  swapIn(statement: Statement, tables: readonly EntityTable[]): void {
    for (const table of tables) {
      const prefix = statement.bind(table.entity.prefix, "text");
      const [id, carried] = [`substr(key, length(${prefix}) + 1) AS id`, `FROM ${this.#carries} WHERE starts_with(key, ${prefix})`];
      table.set(statement, `SELECT ${id}, value::jsonb AS fields ${carried} AND value IS NOT NULL`);
      table.delete(statement, `SELECT ${id} ${carried} AND value IS NULL`);
    }
    statement.add(`DELETE FROM ${this.#carries}`);
  }

  async #packed(column: "blocks" | "trace", first: number, last: number): Promise<Uint8Array[]> {
    const sql = `SELECT ${column} AS packed FROM ${this.#spans} WHERE height BETWEEN $1 AND $2 ORDER BY height`;
    return (await this.#queries.query<{ packed: Uint8Array }>(sql, [first, last], true)).map(({ packed }) => packed);
  }

  #insert(statement: Statement, height: number, blocks: readonly Block[], trace: Trace, isStale: boolean, update: string): void {
    const values = [
      statement.bind(height, "bigint"),
      statement.bind(weightOf(blocks), "integer"),
      statement.bind(isStale, "boolean"),
      statement.bind(packBlocks(blocks), "bytea"),
      statement.bind(packTrace(trace), "bytea"),
    ];
    statement.add(`INSERT INTO ${this.#spans} (height, weight, is_stale, blocks, trace) VALUES (${values.join(", ")}) ON CONFLICT (height) DO UPDATE SET ${update}`);
  }
}
