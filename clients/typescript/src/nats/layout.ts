// The parts of the stored format that a subscription reads. See docs/architecture.md.

import { utf8 } from "../bytes.ts";
import type { Range } from "../heights.ts";

export const FORMAT = 1;

/** A rectangle of heights and sequences. Every record lies in one. */
export interface Run extends Range {
  first_sequence: number;
  last_sequence: number;
  /** Whether its records are in height order. */
  ordered: boolean;
}

/** What a changelog entry and the job in hand have in common. */
export interface Entry extends Range {
  id: string;
  cause: "republish" | "reorg" | "repair";
  reason: string | null;
  /** Rises whenever `next_block` may have gone back. */
  pass: number;
  finished_at: number | null;
  changed: Range[];
}

export interface Job extends Entry {
  strategy: "put" | "delete";
  phase: "withdrawing" | "publishing" | "finished";
  /** The heights from `from` to just below this one are right again. */
  next_block: number;
  /** It follows a reorg or mends a loss, so the heights that it has yet to pass may not be whole. */
  is_required?: boolean;
}

/** The first eight bytes of the ids of consecutive blocks, as `0x` hex. */
export interface IdPage {
  from: number;
  ids: string;
}

/** What the state says of the heights below `first_block`. */
export interface Archive {
  /** Heights from here on that it does not hold are being backfilled. */
  start: number;
  contents: { held: Range[] };
  /** Its parts of jobs, which run beside the job in hand. */
  jobs?: Job[];
  /** The changelog in short, oldest first. A null entry stands for the loss that ended the generation. */
  changes?: { generation: string; entry: number | null; heights: Range }[];
  /** The first serial of each of the last few terms, and the stream's `first_block` then. */
  term_starts?: [serial: number, firstBlock: number][];
}

export interface State {
  format: number;
  chain_id: number;
  generation: string;
  serial: number;
  first_block: number;
  block_number: number | null;
  changelog: number;
  republish: Job | null;
  catching_up: boolean;
  archive?: Archive;
  runs: Run[];
  history: IdPage;
  anchor: number;
  messages: number;
  /** How many of them are no markers. Release 0.1.0 does not count them. */
  live?: { messages: number };
  /** The last few spells of ownership: each one's first serial, and its name. */
  terms: [serial: number, name: string][];
}

/** The name of the term that made a commit, unless that is too long ago. */
export function termOf(state: State, serial: number): string | null {
  return state.terms.filter(([first]) => first <= serial).at(-1)?.[1] ?? null;
}

export function runningJob(state: State): Job | null {
  return state.republish?.phase === "finished" ? null : state.republish;
}

const ID_DIGITS = 16;

export function pageStart(height: number): number {
  return height - (height % 100);
}

/** The first height above a page's ids. */
export function pageEnd(page: IdPage): number {
  return page.from + Math.floor(page.ids.slice(2).length / ID_DIGITS);
}

export function idAt(page: IdPage, height: number): string | null {
  if (height < page.from || height >= pageEnd(page)) return null;
  const at = 2 + (height - page.from) * ID_DIGITS;
  return `0x${page.ids.slice(at, at + ID_DIGITS)}`;
}

/** Null unless the bytes are a JSON object. */
export function parseObject(bytes: Uint8Array): object | null {
  try {
    const value: unknown = JSON.parse(utf8.decode(bytes));
    return typeof value === "object" && !Array.isArray(value) ? value : null;
  } catch {
    return null;
  }
}
