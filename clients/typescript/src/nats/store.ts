// Single reads of one stream. All ask the stream's leader: a direct get may meet a replica that lags.

import { JetStreamApiCodes, JetStreamApiError } from "@nats-io/jetstream";
import type { JetStreamManager, MsgRequest, StoredMsg, StreamState } from "@nats-io/jetstream";
import type { MsgHdrs, NatsConnection } from "@nats-io/nats-core";
import { FuelcastError } from "../errors.ts";
import { matcherOf, patternText } from "../filter.ts";
import type { Pattern } from "../filter.ts";
import { FORMAT, pageStart, parseObject } from "./layout.ts";
import type { Entry, IdPage, State } from "./layout.ts";
import { failureOf } from "./replies.ts";
import { abortable } from "../waiting.ts";

/** Longer than a cluster needs to answer under load, and short enough to notice a lost leader. */
export const TIMEOUT_MS = 4000;

export interface Message {
  sequence: number;
  /** Null for a delete marker or a control message. */
  key: string | null;
  value: Uint8Array;
}

export interface Source {
  connection: NatsConnection;
  manager: JetStreamManager;
  stream: string;
  pattern: Pattern;
  bucketOf: (name: string) => string;
  /** The one bucket that all API versions share. */
  versionsBucket: string;
  /** The API version, as keys spell it: `0_1`. */
  version: string;
  signal: AbortSignal | undefined;
  warn: (warning: FuelcastError) => void;
}

/** Null if the bucket that is read does not exist. */
export function unlessGone<T>(read: Promise<T>): Promise<T | null> {
  return read.catch((error: unknown) => {
    const { cause } = error as Error;
    if (cause instanceof JetStreamApiError && cause.code === JetStreamApiCodes.StreamNotFound) return null;
    throw error;
  });
}

export function checkFormat(what: string, format: number): void {
  if (format > FORMAT) {
    throw new FuelcastError("invalid", `${what} is stored in format ${format}, and this client knows only ${FORMAT}`);
  }
}

export class Store {
  readonly source: Source;
  readonly bucket: string;
  readonly keyPrefix: string;
  /** What the server can filter by, if anything. It takes one value a token, so sets are left to `isWanted`. */
  readonly wanted: string | null;
  readonly isWanted: (key: string) => boolean;
  /** The bucket's, when it was last asked for. */
  lastSpan = { last: 0, messages: 0 };

  constructor(source: Source) {
    this.source = source;
    this.bucket = source.bucketOf(source.stream);
    this.keyPrefix = `$KV.${this.bucket}.`;
    const wildcard = patternText(source.pattern, 1);
    this.wanted = /[^*.]/.test(wildcard) ? this.keyPrefix + wildcard : null;
    this.isWanted = matcherOf(source.pattern);
  }

  /** Makes a request abortable, and sorts its failures by what the caller should do. */
  async ask<T>(request: (manager: JetStreamManager) => Promise<T>): Promise<T> {
    const { connection, manager, signal } = this.source;
    try {
      return await abortable(request(manager), signal);
    } catch (cause) {
      signal?.throwIfAborted();
      throw failureOf(connection, cause);
    }
  }

  async span(): Promise<StreamState> {
    const { state } = await this.ask((manager) => manager.streams.info(`KV_${this.bucket}`));
    this.lastSpan = { last: state.last_seq, messages: state.messages };
    return state;
  }

  /** The last state that was committed, if there is a bucket and it has one. */
  async state(): Promise<{ state: State; sequence: number } | null> {
    const stored = await unlessGone(this.control("state"));
    if (!stored) return null;
    const state = parseObject(stored.data) as State | null;
    if (!state) throw new FuelcastError("invalid", `the state of ${this.bucket} is damaged`);
    checkFormat(this.bucket, state.format);
    return { state, sequence: stored.seq };
  }

  async idPage(height: number): Promise<IdPage | null> {
    const stored = await this.control(`ids.${pageStart(height)}`);
    return stored && (parseObject(stored.data) as IdPage | null);
  }

  async changelogEntry(number: number): Promise<Entry | null> {
    const bucket = this.source.bucketOf("changelog");
    const stored = await this.last(`KV_${bucket}`, `$KV.${bucket}.${this.source.stream}.${number}`);
    return stored && (parseObject(stored.data) as Entry | null);
  }

  /** The data bucket's first message at or after `sequence`. */
  async nextMessage(sequence: number, subjects: string): Promise<Message | null> {
    const stored = await this.next(`KV_${this.bucket}`, sequence, subjects);
    return stored && this.message(stored.seq, stored.subject, stored.header, stored.data);
  }

  message(sequence: number, subject: string, headers: MsgHdrs | undefined, value: Uint8Array): Message {
    const prefix = this.keyPrefix;
    // A client marks a removed key with the first header, and a server's expiry with the second.
    const marks = ["KV-Operation", "Nats-Marker-Reason"].map((name) => headers?.get(name) ?? "");
    const isRecord = subject.startsWith(prefix) && marks.every((mark) => mark === "" || mark === "PUT");
    return { sequence, key: isRecord ? subject.slice(prefix.length) : null, value };
  }

  /** Listens for the notice of the stream's next commit, which needs no consumer. It may be missed. */
  async overhearCommit(): Promise<{ heard: Promise<void>; stop: () => void }> {
    const { connection, bucketOf, stream } = this.source;
    const subject = `fuelcast.committed.${bucketOf(stream)}`;
    let hear: () => void;
    const heard = new Promise<void>((resolve) => (hear = resolve));
    const callback = (error: Error | null) => {
      if (!error) hear();
    };
    const writes = await this.ask(() => Promise.resolve(connection.subscribe(subject, { max: 1, callback })));
    return { heard, stop: writes.unsubscribe.bind(writes) };
  }

  controlSubject(name: string): string {
    return `fuelcast.${this.bucket}.${name}`;
  }

  last(stream: string, subject: string): Promise<StoredMsg | null> {
    return this.ask((manager) => manager.streams.getMessage(stream, { last_by_subj: subject }));
  }

  next(stream: string, sequence: number, subjects: string): Promise<StoredMsg | null> {
    const request = { seq: sequence, next_by_subj: subjects } as MsgRequest;
    return this.ask((manager) => manager.streams.getMessage(stream, request));
  }

  private control(name: string): Promise<StoredMsg | null> {
    return this.last(`KV_${this.bucket}`, this.controlSubject(name));
  }
}
