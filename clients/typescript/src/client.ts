// A DApp's questions, whichever way they travel.

import type { Correction } from "./cursor.ts";
import { FuelcastError, hasCode } from "./errors.ts";
import { checkPlain, idOf, patternOf } from "./filter.ts";
import type { Filter, FilterOfEach, StreamName } from "./filter.ts";
import { MAX_HEIGHT } from "./heights.ts";
import type { Range } from "./heights.ts";
import { heightIn, lastHeight, planOf } from "./options.ts";
import type { FollowOptions, Height, Unset } from "./options.ts";
import type { Block, Id, Input, Output, Receipt, Records, Transaction } from "./records.ts";
import { openSource } from "./service/follow.ts";
import type { Parameters, Service } from "./service/service.ts";
import { open } from "./subscription.ts";
import type { RecordEvent, Subscription } from "./subscription.ts";

export interface Options<S extends StreamName> extends FollowOptions {
  filter?: Filter<S> | Unset;
  /** The schema revision that the caller was written for. Without it, records come as they are stored. */
  revision?: number | Unset;
}

interface Several<S extends StreamName, With extends boolean> {
  /** By stream: `{ outputs: { owner } }`. */
  filter?: FilterOfEach<S> | Unset;
  /** Adds the transactions that the other streams' records belong to. */
  withTransactions?: With | Unset;
}

export interface OptionsOfSeveral<S extends StreamName, With extends boolean = false>
  extends FollowOptions,
    Several<S, With> {}

/** A record of one of several streams. Narrow it by `stream`. */
export type Row<S extends StreamName, With extends boolean = false> = {
  [Name in StreamName]: { stream: Name; key: string; value: Records[Name] };
}[S | (true extends With ? "transactions" : never)];

export type StreamRecordEvent<S extends StreamName, With extends boolean = false> = { event: "record" } & Row<S, With>;

interface Request {
  /** Rejects the request with the signal's reason, as `fetch` does. */
  signal?: AbortSignal | Unset;
}

interface Paging extends Request {
  from?: Height | "first" | Unset;
  to?: Height | Unset;
  /** Up to 1,000, and by default 100. */
  limit?: number | Unset;
  /** The `next` of the page before. */
  page?: string | Unset;
}

export interface PageOptions extends Paging {
  /** By default "asc": oldest first. */
  order?: "asc" | "desc" | Unset;
}

export interface Page {
  /** Only null means the end: a page can be short, or even empty, before that. */
  next: string | null;
  /** The heights that this page has searched, if any are held. */
  searched: Range | null;
  /** Heights of earlier pages that have changed since. Drop their rows, and ask for them again. */
  corrected: Correction[];
  /** The keys of values that are no records, and are left out. It is absent if there are none. */
  unreadable?: string[];
}

export interface TransactionParts {
  transaction: Transaction;
  inputs: Input[];
  outputs: Output[];
  receipts: Receipt[];
}

export interface Activity {
  transaction: Transaction;
  /** For each asset, the coins made for the address less what it spent: a signed decimal. */
  changes: { asset_id: Id; amount: string }[];
}

type Streams = StreamName | readonly StreamName[];
type AnyOptions = { filter?: object | Unset; withTransactions?: boolean | Unset } | Unset;

/** Reads one deployment. It holds no connection of its own, so it needs no closing. */
export class Client {
  readonly #service: Service;

  /** @internal */
  constructor(service: Service) {
    this.#service = service;
  }

