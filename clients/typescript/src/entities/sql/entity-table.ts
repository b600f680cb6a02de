// The SQL of one entity's table.

import type { Entity, Field, Stored } from "../handlers/entity.ts";
import { KINDS } from "../handlers/fields.ts";
import { quoted } from "./database.ts";
import type { Queries } from "./database.ts";
import type { Statement } from "./statement.ts";

export function columnOf({ name, kind, isNullable }: Field): string {
  return `${quoted(name)} ${KINDS[kind].column}${isNullable ? "" : " NOT NULL"}`;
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
    this.#select = `SELECT to_json(ARRAY[${texts}]::text[]) AS texts FROM ${name} WHERE id = $1`;
  }

  create(): string {
    return `CREATE TABLE ${this.name} (${['id text COLLATE "C" PRIMARY KEY', ...this.entity.fields.map(columnOf)].join(", ")})`;
  }

  async find(queries: Queries, id: string): Promise<Stored> {
    const [row] = await queries.query<{ texts: (string | null)[] }>(this.#select, [id], true);
    return row ? this.entity.storeColumns(row.texts) : null;
  }

  /** The lowest ids, or those that follow `after`. */
  async ids(queries: Queries, after: string | null, limit: number): Promise<string[]> {
    const sql = `SELECT id FROM ${this.name} WHERE id ${after === null ? ">=" : ">"} $1 ORDER BY id LIMIT ${limit}`;
    return (await queries.query<{ id: string }>(sql, [after ?? ""], true)).map(({ id }) => id);
  }

  /** Sets or deletes these rows. */
  write(statement: Statement, rows: readonly [id: string, row: Stored][]): void {
    const kept = rows.flatMap(([id, row]) => (row === null ? [] : [`[${JSON.stringify(id)},${row}]`]));
    if (kept.length > 0) {
      this.set(statement, `SELECT pair->>0 AS id, pair->1 AS fields FROM jsonb_array_elements(${statement.bind(`[${kept.join()}]`, "text::jsonb")}) pair`);
    }
    if (kept.length < rows.length) {
      this.delete(statement, `SELECT jsonb_array_elements_text(${statement.bindJson(rows.flatMap(([id, row]) => (row === null ? [id] : [])))})`);
    }
  }

  /** Sets the rows of a query, which has the columns `id` and `fields`: the row in its stored form, as `jsonb`. */
  set(statement: Statement, query: string): void {
    const values = this.entity.fields.map(({ kind }, at) => `(fields->>${at})::${KINDS[kind].column}`);
    // `OFFSET 0` keeps PostgreSQL from working out `fields` again for each column.
    statement.add(this.#upsert(`SELECT ${["id", ...values].join(", ")} FROM (${query} OFFSET 0) given`));
  }

  /** Deletes the rows whose ids a query gives. */
  delete(statement: Statement, query: string): void {
    statement.add(`DELETE FROM ${this.name} WHERE id IN (${query})`);
  }

  /** The statements that make this table equal to another of the same entity. */
  copyOf(other: EntityTable): string[] {
    return [
      `DELETE FROM ${this.name} AS present WHERE NOT EXISTS (SELECT FROM ${other.name} AS wanted WHERE wanted.id = present.id)`,
      this.#upsert(`SELECT ${["id", ...this.#columns].join(", ")} FROM ${other.name}`),
    ];
  }

  /** A row that would stay the same is left alone, so that triggers and replicas see only real changes. */
  #upsert(query: string): string {
    const of = (table: string): string => `ROW(${this.#columns.map((column) => `${table}.${column}`).join(", ")})`;
    const update = `UPDATE SET (${this.#columns.join(", ")}) = ${of("excluded")} WHERE ${of("present")} IS DISTINCT FROM ${of("excluded")}`;
    const columns = ["id", ...this.#columns].join(", ");
    return `INSERT INTO ${this.name} AS present (${columns}) ${query} ON CONFLICT (id) DO ${this.#columns.length > 0 ? update : "NOTHING"}`;
  }
}
