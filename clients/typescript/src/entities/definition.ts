// The types that a DApp writes its indexer against.

import type { Contract } from "../abi/contracts.ts";
import type { Json } from "../abi/index.ts";
import type { Filter, StreamName } from "../filter.ts";
import type { Unset } from "../options.ts";
import type { Log, Records } from "../records.ts";

/** What a handler sees of each kind of field. */
export interface FieldValues {
  text: string;
  /** PostgreSQL's `integer`, of 32 bits. */
  int: number;
  /** A whole number of any size. */
  bigint: bigint;
  float: number;
  boolean: boolean;
  json: Json;
}

export type FieldKind = keyof FieldValues;

/** With `?`, the field may be null. */
export type FieldType = FieldKind | `${FieldKind}?`;

/** By name, the fields of one entity. */
export type Fields = Record<string, FieldType>;

/** By name, the entities. Each becomes a table with a text `id` and a column for each field. */
export type Entities = Record<string, Fields>;

type ValueOf<Type> = Type extends `${infer Kind extends FieldKind}?` ? FieldValues[Kind] | null : FieldValues[Type & FieldKind];

/** An entity's fields, as `get` returns them. */
export type Row<F extends Fields> = { -readonly [Name in keyof F]: ValueOf<F[Name]> };

/** The same as `set` takes them: a field that may be null may also be left out. */
export type NewRow<F extends Fields> = { [Name in keyof F as F[Name] extends FieldKind ? Name : never]: ValueOf<F[Name]> } & {
  [Name in keyof F as F[Name] extends FieldKind ? never : Name]?: ValueOf<F[Name]> | undefined;
};

export interface Table<F extends Fields = Fields> {
  /** Returns a copy, so changing it has no effect until it is passed to `set`. */
  get(id: string): Promise<Row<F> | undefined>;
  /** Replaces the whole row. */
  set(id: string, row: NewRow<F>): void;
  delete(id: string): void;
}

export type Db<E extends Entities> = { readonly [Name in keyof E]: Table<E[Name]> };

/** A handler's third argument. */
export interface Context<Template extends string = string> {
  /** Handles the events of this contract, by a template's ABI, from the present block on. */
  follow: (template: Template, contractId: string) => void;
  /**
   * Returns the answer that is stored under `key`. Only if there is none, it calls `question` and stores the result as JSON.
   * Answers outlast healing and rebuilding, so put all that the answer depends on into the key.
   */
  ask: <Answer>(key: string, question: () => Answer | Promise<Answer>) => Promise<Answer>;
}

declare const EVENTS: unique symbol;

/** An ABI that carries the types of its events. `npx fuelcast-entities` writes a module with one. */
export type TypedAbi<Events> = object & { readonly [EVENTS]?: Events };

/** The fields of a plain ABI's events are not known to the compiler. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any
type UntypedEvents = Record<string, any>;

type EventsOfEach<Abi> = Abi extends unknown ? (typeof EVENTS extends keyof Abi ? NonNullable<Abi[typeof EVENTS & keyof Abi]> : UntypedEvents) : never;
type NamesIn<Events> = Events extends unknown ? keyof Events & string : never;
type ValueIn<Events, Name> = Events extends unknown ? Events[Name & keyof Events] : never;

/** By name, the events of one or several ABIs. */
export type EventsOf<Abi> = { [Name in NamesIn<EventsOfEach<Abi>>]: ValueIn<EventsOfEach<Abi>, Name> };

/** A decoded event, and its record in `logs`. */
export interface ContractEvent<Value = unknown> {
  name: string;
  value: Value;
  log: Log;
}

/** It may be async. It must depend only on its arguments, since it may be run again for the same event. */
export type Handler<Given, E extends Entities, Template extends string> = (given: Given, db: Db<E>, context: Context<Template>) => unknown;

export interface Definition<
  E extends Entities = Entities,
  Listed extends readonly Contract[] = readonly Contract[],
  Templates extends Record<string, object> = Record<string, object>,
> {
  /** As `Contracts` takes them. */
  contracts?: Listed | Unset;
  /** By a name of your choice, the ABIs of contracts that a handler may start to `follow`. */
  templates?: Templates | Unset;
  entities: E;
  /** By the event's name. */
  handlers?: NoInfer<Handlers<EventsOf<AbisOf<Listed, Templates>>, E, keyof Templates & string>> | Unset;
  /** By the stream's name. Of `logs` and `receipts`, those of failed transactions are left out unless the filter names a status. */
  streams?: NoInfer<{ [S in StreamName]?: { filter?: Filter<S> | Unset; handler: Handler<Records[S], E, keyof Templates & string> } }> | Unset;
  /** Change it to rebuild the tables after a change that the handlers' own text does not show, such as one in a helper. */
  version?: string | number | Unset;
}

export type AbisOf<Listed extends readonly Contract[], Templates> = Listed[number]["abi"] | Templates[keyof Templates];

export type Handlers<Events, E extends Entities, Template extends string> = {
  [Name in keyof Events]?: Handler<ContractEvent<Events[Name]>, E, Template>;
};
