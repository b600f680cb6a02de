// What an indexer needs of PostgreSQL, whether that is a server or embedded.

import { FuelcastError } from "../../errors.ts";

export interface Queries {
  /** With `isFrequent`, the statement may be kept prepared. */
  query<Row>(sql: string, values?: unknown[], isFrequent?: boolean): Promise<Row[]>;
}

/** It belongs to one writer. Its errors are `FuelcastError`s, with the code "unavailable" where a new connection may help. */
export interface Database extends Queries {
  /** For reads that should not wait for a commit that is under way. */
  readonly reader: Queries;
  transaction(work: (queries: Queries) => Promise<void>): Promise<void>;
  close(): Promise<void>;
}

export function secondWriter(place: string): FuelcastError {
  return new FuelcastError("invalid", `another indexer is writing to ${place}. Stop that one first, since a second writer would count events twice`);
}

export function refusal(cause: Error & { detail?: string | undefined }): FuelcastError {
  return new FuelcastError("invalid", `the database refuses: ${[cause.message, cause.detail].filter(Boolean).join(". ")}`, { cause });
}

/** Imports an optional peer dependency, and says how to get it if it is missing. */
export async function peer<Module>(name: string, importing: Promise<Module>): Promise<Module> {
  try {
    return await importing;
  } catch (cause) {
    if ((cause as { code?: string }).code !== "ERR_MODULE_NOT_FOUND") throw cause;
    throw new FuelcastError("invalid", `this database needs a driver: run \`npm install ${name}\``, { cause });
  }
}

/** A name as SQL, whatever characters it has. */
export function quoted(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}
