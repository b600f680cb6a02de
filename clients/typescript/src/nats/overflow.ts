// Fetches the values that are too large for their bucket.

import { join, sha256, toBase64 } from "../bytes.ts";
import { parseObject } from "./layout.ts";
import type { Store } from "./store.ts";

/** A value that points to the object store is never longer. */
const MAX_POINTER_BYTES = 2048;

interface Pointer {
  overflow?: { object?: unknown; sha256?: unknown } | null;
}

interface Description {
  nuid: string;
  size: number;
  deleted?: boolean;
}

/** The whole value. Null if it is oversized, and missing or not the one that the record names. */
export async function wholeValue(store: Store, value: Uint8Array): Promise<Uint8Array | null> {
  const pointer: Pointer | null = value.length <= MAX_POINTER_BYTES ? parseObject(value) : null;
  const { object, sha256: hash } = pointer?.overflow ?? {};
  if (typeof object !== "string" || typeof hash !== "string") return value;
  const bytes = await fetchObject(store, object);
  return bytes && (await sha256(bytes)) === hash ? bytes : null;
}

/** Chunk by chunk from the leader, so that a chunk that is gone is noticed and not waited for. */
async function fetchObject(store: Store, name: string): Promise<Uint8Array<ArrayBuffer> | null> {
  const bucket = store.source.bucketOf("overflow");
  const stored = await store.last(`OBJ_${bucket}`, `$O.${bucket}.M.${toBase64(name)}`);
  const description = stored && (parseObject(stored.data) as Description | null);
  if (!description || description.deleted) return null;

  const chunks: Uint8Array<ArrayBuffer>[] = [];
  for (let size = 0, sequence = 1; size < description.size;) {
    const chunk = await store.next(`OBJ_${bucket}`, sequence, `$O.${bucket}.C.${description.nuid}`);
    if (!chunk) return null;
    const bytes = new Uint8Array(chunk.data);
    chunks.push(bytes);
    size += bytes.length;
    sequence = chunk.seq + 1;
  }
  return join(chunks);
}
