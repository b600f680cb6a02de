// What the service is asked, and how its refusals become errors. docs/serving.md has the routes.

import { FuelcastError } from "../errors.ts";
import type { ErrorCode } from "../errors.ts";
import type { Range } from "../heights.ts";
import type { Unset } from "../options.ts";
import type { Event, RecordEvent } from "../subscription.ts";

export type Parameters = Record<string, string | number | Unset>;

export interface Problem {
  code: string;
  message: string;
  first_block?: number;
  searched?: Range;
  skipped?: string;
}

export type Line =
  | Event<RecordEvent & { stream?: string }>
  | ({ event: "problem" } & Problem)
  | ({ event: "warning" } & Problem);

/** Events, and the cursor that goes on after them, as the service writes it. */
export interface Batch {
  events: Line[];
  /** Null if it has not moved. */
  cursor: string | null;
  /** All is delivered up to `to_block`. */
  ended?: boolean;
}

export interface Service {
  /** `path` is below the version's. */
  ask(path: string, parameters: Parameters, signal: AbortSignal | Unset): Promise<unknown>;
  /** The batches of `/subscribe`. It fails at a break, and ends early if it should be asked anew at once. */
  follow(parameters: Parameters, signal: AbortSignal): AsyncGenerator<Batch, void>;
}

/** The service's codes that have another name in this package. */
const RENAMED = new Map<string, ErrorCode>([
  ["bad_request", "invalid"],
  ["method_not_allowed", "invalid"],
  ["expired", "below_first_block"],
  ["damaged", "damaged_value"],
]);

export function errorOf({ code, message, first_block: firstBlock, searched, skipped }: Problem): FuelcastError {
  const own = skipped === undefined ? (RENAMED.get(code) ?? (code as ErrorCode)) : "not_a_record";
  return new FuelcastError(own, message, { firstBlock, searched });
}

export function queryOf(parameters: Parameters): URLSearchParams {
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined && value !== null);
  return new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
}
