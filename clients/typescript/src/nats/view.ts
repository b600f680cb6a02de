// Reads a stream without a lock: take a view, read, and check that no job got in between.

import type { StreamState as Span } from "@nats-io/jetstream";
import { FuelcastError } from "../errors.ts";
import { heightOf, overlap, within, without } from "../heights.ts";
import type { Range } from "../heights.ts";
import { pageEnd, runningJob } from "./layout.ts";
import type { Run, State } from "./layout.ts";
import { scan } from "./scan.ts";
import { unlessGone } from "./store.ts";
import type { Store } from "./store.ts";

/** A stream at one moment. */
export interface View {
  state: State;
  /** They cover every wanted record up to `sequence`, committed or not. */
  runs: Run[];
  sequence: number;
  /** The heights in NATS. */
  kept: Range;
}

/** Null while the stream has no block, or has lost data that its publisher has yet to notice. */
export async function takeView(store: Store): Promise<View | null> {
  const committed = await intactState(store);
  if (!committed) return null;
  const { state, span } = committed;
  if (state.block_number === null || state.block_number < state.first_block) return null;

  // What was written after the state is little, so one unordered run will do for it.
  let tail: Run | undefined;
  for await (const { key, sequence } of scan(store, committed.sequence + 1, span.last_seq, "keys")) {
    const height = heightOf(key);
    tail ??= { from: height, to: height, first_sequence: sequence, last_sequence: span.last_seq, ordered: false };
    tail.from = Math.min(tail.from, height);
    tail.to = Math.max(tail.to, height);
  }
  const kept = { from: state.first_block, to: state.block_number };
  return { state, runs: state.runs.concat(tail ?? []), sequence: span.last_seq, kept };
}

/** The last state and the bucket's span after it, unless that shows a loss. */
async function intactState(store: Store): Promise<{ state: State; sequence: number; span: Span } | null> {
  for (let committed = await store.state(); committed;) {
    const span = await store.span();
    if (!showsPurge(span, committed.state)) return { ...committed, span };
    // Retention purges too, but only after a commit that allows for it.
    const newer = await store.state();
    committed = newer?.sequence === committed.sequence ? null : newer;
  }
  return null;
}

/** Old markers may be cleared away. Without a count, half of all messages are taken for markers. */
function showsPurge(span: Span, state: State): boolean {
  const first = span.messages === 0 ? span.last_seq + 1 : span.first_seq;
  return (state.anchor !== 0 && first > state.anchor) || span.messages < (state.live?.messages ?? state.messages / 2);
}

/** The error for a stream that has no view although it has had blocks. */
export async function lossOf(store: Store): Promise<FuelcastError | null> {
  const bucket = store.source.bucketOf("checkpoints");
  const checkpoint = await unlessGone(store.last(`KV_${bucket}`, `$KV.${bucket}.last_published.${store.source.stream}`));
  if (!checkpoint?.data.length || (await intactState(store))) return null;
  const reason = `${store.bucket} has lost data, so it cannot answer until its publisher has repaired that`;
  return new FuelcastError("data_lost", reason);
}

/** The lowest height that the stream answers for, in NATS or in its archive. */
export function lowestHeld({ state, kept }: View): number {
  return state.archive?.start ?? kept.from;
}

export function checkKept(store: Store, view: View, height: number): void {
  const firstBlock = lowestHeld(view);
  if (height >= firstBlock) return;
  const reason = `${store.bucket} has no block ${height}: its lowest height is ${firstBlock}`;
  throw new FuelcastError("below_first_block", reason, { firstBlock });
}

/** The lowest of these heights that is withdrawn, lost, being rewritten or not backfilled; Infinity if none is. */
export function firstBlocked(view: View, heights: Range): number {
  return Math.min(...within([...blockedInArchive(view), ...blockedByJob(view)], heights).map(({ from }) => from));
}

function blockedInArchive({ state: { archive }, kept }: View): Range[] {
  if (!archive) return [];
  const archived = { from: archive.start, to: kept.from - 1 };
  const deletes = (archive.jobs ?? []).filter(({ strategy }) => strategy === "delete");
  const withdrawn = deletes.map((job) => ({ from: job.next_block, to: job.to }));
  return [...without(archived, archive.contents.held), ...within(withdrawn, archived)];
}

function blockedByJob({ state, kept }: View): Range[] {
  const job = runningJob(state);
  if (!job) return [];
  const startsIncomplete = job.strategy === "delete" || job.is_required;
  const absent = { from: startsIncomplete ? job.next_block : pageEnd(state.history), to: job.to };
  const rewritten = within(job.changed, { from: job.next_block, to: job.to });
  return [...within([absent], kept), ...rewritten];
}

/**
 * Whether what was read of these heights since `view` was taken is whole. A job commits before it
 * writes and retention before it removes, so whatever has disturbed the read shows in the state.
 */
export async function confirms(store: Store, view: View, heights: Range): Promise<boolean> {
  const [committed, span] = await Promise.all([store.state(), store.span()]);
  if (!committed || showsPurge(span, committed.state)) return false;
  const [before, now] = [view.state, committed.state];
  if (before.generation !== now.generation || before.changelog !== now.changelog || before.serial > now.serial) {
    return false;
  }
  const wasArchived = heights.to < view.kept.from && before.archive;
  if (now.first_block > heights.from && !wasArchived) return false;
  const job = runningJob(before);
  if (!job) return true;
  // If the job has ended, only the changelog knows what else it changed.
  if (now.republish?.pass !== job.pass) return false;
  const passed = overlap({ from: job.next_block, to: job.to }, heights);
  return !passed || within(now.republish.changed, passed).length === 0;
}

/** Whether the stream has neither committed nor lost anything since `view`. */
export async function isNewest(store: Store, view: View): Promise<boolean> {
  const [committed, span] = await Promise.all([store.state(), store.span()]);
  if (!committed || showsPurge(span, committed.state)) return false;
  return committed.state.generation === view.state.generation && committed.state.serial === view.state.serial;
}
