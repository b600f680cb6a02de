// Asks the service over HTTP.

import { createParser } from "eventsource-parser";
import { FuelcastError } from "../errors.ts";
import type { Unset } from "../options.ts";
import { API_VERSION } from "../records.ts";
import { following } from "../waiting.ts";
import { checkConnections } from "./browser.ts";
import { unpack } from "./packed.ts";
import type { PackedLine } from "./packed.ts";
import { errorOf, queryOf } from "./service.ts";
import type { Batch, Line, Parameters, Problem, Service } from "./service.ts";

/** Proxies refuse much longer URLs, so a longer query is sent as a form. */
const MAX_QUERY_BYTES = 4000;
/** The service answers within 20 s, and says something every 15 s of a subscription. */
const MAX_SILENCE_MS = 35_000;
/** Named events, such as warnings, are understood here. Ids within a batch are not needed, and would double the bytes. */
const EVENT_STREAM = { Accept: "text/event-stream; ids=batches; records=packed" };
/** On one machine, compressing would cost more than it saves. A browser leaves this header out. */
const UNCOMPRESSED = { "Accept-Encoding": "identity" };
const LOOPBACK = /^http:\/\/(localhost|127\.[\d.]+|\[::1\])[:/]/;

export interface HttpOptions {
  /** Sent with every request, such as a proxy's login. */
  headers?: Record<string, string> | Unset;
  /** In place of the global one. */
  fetch?: typeof fetch | Unset;
}

function inTime<T>(request: AbortController, work: Promise<T>): Promise<T> {
  const timer = setTimeout(request.abort.bind(request), MAX_SILENCE_MS, new Error("it has gone silent"));
  return work.finally(clearTimeout.bind(globalThis, timer));
}

function cannotStream(): FuelcastError {
  const cure = "Give `overHttp` a `fetch` that does, such as that of expo/fetch in React Native";
  return new FuelcastError("unsupported", `a subscription needs a \`fetch\` whose responses are streams. ${cure}`);
}

export class HttpService implements Service {
  readonly #base: string;
  readonly #options: HttpOptions;

  constructor(url: string | URL, options: HttpOptions) {
    // Also the URL of a route will do, such as the one that `fuelcast dev` prints.
    const base = String(url).replace(/(\/v\d+\.\d+)[/?].*$/, "$1").replace(/\/+$/, "");
    if (!/^(https?:\/\/|\/|$)/.test(base)) {
      throw new FuelcastError("invalid", "the service's URL begins with http://, https:// or, in a browser, /");
    }
    this.#base = /\/v\d+\.\d+$/.test(base) ? base : `${base}/v${API_VERSION}`;
    this.#options = options;
  }

  async ask(path: string, parameters: Parameters, signal: AbortSignal | Unset): Promise<unknown> {
    const leaving = following(signal);
    try {
      await checkConnections(this.#base);
      return await inTime(leaving, this.#send(path, parameters, leaving.signal).then((response) => response.json()));
    } catch (cause) {
      throw this.#failure(cause, signal);
    }
  }

  async *follow(parameters: Parameters, signal: AbortSignal): AsyncGenerator<Batch, void> {
    const leaving = following(signal);
    const batches: Batch[] = [];
    let events: Line[] = [];
    const parser = createParser({
      onEvent({ id, data }) {
        const line = JSON.parse(data) as Line | PackedLine;
        if (line.event === "records") unpack(line, events);
        else events.push(line);
        if (id === undefined) return;
        batches.push({ events, cursor: id });
        events = [];
      },
    });
    try {
      // Without streams, `fetch` would wait for the end of a response that has none.
      if (!("ReadableStream" in globalThis)) throw cannotStream();
      await checkConnections(this.#base, leaving.signal);
      const response = await inTime(leaving, this.#send("subscribe", parameters, leaving.signal, EVENT_STREAM));
      if (response.status === 204) {
        yield { events: [], cursor: null, ended: true };
        return;
      }
      if (!response.headers.get("Content-Type")?.startsWith("text/event-stream")) {
        throw new FuelcastError("invalid", `${this.#base} answers with no events, so it is not fuelcast's service`);
      }
      if (typeof response.body?.getReader !== "function") throw cannotStream();
      const [reader, decoder] = [response.body.getReader(), new TextDecoder()];
      for (;;) {
        // Only the waits are timed, since the subscriber may take as long as it likes.
        const { value: bytes } = await inTime(leaving, reader.read());
        if (bytes === undefined) break;
        parser.feed(decoder.decode(bytes, { stream: true }));
        yield* batches.splice(0);
      }
    } catch (cause) {
      throw this.#failure(cause, signal);
    } finally {
      leaving.abort();
    }
    throw this.#failure(new Error("it has closed the connection"), signal);
  }

  async #send(path: string, parameters: Parameters, signal: AbortSignal, accept?: object): Promise<Response> {
    const headers = { ...accept, ...(LOOPBACK.test(this.#base) && UNCOMPRESSED), ...this.#options.headers };
    const [query, send] = [queryOf(parameters), this.#options.fetch ?? fetch];
    const text = query.toString();
    const response = await (text.length <= MAX_QUERY_BYTES || path.startsWith("addresses/")
      ? send(`${this.#base}/${path}${text && "?"}${text}`, { headers, signal })
      : send(`${this.#base}/${path}`, { method: "POST", body: query, headers, signal }));
    if (response.ok) return response;
    const problem = (await response.json().catch(() => null)) as Partial<Problem> | null;
    if (typeof problem?.code === "string") throw errorOf(problem as Problem);
    // From something that stands before the service.
    const code = response.status >= 500 || [408, 429].includes(response.status) ? "unavailable" : "invalid";
    throw new FuelcastError(code, `${this.#base} answered HTTP ${response.status}`);
  }

  #failure(cause: unknown, signal: AbortSignal | Unset): unknown {
    if (signal?.aborted) return signal.reason;
    if (cause instanceof FuelcastError) return cause;
    // Node.js says only "fetch failed", and has the reason in its cause.
    const errors = [cause, (cause as Error | null)?.cause].filter((error) => error instanceof Error);
    const reason = [`${this.#base} does not answer`, ...errors.map(({ message }) => message)].filter(Boolean).join(": ");
    return new FuelcastError("unavailable", reason, { cause });
  }
}
