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

export function heightOf(key: string): number {
  const [token = ""] = key.split(".", 1);
  return /^\+?\d+$/.test(token) && isHeight(Number(token)) ? Number(token) : MAX_HEIGHT;
}
