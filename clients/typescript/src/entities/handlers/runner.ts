// Calls the handlers for blocks, one record after the other.

import { FuelcastError } from "../../errors.ts";
import { idOf } from "../../filter.ts";
import type { Log } from "../../records.ts";
import type { RecordValue } from "../../subscription.ts";
import type { Context, ContractEvent, Table } from "../definition.ts";
import type { Trace } from "../journal/trace.ts";
import { ask } from "./answers.ts";
import type { Answers } from "./answers.ts";
import { FOLLOWED, splitKey } from "./entity.ts";
import type { Stored } from "./entity.ts";
import { shown } from "./fields.ts";
import { formOf, idBy } from "./guesses.ts";
import type { AnyHandler, Program } from "./program.ts";
import type { Item } from "./sources.ts";
import { Workspace } from "./workspace.ts";

/** A handler has thrown. `cause` is what it threw, and the stack ends with the stack of that. */
export class HandlerError extends Error {
  override readonly name = "HandlerError";
  /** The name of the event or the stream. */
  readonly handler: string;
  readonly height: number;
  /** The handler's first argument. */
  readonly event: unknown;

  constructor(handler: string, height: number, record: RecordValue, event: unknown, cause: unknown) {
    const transaction = typeof record.tx_id === "string" ? `, in transaction ${record.tx_id}` : "";
    const [why, given] = [cause instanceof Error ? cause.message : shown(cause), event === record ? record : (event as ContractEvent).value];
    super(`the handler of ${handler} failed at height ${height}${transaction}: ${why}\nIt was given ${shown(given)}`, { cause });
    [this.handler, this.height, this.event] = [handler, height, event];
    if (cause instanceof Error) this.stack = `${this.name}: ${this.message}\n${cause.stack ?? ""}`;
  }
}

/** What the handlers of one run need beside their rows. */
export interface Surroundings {
  program: Program;
  answers: Answers;
  warn: (warning: FuelcastError) => void;
}

/** Finds a row as it was before the run. `guess` gives ids of the same entity that the run will probably read too. */
export type Load = (key: string, guess: (key: string) => string[]) => Stored | Promise<Stored>;

type Blocks = readonly { height: number; items: readonly Item[] }[];

/** Runs handlers on one workspace. After an error, nothing of it may be stored. */
export class Runner {
  readonly #program: Program;
  readonly #warn: Surroundings["warn"];
  readonly #workspace: Workspace;
  readonly #context: Context;
  readonly #followed: Table;
  /** By contract, the present block's logs that were passed over because nobody followed the contract yet. */
  readonly #passedOver = new Map<string, Log[]>();
  /** Those of them whose contract a handler has since followed, such as the logs of a new pool's constructor. */
  readonly #due: Log[] = [];
  /** Of the present block. A wrong record may name another. */
  #height = 0;
  #blocks: Blocks = [];
  /** What the present handler was called with. */
  #present: { name: string; record: RecordValue; given: unknown } | null = null;
  /** Each handler's forms of ids that were guessed by already. */
  readonly #guessed = new Set<string>();

  constructor({ program, answers, warn }: Surroundings, load: Load) {
    [this.#program, this.#warn] = [program, warn];
    const workspace = (this.#workspace = new Workspace(program.declared, (key) => load(key, this.#guess)));
    this.#followed = workspace.table(FOLLOWED);
    this.#context = {
      follow: (template, contractId) => {
        program.events.checkTemplate(template);
        const id = idOf("the contract to follow", contractId);
        this.#followed.set(id, { template });
        for (const log of this.#passedOver.get(id) ?? []) this.#due.push(log);
        this.#passedOver.delete(id);
      },
      ask: (key, question) => workspace.inTurn(ask(answers, key, question, (work) => workspace.guard(work))),
    };
  }

  /** Returns what the handlers read and wrote. */
  async run(blocks: Blocks): Promise<Trace> {
    this.#blocks = blocks;
    const { events, streamHandlers } = this.#program;
    for (const { height, items } of blocks) {
      this.#height = height;
      this.#passedOver.clear();
      for (const [taker, record] of items) {
        const log = record as Log;
        if (taker !== "events") await this.#call(taker, streamHandlers.get(taker), record, record);
        else await (events.isListed(log.contract_id) ? this.#handle(log) : this.#handleIfFollowed(log));
        for (let due = this.#due.shift(); due; due = this.#due.shift()) await this.#handleIfFollowed(due);
      }
    }
    return this.#workspace.close();
  }

  /** The same for one event that is decoded already. A contract that is neither listed nor followed has no events. */
  async runEvent(event: ContractEvent): Promise<Trace> {
    const { name, log } = event;
    this.#height = log.height;
    if (this.#program.events.isListed(log.contract_id) || (await this.#followed.get(log.contract_id))) {
      await this.#call(name, this.#program.eventHandlers.get(name), log, event);
    }
    return this.#workspace.close();
  }

  /** The ids that the present handler would make in the same way for the other records that it is yet to get. */
  readonly #guess = (key: string): string[] => {
    const [present, [number, id]] = [this.#present, splitKey(key)];
    const form = present && formOf(id, present.given);
    if (!form) return [];
    const known = JSON.stringify([present.name, number, form]);
    if (this.#guessed.has(known)) return [];
    this.#guessed.add(known);
    const { name, record: first, given } = present;
    const items = this.#blocks.flatMap(({ height, items }) => (height < this.#height ? [] : items));
    const isEvent = given !== first;
    const alike = items.filter(([taker, record]) => (isEvent ? taker === "events" && record.log_id === first.log_id : taker === name));
    const eventOf = (log: RecordValue) => ({ name, value: this.#program.events.guessValue(log as Log), log });
    return alike.flatMap(([, record]) => idBy(form, isEvent ? eventOf(record) : record) ?? []);
  };

  async #handleIfFollowed(log: Log): Promise<void> {
    const followed = await this.#followed.get(log.contract_id);
    if (followed) return this.#handle(log, followed.template as string);
    const passedOver = this.#passedOver.get(log.contract_id);
    if (passedOver) passedOver.push(log);
    else this.#passedOver.set(log.contract_id, [log]);
  }

  #handle(log: Log, template?: string): Promise<void> | undefined {
    const { decoded, decode_error: why } = this.#program.events.decode(log, template);
    if (decoded) return this.#call(decoded.name, this.#program.eventHandlers.get(decoded.name), log, { name: decoded.name, value: decoded.value, log });
    this.#warn(new FuelcastError("not_a_record", `log ${log.index} of transaction ${log.tx_id} at height ${log.height} is passed over: ${why}`));
    return undefined;
  }

  async #call(name: string, handler: AnyHandler | undefined, record: RecordValue, given: unknown): Promise<void> {
    this.#present = { name, record, given };
    try {
      await handler?.(given, this.#workspace.db, this.#context);
    } catch (cause) {
      // If the database failed under the handler, that is the error, and it is waited out.
      await this.#workspace.settle();
      throw new HandlerError(name, this.#height, record, given, cause);
    }
    if (this.#workspace.isUnsettled) await this.#workspace.settle();
  }
}
