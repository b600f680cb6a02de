/** The heights `from` to `to`, both included. */
export interface Range {
  from: number;
  to: number;
}

/** Beyond any chain. A key that starts with no height counts as lying here. */
export const MAX_HEIGHT = 2 ** 32 - 1;

const ZERO = "0".charCodeAt(0);

export function isHeight(value: unknown): value is number {
  return typeof value === "number" && Number.isInteger(value) && value >= 0 && value <= MAX_HEIGHT;
}

export function heightOf(key: string): number {
  // This runs several times for each record, and a loop is ten times as quick as a pattern.
  const first = key.startsWith("+") ? 1 : 0;
  let [at, height] = [first, 0];
  for (let digit; (digit = key.charCodeAt(at) - ZERO) >= 0 && digit <= 9; at++) height = 10 * height + digit;
  return at > first && (at === key.length || key[at] === ".") ? Math.min(height, MAX_HEIGHT) : MAX_HEIGHT;
}
