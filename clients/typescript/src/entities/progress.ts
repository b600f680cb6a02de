// Tells how far an indexer has come, and how long the rest will take.

import { completeHeight } from "./position.ts";
import type { Build } from "./sql/build.ts";
import type { Writer } from "./writer.ts";

const REPORT_MS = 1000;
const TIP_MS = 5000;
/** The rate is that of this many reports, since a chain has quiet stretches and dense ones. */
const RATE_REPORTS = 30;
const LOG_MS = 10_000;
/** At the tip, a few blocks are always on their way. */
const LIVE_WITHIN_BLOCKS = 5;

export interface Progress {
  /** "waiting" is the start of a healing, until the corrected records have come. */
  state: "catching up" | "rebuilding" | "waiting" | "healing" | "live";
  /** The tables equal those of a fresh run up to this height. In a rebuild, the new tables do. */
  complete: number | null;
  /** The height that the present work has reached. */
  height: number;
  /** The height at which it ends, once that is known. */
  goal: number | null;
  secondsLeft: number | null;
}

export interface ReporterOptions {
  to: number;
  tip: () => Promise<number>;
  report: (progress: Progress) => void;
  /** Told what `report` has thrown. */
  onFailure: (error: unknown) => void;
}

/** Reports once a second until it is stopped. */
export class Reporter {
  readonly #build: Build;
  readonly #writer: Writer;
  readonly #options: ReporterOptions;
  readonly #timer: NodeJS.Timeout;
  #samples: { state: Progress["state"]; height: number; time: number }[] = [];
  #tip: number | null = null;
  #tipIsDueAt = 0;

  constructor(build: Build, writer: Writer, options: ReporterOptions) {
    [this.#build, this.#writer, this.#options] = [build, writer, options];
    this.#timer = setInterval(this.report.bind(this), REPORT_MS);
    this.report();
  }

  stop(): void {
    clearInterval(this.#timer);
  }

  report(): void {
    const [now, time] = [this.#measure(), Date.now()];
    this.#samples = [...this.#samples.filter(({ state }) => state === now.state), { ...now, time }].slice(-RATE_REPORTS);
    const [oldest = { ...now, time }] = this.#samples;
    const rate = (now.height - oldest.height) / ((time - oldest.time) / 1000);
    const secondsLeft = now.state !== "live" && now.goal !== null && rate > 0 ? Math.ceil(Math.max(now.goal - now.height, 0) / rate) : null;
    if (time >= this.#tipIsDueAt) void this.#askForTip();
    try {
      this.#options.report({ ...now, secondsLeft });
    } catch (error) {
      this.#options.onFailure(error);
    }
  }

  #measure(): Omit<Progress, "secondsLeft"> {
    const position = this.#build.committed;
    const { head, healingFrom, awaited } = position;
    const complete = completeHeight(position);
    if (awaited[0]) return { state: "waiting", complete, height: awaited[0].from, goal: awaited.at(-1)?.to ?? null };
    if (healingFrom !== null) return { state: "healing", complete, height: this.#writer.healingAt ?? healingFrom, goal: head };
    const known = Math.min(this.#tip ?? Infinity, this.#options.to);
    const goal = known === Infinity ? null : Math.max(known, head);
    const isLive = goal !== null && head + LIVE_WITHIN_BLOCKS >= goal;
    return { state: this.#build.isLive ? (isLive ? "live" : "catching up") : "rebuilding", complete, height: Math.max(head, 0), goal };
  }

  async #askForTip(): Promise<void> {
    this.#tipIsDueAt = Infinity;
    // The subscription warns of a service that is away.
    this.#tip = await this.#options.tip().catch(() => this.#tip);
    this.#tipIsDueAt = Date.now() + TIP_MS;
  }
}

function duration(seconds: number): string {
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export function lineOf({ state, height, goal, secondsLeft }: Progress): string {
  const [at, end] = [height, goal].map((number) => number?.toLocaleString("en-US"));
  const left = secondsLeft === null ? "" : `, about ${duration(secondsLeft)} left`;
  if (state === "waiting") return `healing: waiting for the corrected blocks ${at ?? ""} to ${end ?? ""}${left}`;
  return `${state} at block ${at ?? ""}${state === "live" || end === undefined ? "" : ` of ${end}`}${left}`;
}

/** Prints a line to standard error when the state changes, and otherwise now and then. */
export function progressPrinter(): (progress: Progress) => void {
  let last = { state: "", line: "", time: 0 };
  return (progress) => {
    const now = { state: progress.state, line: lineOf(progress), time: Date.now() };
    if (now.line === last.line || (now.state === last.state && now.time < last.time + LOG_MS)) return;
    console.error(`fuelcast: ${now.line}`);
    last = now;
  };
}
