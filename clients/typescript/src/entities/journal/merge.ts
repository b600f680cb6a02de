// Joins the small spans that blocks at the tip leave behind. A row that every block touches then has one entry in the index, and not a thousand.

import type { Build } from "../sql/build.ts";
import { Statement } from "../sql/statement.ts";
import { joinTraces } from "./trace.ts";

/** This many of the newest spans stay as they are, so that a reorg runs few handlers again. */
const KEPT_SPANS = 16;

/** Merges one group of spans, and returns whether there may be more to do. No healing may be under way, since carries name spans. */
export async function mergeSpans(build: Build, spanWeight: number): Promise<boolean> {
  const { journal, position } = build;
  const spans = (await journal.spansAbove(position.merged, spanWeight + KEPT_SPANS + 1)).slice(0, -KEPT_SPANS);
  const isLarge = ({ weight }: { weight: number }): boolean => weight >= spanWeight / 2;
  const firstSmall = spans.findIndex((span) => !isLarge(span));
  const lastLarge = (firstSmall < 0 ? spans : spans.slice(0, firstSmall)).at(-1);
  if (lastLarge) {
    await build.commitQuickly({ ...position, merged: lastLarge.height }, new Statement());
    return true;
  }
  // The group ends when it is heavy enough, or before a large span. If it does neither yet, it waits for more blocks.
  let weight = 0;
  const end = spans.findIndex((span) => isLarge(span) || (weight += span.weight) - span.weight >= spanWeight);
  const heights = spans.slice(0, Math.max(end, 0)).map(({ height }) => height);
  const [first, last] = [heights[0], heights.at(-1)];
  if (first === undefined || last === undefined) return false;

  await journal.index();
  const [statement, traces] = [new Statement(), await journal.traces(first, last)];
  const joined = joinTraces(traces);
  journal.put(statement, first, await journal.blocks(first, last), joined);
  journal.remove(statement, first + 1, last);
  journal.addTouches(statement, first, [...joined.keys()].filter((key) => !traces[0]?.has(key)));
  journal.removeTouches(statement, heights.flatMap((height, at) => (at === 0 ? [] : [...(traces[at]?.keys() ?? [])].map((key): [number, string] => [height, key]))));
  await build.commitQuickly({ ...position, merged: last }, statement);
  return true;
}
