// Where a new build starts.

import type { Client } from "../common.ts";
import { FuelcastError } from "../errors.ts";
import { checkGenesis } from "../genesis.ts";
import type { Program } from "./handlers/program.ts";
import { positionAt } from "./position.ts";
import type { Position } from "./position.ts";

/** With no start given, every stream must reach back to a genesis block, or the totals would be partial. */
export async function startOf(client: Client, program: Program, asked: number | "first" | null, signal: AbortSignal): Promise<Position> {
  // The contracts' own starts say nothing about the records that the handlers of streams get.
  const ofContracts = program.streamHandlers.size === 0 ? program.events.from : null;
  if (typeof asked === "number" || (asked === null && ofContracts !== null)) {
    const start = Math.max(asked ?? 0, ofContracts ?? 0);
    return positionAt(start, start);
  }
  let start = 0;
  for (const stream of program.sources.streams) {
    const { searched } = await client.page(stream, { limit: 1, signal });
    if (!searched) throw new FuelcastError("not_published", `${stream} has no block yet`);
    if (asked === null) await checkGenesis(client, stream, searched.from, signal);
    start = Math.max(start, searched.from);
  }
  if (ofContracts !== null && ofContracts > start) return positionAt(ofContracts, ofContracts);
  // Retention may move the lowest height before the subscription starts, which only "first" allows for.
  return positionAt(start, asked ?? start);
}

/** The highest height that all of a program's streams have published. */
export async function tipOf(client: Client, program: Program, signal: AbortSignal): Promise<number> {
  return Math.min(...(await Promise.all(program.sources.streams.map((stream) => client.tip(stream, { signal })))));
}
