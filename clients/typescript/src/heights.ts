/** The heights `from` to `to`, both included. */
export interface Range {
  from: number;
  to: number;
}

/** Beyond any chain. A key that starts with no height counts as lying here. */
export const MAX_HEIGHT = 2 ** 32 - 1;

export function isHeight(value: unknown): value is number {
  return typeof value === "number" && Number.isInteger(value) && value >= 0 && value <= MAX_HEIGHT;
}

export function contains(range: Range, height: number): boolean {
  return range.from <= height && height <= range.to;
}

export function overlap(one: Range, other: Range): Range | null {
  const both = { from: Math.max(one.from, other.from), to: Math.min(one.to, other.to) };
  return both.from <= both.to ? both : null;
}

/** The parts of `ranges` that lie within `bounds`. */
export function within(ranges: Range[], bounds: Range): Range[] {
  return ranges.flatMap((range) => overlap(range, bounds) ?? []);
}

/** The parts of `whole` that lie in none of `ranges`, which are ascending. */
export function without(whole: Range, ranges: Range[]): Range[] {
  const parts = within(ranges, whole);
  const starts = [whole.from, ...parts.map(({ to }) => to + 1)];
  return starts.map((from, at) => ({ from, to: (parts[at]?.from ?? whole.to + 1) - 1 })).filter(({ from, to }) => from <= to);
}

function numberIn(token = ""): number | null {
  return /^\+?\d+$/.test(token) && isHeight(Number(token)) ? Number(token) : null;
}

export function heightOf(key: string): number {
  return numberIn(key.split(".", 1)[0]) ?? MAX_HEIGHT;
}

/** Sorts the keys of one height: by transaction, spent before created, then by index. */
export function chainOrder(one: string, other: string): number {
  const [a, b] = [one.split(".", 5), other.split(".", 5)];
  const byNumber = (at: number) => (numberIn(a[at]) ?? -1) - (numberIn(b[at]) ?? -1);
  const byEvent = Number(a[4] === "created") - Number(b[4] === "created");
  return byNumber(1) || byEvent || byNumber(3) || Number(one > other) - Number(one < other);
}
