// Decides what a build does next: take a delivery, heal a span, merge spans, or wait.

import { setImmediate } from "node:timers/promises";
import { pause } from "../waiting.ts";
import { Feed } from "./feed.ts";
import type { FeedOptions } from "./feed.ts";
import { HandlerError } from "./handlers/runner.ts";
import type { Build } from "./sql/build.ts";
import type { Writer } from "./writer.ts";

/** A subscription gives no new block until a correction's records have come. If that takes this long, a second one is opened. */
const AHEAD_AFTER_MS = 500;
const IDLE_MS = 60_000;

export class Follower {
  readonly #build: Build;
  readonly #writer: Writer;
  readonly #options: FeedOptions;
  #hasNews = false;
  #onNews: (() => void) | undefined;
  /** The second subscription, and the height at which it began. */
  #ahead: { feed: Feed; from: number } | null = null;
  #aheadIsDueAt: number | null = null;

  constructor(build: Build, writer: Writer, options: Omit<FeedOptions, "wake">) {
    [this.#build, this.#writer] = [build, writer];
    const wake = (): void => {
      this.#hasNews = true;
      this.#onNews?.();
    };
    this.#options = { ...options, wake };
  }

  /** Returns once the tables are complete up to `to`. Throws a `HandlerError` only if no pending correction could be its cause. */
  async advance(to: number): Promise<void> {
    const build = this.#build;
    try {
      const { failure } = build.position;
      // A wrong record may have caused the last failure.
      if (failure) await this.#takeCorrections(failure.height, to);
      await this.#reach(to, false);
      // A healing waits for all corrected blocks, also for those above `to` that the tables have passed already.
      for (let last; (last = build.position.awaited.at(-1)) && (build.position.healingFrom ?? Infinity) <= to; ) await this.#reach(last.to, false);
    } catch (error) {
      if (error instanceof HandlerError) await build.commit({ ...build.position, failure: { height: error.height, message: error.message.replaceAll("\0", "") } });
      throw error;
    }
  }

  /** Takes the pending corrections and the blocks below a failed one. They heal the tables before that block is tried again. */
  #takeCorrections(failedAt: number, to: number): Promise<void> {
    return this.#reach(Math.min(to, Math.max(this.#build.position.head, failedAt - 1)), true);
  }

  /** Follows up to `to`. A handler that throws is tried again if a correction may have changed what it is given. */
  async #reach(to: number, listensFirst: boolean): Promise<void> {
    for (;;) {
      const { healings } = this.#writer;
      try {
        await this.#follow(to, listensFirst);
        return;
      } catch (error) {
        if (!(error instanceof HandlerError)) throw error;
        const wasHealing = error.height <= this.#build.position.head;
        if (wasHealing && listensFirst) throw error;
        await this.#takeCorrections(error.height, to);
        if (!wasHealing && this.#writer.healings === healings) throw error;
      }
    }
  }

  /** With `listensFirst`, no handler runs until the subscription has given all corrections that are pending. */
  async #follow(to: number, listensFirst: boolean): Promise<void> {
    const [build, writer] = [this.#build, this.#writer];
    if (to < build.position.start) return;
    const feed = new Feed(this.#options, build.position.bookmark, to);
    let hasHeard = !listensFirst;
    const canHeal = (): boolean => hasHeard && build.position.healingFrom !== null && build.position.awaited.length === 0;
    try {
      for (;;) {
        this.#options.signal.throwIfAborted();
        this.#hasNews = false;
        const delivery = canHeal() && build.position.hasDeadBlocks ? undefined : feed.take();
        if (delivery) {
          await writer.take(delivery);
          hasHeard ||= delivery.correction === null;
        }
        const tookAhead = await this.#lookAhead(delivery?.through ?? -1, to);
        if (feed.hasEnded) await writer.dropFrom(Math.max(to + 1, build.position.awaited.at(-1)?.from ?? 0));
        if (canHeal()) {
          await writer.heal();
          // While new spans keep coming, healing must be the quicker of the two to ever reach the head.
          if (delivery && canHeal()) await writer.heal();
        } else if (writer.wantsToMerge) {
          await writer.merge();
        } else if (feed.hasEnded) {
          break;
        } else if (!delivery && !tookAhead) {
          await this.#idle();
          continue;
        }
        // An embedded database answers without a turn of the event loop, which sockets, timers and signals need.
        await setImmediate();
      }
      await build.settled();
    } finally {
      feed.close();
      this.#closeAhead();
    }
  }

  /** Keeps new blocks coming while the first subscription, which has just reached `through`, waits or replays. */
  async #lookAhead(through: number, to: number): Promise<boolean> {
    const { awaited, hasDeadBlocks, head } = this.#build.position;
    const isWanted = awaited.length > 0 && !hasDeadBlocks && head < to;
    if (!isWanted || (this.#ahead && through >= this.#ahead.from - 1)) this.#closeAhead();
    if (!isWanted) return false;
    this.#aheadIsDueAt ??= Date.now() + AHEAD_AFTER_MS;
    if (Date.now() < this.#aheadIsDueAt) return false;
    this.#ahead ??= { feed: new Feed(this.#options, { from: head + 1, begun: [] }, to), from: head + 1 };
    const delivery = this.#ahead.feed.take();
    if (!delivery) return false;
    await this.#writer.takeAhead(delivery);
    // The first subscription will bring the right records of those heights.
    if (delivery.correction) this.#closeAhead();
    return true;
  }

  #closeAhead(): void {
    this.#ahead?.feed.close();
    [this.#ahead, this.#aheadIsDueAt] = [null, null];
  }

  async #idle(): Promise<void> {
    if (this.#hasNews) return;
    const ms = this.#aheadIsDueAt !== null && !this.#ahead ? this.#aheadIsDueAt - Date.now() : IDLE_MS;
    await pause(ms, this.#options.signal, new Promise((resolve) => (this.#onNews = resolve)));
  }
}
