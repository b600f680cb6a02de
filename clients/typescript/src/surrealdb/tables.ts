// A feed's tables and its position. Every name in a statement is of lower-case letters, digits and `_`.

import { RecordId } from "surrealdb";
import type { Correction, Cursor } from "../cursor.ts";
import { FuelcastError } from "../errors.ts";
import type { Mirror } from "../mirror.ts";
import type { Database, Variables } from "./database.ts";
import type { Feed, Row } from "./feeds.ts";
import { MAX_REQUEST_SIZE, sizeOf } from "./staging.ts";

const POSITIONS = "fuelcast_positions";
const FORMAT = 1;

export interface Position {
  name: string;
  format: number;
  chain_id: number;
  scope: string;
  tables: string[];
  /** As JSON. */
  cursor: string;
}

export async function positionsIn(database: Database, tables: Set<string>): Promise<Position[]> {
  const positions = tables.has(POSITIONS) ? await database.query<Position[]>(`SELECT * FROM ${POSITIONS}`) : [];
  if (positions.some(({ format }) => format > FORMAT)) {
    throw new FuelcastError("invalid", "the tables were written by a newer fuelcast");
  }
  // One whose tables were all removed starts over.
  return positions.filter((position) => position.tables.some((table) => tables.has(table)));
}

/** Where a feed goes on from, if it has begun. Fails if its tables cannot be used as they are. */
export function savedCursor(feed: Feed, positions: Position[], tables: Set<string>): Cursor | undefined {
  const position = positions.find(({ name }) => name === feed.name);
  const foreign = [...feed.tables.keys()].find((table) => tables.has(table) && !position?.tables.includes(table));
  if (foreign) throw new FuelcastError("invalid", `the database has a table ${foreign} that fuelcast did not make for this`);
  if (!position) return undefined;
  const cure = `To start over: ${position.tables.map((table) => `REMOVE TABLE IF EXISTS ${table};`).join(" ")}`;
  if (position.scope !== feed.scope) {
    const what = feed.name === "events" ? "other contracts or ABIs" : `the filter ${position.scope}`;
    throw new FuelcastError("invalid", `${feed.name} was mirrored with ${what}. ${cure}`);
  }
  const lost = position.tables.find((table) => !tables.has(table));
  if (lost) throw new FuelcastError("invalid", `the table ${lost} is gone. ${cure}`);
  return JSON.parse(position.cursor) as Cursor;
}

/** Gathers the statements of one transaction. Running them twice does no harm. */
export class Tables implements Mirror<Row> {
  readonly #database: Database;
  readonly #feed: Feed;
  #statements: string[] = [];
  #variables: Variables = {};
  #rows = new Map<string, object[]>();
  #size = 0;

  constructor(database: Database, feed: Feed) {
    this.#database = database;
    this.#feed = feed;
  }

  /** Makes them, together with their first position. */
  async create(cursor: Cursor): Promise<void> {
    this.#statements.push(`DEFINE TABLE IF NOT EXISTS ${POSITIONS}`);
    for (const [table, fields] of this.#feed.tables) {
      const indexes = fields.map((field) => `DEFINE INDEX IF NOT EXISTS by_${field} ON \`${table}\` FIELDS \`${field}\``);
      this.#statements.push(`DEFINE TABLE IF NOT EXISTS \`${table}\` SCHEMALESS`, ...indexes);
    }
    await this.commit(cursor, null);
  }

  isFull(): boolean {
    return this.#size > MAX_REQUEST_SIZE / 2;
  }

  apply(_height: number, rows: Row[]): void {
    this.#size += sizeOf(rows);
    for (const { key, table, fields } of rows) {
      if (!this.#rows.has(table)) this.#rows.set(table, []);
      this.#rows.get(table)?.push({ ...fields, id: new RecordId(table, key) });
    }
  }

  undo({ from, to }: Correction): void {
    this.#insert();
    const range = `height >= ${this.#bind(from)} AND height <= ${this.#bind(to)}`;
    for (const table of this.#feed.tables.keys()) this.#statements.push(`DELETE \`${table}\` WHERE ${range} RETURN NONE`);
  }

  async commit(cursor: Cursor, complete: number | null): Promise<void> {
    this.#insert();
    const { name, scope, tables } = this.#feed;
    const heights = { first_height: cursor.start, complete_height: complete };
    const position = { name, format: FORMAT, chain_id: cursor.chain_id, scope, tables: [...tables.keys()], ...heights };
    const content = this.#bind({ ...position, cursor: JSON.stringify(cursor), updated_at: Math.floor(Date.now() / 1000) });
    const [statements, variables] = [this.#statements, this.#variables];
    [this.#statements, this.#variables, this.#size] = [[], {}, 0];
    await this.#database.write([...statements, `UPSERT ${POSITIONS}:${name} CONTENT ${content} RETURN NONE`], variables);
  }

  #insert(): void {
    for (const [table, rows] of this.#rows) {
      this.#statements.push(`INSERT IGNORE INTO \`${table}\` ${this.#bind(rows)} RETURN NONE`);
    }
    this.#rows.clear();
  }

  #bind(value: unknown): string {
    const name = `v${Object.keys(this.#variables).length}`;
    this.#variables[name] = value;
    return `$${name}`;
  }
}
