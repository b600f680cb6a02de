// `fuelcast`: the client over NATS.

import type { NatsConnection } from "@nats-io/nats-core";
import { Client } from "./client.ts";
import type { Options as StreamOptions, OptionsOfSeveral, StreamRecordEvent } from "./client.ts";
import { FuelcastError } from "./errors.ts";
import type { StreamName } from "./filter.ts";
import type { Records } from "./records.ts";
import { namesOf } from "./service/names.ts";
import type { NatsOptions } from "./service/names.ts";
import { NatsService } from "./service/nats.ts";
import type { RecordEvent, Subscription } from "./subscription.ts";

export * from "./common.ts";
export type { NatsOptions };

export interface Options<S extends StreamName> extends StreamOptions<S>, NatsOptions {}

/** It is answered by any `fuelcast run` or `fuelcast serve` on that NATS. */
export function overNats(connection: NatsConnection, options?: NatsOptions | null): Client {
  if (typeof (connection as Partial<NatsConnection> | null)?.publish !== "function") {
    throw new FuelcastError("invalid", "give a NATS connection, such as `await connect({ servers })`");
  }
  return new Client(new NatsService(connection, namesOf(options ?? {})));
}

/** Follows a stream: records in chain order, progress, and corrections. */
export function subscribe<S extends StreamName>(
  connection: NatsConnection,
  stream: S,
  options?: Options<S>,
): Promise<Subscription<RecordEvent<Records[S]>>>;
/** Follows several streams under one cursor. */
export function subscribe<S extends StreamName, const With extends boolean = false>(
  connection: NatsConnection,
  streams: readonly S[],
  options?: OptionsOfSeveral<S, With> & NatsOptions,
): Promise<Subscription<StreamRecordEvent<S, With>>>;
export async function subscribe(
  connection: NatsConnection,
  streams: StreamName | readonly StreamName[],
  options?: NatsOptions | null,
): Promise<unknown> {
  return overNats(connection, options).subscribe(streams as StreamName, options as StreamOptions<StreamName>);
}