  /** Follows a stream: records in chain order, progress, and corrections. */
  subscribe<S extends StreamName>(stream: S, options?: Options<S>): Promise<Subscription<RecordEvent<Records[S]>>>;
  /** Follows several streams under one cursor. A block comes once it is whole in all, and a correction covers all. */
  subscribe<S extends StreamName, const With extends boolean = false>(
    streams: readonly S[],
    options?: OptionsOfSeveral<S, With>,
  ): Promise<Subscription<StreamRecordEvent<S, With>>>;
  async subscribe(streams: Streams, options?: AnyOptions & FollowOptions & { revision?: number | Unset }): Promise<unknown> {
    const [plan, revision] = [planOf(options ?? {}), options?.revision ?? null];
    if (revision !== null && !(Number.isInteger(revision) && revision >= 1)) {
      throw new FuelcastError("invalid", "`revision` must be a whole number from 1");
    }
    const [selection, named] = questionOf(streams, options);
    const [stream] = named;
    if (revision !== null && named.length > 1) throw new FuelcastError("invalid", "`revision` works only for one stream");
    const question = { selection, streams: named, revision };
    const subscription = await open<RecordEvent>(plan, (plan) => openSource(this.#service, question, plan));
    return typeof streams === "string" || named.length > 1
      ? subscription
      : subscription.converted((record) => ({ ...record, stream }));
  }

  /** One page of a stream's records, from NATS and the archive. */
  page<S extends StreamName>(
    stream: S,
    options?: PageOptions & { filter?: Filter<S> | Unset },
  ): Promise<Page & { records: { key: string; value: Records[S] }[] }>;
  /** The same for several streams. */
  page<S extends StreamName, const With extends boolean = false>(
    streams: readonly S[],
    options?: PageOptions & Several<S, With>,
  ): Promise<Page & { records: Row<S, With>[] }>;
  async page(streams: Streams, options?: AnyOptions & PageOptions): Promise<unknown> {
    const { streams: names, ...question } = questionOf(streams, options)[0];
    const parameters = { ...question, ...pagingOf(options ?? {}), order: options?.order };
    return typeof streams === "string"
      ? this.#service.ask(streams, parameters, options?.signal)
      : this.#service.ask("records", { streams: names, ...parameters }, options?.signal);
  }

  /** The transactions that spend or make coins of an address, newest first, each with the address's net changes. */
  async activity(address: string, options?: Paging): Promise<Page & { items: Activity[] }> {
    const path = `addresses/${idOf("address", address)}/activity`;
    return (await this.#service.ask(path, pagingOf(options ?? {}), options?.signal)) as Page & { items: Activity[] };
  }

  /** Null if it is not published. */
  async block(height: Height, options?: Request): Promise<Block | null> {
    return this.#find(`blocks/${heightIn(height, "a block is named by its height")}`, options);
  }

  /** Null if none of the heights that are held has it. */
  async transaction(id: string, options?: Request): Promise<TransactionParts | null> {
    return this.#find(`transactions/${idOf("id", id)}`, options);
  }

  /** The highest height that a stream has published. */
  async tip(stream?: StreamName | null, options?: Request): Promise<number> {
    const subscription = await this.subscribe(stream ?? "blocks", { from: "tip", signal: options?.signal });
    options?.signal?.throwIfAborted();
    return subscription.cursor().next - 1;
  }

  async #find<Found>(path: string, options: Request | undefined): Promise<Found | null> {
    try {
      return (await this.#service.ask(path, {}, options?.signal)) as Found;
    } catch (error) {
      if (hasCode(error, "not_found") && error.searched) return null;
      throw error;
    }
  }
}

function filterOf(streams: Streams, stream: StreamName, options: AnyOptions): object | Unset {
  return typeof streams === "string" ? options?.filter : (options?.filter as FilterOfEach<StreamName> | Unset)?.[stream];
}

/** The service's parameters for the streams and their filters, and the streams in the order in which they come. */
function questionOf(streams: Streams, options: AnyOptions): [Parameters, StreamName[]] {
  const named = [streams].flat();
  if (named.length === 0) throw new FuelcastError("invalid", "no stream is named");
  if (typeof streams === "string" && options?.withTransactions) {
    throw new FuelcastError("invalid", `\`withTransactions\` needs a list of streams, such as ["${streams}"]`);
  }
  const tokens = named.flatMap((stream) => [stream, ...patternOf(stream, null).keys()]);
  // The receipts' tokens `from` and `to` are options too.
  const misplaced = Object.keys(options ?? {}).find((name) => tokens.includes(name) && name !== "from" && name !== "to");
  if (misplaced) throw new FuelcastError("invalid", `${misplaced} is no option. It belongs in \`filter\``);
  checkPlain(options?.filter);
  const keys = typeof streams === "string" ? [] : Object.keys(options?.filter ?? {});
  const stray = keys.find((key) => !named.includes(key as StreamName));
  if (stray !== undefined) {
    const example = `{ ${named[0] ?? ""}: { … } }`;
    throw new FuelcastError("invalid", `the filter of several streams goes by stream, as in ${example}, and has ${stray}`);
  }
  const question: Parameters = { streams: named.join(), with_transactions: options?.withTransactions ? "true" : null };
  for (const stream of named) {
    for (const [token, values] of patternOf(stream, filterOf(streams, stream, options))) {
      if (values) question[`${stream}.${token}`] = [...values].join();
    }
  }
  const isAdded = options?.withTransactions && !named.includes("transactions");
  return [question, isAdded ? [...named, "transactions"] : named];
}

function pagingOf({ from, to, limit, page }: Paging): Parameters {
  const [first, last] = [from ?? "first", lastHeight(to)];
  const lowest = first === "first" ? null : heightIn(first, '`from` must be a height or "first"');
  return { from_block: lowest, to_block: last === MAX_HEIGHT ? null : last, limit, page };
}
