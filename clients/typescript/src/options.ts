// What a subscription is asked for, and the checks of that. Wherever an option is null, it counts as unset.

import type { Cursor } from "./cursor.ts";
import { FuelcastError } from "./errors.ts";
import { MAX_HEIGHT, isHeight } from "./heights.ts";
import { following } from "./waiting.ts";

export type Unset = null | undefined;

/** A block's height. */
export type Height = number | bigint;

export interface FollowOptions {
  /**
   * A height, the lowest that is held, the next block, or just after a cursor's last event.
   * By default "tip", and with `to` "first".
   */
  from?: Height | "first" | "tip" | Cursor | Unset;
  /** Ends the iteration once all is delivered up to this height. */
  to?: Height | Unset;
  /** Ends the iteration, with no error. */
  signal?: AbortSignal | Unset;
  /** Each correction reaches up to the last height that was delivered, and all of that comes again in order. */
  rewind?: boolean | Unset;
  /** Goes on at the lowest height that is held when the next has expired, with a warning in place of the error. */
  skipExpired?: boolean | Unset;
  /** Told of waits, of what is passed over, and of a version that is not live. `console.warn` by default. */
  onWarning?: ((warning: FuelcastError) => void) | Unset;
}

export type Start = number | "first" | "tip";

/** The same, checked. */
export interface Plan {
  from: Start | Cursor;
  last: number;
  /** It also aborts when the subscription is closed. */
  signal: AbortSignal;
  close: () => void;
  rewinds: boolean;
  skipsExpired: boolean;
  warn: (warning: FuelcastError) => void;
}

/** Digits, as a URL or a form has them, count too. */
export function heightIn(value: unknown, complaint: string): number {
  const height = typeof value === "bigint" || (typeof value === "string" && /^\d+$/.test(value)) ? Number(value) : value;
  if (!isHeight(height)) throw new FuelcastError("invalid", complaint);
  return height;
}

export function lastHeight(to: unknown): number {
  return to === undefined || to === null || to === Infinity ? MAX_HEIGHT : heightIn(to, "`to` must be a height");
}

export function startOf({ from, to }: FollowOptions): Start | Cursor {
  const given = from ?? (lastHeight(to) === MAX_HEIGHT ? "tip" : "first");
  if (typeof given === "object") return given.begins ?? given;
  if (given === "first" || given === "tip") return given;
  return heightIn(given, '`from` must be a height, "first", "tip" or a cursor, which is an object');
}

export function planOf(options: FollowOptions): Plan {
  const [from, last] = [startOf(options), lastHeight(options.to)];
  if (typeof from === "number" && from > last) throw new FuelcastError("invalid", `from ${from} is above to ${last}`);
  const closing = following(options.signal);
  const [close, warn] = [closing.abort.bind(closing), options.onWarning ?? warnOnConsole];
  const [rewinds, skipsExpired] = [options.rewind ?? false, options.skipExpired ?? false];
  return { from, last, signal: closing.signal, close, rewinds, skipsExpired, warn };
}

export function warnOnConsole(warning: FuelcastError): void {
  console.warn(`fuelcast: ${warning.message}`);
}
