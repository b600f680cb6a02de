// Lets `fuelcast-entities sql` read an embedded database that an indexer has open, through the socket of the folder's lock.
//
// The asker sends a query and ends its side. The holder replies with one `Reply` as JSON.

import type { Socket } from "node:net";
import { FuelcastError } from "../../errors.ts";
import type { Queries } from "./database.ts";

type Reply = { lines: string[] } | { error: string };

/** Each row of a query's result as JSON. */
export async function linesOf(queries: Queries, sql: string): Promise<string[]> {
  const rows = await queries.query<object>(sql);
  return rows.map((row) => JSON.stringify(row, (_, value: unknown) => (typeof value === "bigint" ? String(value) : value)));
}

/** Unlike iterating over it, this leaves the socket open for a reply. */
function textOf(socket: Socket): Promise<string> {
  return new Promise((resolve, reject) => {
    let text = "";
    socket.setEncoding("utf8").on("data", (part: string) => (text += part));
    socket.on("error", reject).on("end", () => {
      resolve(text);
    });
  });
}

/** A process that only tests the lock sends no query. */
export async function answerQuery(socket: Socket, read: (sql: string) => Promise<string[]>): Promise<void> {
  let reply: Reply;
  try {
    const sql = await textOf(socket.unref());
    reply = { lines: sql === "" ? [] : await read(sql) };
  } catch (error) {
    reply = { error: (error as Error).message };
  }
  socket.end(JSON.stringify(reply));
}

export async function askQuery(holder: Socket, sql: string): Promise<string[]> {
  const gone = (): Reply => ({ error: "the indexer has stopped before it answered. Try again" });
  const reply = await textOf(holder.end(sql)).then((text) => JSON.parse(text) as Reply).catch(gone);
  if ("error" in reply) throw new FuelcastError("invalid", reply.error);
  return reply.lines;
}
