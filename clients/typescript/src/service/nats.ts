// Asks the service over NATS.

import type { NatsConnection } from "@nats-io/nats-core";
import { join, utf8 } from "../bytes.ts";
import { FuelcastError } from "../errors.ts";
import type { Names } from "../nats/names.ts";
import { replies } from "../nats/replies.ts";
import type { Unset } from "../options.ts";
import { errorOf, queryOf } from "./service.ts";
import type { Batch, Parameters, Problem, Service } from "./service.ts";

const ANSWER_WAIT_MS = 30_000;

export class NatsService implements Service {
  readonly #connection: NatsConnection;
  readonly #subject: string;

  constructor(connection: NatsConnection, { prefix, version }: Names) {
    this.#connection = connection;
    this.#subject = `fuelcast.query.${prefix}_${version}`;
  }

  async ask(path: string, parameters: Parameters, signal: AbortSignal | Unset): Promise<unknown> {
    const request = { subject: this.#subject, body: `/${path}?${queryOf(parameters).toString()}`, waitMs: ANSWER_WAIT_MS };
    const parts: Uint8Array[] = [];
    for await (const { headers, data } of replies(this.#connection, request, signal ?? undefined)) {
      const [number, count] = (headers?.get("Fuelcast-Part") ?? "").split("/").map(Number);
      if (number !== parts.push(data)) break;
      if (number !== count) continue;
      const answer: unknown = JSON.parse(utf8.decode(await join(parts)));
      if (headers?.get("Fuelcast-Status") !== "200") throw errorOf(answer as Problem);
      return answer;
    }
    const needs = "It takes a running `fuelcast serve`, and a NATS user that may publish to fuelcast.query.*";
    throw new FuelcastError("unavailable", `nobody answers on ${this.#subject}. ${needs}`);
  }

  async *follow(parameters: Parameters, signal: AbortSignal): AsyncGenerator<Batch, void> {
    for (let asked = parameters; ; ) {
      const batch = (await this.ask("subscribe", asked, signal)) as Batch & { ended: boolean };
      yield batch;
      if (batch.ended) return;
      asked = { ...parameters, cursor: batch.cursor };
    }
  }
}
