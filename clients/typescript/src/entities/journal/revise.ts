// Puts the blocks that a correction has brought into the journal, and marks the spans whose records differ.

import type { Range } from "../position.ts";
import type { Build } from "../sql/build.ts";
import { Statement } from "../sql/statement.ts";
import { areRivals } from "./blocks.ts";
import type { Block } from "./blocks.ts";

const SPANS_PER_QUERY = 100;

/** Cuts blocks into spans. The first keeps `height`, also if it has no block. */
function spansOf(height: number, blocks: readonly Block[], maxWeight: number): Map<number, Block[]> {
  let [span, weight] = [[] as Block[], 0];
  const spans = new Map([[height, span]]);
  for (const block of blocks) {
    if (weight >= maxWeight) [span, weight] = [[], 0];
    if (span.length === 0 && spans.get(height) !== span) spans.set(block.height, span);
    span.push(block);
    weight += block.weight;
  }
  return spans;
}

/** The spans that own heights of a range, each with the last height that it owns. Heights that none owns come as a span too. */
async function* spansOver({ journal }: Build, range: Range): AsyncGenerator<Range> {
  let from = (await journal.spanOwning(range.from)) ?? range.from;
  for (;;) {
    const following = await journal.spansAbove(from, SPANS_PER_QUERY);
    for (const { height } of following) {
      yield { from, to: height - 1 };
      if (height > range.to) return;
      from = height;
    }
    if (following.length < SPANS_PER_QUERY) break;
  }
  yield { from, to: Infinity };
}

/**
 * Makes the journal hold exactly those of `blocks` that lie in the range, and returns the lowest height at which it held
 * a block of another history. The range must be awaited: then nothing reads the spans meanwhile, and a crash only repeats this.
 */
export async function revise(build: Build, range: Range, blocks: readonly Block[], spanWeight: number): Promise<number | null> {
  const isIn = ({ from, to }: Range, { height }: Block): boolean => from <= height && height <= to;
  const given = blocks.filter((block) => isIn(range, block));
  let fork: number | null = null;
  for await (const span of spansOver(build, range)) {
    const [held, right] = [await build.journal.blocks(span.from), given.filter((block) => isIn(span, block))];
    const replaced = new Map(held.filter((block) => isIn(range, block)).map((block) => [block.height, block]));
    const changed = right.filter(({ height, json }) => replaced.get(height)?.json !== json);
    if (changed.length === 0 && right.length === replaced.size) continue;
    for (const block of changed) {
      const old = replaced.get(block.height);
      if (fork === null && old && areRivals(old, block)) fork = block.height;
    }
    const revised = [...held.filter((block) => !isIn(range, block)), ...right].sort((one, other) => one.height - other.height);
    const statement = new Statement();
    // A correction may bring far more than the span had. Splitting has a cost, so a span may grow to a few times the usual weight.
    for (const [height, part] of spansOf(span.from, revised, 3 * spanWeight)) build.journal.putStale(statement, height, part);
    await build.commitQuickly(build.position, statement);
  }
  return fork;
}
