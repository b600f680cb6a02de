// The builds in a database: finding the one that fits a program, making one, and making one the live one.
//
// The entities' tables and the view `fuelcast_indexer` are in the connection's schema, such as `public`. All else is in
// a schema beside it, such as `fuelcast_public`, where tools that serve every table of a schema do not find it.

import { FuelcastError } from "../../errors.ts";
import type { Entity, Field } from "../handlers/entity.ts";
import { FOLLOWED } from "../handlers/entity.ts";
import type { Program } from "../handlers/program.ts";
import type { Position } from "../position.ts";
import { Build } from "./build.ts";
import { quoted } from "./database.ts";
import type { Database, Queries } from "./database.ts";
import { EntityTable, columnOf } from "./entity-table.ts";
import { Journal } from "./journal.ts";

/** Of the journal and the position. A release that changes either raises it. */
const FORMAT = 1;

export interface BuildRow {
  id: number;
  format: number;
  is_live: boolean;
  fingerprint: string;
  /** The start that the build was asked for, if any. */
  asked_from: string | null;
  entities: { name: string; fields: readonly Field[] }[];
  position: string;
  commits: string | number;
}

export class Catalog {
  /** The table of stored answers, as SQL. All builds share it. */
  readonly answers: string;
  readonly #database: Database;
  readonly #program: Program;
  readonly #schema: string;
  readonly #ownSchema: string;
  readonly #builds: string;

