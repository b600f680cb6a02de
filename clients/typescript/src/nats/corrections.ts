// Finds out which of the heights that a cursor has passed have changed since.

import { blocks } from "./blocks.ts";
import { correct, delivered } from "../cursor.ts";
import type { Cursor, Seen } from "../cursor.ts";
import { FuelcastError } from "../errors.ts";
import { MAX_HEIGHT, within } from "../heights.ts";
import type { Range } from "../heights.ts";
import { idAt, pageEnd, pageStart, runningJob, termOf } from "./layout.ts";
import type { Entry } from "./layout.ts";
import type { Store } from "./store.ts";
import { confirms, firstBlocked, lowestHeld } from "./view.ts";
import type { View } from "./view.ts";

const RESTORED = "the bucket lost data, or was restored from a backup";
const UNANNOUNCED = "a record was written with no changelog entry";
/** Beyond this many, ranges are joined: they may cover too much, never too little. */
const MAX_LATE_RANGES = 512;

/** A cursor that owes a correction for every change up to `view`. Null if a job began meanwhile. */
export async function bringUpTo(store: Store, view: View, old: Cursor): Promise<Cursor | null> {
  const { state } = view;
  if (state.chain_id !== old.chain_id) {
    const reason = `the cursor is for chain ${old.chain_id}, but ${store.bucket} holds chain ${state.chain_id}`;
    throw new FuelcastError("invalid", reason);
  }
  const before = old.seen;
  const isSame = before.term === termOf(state, state.serial) && before.serial === state.serial;
  if (isSame && before.sequence === view.sequence) return old;

  const cursor = structuredClone(old);
  const entries = await entriesSince(store, view, before);
  if (!entries) {
    const held = { from: lowestHeld(view), to: MAX_HEIGHT };
    for (const heights of within(mayDiffer(view, before), held)) correct(cursor, heights, RESTORED);
    return { ...cursor, seen: await seenIn(store, view) };
  }
  cursor.seen = await seenIn(store, view, before);
  const expired: Range[] = [];
  for (const [number, entry] of entries) {
    const from = number === before.changelog && entry.pass === before.job?.[0] ? before.job[1] : 0;
    const gone = { from: Math.max(from, cursor.start), to: Math.min(lowestHeld(view), cursor.next) - 1 };
    expired.push(...within(entry.changed, gone));
    const end = (number === state.changelog ? cursor.seen.job?.[1] : undefined) ?? MAX_HEIGHT;
    // Above `to` a job changes only what lay beyond the checkpoint, which nobody was given.
    const news = { from: Math.max(from, lowestHeld(view)), to: Math.min(end - 1, entry.to) };
    const reason = entry.reason === null ? entry.cause : `${entry.cause}: ${entry.reason}`;
    for (const changed of within(entry.changed, news)) correct(cursor, changed, reason);
  }
  for (const heights of await lateHeights(store, view, cursor, before.sequence)) {
    if (!(await confirms(store, view, heights))) return null;
    correct(cursor, heights, UNANNOUNCED);
  }
  if (expired.length > 0) store.source.warn(missedCorrection(expired));
  return cursor;
}

/** What a loss or a restore may have changed: the window, and in the archive what the cursor has not seen. */
function mayDiffer(view: View, before: Seen): Range[] {
  const { archive, generation, terms } = view.state;
  const onFrom = (from: number) => ({ from, to: MAX_HEIGHT });
  const [changes, unseen] = [archive?.changes ?? [], before.changelog + (before.job ? 0 : 1)];
  const first = changes.findIndex((it) => it.generation === before.generation && (it.entry ?? unseen) >= unseen);
  if (!archive || (first < 0 && generation !== before.generation)) return [onFrom(0)];
  let lowest = view.kept.from;
  if (generation === before.generation && wasRestored(view, before)) {
    // Blocks that later terms have archived were in the window that the restore took back.
    const later = terms[terms.findIndex(([, name]) => name === before.term) + 1]?.[0] ?? Infinity;
    for (const [serial, firstBlock] of archive.term_starts ?? []) if (serial >= later) lowest = Math.min(lowest, firstBlock);
  }
  return [onFrom(lowest), ...(first < 0 ? [] : changes.slice(first).map(({ heights }) => heights))];
}

