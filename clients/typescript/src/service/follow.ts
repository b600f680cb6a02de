// A subscription's events from the service's batches.
//
// The service names a cursor only after each batch. The cursors within a batch differ from the one before it only
// by the records that were given out, so they are worked out here, and a subscription is exact after every event.

import { decompress } from "fzstd";
import { fromBase64, toBase64, utf8 } from "../bytes.ts";
import { checkCursor, moveTo, noteGiven } from "../cursor.ts";
import type { Cursor } from "../cursor.ts";
import { FuelcastError, hasCode } from "../errors.ts";
import { MAX_HEIGHT, heightOf } from "../heights.ts";
import type { Plan } from "../options.ts";
import type { Source, Step } from "../subscription.ts";
import { errorOf } from "./service.ts";
import type { Batch, Parameters, Service } from "./service.ts";

const COMPRESSED = "z.";

/** What the service is asked to follow. */
export interface Question {
  /** The streams and their filters. */
  selection: Parameters;
  /** In the order in which their records come. */
  streams: string[];
  revision: number | null;
}

function cursorIn(id: string): Cursor {
  const json = id.startsWith(COMPRESSED) ? decompress(fromBase64(id.slice(COMPRESSED.length))) : fromBase64(id);
  return JSON.parse(utf8.decode(json)) as Cursor;
}

export async function openSource(service: Service, question: Question, plan: Plan): Promise<Source> {
  const { from, signal } = plan;
  if (typeof from === "object") return new ServiceSource(service, question, plan, checkCursor(from));
  const start = { ...question.selection, from_block: from === "tip" ? null : from };
  const { cursor } = (await service.ask("cursor", start, signal)) as { cursor: string };
  return new ServiceSource(service, question, plan, cursorIn(cursor));
}

class ServiceSource implements Source {
  cursor: Cursor;
  readonly #service: Service;
  readonly #streams: string[];
  readonly #plan: Plan;
  readonly #parameters: Parameters;
  /** By code, the last warning that the service would repeat. */
  readonly #told = new Map<string, string>();

  constructor(service: Service, { selection, streams, revision }: Question, plan: Plan, cursor: Cursor) {
    this.cursor = cursor;
    this.#service = service;
    this.#streams = streams;
    this.#plan = plan;
    this.#parameters = {
      ...selection,
      // Beside a cursor that has been given nothing, this lets the start move up as old blocks expire.
      from_block: plan.from === "first" ? "first" : null,
      to_block: plan.last === MAX_HEIGHT ? null : plan.last,
      rewind: plan.rewinds ? "true" : null,
      skip_expired: plan.skipsExpired ? "true" : null,
      revision,
    };
  }

  async *batches(): AsyncGenerator<Iterable<Step>, void> {
    const { last, signal } = this.#plan;
    for (;;) {
      const cursor = toBase64(JSON.stringify(this.cursor));
      // The last height is not the end, since the service then looks once more for corrections.
      let isAtLast = false;
      try {
        for await (const batch of this.#service.follow({ ...this.#parameters, cursor }, signal)) {
          yield this.#give(batch);
          if (batch.ended === true) return;
          const end = batch.events.at(-1);
          isAtLast = end?.event === "progress" && end.height >= last;
        }
      } catch (error) {
        // Over HTTP, the end looks like a break, and the next request tells which it was.
        if (!isAtLast || !hasCode(error, "unavailable")) throw error;
      }
    }
  }

  *#give({ events, cursor: id }: Batch): Generator<Step, void> {
    const after = id === null ? this.cursor : cursorIn(id);
    const corrections = events.filter((line) => line.event === "correction");
    // What the batch's cursor has seen holds for its records too, unless that has brought corrections. An older
    // view is safe then: at worst, it corrects these records as well.
    if (corrections.length === 0 && after.owed.length === 0) {
      this.cursor = { ...this.cursor, seen: after.seen, filter: after.filter };
    }
    this.cursor.start = after.start;
    for (const line of events) {
      if (line.event === "record") {
        if (moveTo(this.cursor, heightOf(line.key))) yield { event: "whole" };
        const place = this.#streams.indexOf(line.stream ?? "");
        noteGiven(this.cursor, this.#streams.length > 1 ? `${line.key}.${place}` : line.key);
        if (Object.prototype.toString.call(line.value) === "[object Object]") yield line;
        else this.#plan.warn(new FuelcastError("not_a_record", `the value of ${line.key} is not a record`));
      } else if (line.event === "problem" || line.event === "warning") {
        if (line.event === "problem" && line.code !== "damaged") throw errorOf(line);
        this.#warn(errorOf(line));
      } else {
        const later = line.event === "correction" ? corrections.slice(corrections.indexOf(line) + 1) : [];
        const owed = later.map(({ from, to, reason }) => ({ from, to, reason }));
        this.cursor = { ...after, owed: [...owed, ...after.owed] };
        yield line;
      }
    }
    const hasEndedBlock = this.cursor.partial.some((key) => !after.partial.includes(key));
    this.cursor = after;
    if (hasEndedBlock) yield { event: "whole" };
  }

  /** The service tells of its API version whenever it is asked anew, and of a damaged value at each try. */
  #warn(warning: FuelcastError): void {
    if (this.#told.get(warning.code) !== warning.message) this.#plan.warn(warning);
    if (["syncing", "deprecated", "damaged_value"].includes(warning.code)) this.#told.set(warning.code, warning.message);
  }
}
