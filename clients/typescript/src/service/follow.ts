// A subscription that the service reads.
//
// The service names a cursor only after each batch. That is the NATS client's own cursor, so the ones within a
// batch are worked out here, and a subscription is exact after every event whichever way it came.

import { decompress } from "fzstd";
import { fromBase64, toBase64, utf8 } from "../bytes.ts";
import { checkCursor, isUntouched, noteGiven, reach, slideStart, wanted } from "../cursor.ts";
import type { Cursor } from "../cursor.ts";
import { hasCode } from "../errors.ts";
import { MAX_HEIGHT, heightOf } from "../heights.ts";
import type { Plan } from "../options.ts";
import type { Source, Step } from "../subscription.ts";
import { errorOf } from "./service.ts";
import type { Batch, Parameters, Service } from "./service.ts";

const COMPRESSED = "z.";

function cursorIn(id: string): Cursor {
  const json = id.startsWith(COMPRESSED) ? decompress(fromBase64(id.slice(COMPRESSED.length))) : fromBase64(id);
  return JSON.parse(utf8.decode(json)) as Cursor;
}

/** `streams` are in the order in which their records come. */
export async function openService(service: Service, question: Parameters, streams: string[], plan: Plan): Promise<Source> {
  const { from, signal } = plan;
  if (typeof from === "object") return new ServiceSource(service, question, streams, plan, checkCursor(from));
  const start = { ...question, from_block: from === "tip" ? null : from };
  const { cursor } = (await service.ask("cursor", start, signal)) as { cursor: string };
  return new ServiceSource(service, question, streams, plan, cursorIn(cursor));
}

class ServiceSource implements Source {
  cursor: Cursor;
  readonly #service: Service;
  readonly #question: Parameters;
  readonly #streams: string[];
  readonly #plan: Plan;

  constructor(service: Service, question: Parameters, streams: string[], plan: Plan, cursor: Cursor) {
    this.cursor = cursor;
    this.#service = service;
    this.#question = question;
    this.#streams = streams;
    this.#plan = plan;
  }

  async *steps(): AsyncGenerator<Step, void> {
    const { from, last, signal } = this.#plan;
    for (let isFollowing = true; isFollowing; ) {
      const cursor = toBase64(JSON.stringify(this.cursor)).replaceAll("=", "");
      const parameters = { ...this.#question, to_block: last === MAX_HEIGHT ? null : last, cursor };
      try {
        for await (const batch of this.#service.follow(parameters, signal)) {
          yield* this.#give(batch);
          // Over HTTP, the end looks like a break.
          if (wanted(this.cursor).from > last && batch.events.at(-1)?.event === "progress") return;
        }
        isFollowing = false;
      } catch (error) {
        const firstBlock = hasCode(error, "below_first_block") ? error.firstBlock : undefined;
        const canSlide = from === "first" && isUntouched(this.cursor) && firstBlock !== undefined && firstBlock <= last;
        if (!canSlide || firstBlock <= this.cursor.start) throw error;
        slideStart(this.cursor, firstBlock);
      }
    }
  }

  *#give({ events, cursor: id }: Batch): Generator<Step, void> {
    const after = cursorIn(id);
    const corrections = events.flatMap((line) => (line.event === "correction" ? [line] : []));
    // What the batch's cursor has seen holds for its records too, unless that has brought corrections. An older
    // view is safe then: at worst, it corrects these records as well.
    if (corrections.length === 0 && after.owed.length === 0) {
      this.cursor = { ...this.cursor, seen: after.seen, filter: after.filter };
    }
    for (const line of events) {
      if (line.event === "record") {
        const height = heightOf(line.key);
        if (this.#endBlocksBelow(height)) yield { event: "whole" };
        const place = this.#streams.indexOf(line.stream ?? "");
        noteGiven(this.cursor, this.#streams.length > 1 ? `${line.key}.${place}` : line.key);
        yield line;
      } else if (line.event === "problem") {
        const error = errorOf(line);
        if (error.code !== "damaged_value") throw error;
        this.#plan.warn(error);
      } else {
        const later = line.event === "correction" ? corrections.slice(corrections.indexOf(line) + 1) : [];
        const owed = later.map(({ from, to, reason }) => ({ from, to, reason }));
        this.cursor = { ...structuredClone(after), owed: [...owed, ...after.owed] };
        yield line;
      }
    }
    const hasEndedBlock = this.cursor.partial.some((key) => !after.partial.includes(key));
    this.cursor = after;
    if (hasEndedBlock) yield { event: "whole" };
  }

  /** Moves the cursor to a record's height. Returns whether that has ended a block. */
  #endBlocksBelow(height: number): boolean {
    const { cursor } = this;
    const begun = cursor.partial.length;
    // A replay may have had no more records, and then the next range has begun.
    while (cursor.replay[0] && cursor.replay[0].to < height) reach(cursor, cursor.replay[0].to + 1);
    reach(cursor, height);
    return cursor.partial.length < begun;
  }
}
