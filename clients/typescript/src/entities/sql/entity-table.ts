// The SQL of one entity's table.

import type { Entity, Field, Stored } from "../handlers/entity.ts";
import { KINDS } from "../handlers/fields.ts";
import { quoted } from "./database.ts";
import type { Queries } from "./database.ts";
import type { Statement } from "./statement.ts";

const MIN_PLAIN_INSERT = 8;

/** A row to set, or with null to delete. */
export interface Change {
  id: string;
  row: Stored;
  /** Whether the table is known to have no such row yet. */
  isNew: boolean;
}

export function columnOf({ name, kind, isNullable }: Field): string {
  return `${quoted(name)} ${KINDS[kind].column}${isNullable ? "" : " NOT NULL"}`;
}

/** With `IN`, a plan that was made while the table was small could go through all of its rows. */
function isAmong(query: string): string {
  return `id = ANY (ARRAY(${query}))`;
}

export class EntityTable {
  readonly entity: Entity;
  /** With its schema, as SQL. */
  readonly name: string;
  readonly #columns: string[];
  readonly #select: string;

  constructor(entity: Entity, name: string) {
    [this.entity, this.name] = [entity, name];
    this.#columns = entity.fields.map((field) => quoted(field.name));
    const texts = this.#columns.map((column) => `${column}::text`).join(", ");
    this.#select = `SELECT id, to_json(ARRAY[${texts}]::text[]) AS texts FROM ${name} WHERE ${isAmong("SELECT jsonb_array_elements_text($1::text::jsonb)")}`;
  }

  create(): string {
    return `CREATE TABLE ${this.name} (${['id text COLLATE "C" PRIMARY KEY', ...this.entity.fields.map(columnOf)].join(", ")})`;
  }

  /** By id, those of these rows that exist. */
  async find(queries: Queries, ids: readonly string[]): Promise<Map<string, Stored>> {
    const rows = await queries.query<{ id: string; texts: (string | null)[] }>(this.#select, [JSON.stringify(ids)], true);
    return new Map(rows.map(({ id, texts }) => [id, this.entity.storeColumns(texts)]));
  }

  /** The lowest ids, or those that follow `after`. */
  async ids(queries: Queries, after: string | null, limit: number): Promise<string[]> {
    const sql = `SELECT id FROM ${this.name} WHERE id ${after === null ? ">=" : ">"} $1 ORDER BY id LIMIT ${limit}`;
    return (await queries.query<{ id: string }>(sql, [after ?? ""], true)).map(({ id }) => id);
  }

  write(statement: Statement, changes: readonly Change[]): void {
    const [added, replaced, deleted]: [string[], string[], string[]] = [[], [], []];
    for (const { id, row, isNew } of changes) {
      if (row === null) deleted.push(id);
      else (isNew ? added : replaced).push(`[${JSON.stringify(id)},${row}]`);
    }
    const queryOf = (pairs: string[]): string =>
      `SELECT pair->>0 AS id, pair->1 AS fields FROM jsonb_array_elements(${statement.bind(`[${pairs.join()}]`, "text::jsonb")}) pair`;
    // A plain insert takes about half as long. For a few rows it is not worth another form of the statement to prepare.
    if (added.length < MIN_PLAIN_INSERT) replaced.push(...added);
    else statement.add(this.#insert(this.#columnsOf(queryOf(added))));
    if (replaced.length > 0) this.set(statement, queryOf(replaced));
    if (deleted.length > 0) this.delete(statement, `SELECT jsonb_array_elements_text(${statement.bindJson(deleted)})`);
  }

  /** Sets the rows of a query, which has the columns `id` and `fields`: the row in its stored form, as `jsonb`. */
  set(statement: Statement, query: string): void {
    statement.add(this.#upsert(this.#columnsOf(query)));
  }

  /** Deletes the rows whose ids a query gives. */
  delete(statement: Statement, query: string): void {
    statement.add(`DELETE FROM ${this.name} WHERE ${isAmong(query)}`);
  }

  /** The statements that make this table equal to another of the same entity. */
  copyOf(other: EntityTable): string[] {
    return [
      `DELETE FROM ${this.name} AS present WHERE NOT EXISTS (SELECT FROM ${other.name} AS wanted WHERE wanted.id = present.id)`,
      this.#upsert(`SELECT ${["id", ...this.#columns].join(", ")} FROM ${other.name}`),
    ];
  }

  #columnsOf(query: string): string {
    const values = this.entity.fields.map(({ kind }, at) => `(fields->>${at})::${KINDS[kind].column}`);
    // `OFFSET 0` keeps PostgreSQL from working out `fields` again for each column.
    return `SELECT ${["id", ...values].join(", ")} FROM (${query} OFFSET 0) given`;
  }

  #insert(query: string): string {
    return `INSERT INTO ${this.name} AS present (${["id", ...this.#columns].join(", ")}) ${query}`;
  }

  /** A row that would stay the same is left alone, so that triggers and replicas see only real changes. */
  #upsert(query: string): string {
    const of = (table: string): string => `ROW(${this.#columns.map((column) => `${table}.${column}`).join(", ")})`;
    const update = `UPDATE SET (${this.#columns.join(", ")}) = ${of("excluded")} WHERE ${of("present")} IS DISTINCT FROM ${of("excluded")}`;
    return `${this.#insert(query)} ON CONFLICT (id) DO ${this.#columns.length > 0 ? update : "NOTHING"}`;
  }
}