  private constructor(database: Database, program: Program, schema: string) {
    [this.#database, this.#program, this.#schema, this.#ownSchema] = [database, program, schema, `fuelcast_${schema}`];
    [this.answers, this.#builds] = [this.#own("answers"), this.#own("builds")];
  }

  static async open(database: Database, program: Program): Promise<Catalog> {
    const [row] = await database.query<{ name: string | null }>("SELECT current_schema() AS name");
    if (!row?.name) throw new FuelcastError("invalid", "the connection's search_path names no schema that exists and that this user may use");
    return new Catalog(database, program, row.name);
  }

  /** The live build, if there is one, and the one that is to replace it. */
  async rows(): Promise<BuildRow[]> {
    if (!(await this.#namesIn(this.#ownSchema)).has("builds")) return [];
    const rows = await this.#database.query<BuildRow>(`SELECT * FROM ${this.#builds} ORDER BY id`);
    if (rows.some(({ format }) => format > FORMAT)) throw new FuelcastError("invalid", "these tables were made by a newer fuelcast");
    return rows;
  }

  /** Goes on with the build of this program and start, if there is one. Any unfinished rebuild for another is dropped. */
  async resume(askedFrom: string | null): Promise<Build | null> {
    const [rows, present] = [await this.rows(), await this.#namesIn(this.#schema)];
    const ours = rows.find(({ is_live }) => is_live)?.entities.map(({ name }) => name) ?? [];
    const foreign = this.#program.declared.find(({ name }) => present.has(name) && !ours.includes(name));
    if (foreign) {
      throw new FuelcastError("invalid", `the schema ${this.#schema} has a ${quoted(foreign.name)} that this indexer did not make. Drop it, or rename the entity`);
    }
    const isWhole = ({ is_live }: BuildRow): boolean => !is_live || ours.every((name) => present.has(name));
    const found = rows.find((row) => row.fingerprint === this.#program.fingerprint && (askedFrom ?? row.asked_from) === row.asked_from && isWhole(row));
    if (!found) return null;
    if (found.is_live && rows.length > 1) await this.#database.transaction((queries) => this.#drop(queries, rows.filter((row) => row !== found)));
    return this.#buildOf(found.id, found.is_live, JSON.parse(found.position) as Position, Number(found.commits));
  }

  /** The first build is live at once. A later one has tables of its own until `makeLive`. */
  async create(askedFrom: string | null, position: Position): Promise<Build> {
    const rows = await this.rows();
    const build = this.#buildOf((rows.at(-1)?.id ?? 0) + 1, rows.length === 0, position, 0);
    const entities = JSON.stringify(this.#program.declared.map(({ name, fields }) => ({ name, fields })));
    await this.#database.transaction(async (queries) => {
      await this.#drop(queries, rows.filter(({ is_live }) => !is_live));
      const tables = [...build.journal.create(), ...build.tables.map((table) => table.create())];
      for (const sql of [...(build.isLive ? this.#bookkeeping() : []), this.#view(), ...tables]) await queries.query(sql);
      await queries.query(
        `INSERT INTO ${this.#builds} (id, format, is_live, fingerprint, asked_from, entities, position) VALUES ($1, $2, $3, $4, $5, $6::text::jsonb, $7)`,
        [build.id, FORMAT, build.isLive, this.#program.fingerprint, askedFrom, entities, JSON.stringify(position)],
      );
    });
    return build;
  }

  /** Gives the live tables a rebuild's rows, in one transaction. They stay the same tables, so their grants, indexes and views stay too. */
  async makeLive(build: Build): Promise<void> {
    const [replaced, present] = [(await this.rows()).filter(({ is_live }) => is_live), await this.#namesIn(this.#schema)];
    const before = new Map(replaced.flatMap(({ entities }) => entities.filter(({ name }) => present.has(name)).map(({ name, fields }) => [name, fields])));
    const statements = ["SET LOCAL enable_seqscan = on"];
    for (const rebuilt of build.tables.filter(({ entity }) => entity !== FOLLOWED)) {
      const [live, fields] = [this.#tableOf(rebuilt.entity, build.id, true), before.get(rebuilt.entity.name)];
      statements.push(...(fields ? alterations(live, fields) : [live.create()]), ...live.copyOf(rebuilt), `DROP TABLE ${rebuilt.name}`);
      before.delete(rebuilt.entity.name);
    }
    for (const name of before.keys()) statements.push(`DROP TABLE ${this.#public(name)}`);
    await this.#database.transaction(async (queries) => {
      for (const sql of statements) await queries.query(sql);
      await this.#drop(queries, replaced);
      await queries.query(`UPDATE ${this.#builds} SET is_live = true WHERE id = $1`, [build.id]);
    });
  }

  #bookkeeping(): string[] {
    return [
      `CREATE SCHEMA IF NOT EXISTS ${quoted(this.#ownSchema)}`,
      `CREATE TABLE ${this.answers} (key text COLLATE "C" PRIMARY KEY, answer text NOT NULL)`,
      `CREATE TABLE ${this.#builds} (id integer PRIMARY KEY, format integer NOT NULL, is_live boolean NOT NULL, fingerprint text NOT NULL,
       asked_from text, entities jsonb NOT NULL, position text NOT NULL, commits bigint NOT NULL DEFAULT 0, complete_height bigint,
       is_healing boolean NOT NULL DEFAULT false, error text)`,
    ];
  }

  #view(): string {
    const rebuild = `FROM ${this.#builds} WHERE NOT is_live`;
    return `CREATE OR REPLACE VIEW ${this.#public("fuelcast_indexer")} AS SELECT complete_height, is_healing, EXISTS (SELECT ${rebuild}) AS is_rebuilding,
       coalesce((SELECT error ${rebuild}), error) AS error FROM ${this.#builds} WHERE is_live`;
  }

  async #drop(queries: Queries, rows: readonly BuildRow[]): Promise<void> {
    for (const { id } of rows) {
      const tables = await queries.query<{ name: string }>(
        "SELECT tablename AS name FROM pg_tables WHERE schemaname = $1::name AND starts_with(tablename, $2)",
        [this.#ownSchema, `build_${id}_`],
      );
      for (const { name } of tables) await queries.query(`DROP TABLE ${this.#own(name)}`);
      await queries.query(`DELETE FROM ${this.#builds} WHERE id = $1`, [id]);
    }
  }

  #buildOf(id: number, isLive: boolean, position: Position, commits: number): Build {
    const tables = this.#program.entities.map((entity) => this.#tableOf(entity, id, isLive));
    const journal = new Journal(this.#database, (table) => this.#own(`build_${id}_${table}`));
    return new Build(this.#database, { id, isLive, tables, journal, builds: this.#builds, position, commits });
  }

  #tableOf(entity: Entity, id: number, isLive: boolean): EntityTable {
    return new EntityTable(entity, isLive && entity !== FOLLOWED ? this.#public(entity.name) : this.#own(`build_${id}_entity_${entity.number}`));
  }

  async #namesIn(schema: string): Promise<Set<string>> {
    const sql = "SELECT relname AS name FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE nspname = $1::name";
    return new Set((await this.#database.query<{ name: string }>(sql, [schema])).map(({ name }) => name));
  }

  #public(name: string): string {
    return `${quoted(this.#schema)}.${quoted(name)}`;
  }

  #own(name: string): string {
    return `${quoted(this.#ownSchema)}.${quoted(name)}`;
  }
}

/** The statements that give a table its entity's present columns. They empty it first, since a new column may not be null. */
function alterations({ name, entity }: EntityTable, before: readonly Field[]): string[] {
  const lacking = (fields: readonly Field[], others: readonly Field[]): Field[] =>
    fields.filter((field) => !others.some((other) => columnOf(other) === columnOf(field)));
  const changes = [
    ...lacking(before, entity.fields).map((field) => `DROP COLUMN ${quoted(field.name)}`),
    ...lacking(entity.fields, before).map((field) => `ADD COLUMN ${columnOf(field)}`),
  ];
  return changes.length === 0 ? [] : [`DELETE FROM ${name}`, ...changes.map((change) => `ALTER TABLE ${name} ${change}`)];
}
