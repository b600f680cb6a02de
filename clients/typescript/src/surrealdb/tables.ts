// A feed's tables and its position. Every name in a statement is of lower-case letters, digits and `_`.

import { RecordId } from "surrealdb";
import { heightOfCursor } from "../cursor.ts";
import type { Cursor } from "../cursor.ts";
import { FuelcastError } from "../errors.ts";
import type { Portion } from "./backlog.ts";
import type { Database, Variables } from "./database.ts";
import type { Feed } from "./feeds.ts";

const POSITIONS = "fuelcast_positions";
const FORMAT = 1;

type State = "following" | "filling" | "correcting";

export interface Position {
  name: string;
  format: number;
  chain_id: number;
  scope: string;
  tables: string[];
  /** As JSON. */
  cursor: string;
  /** Release 0.1.1 stored none. */
  state?: State | "idle";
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
export function positionOf(feed: Feed, positions: Position[], tables: Set<string>): Position | undefined {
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
  return position;
}

/** Marks the tables that `feeds` leave out, so that none claims to be level with those that go on. */
export async function markIdle(database: Database, feeds: Feed[]): Promise<void> {
  const update = `UPDATE ${POSITIONS} SET state = "idle", waits_for = NULL WHERE name NOT IN $names AND (state ?? "following") = "following"`;
  await database.write([`DEFINE TABLE IF NOT EXISTS ${POSITIONS}`, `${update} RETURN NONE`], { names: feeds.map(({ name }) => name) });
}

/** The statements of one transaction. Running them twice does no harm. */
export class Transaction {
  readonly statements: string[] = [];
  readonly variables: Variables = {};

  /** The name of a variable that has `value`. */
  bind(value: unknown): string {
    const name = `v${Object.keys(this.variables).length}`;
    this.variables[name] = value;
    return `$${name}`;
  }
}

/** A feed's tables, as they will stand once all their changes so far are committed. */
export class Tables {
  readonly feed: Feed;
  cursor: Cursor;
  /** The stream that has long held back their new blocks. */
  waitsFor: string | null = null;
  #isNew: boolean;
  /** They are behind until they have the height `goal`, or the stream's newest if that is lower. */
  #behind: { state: State; goal: number } | null;
  /** The position that was last stored, as JSON. */
  #stored = "";

  /** `earlier` is their position, unless they have yet to be made. `last` is the height at which this run ends. */
  constructor(feed: Feed, cursor: Cursor, earlier: Position | undefined, last: number) {
    this.feed = feed;
    this.cursor = cursor;
    this.#isNew = !earlier;
    const state = earlier ? earlier.state : "filling";
    this.#behind = state === "filling" || state === "correcting" ? { state, goal: Math.min(cursor.seen.tip?.[0] ?? 0, last) } : null;
  }

  /** Makes the tables if they are new, and changes their rows. */
  advance(transaction: Transaction, portion: Portion | null): void {
    if (this.#isNew) this.#create(transaction);
    if (!portion) return;
    for (const { from, to } of portion.corrections) {
      const range = `height >= ${transaction.bind(from)} AND height <= ${transaction.bind(to)}`;
      for (const table of this.feed.tables.keys()) transaction.statements.push(`DELETE \`${table}\` WHERE ${range} RETURN NONE`);
      this.#behind = { state: this.#behind?.state ?? "correcting", goal: Math.max(this.#behind?.goal ?? 0, to) };
    }
    const byTable = new Map<string, object[]>();
    for (const { key, table, fields } of portion.blocks.flatMap(({ rows }) => rows)) {
      if (!byTable.has(table)) byTable.set(table, []);
      byTable.get(table)?.push({ ...fields, id: new RecordId(table, key) });
    }
    for (const [table, rows] of byTable) transaction.statements.push(`INSERT IGNORE INTO \`${table}\` ${transaction.bind(rows)} RETURN NONE`);
    this.cursor = portion.cursor;
  }

  /** Stores their position if it has changed. `highest` is the next height of the feed that is furthest ahead. */
  settle(transaction: Transaction, highest: number, waitsFor: string | null): void {
    const [{ name, scope, tables }, { cursor }] = [this.feed, this];
    // After a reorg the chain may end below the heights that were corrected.
    const hasReachedGoal = cursor.next > Math.min(this.#behind?.goal ?? -1, cursor.seen.tip?.[0] ?? Infinity);
    const isCorrecting = cursor.replay.length > 0 || cursor.owed.length > 0;
    if (hasReachedGoal && !isCorrecting && cursor.next >= highest) this.#behind = null;
    const state = isCorrecting ? "correcting" : (this.#behind?.state ?? (cursor.next < highest ? "filling" : "following"));
    const source = { name, format: FORMAT, chain_id: cursor.chain_id, scope, tables: [...tables.keys()], cursor: JSON.stringify(cursor) };
    const position = { ...source, first_height: cursor.start, complete_height: heightOfCursor(cursor), state, waits_for: waitsFor };
    this.waitsFor = waitsFor;
    if (JSON.stringify(position) === this.#stored) return;
    this.#stored = JSON.stringify(position);
    const content = transaction.bind({ ...position, updated_at: Math.floor(Date.now() / 1000) });
    transaction.statements.push(`UPSERT ${POSITIONS}:${name} CONTENT ${content} RETURN NONE`);
  }

  #create({ statements }: Transaction): void {
    for (const [table, fields] of this.feed.tables) {
      const indexes = fields.map((field) => `DEFINE INDEX IF NOT EXISTS by_${field} ON \`${table}\` FIELDS \`${field}\``);
      statements.push(`DEFINE TABLE IF NOT EXISTS \`${table}\` SCHEMALESS`, ...indexes);
    }
    this.#isNew = false;
  }
}
