export type ErrorCode =
  /** NATS is away, or does not let this user read. A subscription waits. */
  | "unavailable"
  /** The connection is closed for good. */
  | "closed"
  /** An option, a cursor or the stored format cannot be used. */
  | "invalid"
  | "not_published"
  /** The bucket has lost data, and its publisher has yet to begin the repair. A subscription waits. */
  | "data_lost"
  /** The height that is wanted was never published, or has expired. */
  | "below_first_block"
  /** The API version's buckets are deleted. */
  | "retired"
  /** A warning: the API version has yet to reach the chain's tip. */
  | "syncing"
  /** A warning: the API version is going to be retired. */
  | "deprecated"
  /** A warning: delivered heights have changed, and expired before they could be corrected. */
  | "missed_correction"
  /** What is stored is no JSON object. A subscription goes on after it. */
  | "not_a_record"
  /** An oversized value is missing or fails its hash. A subscription tries it again. */
  | "damaged_value";

export class FuelcastError extends Error {
  override readonly name = "FuelcastError";
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): error is FuelcastError {
  return error instanceof FuelcastError && codes.includes(error.code);
}
