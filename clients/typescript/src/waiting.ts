const waiting = new WeakMap<AbortSignal, Set<() => void>>();

/** Returns what takes it back. All share one listener, since Node.js warns of more than ten. */
export function onAbort(signal: AbortSignal | undefined, callback: () => void): () => void {
  const callbacks = (signal && waiting.get(signal)) ?? new Set();
  if (signal && !waiting.has(signal)) {
    waiting.set(signal, callbacks);
    signal.addEventListener("abort", () => {
      for (const each of callbacks) each();
    });
  }
  callbacks.add(callback);
  return () => void callbacks.delete(callback);
}

const sources = new WeakMap<AbortSignal, unknown>();

/** A controller that also aborts when `signal` does. */
export function following(signal: AbortSignal | null | undefined): AbortController {
  const own = new AbortController();
  if (!signal) return own;
  const joined = AbortSignal.any([signal, own.signal]);
  // Node.js 20 collects an `AbortSignal.timeout` that only `any` refers to, and it then never fires.
  sources.set(joined, signal);
  return { signal: joined, abort: own.abort.bind(own) };
}

/** Rejects as soon as the signal aborts. */
export function abortable<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const abort = () => {
      reject(signal.reason as Error);
    };
    if (signal.aborted) abort();
    void work.then(resolve, reject).finally(onAbort(signal, abort));
  });
}

/** Waits for `ms`, or until `early` resolves. */
export async function pause(ms: number, signal: AbortSignal | undefined, early?: Promise<void>): Promise<void> {
  let timer: ReturnType<typeof setTimeout> | undefined;
  const over = new Promise<void>((resolve) => {
    timer = setTimeout(resolve, ms);
    void early?.then(resolve);
  });
  try {
    await abortable(over, signal);
  } finally {
    clearTimeout(timer);
  }
}
