// Heals the journal one span at a time, from the lowest up, while the tables stay as they are.
//
// A span is run again if its records have changed, or if a row that it read now comes to it with another value. Each row
// that it then leaves differently is carried to the next span that touches the row. A row that comes out as before is not
// carried, so the change stops spreading there. What no later span touches is swapped into the tables at the end.

import type { Stored } from "../handlers/entity.ts";
import { Runner } from "../handlers/runner.ts";
import type { Surroundings } from "../handlers/runner.ts";
import { healed } from "../position.ts";
import type { Build } from "../sql/build.ts";
import type { Journal, SpanToHeal } from "../sql/journal.ts";
import { Statement } from "../sql/statement.ts";
import { itemsIn } from "./blocks.ts";
import type { Trace } from "./trace.ts";

/** The rows as they are just before one span. All earlier spans are healed, so the last of them that touches a row has its value. */
class RowsBefore {
  readonly #journal: Journal;
  readonly #span: SpanToHeal;
  #lastRead: { height: number; trace: Trace | undefined } | null = null;

  constructor(journal: Journal, span: SpanToHeal) {
    [this.#journal, this.#span] = [journal, span];
  }

  /** Undefined if it takes a search. */
  known(key: string): Stored | undefined {
    const { carried, trace } = this.#span;
    return carried.has(key) ? carried.get(key) : trace.get(key)?.before;
  }

  async search(keys: readonly string[]): Promise<Map<string, Stored>> {
    const rows = new Map<string, Stored>(keys.map((key) => [key, null]));
    const touches = keys.length === 0 ? [] : await this.#journal.lastTouches(keys, this.#span.height);
    for (const { key, span } of touches.sort((one, other) => one.span - other.span)) {
      const read = this.#lastRead?.height === span ? this.#lastRead : { height: span, trace: (await this.#journal.traces(span))[0] };
      this.#lastRead = read;
      rows.set(key, read.trace?.get(key)?.after ?? null);
    }
    return rows;
  }
}

function readsChangedRow({ carried, trace }: SpanToHeal): boolean {
  return [...carried].some(([key, value]) => {
    const before = trace.get(key)?.before;
    return before !== undefined && before !== value;
  });
}

/** The rows that a span leaves differently with its new trace. A few more do no harm, since the next span compares them. */
async function changedRows(old: Trace, trace: Trace, before: RowsBefore): Promise<Map<string, Stored>> {
  const changed = new Map<string, Stored>();
  for (const [key, touch] of trace) {
    const left = old.has(key) ? old.get(key)?.after : touch.before;
    if (touch.after !== left) changed.set(key, touch.after);
  }
  // A row that the span no longer touches passes through it.
  const dropped = [...old.keys()].filter((key) => !trace.has(key));
  const searched = await before.search(dropped.filter((key) => before.known(key) === undefined));
  for (const key of dropped) {
    const value = (searched.has(key) ? searched.get(key) : before.known(key)) ?? null;
    if (value !== old.get(key)?.after) changed.set(key, value);
  }
  return changed;
}

/** Heals the lowest span that needs it, and returns its height. Returns null if none does. */
export async function healNextSpan(build: Build, surroundings: Surroundings): Promise<number | null> {
  const { journal } = build;
  await journal.index();
  const span = await journal.nextToHeal();
  if (!span) return null;
  const { height, trace: old } = span;
  const statement = new Statement();
  if (span.isStale || readsChangedRow(span)) {
    const [blocks, before] = [await journal.blocks(height), new RowsBefore(journal, span)];
    const runner = new Runner(surroundings, (key) => {
      const known = before.known(key);
      return known !== undefined ? known : before.search([key]).then((rows) => rows.get(key) ?? null);
    });
    const trace = await runner.run(blocks.map((block) => ({ height: block.height, items: itemsIn(block) })));
    if (blocks.length === 0) journal.remove(statement, height);
    else journal.putTrace(statement, height, trace);
    journal.addTouches(statement, height, [...trace.keys()].filter((key) => !old.has(key)));
    journal.removeTouches(statement, [...old.keys()].filter((key) => !trace.has(key)).map((key) => [height, key]));
    journal.passOn(statement, height, await changedRows(old, trace, before));
  } else {
    journal.passOn(statement, height, new Map());
  }
  await build.commitQuickly(build.position, statement);
  return height;
}

/** Ends a healing that has no span left. Readers see all of its changes at once. Returns whether it may have changed any row. */
export async function finishHealing(build: Build): Promise<boolean> {
  const [statement, hasChanges] = [new Statement(), await build.journal.hasCarries()];
  if (hasChanges) build.journal.swapIn(statement, build.tables);
  await build.commit(healed(build.position), statement);
  return hasChanges;
}
