// One build of an indexer's tables: the tables, their journal and their position, and the one way to change them.

import { FuelcastError } from "../../errors.ts";
import { completeHeight } from "../position.ts";
import type { Position } from "../position.ts";
import type { Database } from "./database.ts";
import type { EntityTable } from "./entity-table.ts";
import type { Journal } from "./journal.ts";
import { Statement } from "./statement.ts";

export interface BuildParts {
  id: number;
  /** Whether its tables are the ones that readers see. */
  isLive: boolean;
  /** By the entity's number. */
  tables: readonly EntityTable[];
  journal: Journal;
  /** The name of the table that has a row for each build, as SQL. */
  builds: string;
  position: Position;
  /** Counts the build's commits. */
  commits: number;
}

export class Build {
  readonly id: number;
  readonly isLive: boolean;
  readonly tables: readonly EntityTable[];
  readonly journal: Journal;
  readonly #database: Database;
  readonly #builds: string;
  #position: Position;
  #committed: Position;
  #commits: number;
  #last: Promise<void> = Promise.resolve();
  #isClosed = false;

  constructor(database: Database, parts: BuildParts) {
    ({ id: this.id, isLive: this.isLive, tables: this.tables, journal: this.journal, builds: this.#builds, commits: this.#commits } = parts);
    this.#database = database;
    this.#position = this.#committed = parts.position;
  }

  /** As it will be once the commits that are under way have ended. */
  get position(): Position {
    return this.#position;
  }

  /** As it is stored. */
  get committed(): Position {
    return this.#committed;
  }

  /** Stores the changes and the position together, after all earlier commits. If one fails, so do all later ones. */
  commit(position: Position, statement = new Statement()): Promise<void> {
    return this.#enqueue(position, statement, "");
  }

  /** The same without waiting for the disk. A crash of the server may undo it, so it is for work that readers do not see. */
  commitQuickly(position: Position, statement: Statement): Promise<void> {
    return this.#enqueue(position, statement, " RETURNING set_config('synchronous_commit', 'off', true)");
  }

  /** Waits for the commits that are under way. */
  settled(): Promise<void> {
    return this.#last;
  }

  /** Refuses all commits that have not begun. A handler may return after its run has ended, when another may own the tables. */
  close(): void {
    this.#isClosed = true;
  }

  #enqueue(position: Position, statement: Statement, ending: string): Promise<void> {
    // A pooler between us and the server can defeat the writer's lock. If another writer has committed, the count is not the
    // one that we know, the column becomes null, and its constraint fails the whole statement.
    const commits = `CASE WHEN commits = ${statement.bind(this.#commits++, "bigint")} THEN commits + 1 END`;
    const sql = statement.endingWith(
      `UPDATE ${this.#builds} SET commits = ${commits}, position = ${statement.bind(JSON.stringify(position), "text")},
       complete_height = ${statement.bind(completeHeight(position), "bigint")}, is_healing = ${statement.bind(position.healingFrom !== null, "boolean")},
       error = ${statement.bind(position.failure?.message ?? null, "text")} WHERE id = ${statement.bind(this.id, "integer")}${ending}`,
    );
    this.#position = position;
    this.#last = this.#last.then(async () => {
      if (this.#isClosed) throw new FuelcastError("closed", "the run has ended");
      try {
        await this.#database.query(sql, statement.values, true);
      } catch (cause) {
        if ((cause as { cause?: { column?: string } }).cause?.column !== "commits") throw cause;
        throw new FuelcastError("invalid", "another indexer has written to these tables meanwhile", { cause });
      }
      this.#committed = position;
    });
    return this.#last;
  }
}
