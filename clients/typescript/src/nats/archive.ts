// Asks whoever answers for a stream's archive. docs/archive.md has the protocol.

import { join, utf8 } from "../bytes.ts";
import { FuelcastError } from "../errors.ts";
import { patternText } from "../filter.ts";
import { contains, heightOf } from "../heights.ts";
import type { Range } from "../heights.ts";
import type { Block } from "./blocks.ts";
import { parseObject } from "./layout.ts";
import { replies } from "./replies.ts";
import type { Store } from "./store.ts";

/** The service may have a queue, and its store may be far away. */
const ANSWER_WAIT_MS = 20_000;
/** Its index takes no larger set. */
const MAX_SET_VALUES = 256;
const NEWLINE = 10;

interface Part {
  /** The page has all matching records up to this height. */
  to: number;
  size: number;
  offset: number;
  /** No more parts answer this request. */
  last: boolean;
  error?: { code: string; message?: string; path?: string };
}

/** As `blocks`, for heights below the window. Each page also gives its last height. */
export async function* archivedBlocks(store: Store, heights: Range): AsyncGenerator<Block> {
  for (let { from } = heights; from <= heights.to; ) {
    const { to, bytes } = await page(store, { from, to: heights.to });
    const blocks = contains({ from, to: heights.to }, to) ? blocksIn(store, bytes, { from, to }) : null;
    if (!blocks) throw new FuelcastError("unavailable", "the archive's answer is garbled");
    yield* blocks;
    if (blocks.at(-1)?.height !== to) yield { height: to, records: [] };
    from = to + 1;
  }
}

async function page(store: Store, heights: Range): Promise<{ to: number; bytes: Uint8Array }> {
  const { connection, pattern, signal } = store.source;
  const [subject, filter] = [`fuelcast.archive.${store.bucket}`, patternText(pattern, MAX_SET_VALUES)];
  const parts: Uint8Array[] = [];
  let first: Part | undefined;
  for (let offset = 0, asksAgain = true; asksAgain; ) {
    asksAgain = false;
    const body = JSON.stringify({ from: heights.from, to: first?.to ?? heights.to, filter, offset });
    for await (const { data } of replies(connection, { subject, body, waitMs: ANSWER_WAIT_MS }, signal)) {
      const end = data.includes(NEWLINE) ? data.indexOf(NEWLINE) : data.length;
      const part = parseObject(data.subarray(0, end)) as Part | null;
      if (part?.error) {
        const { code, message, path } = part.error;
        throw new FuelcastError("unavailable", `the archive of ${store.bucket}: ${message ?? `${code} ${path ?? ""}`}`);
      }
      first ??= part ?? undefined;
      if (part?.offset !== offset || part.to !== first?.to || part.size !== first.size) {
        throw new FuelcastError("unavailable", `a part of an answer for the archive of ${store.bucket} was lost`);
      }
      parts.push(data.subarray(end + 1));
      offset += data.length - end - 1;
      if (offset >= part.size) return { to: part.to, bytes: await join(parts) };
      if ((asksAgain = part.last)) break;
    }
  }
  const needs = "a running `fuelcast run` or `fuelcast serve`, and a NATS user that may publish to fuelcast.archive.*";
  throw new FuelcastError("unavailable", `nobody answers for the archive of ${store.bucket}. It takes ${needs}`);
}

/** Each record is the lengths of its key and its value, in four bytes each, and then the two. Null if it is not. */
function blocksIn(store: Store, bytes: Uint8Array, heights: Range): Block[] | null {
  const [blocks, lengths] = [[] as Block[], new DataView(bytes.buffer, bytes.byteOffset, bytes.length)];
  for (let at = 0; at < bytes.length; ) {
    if (at + 8 > bytes.length) return null;
    const keyEnd = at + 8 + lengths.getUint32(at);
    const end = keyEnd + lengths.getUint32(at + 4);
    const key = utf8.decode(bytes.subarray(at + 8, keyEnd));
    const [height, last] = [heightOf(key), blocks.at(-1)];
    if (end > bytes.length || !contains({ from: last?.height ?? heights.from, to: heights.to }, height)) return null;
    const record = { sequence: 0, key, value: bytes.subarray(keyEnd, end) };
    if (store.isWanted(key) && last?.height === height) last.records.push(record);
    else if (store.isWanted(key)) blocks.push({ height, records: [record] });
    at = end;
  }
  return blocks;
}
