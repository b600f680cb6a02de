// `fuelcast/entities`: tables that a DApp's handlers keep, and that heal after any correction. It needs Node.js.

/// <reference types="node" />

import type { Contract } from "../abi/contracts.ts";
import type { Client } from "../common.ts";
import type { AbisOf, Definition, Entities, EventsOf } from "./definition.ts";
import { programOf } from "./handlers/program.ts";
import { run } from "./run.ts";
import type { Place, RunOptions } from "./run.ts";
import { Trial } from "./trial.ts";
import type { TrialOptions } from "./trial.ts";

export type { Context, ContractEvent, Db, Definition, Entities, FieldType, NewRow, Row, Table, TypedAbi } from "./definition.ts";
export { HandlerError } from "./handlers/runner.ts";
export type { Progress } from "./progress.ts";
export type { Place, RunOptions, Trial, TrialOptions };

export interface Indexer<E extends Entities, Events> {
  /**
   * Keeps the tables until `to` is reached or `signal` aborts, and waits while the database or the service is away.
   * It rejects with a `HandlerError` if a handler throws, and else with a `FuelcastError`.
   */
  run(client: Client, database: Place, options?: RunOptions | null): Promise<void>;
  /** Starts empty tables in memory, for a unit test of the handlers. */
  trial(options?: TrialOptions): Trial<E, Events>;
}

/** Checks a definition, and throws a `FuelcastError` that says what is wrong with it. */
export function indexer<
  const E extends Entities,
  const Listed extends readonly Contract[] = [],
  // eslint-disable-next-line @typescript-eslint/no-generated-empty-object-type -- with no `templates`, no name can be followed
  Templates extends Record<string, object> = Record<never, object>,
>(definition: Definition<E, Listed, Templates>): Indexer<E, EventsOf<AbisOf<Listed, Templates>>> {
  const program = programOf(definition);
  return {
    run: (client, database, options) => run(program, client, database, options ?? {}),
    trial: (options) => new Trial(program, options ?? {}),
  };
}
