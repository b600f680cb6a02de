// The contracts and templates of an indexer: which logs may be its events, and what they decode to.

import { Contracts } from "../../abi/contracts.ts";
import type { Contract, Decoding } from "../../abi/contracts.ts";
import type { Abi } from "../../abi/types.ts";
import { FuelcastError } from "../../errors.ts";
import type { Filter } from "../../filter.ts";
import type { Log } from "../../records.ts";
import type { RecordValue } from "../../subscription.ts";

export class Events {
  /** Null if no event has a handler. */
  readonly filter: Filter<"logs"> | null = null;
  /** The lowest start of the listed contracts, or null if one of them has none. */
  readonly from: number | null = null;
  readonly #contracts: Contracts | null = null;
  /** By id, the height from which each listed contract is wanted. */
  readonly #listed = new Map<string, number>();
  /** By name, a made-up contract id under which `#contracts` knows a template's ABI. */
  readonly #templates: Map<string, string>;
  readonly #handledIds = new Set<string>();
  readonly #templateIds = new Set<string>();

  constructor(listed: readonly Contract[], templates: Record<string, object>, handled: readonly string[]) {
    const made = Object.entries(templates).sort(([one], [other]) => (one < other ? -1 : 1));
    const standIns = made.map(([name, abi], at) => ({ name, abi, id: `0x${String(at).padStart(64, "f")}` }));
    this.#templates = new Map(standIns.map(({ name, id }) => [name, id]));
    if (listed.length + standIns.length === 0) {
      if (handled.length > 0) throw new FuelcastError("invalid", "`handlers` needs `contracts`, whose ABIs name the events");
      return;
    }
    const contracts = (this.#contracts = new Contracts([...listed, ...standIns]));
    const unknown = handled.find((name) => !contracts.names().includes(name));
    if (unknown !== undefined) throw new FuelcastError("invalid", `no event is named ${unknown}. Allowed: ${contracts.names().join(", ")}`);
    for (const id of contracts.ids()) if (!standIns.some((standIn) => standIn.id === id)) this.#listed.set(id, contracts.firstHeight(id));
    if (listed.length > 0 && listed.every(({ from }) => from !== undefined && from !== null)) {
      this.from = [...this.#listed.values()].reduce((lowest, from) => Math.min(lowest, from));
    }
    if (handled.length === 0) return;
    this.#handledIds = new Set(contracts.logIds(handled));
    const logIds = standIns.flatMap(({ abi }) => (abi as Abi).loggedTypes.map(({ logId }) => logId));
    this.#templateIds = new Set(logIds.filter((id) => this.#handledIds.has(id)));
    // A template's events are taken from whoever logs them. So the subscription stays the same when a contract is followed,
    // and the journal already has the events of a contract that only a correction names.
    const byContract = this.#templateIds.size > 0 ? {} : { contract_id: [...this.#listed.keys()] };
    this.filter = { status: "success", log_id: [...this.#handledIds], ...byContract };
  }

  /** All that decides how logs are decoded. */
  describe(): unknown {
    return [this.#contracts?.describe(), [...this.#templates.keys()]];
  }

  /** Whether a log is an event that has a handler, or would be one if its contract were followed. */
  wants(record: RecordValue): boolean {
    const log = record as Log;
    if (log.status !== "success") return false;
    const from = this.#listed.get(log.contract_id);
    return from === undefined ? this.#templateIds.has(log.log_id) : log.height >= from && this.#handledIds.has(log.log_id);
  }

  isListed(contractId: string): boolean {
    return this.#listed.has(contractId);
  }

  /** The first of the listed contracts, if there is one. */
  firstListed(): string | undefined {
    return this.#listed.keys().next().value;
  }

  checkTemplate(name: string): void {
    if (!this.#templates.has(name)) throw new TypeError(`no template is named ${name}. \`templates\` has: ${[...this.#templates.keys()].join(", ")}`);
  }

  /** A log's value by any ABI that decodes it, whether or not its contract is followed. */
  guessValue(log: Log): unknown {
    if (this.isListed(log.contract_id)) return this.decode(log).decoded?.value;
    return [...this.#templates.keys()].map((template) => this.decode(log, template).decoded).find(Boolean)?.value;
  }

  /** By the ABI of a template, or else of the listed contract. */
  decode(log: Log, template?: string): Decoding {
    const standIn = template === undefined ? undefined : this.#templates.get(template);
    return this.#contracts?.decode(standIn ? { ...log, contract_id: standIn } : log) ?? { decoded: null, decode_error: "there is no ABI" };
  }
}
