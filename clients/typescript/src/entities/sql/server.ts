// A PostgreSQL server, through the package `pg`.

import type { Client } from "pg";
import { FuelcastError } from "../../errors.ts";
import { onAbort } from "../../waiting.ts";
import { peer, refusal, secondWriter } from "./database.ts";
import type { Database, Queries } from "./database.ts";

const CONNECT_MS = 10_000;
/** After this much silence, TCP starts to ask whether the other side is still there. */
const KEEPALIVE_SECONDS = 10;
/** The session of a writer that was killed may take a moment to end. */
const LOCK_WAIT = "3s";
const MAX_PREPARED = 200;
/** The SQLSTATEs that waiting may mend: connections, resources, a shutdown or a cancel, conflicts, and a standby after a failover. */
const PASSING = /^(08|53|57|58|40|55P03|25006)/;
const LOCK_NOT_AVAILABLE = "55P03";

// Every frequent statement goes by a primary key. A plan that was made while a table was small would scan it once it is large.
const SETTINGS = `SET enable_seqscan = off; SET jit = off; SET extra_float_digits = 3; SET statement_timeout = 0;
  SET tcp_keepalives_idle = ${KEEPALIVE_SECONDS}; SET tcp_keepalives_interval = ${KEEPALIVE_SECONDS}; SET tcp_keepalives_count = 3`;

function classified(error: unknown): FuelcastError {
  const cause = error as Error & { code?: string; severity?: string };
  // Only the server's own errors have a severity. All others are the network's.
  if (cause.severity !== undefined && !PASSING.test(cause.code ?? "")) return refusal(cause);
  return new FuelcastError("unavailable", `the database does not answer: ${cause.message || String(cause.code)}`, { cause });
}

/** One session, whose statements run in the order in which they were asked for. */
class Connection implements Queries {
  readonly #client: Client;
  readonly #prepared = new Map<string, string>();
  #last: Promise<unknown> = Promise.resolve();

  constructor(client: Client) {
    this.#client = client;
  }

  query<Row>(text: string, values: unknown[] = [], isFrequent = false): Promise<Row[]> {
    if (isFrequent && this.#prepared.size < MAX_PREPARED && !this.#prepared.has(text)) this.#prepared.set(text, `s${this.#prepared.size}`);
    const result = this.#last
      .then(() => this.#client.query({ text, values, name: this.#prepared.get(text) }))
      .then(
        ({ rows }) => rows as Row[],
        (error: unknown) => Promise.reject(classified(error)),
      );
    this.#last = result.catch(() => undefined);
    return result;
  }
}

export interface ServerOptions {
  /** Names this run's sessions, also across reconnections. */
  runId: string;
  /** Closes the connections, and so ends a statement that hangs. */
  signal: AbortSignal;
  /** Told when a connection breaks, also while it is idle. */
  onLost: (error: FuelcastError) => void;
}

export async function openServer(url: string, { runId, signal, onLost }: ServerOptions): Promise<Database> {
  const { default: pg } = await peer("pg", import("pg"));
  const name = `fuelcast entities ${runId}`;
  const newClient = (): Client => {
    try {
      const keepAlive = { keepAlive: true, keepAliveInitialDelayMillis: KEEPALIVE_SECONDS * 1000 };
      return new pg.Client({ connectionString: url, application_name: name, connectionTimeoutMillis: CONNECT_MS, ...keepAlive });
    } catch (error) {
      // The error itself may hold the URL with its password, so it is no cause.
      throw new FuelcastError("invalid", `the database's URL cannot be used: ${(error as Error).message}`);
    }
  };
  const clients: [Client, Client] = [newClient(), newClient()];
  const forget = onAbort(signal, () => {
    for (const client of clients) client.connection.stream.destroy();
  });
  const close = async (): Promise<void> => {
    await Promise.allSettled(clients.map((client) => client.end()));
    forget();
  };
  const connect = async (client: Client): Promise<Connection> => {
    signal.throwIfAborted();
    client.on("error", (error) => {
      onLost(classified(error));
    });
    await client.connect().catch((error: unknown) => Promise.reject(classified(error)));
    const connection = new Connection(client);
    await connection.query(SETTINGS);
    return connection;
  };
  try {
    const writer = await connect(clients[0]);
    await lock(writer, name);
    const reader = await connect(clients[1]);
    const transaction = async (work: (queries: Queries) => Promise<void>): Promise<void> => {
      // After an error the connection is closed, which rolls back.
      await writer.query("BEGIN");
      await work(writer);
      await writer.query("COMMIT");
    };
    return { query: writer.query.bind(writer), reader, transaction, close };
  } catch (error) {
    await close();
    throw error;
  }
}

/** Makes this session the one writer of its schema, until it ends. */
async function lock(writer: Connection, name: string): Promise<void> {
  // After a break in the network, the server may still hold this run's last session, and with it the lock.
  await writer.query("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1 AND pid <> pg_backend_pid()", [name]);
  await writer.query(`SET lock_timeout = '${LOCK_WAIT}'`);
  try {
    await writer.query("SELECT pg_advisory_lock(hashtext('fuelcast entities'), hashtext(current_schema()))");
  } catch (error) {
    throw (error as { cause?: { code?: string } }).cause?.code === LOCK_NOT_AVAILABLE ? secondWriter("this schema") : error;
  }
  await writer.query("RESET lock_timeout");
}