/** Whether the stream's commits are not those that the cursor knew. */
function wasRestored({ state, sequence }: View, before: Seen): boolean {
  const wentBack = state.serial < before.serial || sequence < before.sequence || state.changelog < before.changelog;
  return wentBack || (termOf(state, before.serial) ?? before.term) !== before.term;
}

/** No right records can follow for heights that have expired, so they get no correction. */
function missedCorrection(expired: Range[]): FuelcastError {
  const { from, to } = expired.reduce((a, b) => ({ from: Math.min(a.from, b.from), to: Math.max(a.to, b.to) }));
  const reason = `a job has changed blocks ${from} to ${to}, which expired before this subscription could be corrected`;
  return new FuelcastError("missed_correction", reason);
}

export async function seenIn(store: Store, view: View, before?: Seen): Promise<Seen> {
  const { generation, serial, changelog } = view.state;
  const id = before?.changelog === changelog ? before.entry_id : (await entryOf(store, view, changelog))?.id;
  const job = runningJob(view.state);
  return {
    generation,
    serial,
    term: termOf(view.state, serial),
    sequence: view.sequence,
    tip: tipOf(view),
    changelog,
    entry_id: id ?? null,
    // `delete` announces its whole range at once. `put` has settled a height once it has passed it.
    job: job && [job.pass, job.strategy === "delete" ? MAX_HEIGHT : job.next_block],
  };
}

function tipOf({ state: { history } }: View): Seen["tip"] {
  const height = pageEnd(history) - 1;
  const id = idAt(history, height);
  return id === null ? null : [height, id];
}

async function entryOf(store: Store, { state }: View, number: number): Promise<Entry | null> {
  // The changelog is copied from the state, and may not have the job in hand yet.
  if (state.republish && number === state.changelog) return state.republish;
  return number > 0 ? store.changelogEntry(number) : null;
}

/** The jobs that have run since `before`, by number. Null if the stream's past is not the one that it knew. */
async function entriesSince(store: Store, view: View, before: Seen): Promise<Map<number, Entry> | null> {
  const { state } = view;
  if (state.generation !== before.generation || wasRestored(view, before)) return null;

  if (before.entry_id !== null || before.job) {
    const last = await entryOf(store, view, before.changelog);
    if (last && last.id !== before.entry_id) return null;
  }
  const entries = new Map<number, Entry>();
  for (let number = before.changelog + (before.job ? 0 : 1); number <= state.changelog; number++) {
    const entry = await entryOf(store, view, number);
    // An entry that is missing, or that a restore took back to before its end, may hide any change.
    if (!entry || (entry.finished_at === null && entry !== state.republish)) return null;
    entries.set(number, entry);
  }

  // After more restarts than the terms remember, only the blocks themselves may tell of a restore.
  if (before.tip && before.tip[0] >= view.kept.from && ![...entries.values()].some(({ cause }) => cause === "reorg")) {
    const [height, id] = before.tip;
    const page = height >= pageStart(state.history.from) ? state.history : await store.idPage(height);
    if (!page || idAt(page, height) !== id) return null;
  }
  return entries;
}

/** The delivered heights that have a record above `sequence` which no job accounts for. */
async function lateHeights(store: Store, view: View, cursor: Cursor, sequence: number): Promise<Range[]> {
  const runs = view.runs
    .filter((run) => run.last_sequence > sequence)
    .map((run) => ({ ...run, first_sequence: Math.max(run.first_sequence, sequence + 1) }));
  const late: Range[] = [];
  for (const heights of within(delivered(cursor), { from: view.kept.from, to: MAX_HEIGHT })) {
    for await (const { height, records } of blocks(store, runs, heights, "keys")) {
      const one = { from: height, to: height };
      if (records.length === 0 || firstBlocked(view, one) === height) continue;
      const last = late.at(-1);
      if (last && (last.to + 1 === height || late.length === MAX_LATE_RANGES)) last.to = height;
      else late.push(one);
    }
  }
  return late;
}
