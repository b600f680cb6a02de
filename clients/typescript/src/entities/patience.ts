// Waiting for a service or a database that is away.

import { hasCode, mayPass } from "../errors.ts";
import type { FuelcastError } from "../errors.ts";
import { pause } from "../waiting.ts";

const RETRY_MS = 1000;

export interface Patience {
  signal: AbortSignal;
  warn: (warning: FuelcastError) => void;
}

/** Tries again after every error that waiting may mend. An indexer may well start before anything is published. */
export async function patiently<Result>({ signal, warn }: Patience, attempt: () => Promise<Result>): Promise<Result> {
  for (let warned = ""; ; ) {
    try {
      return await attempt();
    } catch (error) {
      signal.throwIfAborted();
      if (!mayPass(error) && !hasCode(error, "not_published")) throw error;
      if (error.message !== warned) warn(error);
      warned = error.message;
    }
    await pause(RETRY_MS, signal);
  }
}
