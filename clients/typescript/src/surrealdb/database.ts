// The mirror's hold on a database: one statement at a time, and only while no other mirror has taken it.
//
// No clocks are compared. A claim has run out when a watcher has seen no renewal for its lifetime, and every
// transaction renews it, so one that has lost it writes nothing more.

import { CallTerminatedError, ConnectionUnavailableError, HttpConnectionError, ThrownError } from "surrealdb";
import type { Surreal } from "surrealdb";
import { toHex } from "../bytes.ts";
import { FuelcastError } from "../errors.ts";
import { pause } from "../waiting.ts";
import { MAX_REQUEST_SIZE, STAGING_TABLE, sizeOf, staged } from "./staging.ts";

const RENEWAL_MS = 1000;
const LIFETIME_MS = 5000;
const RETRY_MS = 1000;
const LOST = "fuelcast: another mirror";

interface Claim {
  owner?: string;
  renewals: number;
}

export type Variables = Record<string, unknown>;

export class Database {
  readonly #surreal: Surreal;
  readonly #signal: AbortSignal;
  readonly #warn: (warning: FuelcastError) => void;
  readonly #owner = toHex(crypto.getRandomValues(new Uint8Array(16)));
  #last: Promise<unknown> = Promise.resolve();
  #stagedPieces = 0;

  constructor(surreal: Surreal, signal: AbortSignal, warn: (warning: FuelcastError) => void) {
    this.#surreal = surreal;
    this.#signal = signal;
    this.#warn = warn;
  }

  /** The result of one statement. It waits while the database is away, so it may be run twice. */
  query<Result>(text: string, variables: Variables = {}): Promise<Result> {
    const result = this.#last.then(() => this.#persist(text, variables));
    this.#last = result.catch(() => null);
    return result as Promise<Result>;
  }

  async tables(): Promise<Set<string>> {
    return new Set(Object.keys((await this.query<{ tables: object }>("INFO FOR DB")).tables));
  }

  /** Fails if another mirror is running. */
  async claim(): Promise<void> {
    await this.query("DEFINE TABLE IF NOT EXISTS fuelcast_writer");
    const read = () => this.query<Claim | undefined>("SELECT owner, renewals FROM ONLY fuelcast_writer:mirror");
    const found = await read();
    for (let waited = 0; found?.owner && waited < LIFETIME_MS; waited += RENEWAL_MS / 4) {
      await pause(RENEWAL_MS / 4, this.#signal);
      const now = await read();
      if (!now?.owner) break;
      if (now.renewals !== found.renewals) throw anotherMirror();
    }
    await this.#transact(
      `$claim.owner != NONE AND $claim.renewals != $seen`,
      [
        "UPSERT fuelcast_writer:mirror SET owner = $owner, renewals = (renewals ?? 0) + 1",
        // An earlier mirror may have been killed in the middle of a large write.
        `DEFINE TABLE IF NOT EXISTS ${STAGING_TABLE}`,
        `DELETE ${STAGING_TABLE} RETURN NONE`,
      ],
      { seen: found?.renewals },
    );
  }

  /** Runs statements in one transaction, however large their variables are. */
  async write(statements: string[], variables: Variables): Promise<void> {
    if (sizeOf(variables) <= MAX_REQUEST_SIZE) return this.#writeAsOwner(statements, variables);
    const [pieces, definitions] = [[] as string[], [] as string[]];
    const store = async (piece: unknown) => {
      const id = `${STAGING_TABLE}:piece_${this.#stagedPieces++}`;
      pieces.push(id);
      await this.#writeAsOwner([`UPSERT ${id} SET piece = $piece RETURN NONE`], { piece });
      return `${id}.piece`;
    };
    const define = (expression: string, name = `joined_${definitions.length}`) => {
      definitions.push(`LET $${name} = ${expression}`);
      return `$${name}`;
    };
    for (const [name, value] of Object.entries(variables)) define(await staged(value, { store, define }), name);
    await this.#writeAsOwner([...definitions, ...statements]);
    // Not in that transaction, which is run again if its answer is lost.
    await this.#writeAsOwner([`DELETE ${pieces.join()} RETURN NONE`]);
  }

  #writeAsOwner(statements: string[], variables: Variables = {}): Promise<void> {
    return this.#transact("$claim.owner != $owner", ["UPDATE fuelcast_writer:mirror SET renewals += 1", ...statements], variables);
  }

  /** Renews the claim until the signal aborts. */
  async hold(): Promise<never> {
    for (;;) {
      await pause(RENEWAL_MS, this.#signal);
      await this.#writeAsOwner([]);
    }
  }

  /** Lets the next mirror start at once. Without it, that waits a few seconds. */
  async release(): Promise<void> {
    const text = "UPDATE fuelcast_writer:mirror SET owner = NONE WHERE owner = $owner";
    await this.query(text, { owner: this.#owner }).catch(() => null);
  }

  async #transact(isLost: string, statements: string[], variables: Variables): Promise<void> {
    const check = ["LET $claim = SELECT * FROM ONLY fuelcast_writer:mirror", `IF ${isLost} { THROW "${LOST}" }`];
    try {
      await this.query(["BEGIN", ...check, ...statements, "COMMIT"].join(";\n"), { ...variables, owner: this.#owner });
    } catch (error) {
      throw error instanceof ThrownError && error.message.includes(LOST) ? anotherMirror() : error;
    }
  }

  async #persist(text: string, variables: Variables): Promise<unknown> {
    for (let hasWarned = false; ; hasWarned = true) {
      try {
        return (await this.#surreal.query(text, variables))[0];
      } catch (cause) {
        const { message } = cause as Error;
        if (this.#surreal.isConnected && !mayPass(cause)) throw cause;
        if (!hasWarned) this.#warn(new FuelcastError("unavailable", `SurrealDB: ${message}`, { cause }));
        await pause(RETRY_MS, this.#signal);
      }
    }
  }
}

/** Whether the same query may succeed later. */
function mayPass(error: unknown): boolean {
  if (error instanceof HttpConnectionError) return error.status >= 500 || [408, 429].includes(error.status);
  // `fetch` reports a broken connection as a `TypeError`, whose words differ between runtimes.
  const isBroken = [ConnectionUnavailableError, CallTerminatedError, TypeError].some((kind) => error instanceof kind);
  // A conflict between transactions has no kind of its own.
  return isBroken || (error as Error).message.includes("can be retried");
}

function anotherMirror(): FuelcastError {
  return new FuelcastError("invalid", "another mirror is writing this database. Stop that one, or use another database");
}
