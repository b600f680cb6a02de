// Compresses what the journal keeps.

import { brotliCompressSync, brotliDecompressSync, constants } from "node:zlib";

/** On records, this quality is smaller than gzip's quickest, and takes less than half of its time. A larger window only takes longer. */
const QUICK = { chunkSize: 128 << 10, params: { [constants.BROTLI_PARAM_QUALITY]: 1, [constants.BROTLI_PARAM_LGWIN]: 16 } };

export function compress(text: string): Uint8Array {
  return brotliCompressSync(text, QUICK);
}

export function expand(bytes: Uint8Array): string {
  return brotliDecompressSync(bytes, { chunkSize: QUICK.chunkSize }).toString();
}
