// Which records an indexer subscribes to, which of them its handlers get, and in what order.

import { FuelcastError } from "../../errors.ts";
import { patternOf } from "../../filter.ts";
import type { FilterOfEach, Pattern, StreamName } from "../../filter.ts";
import type { RecordValue } from "../../subscription.ts";
import type { Events } from "./events.ts";

/** A record, and whose it is: a stream's handler's, or with "events" the handler's of the event that it decodes to. */
export type Item = [taker: StreamName | "events", record: RecordValue];

/** The order within one transaction. Receipts, logs and events share a place, and go by their receipt's index. */
const PLACES: Record<Item[0], number> = { blocks: 0, transactions: 1, inputs: 2, receipts: 3, logs: 3, events: 3, outputs: 4, utxos: 5, identifiers: 6 };

function inChainOrder([oneTaker, one]: Item, [otherTaker, other]: Item): number {
  const [onePlace, otherPlace] = [PLACES[oneTaker], PLACES[otherTaker]];
  const byIndex = onePlace === PLACES.receipts ? Number(one.index) - Number(other.index) : 0;
  return Number(one.tx_index ?? -1) - Number(other.tx_index ?? -1) || onePlace - otherPlace || byIndex;
}

/** A pattern that matches all that either does. */
function either(one: Pattern, other: Pattern): Pattern {
  return new Map(
    [...one].map(([token, values]) => {
      const more = other.get(token);
      return [token, values && more ? new Set([...values, ...more]) : null];
    }),
  );
}

function filterOf(pattern: Pattern): Record<string, string[]> {
  return Object.fromEntries([...pattern].flatMap(([token, values]) => (values ? [[token, [...values].sort()]] : [])));
}

export class Sources {
  readonly streams: StreamName[];
  readonly filter: FilterOfEach<StreamName>;
  /** By stream, what its own handler asks for. */
  readonly asked: Partial<Record<StreamName, object>>;
  readonly #events: Events;
  /** What the handler of `logs` asks for. The subscription may be wider, since events come from that stream too. */
  readonly #logs: Pattern | undefined;

  constructor(events: Events, filters: ReadonlyMap<StreamName, object | null | undefined>) {
    const patterns = new Map<StreamName, Pattern>();
    for (const [stream, filter] of [...filters].sort()) {
      const pattern = patternOf(stream, filter);
      // What a failed transaction logged or transferred did not happen.
      if ((stream === "logs" || stream === "receipts") && !pattern.get("status")) pattern.set("status", new Set(["success"]));
      patterns.set(stream, pattern);
    }
    const filterOfEach = () => Object.fromEntries([...patterns].map(([stream, pattern]) => [stream, filterOf(pattern)]));
    this.asked = filterOfEach();
    this.#events = events;
    this.#logs = patterns.get("logs");
    if (events.filter) {
      const ofEvents = patternOf("logs", events.filter);
      patterns.set("logs", this.#logs ? either(this.#logs, ofEvents) : ofEvents);
    }
    if (patterns.size === 0) throw new FuelcastError("invalid", "an indexer needs at least one of `handlers` or `streams`");
    this.streams = [...patterns.keys()];
    this.filter = filterOfEach();
  }

  /** Turns one block's records, as the subscription gave them, into what the handlers get. */
  itemsOf(records: readonly [StreamName, RecordValue][]): Item[] {
    const items: Item[] = [];
    for (const [stream, record] of records) {
      const isAskedFor = stream !== "logs" || this.#isAskedFor(record);
      if (isAskedFor) items.push([stream, record]);
      // Each handler gets its own copy, as it does from the journal.
      if (stream === "logs" && this.#events.wants(record)) items.push(["events", isAskedFor ? structuredClone(record) : record]);
    }
    return this.streams.length > 1 ? items.sort(inChainOrder) : items;
  }

  #isAskedFor(log: RecordValue): boolean {
    return this.#logs !== undefined && [...this.#logs].every(([token, values]) => values?.has(String(log[token])) ?? true);
  }
}
