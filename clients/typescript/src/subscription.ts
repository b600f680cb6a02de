// Gives out the events of a source, which moves its cursor just before each, and goes on after what waiting mends.

import { beforeStart } from "./cursor.ts";
import type { Correction, Cursor } from "./cursor.ts";
import { FuelcastError, hasCode, mayPass } from "./errors.ts";
import type { Plan } from "./options.ts";
import { pause } from "./waiting.ts";

const RETRY_MS = 1000;

/** The fields that every record has. */
export interface RecordValue {
  schema: number;
  height: number;
  block_id: string;
  time: number;
  [field: string]: unknown;
}

/** The next record. Each comes once and in chain order, apart from those that follow a correction. */
export interface RecordEvent<Value = RecordValue> {
  event: "record";
  key: string;
  value: Value;
}

/** `Given` is the type of the record events. */
export type Event<Given = RecordEvent> =
  | Given
  /** All is delivered up to this height, also if the filter matched nothing. */
  | { event: "progress"; height: number }
  | ({ event: "correction" } & Correction);

/** @internal `whole` says that every block which was begun is complete. During a replay, that is no progress. */
export type Step<Given = RecordEvent> = Event<Given> | { event: "whole" };

/** @internal Where the events come from. */
export interface Source {
  cursor: Cursor;
  /** Goes on from the cursor, and ends after the last height. The cursor moves as each batch is iterated. */
  batches(): AsyncGenerator<Iterable<Step>, void>;
}

/** It reads only when it is iterated. After a `break`, another loop goes on with the next event. */
export class Subscription<Given = RecordEvent> implements AsyncIterable<Event<Given>> {
  readonly #source: Source;
  readonly #plan: Plan;
  readonly #convert: (record: RecordEvent) => Given | null;
  #isIterated = false;

  /** @internal `convert` may leave a record out. */
  constructor(source: Source, plan: Plan, convert: (record: RecordEvent) => Given | null) {
    this.#source = source;
    this.#plan = plan;
    this.#convert = convert;
  }

  /** Where it stands, just after the last event that it gave out. */
  cursor(): Cursor {
    return structuredClone(this.#source.cursor);
  }

  /** Ends it for good, as an aborted `signal` does. */
  close(): void {
    this.#plan.close();
  }

  [Symbol.asyncIterator](): AsyncGenerator<Event<Given>, void> {
    return this.#follow(false) as AsyncGenerator<Event<Given>, void>;
  }

  /** @internal */
  converted<Other>(convert: (record: Given) => Other | null): Subscription<Other> {
    return new Subscription(this.#source, this.#plan, (record) => {
      const given = this.#convert(record);
      return given === null ? null : convert(given);
    });
  }

  /** @internal */
  steps(): AsyncGenerator<Step<Given>, void> {
    return this.#follow(true);
  }

  /** Each async generator that a record passes through costs about as much as parsing it, so this is the only one. */
  async *#follow(saysWhole: boolean): AsyncGenerator<Step<Given>, void> {
    if (this.#isIterated) throw new FuelcastError("invalid", "a subscription feeds one loop at a time");
    this.#isIterated = true;
    const { signal, warn } = this.#plan;
    try {
      for (let warnedOf: string | null = null; ; ) {
        try {
          signal.throwIfAborted();
          for await (const batch of this.#source.batches()) {
            for (const step of batch) {
              warnedOf = null;
              const given = step.event === "record" ? this.#convert(step) : step;
              if (given !== null && (saysWhole || step.event !== "whole")) yield given;
              signal.throwIfAborted();
            }
          }
          return;
        } catch (error) {
          if (signal.aborted || !mayPass(error)) throw error;
          if (warnedOf !== error.code) warn(error);
          warnedOf = error.code;
          await pause(RETRY_MS, signal);
        }
      }
    } catch (error) {
      if (!signal.aborted) throw error;
    } finally {
      this.#isIterated = false;
    }
  }
}

/** @internal */
export function isWhole<Given>(step: Step<Given>): step is { event: "whole" } {
  return (step as Step).event === "whole";
}

/** @internal A subscription that is aborted while it starts is one that has ended. */
export async function open<Given>(plan: Plan, start: (plan: Plan) => Promise<Source>): Promise<Subscription<Given>> {
  const asIs = (record: RecordEvent) => record as Given;
  try {
    plan.signal.throwIfAborted();
    return new Subscription(await start(plan), plan, asIs);
  } catch (error) {
    if (plan.signal.aborted) {
      const cursor = typeof plan.from === "object" ? plan.from : beforeStart(plan.from);
      return new Subscription({ cursor, async *batches() {} }, plan, asIs);
    }
    if (!(plan.skipsExpired && typeof plan.from === "number" && hasCode(error, "below_first_block"))) throw error;
    plan.warn(error);
    return open({ ...plan, from: "first" }, start);
  }
}
