import type { Range } from "./heights.ts";

/** Later releases may add more. */
export type ErrorCode =
  /** NATS or the service is away, or does not let this user read. A subscription waits. */
  | "unavailable"
  /** The connection is closed for good. */
  | "closed"
  /** An option or a cursor cannot be used. */
  | "invalid"
  /** The browser or the runtime cannot do what the call needs. */
  | "unsupported"
  | "not_published"
  /** The bucket has lost data, and its publisher has yet to begin the repair. A subscription waits. */
  | "data_lost"
  /** The height that is wanted was never published, or has expired. */
  | "below_first_block"
  /** The API version's buckets are deleted. */
  | "retired"
  /** A warning: the API version has yet to reach the chain's tip, or to fill its archive. */
  | "syncing"
  /** A warning: the API version is going to be retired. */
  | "deprecated"
  /** A warning: delivered heights have changed, and expired before they could be corrected. */
  | "missed_correction"
  /** What is stored is no JSON object. A subscription goes on after it. */
  | "not_a_record"
  /** An oversized value is missing or fails its hash. A subscription tries it again. */
  | "damaged_value"
  /** The service has no such route. */
  | "not_found"
  /** A request is past one of the service's limits. */
  | "too_large"
  /** The service has as much to do as it may. A subscription waits, as it does for the next three. */
  | "busy"
  /** Heights that are needed are being corrected. */
  | "republishing"
  /** The archive has yet to be filled with them. */
  | "backfilling"
  /** One of the streams has yet to reach them. */
  | "not_reached";

export class FuelcastError extends Error {
  override readonly name = "FuelcastError";
  readonly code: ErrorCode;
  /** With `below_first_block`: the lowest height that is held. */
  readonly firstBlock: number | undefined;
  /** @internal */
  readonly searched: Range | undefined;

  constructor(code: ErrorCode, message: string, details?: Details) {
    super(message, details);
    this.code = code;
    this.firstBlock = details?.firstBlock;
    this.searched = details?.searched;
  }
}

interface Details {
  cause?: unknown;
  firstBlock?: number | undefined;
  searched?: Range | undefined;
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is FuelcastError {
  return error instanceof FuelcastError && codes.includes(error.code);
}

/** Whether a subscription waits, and tries again. */
export function mayPass(error: unknown): error is FuelcastError {
  return hasCode(error, "unavailable", "damaged_value", "data_lost", "busy", "republishing", "backfilling", "not_reached");
}
