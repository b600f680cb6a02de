// Totals over a part of the chain look like whole ones, so a new table on such a part has to be asked for.

import type { Client } from "./client.ts";
import { FuelcastError, hasCode } from "./errors.ts";
import type { StreamName } from "./filter.ts";

async function isGenesis(client: Client, height: number, signal: AbortSignal): Promise<boolean> {
  try {
    return height === 0 || (await client.block(height, { signal }))?.consensus === "genesis";
  } catch (error) {
    if (hasCode(error, "not_published", "not_found", "below_first_block")) return false;
    throw error;
  }
}

/** Fails unless `firstBlock`, the lowest height of `stream`, is a genesis block. */
export async function checkGenesis(client: Client, stream: StreamName, firstBlock: number, signal: AbortSignal): Promise<void> {
  if (await isGenesis(client, firstBlock, signal)) return;
  const problem = `${stream} starts at block ${firstBlock}, which is no genesis block, so totals would be partial`;
  const advice = `To accept that, give a start: \`from: ${firstBlock}\` or \`from: "first"\``;
  throw new FuelcastError("below_first_block", `${problem}. ${advice}`, { firstBlock });
}
