// Gets a value that is too large for one request into one transaction.
//
// SurrealDB's server refuses a request above 4 MiB over HTTP, and one block, or even one record, can be larger. So the
// value is first stored in pieces, in a table of its own, and the transaction puts them together again.

export const STAGING_TABLE = "fuelcast_staged";
/** In characters of JSON, each of which takes at most 3 bytes. */
export const MAX_REQUEST_SIZE = 1 << 20;

export function sizeOf(value: unknown): number {
  return JSON.stringify([value]).length;
}

/** What a value is staged with. Each method returns the expression that stands for its argument from then on. */
export interface Stage {
  store(piece: unknown): Promise<string>;
  /** Names an expression, since SurrealDB refuses those that are deeply nested. */
  define(expression: string): string;
}

/** An expression for `value`. */
export async function staged(value: unknown, stage: Stage): Promise<string> {
  if (sizeOf(value) <= MAX_REQUEST_SIZE) return stage.store(value);
  const expressions: string[] = [];
  if (typeof value === "string") {
    // With the flag `u`, no piece ends within a letter.
    for (const [piece] of value.matchAll(/.{1,262144}/gsu)) expressions.push(await stage.store(piece));
    return stage.define(`array::join([${expressions.join()}], "")`);
  }
  if (!Array.isArray(value)) return stage.define(`object::from_entries(${await staged(Object.entries(value as object), stage)})`);
  for (const group of groupsOf(value)) {
    expressions.push(group.length === 1 ? `[${await staged(group[0], stage)}]` : await stage.store(group));
  }
  return stage.define(`array::flatten([${expressions.join()}])`);
}

/** Each group fits a request, or is a single item. */
function groupsOf(items: unknown[]): unknown[][] {
  const groups: unknown[][] = [];
  let total = Infinity;
  for (const item of items) {
    const size = sizeOf(item);
    if ((total += size) <= MAX_REQUEST_SIZE) {
      groups.at(-1)?.push(item);
    } else {
      groups.push([item]);
      total = size;
    }
  }
  return groups;
}
