// What a subscription says of its API version's status.

import { FuelcastError } from "../errors.ts";
import { parseObject } from "./layout.ts";
import { unlessGone } from "./store.ts";
import type { Store } from "./store.ts";

/** How often a subscription that has data looks whether the status has changed. */
const LOOK_INTERVAL_MS = 30_000;

interface Info {
  /** As keys spell it: `0_1`. */
  version: string;
  status: string;
  sunset?: string | null;
  note?: string | null;
}

export class VersionWatch {
  readonly #store: Store;
  #all: Info[] = [];
  #lookedAt = -Infinity;
  #told: string | undefined;

  constructor(store: Store) {
    this.#store = store;
  }

  /** Fails if the version is retired, and warns once if it is not live. NATS being away is no news. */
  async check(): Promise<void> {
    this.#all = await allVersions(this.#store).catch(() => this.#all);
    this.#lookedAt = Date.now();
    const notice = this.#notice();
    if (notice?.code === "retired") throw notice;
    if (notice && notice.message !== this.#told) this.#store.source.warn(notice);
    this.#told = notice?.message;
  }

  async checkIfDue(): Promise<void> {
    if (Date.now() - this.#lookedAt >= LOOK_INTERVAL_MS) await this.check();
  }

  /** What to do about a bucket that has nothing, as of the last check. */
  advice(): string {
    const isUnknown = this.#all.length > 0 && !this.#own();
    if (isUnknown) return this.#alternatives();
    return this.#notice()?.message ?? "Check the NATS URL, the API version and the bucket prefix";
  }

  #own(): Info | undefined {
    return this.#all.find(({ version }) => version === this.#store.source.version);
  }

  #notice(): FuelcastError | null {
    const own = this.#own();
    if (!own) return null;
    const { status, sunset, note } = own;
    if (status !== "syncing" && status !== "deprecated" && status !== "retired") return null;
    const what = {
      syncing: "still syncing, so it lacks the newest blocks",
      deprecated: sunset ? `deprecated, and may be retired from ${sunset}` : "deprecated",
      retired: "retired",
    }[status];
    const message = `API version ${dotted(own)} is ${what}${note ? ` (${note})` : ""}. ${this.#alternatives()}`;
    return new FuelcastError(status, message);
  }

  #alternatives(): string {
    const usable = this.#all.filter((other) => other !== this.#own() && other.status !== "retired");
    const named = usable.map((other) => `${dotted(other)} (${other.status})`);
    return named.length > 0 ? `Other versions: ${named.join(", ")}` : "There is no other version";
  }
}

function dotted({ version }: Info): string {
  return version.replace("_", ".");
}

/** Oldest first. */
async function allVersions(store: Store): Promise<Info[]> {
  const bucket = store.source.versionsBucket;
  const prefix = `$KV.${bucket}.`;
  // An entry that is rewritten during the read comes again, later.
  const all = new Map<string, Info>();
  for (let sequence = 1; ;) {
    const stored = await unlessGone(store.next(`KV_${bucket}`, sequence, `${prefix}*`));
    if (!stored) return [...all.values()].sort((a, b) => a.version.localeCompare(b.version, "en", { numeric: true }));
    sequence = stored.seq + 1;
    const version = stored.subject.slice(prefix.length);
    const info = parseObject(stored.data) as Info | null;
    if (typeof info?.status === "string" && /^\d+_\d+$/.test(version)) all.set(version, { ...info, version });
  }
}
