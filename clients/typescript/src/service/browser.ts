// A browser opens at most six HTTP/1.1 connections to a host, for all of its tabs together. A subscription keeps
// one, so beside six of them any further request would wait for ever, with no error. This makes it fail instead.

import { FuelcastError } from "../errors.ts";

const MAX_CONNECTIONS = 6;

/** By host, the subscriptions of this page. They are all that can be counted where there are no Web Locks. */
const inThisPage = new Map<string, number>();

function locks(): LockManager | undefined {
  return (globalThis as { navigator?: Partial<Navigator> }).navigator?.locks;
}

/** The host, if this is a browser that speaks HTTP/1.1 to it. Over HTTP/2 and 3, all requests share one connection. */
function limitedHost(url: string): string | null {
  if (!("document" in globalThis || "WorkerGlobalScope" in globalThis)) return null;
  const { origin, protocol } = new URL(url, globalThis.location.href);
  const requests = performance.getEntriesByType("resource") as PerformanceResourceTiming[];
  const latest = requests.findLast(({ name }) => name.startsWith(`${origin}/`));
  return protocol === "http:" || latest?.nextHopProtocol === "http/1.1" ? origin : null;
}

/**
 * Fails if subscriptions hold all connections to the host of `url`. With `until`, the request is a subscription too,
 * and counts until that signal aborts.
 */
export async function checkConnections(url: string, until?: AbortSignal): Promise<void> {
  const host = limitedHost(url);
  if (host === null) return;
  const [name, manager] = [`fuelcast subscription to ${host}`, locks()];
  const ended = new Promise<void>((resolve) => {
    if (!until || until.aborted) resolve();
    until?.addEventListener("abort", () => {
      resolve();
    });
  });
  const count = (change: number) => inThisPage.set(host, (inThisPage.get(host) ?? 0) + change);
  let isFree = (inThisPage.get(host) ?? 0) < MAX_CONNECTIONS;
  if (isFree && until) {
    count(1);
    void ended.then(() => count(-1));
  }
  if (isFree && manager) {
    // Each subscription holds a shared lock, which other tabs can count, and which a closed tab gives back.
    const { held = [] } = await manager.query().catch((): LockManagerSnapshot => ({}));
    isFree = held.filter((lock) => lock.name === name).length < MAX_CONNECTIONS;
    if (isFree && until) manager.request(name, { mode: "shared" }, () => ended).catch(() => null);
  }
  if (isFree) return;
  const cause = `subscriptions hold all ${MAX_CONNECTIONS} HTTP/1.1 connections that a browser opens to ${host}`;
  const cure = "Follow several streams in one subscription, close one, or put the service behind HTTP/2";
  throw new FuelcastError("unsupported", `${cause}. ${cure}`);
}
