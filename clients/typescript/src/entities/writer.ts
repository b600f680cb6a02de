// Applies deliveries to a build: new blocks to its tables, and corrected ones to its journal.

import type { Correction } from "../common.ts";
import type { DeliveredBlock, Delivery } from "./feed.ts";
import { Runner } from "./handlers/runner.ts";
import type { Surroundings } from "./handlers/runner.ts";
import { weightOf } from "./journal/blocks.ts";
import { finishHealing, healNextSpan } from "./journal/heal.ts";
import { mergeSpans } from "./journal/merge.ts";
import { revise } from "./journal/revise.ts";
import { aheadOfBookmark, awaiting, awaitsAllFrom, cutFrom, delivered } from "./position.ts";
import type { Position } from "./position.ts";
import { Rows } from "./rows.ts";
import type { Build } from "./sql/build.ts";
import type { Queries } from "./sql/database.ts";
import { Statement } from "./sql/statement.ts";

export interface WriterOptions extends Surroundings {
  /** Where rows are read while a commit is under way. */
  reader: Queries;
  /** About how many records a span has. */
  spanWeight: number;
  cacheBytes: number;
  /** Told when a commit that nobody waits for has failed. */
  onFailure: (error: unknown) => void;
}

export class Writer {
  /** Counts the healings that have changed rows. */
  healings = 0;
  /** The height that the present healing has reached. */
  healingAt: number | null = null;
  readonly #build: Build;
  readonly #options: WriterOptions;
  #rows: Rows | null = null;
  /** The weight of the small spans that were added since merging last had nothing to do. */
  #unmergedWeight = Infinity;

  constructor(build: Build, options: WriterOptions) {
    [this.#build, this.#options] = [build, options];
  }

  /** Takes a delivery of the subscription whose bookmark is stored. */
  async take({ blocks, through, correction, bookmark, isBehind }: Delivery): Promise<void> {
    const build = this.#build;
    if (build.position.awaited.length > 0 || build.position.hasDeadBlocks) await this.#revise(blocks, through);
    const position = delivered(build.position, through, bookmark);
    await this.#append(blocks, correction ? awaiting(position, correction) : position);
    if (correction) await this.#dropIfReorg(correction);
    if (!isBehind) await build.journal.index();
  }

  /** Takes a delivery of a second subscription, which brings new blocks while the first one is busy with a correction. */
  async takeAhead({ blocks, through, correction }: Delivery): Promise<void> {
    await this.#append(blocks, aheadOfBookmark(this.#build.position, through));
    if (correction) await this.#dropIfReorg(correction);
  }

  /** Drops the blocks from this height on, if all of them are awaited. The next healing takes them out of the tables. */
  async dropFrom(height: number): Promise<void> {
    const build = this.#build;
    if (!awaitsAllFrom(build.position, height)) return;
    await build.commit({ ...build.position, hasDeadBlocks: true });
    await revise(build, { from: height, to: Infinity }, [], this.#options.spanWeight);
    await build.commit(cutFrom(build.position, height));
  }

  /** Does one step of a healing. */
  async heal(): Promise<void> {
    await this.#build.settled();
    this.healingAt = await healNextSpan(this.#build, this.#options);
    if (this.healingAt === null && (await finishHealing(this.#build))) {
      this.#rows = null;
      this.healings++;
    }
  }

  get wantsToMerge(): boolean {
    return this.#unmergedWeight >= this.#options.spanWeight && this.#build.position.healingFrom === null;
  }

  async merge(): Promise<void> {
    await this.#build.settled();
    if (!(await mergeSpans(this.#build, this.#options.spanWeight))) this.#unmergedWeight = 0;
  }

  /**
   * After a reorg the chain may be shorter, so its dead blocks are dropped at once. Any other correction that reaches the head,
   * such as that of a lost bucket, will most likely bring the same blocks again, and the tables keep them meanwhile.
   */
  async #dropIfReorg({ from, reason }: Correction): Promise<void> {
    if (/^reorg\b/.test(reason)) await this.dropFrom(from);
  }

  async #revise(blocks: readonly DeliveredBlock[], through: number): Promise<void> {
    const [build, { spanWeight }] = [this.#build, this.#options];
    await build.settled();
    for (const { from, to } of build.position.awaited.filter((range) => range.from <= through)) {
      const fork = await revise(build, { from, to: Math.min(to, through) }, blocks, spanWeight);
      if (fork === null || !awaitsAllFrom(build.position, fork)) continue;
      await build.commit({ ...build.position, hasDeadBlocks: true });
      await this.dropFrom(through + 1);
    }
    // New blocks must not be run on tables that hold dead ones. So they go into the journal alone, and the healing runs them.
    const { head, hasDeadBlocks } = build.position;
    if (hasDeadBlocks && through > head) {
      await build.commit(aheadOfBookmark(build.position, through));
      await revise(build, { from: head + 1, to: through }, blocks, spanWeight);
    }
  }

  /** Runs the blocks above the head as one span. It returns while their commit is under way, so that the next can be run meanwhile. */
  async #append(delivered: readonly DeliveredBlock[], position: Position): Promise<void> {
    const [build, statement] = [this.#build, new Statement()];
    const blocks = delivered.filter(({ height }) => height > build.position.head);
    const [first] = blocks;
    if (first) {
      const rows = (this.#rows ??= await Rows.open(this.#options.reader, build.tables, this.#options.cacheBytes));
      const trace = await new Runner(this.#options, rows.load).run(blocks);
      const keys = [...trace.keys()];
      build.journal.put(statement, first.height, blocks, trace);
      build.journal.addTouches(statement, first.height, keys);
      if (position.healingFrom !== null) build.journal.intercept(statement, first.height, keys);
      if (weightOf(blocks) < this.#options.spanWeight / 2) this.#unmergedWeight += weightOf(blocks);
      await build.settled();
      for (const [number, changes] of rows.note(trace).entries()) build.tables[number]?.write(statement, changes);
    }
    await build.settled();
    build.commit(position, statement).catch(this.#options.onFailure);
  }
}
