// Asks the service over NATS. docs/serving.md has the protocol.

import type { Msg, NatsConnection } from "@nats-io/nats-core";
import { FuelcastError, hasCode } from "../errors.ts";
import type { Unset } from "../options.ts";
import { Inbox } from "./inbox.ts";
import type { Names } from "./names.ts";
import { errorOf, queryOf } from "./service.ts";
import type { Batch, Parameters, Problem, Service } from "./service.ts";

const ANSWER_WAIT_MS = 30_000;
/** A service that pushes sends something every 3 s. */
const MAX_SILENCE_MS = 10_000;
/** For another version's service to say why this one's does not answer. */
const EXPLANATION_WAIT_MS = 2000;
/** Of `max_payload`, which counts headers. */
const HEADER_BYTES = 256;

const CONTINUE = "100";
const ASK_ANEW = "205";

function header(message: Msg, name: "Status" | "Part" | "Number" | "Subject" | "Ticket"): string {
  return message.headers?.get(`Fuelcast-${name}`) ?? "";
}

/** Joins the parts of answers. */
class Parts {
  #parts: Uint8Array[] = [];

  /** The answer, once its last part has come. It throws the service's refusal. */
  add(message: Msg): object | null {
    const [number, count] = header(message, "Part").split("/").map(Number);
    if (number !== this.#parts.push(message.data)) throw new FuelcastError("unavailable", "NATS has lost a part of an answer");
    if (number !== count) return null;
    // A part may end within a letter.
    const decoder = new TextDecoder();
    const text = this.#parts.splice(0).map((part) => decoder.decode(part, { stream: true }));
    const answer = JSON.parse(text.join("")) as object;
    if (header(message, "Status") !== "200") throw errorOf(answer as Problem);
    return answer;
  }
}

export class NatsService implements Service {
  readonly #connection: NatsConnection;
  readonly #names: Names;
  readonly #subject: string;

  constructor(connection: NatsConnection, names: Names) {
    this.#connection = connection;
    this.#names = names;
    this.#subject = `fuelcast.query.${names.prefix}_${names.version}`;
  }

  async ask(path: string, parameters: Parameters, signal: AbortSignal | Unset): Promise<unknown> {
    const [inbox, parts] = [new Inbox(this.#connection, signal), new Parts()];
    try {
      for (let message = await this.#request(inbox, path, parameters); message; message = await inbox.next(ANSWER_WAIT_MS)) {
        const answer = parts.add(message);
        if (answer) return answer;
      }
    } finally {
      inbox.close();
    }
    throw await this.#whyUnanswered(signal);
  }

  async *follow(parameters: Parameters, signal: AbortSignal): AsyncGenerator<Batch, void> {
    const [inbox, parts] = [new Inbox(this.#connection, signal), new Parts()];
    let [count, ticketSubject] = [0, ""];
    try {
      for (let message = await this.#request(inbox, "push", parameters); message; message = await inbox.next(MAX_SILENCE_MS)) {
        const [status, ticket] = [header(message, "Status"), header(message, "Ticket")];
        // A refusal is a plain answer, and has no number.
        const hasGap = ++count !== Number(header(message, "Number") || 1);
        if (hasGap || status === ASK_ANEW) return;
        if (ticket) inbox.send((ticketSubject = header(message, "Subject")), ticket);
        const batch = status === CONTINUE ? null : (parts.add(message) as Batch | null);
        if (batch) yield batch;
      }
    } catch (error) {
      if (!hasCode(error, "not_found")) throw error;
      throw new FuelcastError("unavailable", `the service on ${this.#subject} is older than this package. Upgrade it`);
    } finally {
      inbox.close();
      // Without this, the service would go on for a while, until it missed a ticket.
      const canPublish = !this.#connection.isClosed() && !this.#connection.isDraining();
      if (ticketSubject && canPublish) this.#connection.publish(ticketSubject);
    }
    // After anything but its first ticket, it was working, and another copy may go on at once.
    if (count <= 1) throw await this.#whyUnanswered(signal);
  }

  /** Sends a request, in parts if it is too large for one message, and returns the first message of its answer. */
  async #request(inbox: Inbox, path: string, parameters: Parameters): Promise<Msg | null> {
    // It is all ASCII, so its length is its size.
    const text = `/${path}?${queryOf(parameters).toString()}`;
    const size = (this.#connection.info?.max_payload ?? text.length + HEADER_BYTES) - HEADER_BYTES;
    const count = Math.ceil(text.length / size);
    inbox.send(this.#subject, text.slice(0, size), count > 1 ? `1/${count}` : undefined);
    const first = await inbox.next(ANSWER_WAIT_MS);
    if (count === 1 || !first || header(first, "Status") !== CONTINUE) return first;
    for (let number = 2; number <= count; number++) {
      inbox.send(header(first, "Subject"), text.slice((number - 1) * size, number * size), `${number}/${count}`);
    }
    return inbox.next(ANSWER_WAIT_MS);
  }

  /** A version that is retired, or that never ran, has no service. That of any other version knows this. */
  async #whyUnanswered(signal: AbortSignal | Unset): Promise<FuelcastError> {
    const inbox = new Inbox(this.#connection, signal);
    try {
      inbox.send(`fuelcast.query.${this.#names.prefix}_versions`, this.#names.version.replace("_", "."));
      const message = await inbox.next(EXPLANATION_WAIT_MS);
      if (message && header(message, "Status") !== "200") return errorOf(message.json<Problem>());
    } finally {
      inbox.close();
    }
    const needs = "It takes a running `fuelcast run` or `fuelcast serve`, and a NATS user that may publish to fuelcast.query.*";
    return new FuelcastError("unavailable", `nobody answers on ${this.#subject}. ${needs}`);
  }
}
