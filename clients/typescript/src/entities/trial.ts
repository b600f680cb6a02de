// Runs an indexer's handlers on rows in memory, for unit tests that need no server and no database.

import { FuelcastError } from "../errors.ts";
import { idOf } from "../filter.ts";
import type { StreamName } from "../filter.ts";
import { warnOnConsole } from "../options.ts";
import type { Log, Records } from "../records.ts";
import type { Entities, NewRow, Row } from "./definition.ts";
import { FOLLOWED } from "./handlers/entity.ts";
import type { Entity } from "./handlers/entity.ts";
import { checkId } from "./handlers/fields.ts";
import type { Program } from "./handlers/program.ts";
import { Runner } from "./handlers/runner.ts";
import type { Trace } from "./journal/trace.ts";

const ZERO_ID = `0x${"00".repeat(32)}`;

export interface TrialOptions {
  /** By key, what `ask` answers in place of asking the outside. */
  answers?: Record<string, unknown>;
}

/** Handlers run as they do in an indexer: values are checked, and one that throws changes nothing. */
export class Trial<E extends Entities, Events> {
  readonly #program: Program;
  readonly #rows = new Map<string, string>();
  readonly #answers: Map<string, string>;
  #height = 0;

  /** @internal */
  constructor(program: Program, { answers = {} }: TrialOptions) {
    this.#program = program;
    this.#answers = new Map(Object.entries(answers).map(([key, answer]) => [key, JSON.stringify(answer)]));
  }

  /** Runs an event's handler. By default its log is of the first contract, in a block of its own at time 0. */
  async emit<Name extends keyof Events & string>(name: Name, value: Events[Name], log: Partial<Log> = {}): Promise<void> {
    if (!this.#program.eventHandlers.has(name)) throw new FuelcastError("invalid", `${name} has no handler`);
    const contract_id = idOf("contract_id", log.contract_id ?? this.#program.events.firstListed() ?? ZERO_ID);
    const whole = { ...this.#usualFields(), kind: "log_data", log_id: "0", ...log, contract_id } as Log;
    this.#keep(await this.#runner().runEvent({ name, value, log: whole }));
  }

  /** Runs a stream's handler, whatever its filter. The fields that every record has may be left out. */
  async record<S extends StreamName>(stream: S, record: Partial<Records[S]>): Promise<void> {
    if (!this.#program.streamHandlers.has(stream)) throw new FuelcastError("invalid", `${stream} has no handler`);
    const whole = { ...this.#usualFields(), ...record };
    this.#keep(await this.#runner().run([{ height: whole.height, items: [[stream, whole]] }]));
  }

  /** Sets a row for the handlers to find. */
  set<Name extends keyof E & string>(entity: Name, id: string, row: NewRow<E[Name]>): void {
    const declared = this.#entity(entity);
    checkId(id, `an id of ${entity}`);
    this.#keep(new Map([[declared.prefix + id, { before: undefined, after: declared.store(declared.valuesOf(id, row)) }]]));
  }

  /** All rows of an entity, by id. */
  rows<Name extends keyof E & string>(entity: Name): Record<string, Row<E[Name]>> {
    return this.#rowsOf(this.#entity(entity)) as Record<string, Row<E[Name]>>;
  }

  /** By id, the template of each contract that a handler has followed. */
  followed(): Record<string, string> {
    return Object.fromEntries(Object.entries(this.#rowsOf(FOLLOWED)).map(([id, row]) => [id, String(row?.template)]));
  }

  #rowsOf(entity: Entity): Record<string, Record<string, unknown> | undefined> {
    const rows = [...this.#rows].filter(([key]) => key.startsWith(entity.prefix));
    return Object.fromEntries(rows.map(([key, row]) => [key.slice(entity.prefix.length), entity.rowOf(entity.restore(row))]));
  }

  #entity(name: string): Entity {
    const found = this.#program.declared.find((entity) => entity.name === name);
    if (!found) throw new FuelcastError("invalid", `no entity is named ${name}`);
    return found;
  }

  #usualFields() {
    return { schema: 1, height: ++this.#height, block_id: ZERO_ID, time: 0, tx_index: 0, tx_id: ZERO_ID, status: "success", index: 0 };
  }

  #runner(): Runner {
    const answers = {
      find: (key: string) => Promise.resolve(this.#answers.get(key)),
      keep: (key: string, answer: string) => {
        if (!this.#answers.has(key)) this.#answers.set(key, answer);
        return Promise.resolve(this.#answers.get(key) ?? answer);
      },
    };
    return new Runner({ program: this.#program, answers, warn: warnOnConsole }, (key) => this.#rows.get(key) ?? null);
  }

  #keep(trace: Trace): void {
    for (const [key, { after }] of trace) {
      if (after === null) this.#rows.delete(key);
      else this.#rows.set(key, after);
    }
  }
}
