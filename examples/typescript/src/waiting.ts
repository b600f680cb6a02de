/** Rejects as soon as the signal aborts, and leaves no listener on it. */
export function abortable<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const abort = () => {
      reject(signal.reason as Error);
    };
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    void work.then(resolve, reject).finally(() => {
      signal.removeEventListener("abort", abort);
    });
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
