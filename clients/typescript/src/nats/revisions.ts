// Takes records of any schema revision to the one that the DApp was written for.

import { parseObject } from "./layout.ts";
import type { RecordValue } from "../subscription.ts";
import { checkFormat, unlessGone } from "./store.ts";
import type { Store } from "./store.ts";

/** `default` sets a field that is absent. In a path, `*` is every item of an array. */
type Edit = { op: "default"; path: string[]; value: unknown } | { op: "remove"; path: string[] };

/** Its edits lead from the revision before it in the list, and back. */
interface Revision {
  revision: number;
  forward: Edit[];
  backward: Edit[];
}

export class Migrator {
  readonly #store: Store;
  readonly #wanted: number;
  readonly #met = new Set<number>();
  /** Ascending. */
  #revisions: Revision[] = [];

  constructor(store: Store, wanted: number) {
    this.#store = store;
    this.#wanted = wanted;
  }

  /** Changes the record in place. One of a revision that is not registered stays as it is. */
  async migrate(record: RecordValue): Promise<void> {
    if (!Number.isInteger(record.schema)) return;
    // A revision is registered before its first record is written, so one read always finds it.
    if (!this.#met.has(record.schema)) {
      this.#revisions = await registered(this.#store);
      this.#met.add(record.schema);
    }
    const revisions = this.#revisions;
    const from = revisions.findIndex(({ revision }) => revision === record.schema);
    if (from < 0) return;
    const distance = ({ revision }: Revision) => Math.abs(revision - this.#wanted);
    const nearest = revisions.reduce((best, other) => (distance(other) < distance(best) ? other : best));
    const to = revisions.indexOf(nearest);
    const steps = revisions.slice(Math.min(from, to) + 1, Math.max(from, to) + 1);
    const edits = from < to ? steps.flatMap((step) => step.forward) : steps.reverse().flatMap((step) => step.backward);
    for (const edit of edits) apply(edit, record, edit.path);
    record.schema = nearest.revision;
  }
}

/** A history that is missing or unreadable is empty. */
async function registered(store: Store): Promise<Revision[]> {
  const { versionsBucket: bucket, version, stream } = store.source;
  const key = `${version}.schema.${stream}`;
  const stored = await unlessGone(store.last(`KV_${bucket}`, `$KV.${bucket}.${key}`));
  const history = stored && (parseObject(stored.data) as { format: number; revisions: Revision[] } | null);
  if (!history) return [];
  checkFormat(`${key} in ${bucket}`, history.format);
  return isWhole(history.revisions) ? history.revisions : [];
}

function isWhole(revisions: Revision[]): boolean {
  const isEdit = ({ op, path }: Edit) => ["default", "remove"].includes(op) && Array.isArray(path);
  try {
    return revisions.every(
      ({ revision, forward, backward }) => Number.isInteger(revision) && [...forward, ...backward].every(isEdit),
    );
  } catch {
    return false;
  }
}

function apply(edit: Edit, value: unknown, [name, ...rest]: string[]): void {
  if (typeof value !== "object" || value === null || name === undefined) return;
  if (Array.isArray(value)) {
    if (name === "*") for (const item of value) apply(edit, item, rest);
  } else if (rest.length > 0) {
    // Only own fields, or a path could lead into a prototype.
    if (Object.hasOwn(value, name)) apply(edit, Reflect.get(value, name), rest);
  } else if (edit.op === "remove") {
    Reflect.deleteProperty(value, name);
  } else if (!Object.hasOwn(value, name)) {
    const field = { value: structuredClone(edit.value), enumerable: true, writable: true, configurable: true };
    Object.defineProperty(value, name, field);
  }
}
