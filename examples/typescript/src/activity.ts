// An address's transactions, a page at a time.
//
// A page is true only of the moment when it was read. So a subscription to the same address tells of corrections,
// the pages go no higher than it has delivered, and after a correction they are read again.

import { FuelcastError } from "fuelcast/http";
import type { Activity as Item, Client } from "fuelcast/http";
import { amount, byId, make, messageOf, pause, shortId, showRows } from "./page";

const PAGE_SIZE = 8;
const RETRY_MS = 500;
/** The subscription starts this far back, which is deeper than a fork. The next page tells of older corrections. */
const WATCHED_BLOCKS = 48;
/** One of the simulated chain's wallets. */
const WALLET = "0x49a3006a5f942d3d723bd3d4eb9bbbaa2acf93de3ac2c2bc30243a3a15ce2a47";

/** The form, and the one list that is shown. */
export class Activity {
  readonly #client: Promise<Client>;
  readonly #input = byId("address") as HTMLInputElement;
  #address = WALLET;
  /** A new list ends all requests of the one before, whose answers would else land in it. */
  #shown = new AbortController();

  constructor(client: Promise<Client>) {
    this.#client = client;
    this.#input.value = WALLET;
    byId("address-form").onsubmit = (event) => {
      event.preventDefault();
      this.#address = this.#input.value.trim();
      this.showAgain();
    };
  }

  showAgain(): void {
    const [address, signal] = [this.#address, this.#clear()];
    void this.#client.then((client) => new List(client, address, signal).follow());
  }

  async showPayerOf(id: string): Promise<void> {
    const [client, signal] = [await this.#client, this.#clear()];
    const parts = await patiently(signal, () => client.transaction(id, { signal }));
    if (parts === undefined) return;
    const payer = parts?.inputs.find(({ kind }) => kind !== "contract")?.owner;
    if (payer) {
      this.#address = this.#input.value = payer;
      this.showAgain();
    } else {
      say("That transaction is not published, or a reorg has taken it back.");
    }
  }

  #clear(): AbortSignal {
    this.#shown.abort();
    byId("activity").replaceChildren();
    byId("older").hidden = true;
    say("Loading…");
    return (this.#shown = new AbortController()).signal;
  }
}

/** One address's list. */
class List {
  readonly #client: Client;
  readonly #address: string;
  readonly #signal: AbortSignal;
  #items: Item[] = [];
  #next: string | null = null;
  /** The highest height that the list covers. */
  #top = 0;
  /** Reads take turns, so that a page is never added to a list that is being replaced. */
  #turn: Promise<unknown> = Promise.resolve();
  #isStale = true;

  constructor(client: Client, address: string, signal: AbortSignal) {
    [this.#client, this.#address, this.#signal] = [client, address, signal];
  }

  async follow(): Promise<void> {
    const [client, signal, owner] = [this.#client, this.#signal, { owner: this.#address }];
    await patiently(signal, async () => {
      const tip = await client.tip("outputs", { signal });
      const options = { from: Math.max(tip - WATCHED_BLOCKS, 0), skipExpired: true, signal, onWarning: () => undefined };
      const filter = { inputs: owner, outputs: owner };
      this.#isStale = true;
      for await (const event of await client.subscribe(["inputs", "outputs"], { ...options, filter, withTransactions: true })) {
        if (event.event === "correction" && event.from <= this.#top) {
          this.#isStale = true;
          say("Mending…");
        } else if (event.event === "progress" && this.#isStale && event.height >= Math.max(tip, this.#top)) {
          [this.#top, this.#isStale] = [event.height, false];
          await this.#inTurn(() => this.#readAgain());
        }
      }
    });
  }

  #inTurn(read: () => Promise<void>): Promise<unknown> {
    return (this.#turn = this.#turn.then(() => patiently(this.#signal, read)));
  }

  #page(page: string | null) {
    return this.#client.activity(this.#address, { to: this.#top, limit: PAGE_SIZE, page, signal: this.#signal });
  }

  /** Reads from the top, down to where the list ended. */
  async #readAgain(): Promise<void> {
    const oldest = this.#items.at(-1)?.transaction;
    const hasReached = ({ transaction: { height, tx_index: place } }: Item) =>
      !oldest || height < oldest.height || (height === oldest.height && place <= oldest.tx_index);
    let { items, next } = await this.#page(null);
    while (next && !items.some(hasReached)) {
      const page = await this.#page(next);
      if (page.corrected.length > 0) return this.#readAgain();
      [items, next] = [[...items, ...page.items], page.next];
    }
    this.#show(items, next);
  }

  async #readOlder(): Promise<void> {
    if (!this.#next) return;
    const { items, next, corrected } = await this.#page(this.#next);
    if (corrected.length === 0) {
      this.#show([...this.#items, ...items], next);
    } else {
      await this.#readAgain();
      await this.#readOlder();
    }
  }

  #show(items: Item[], next: string | null): void {
    this.#signal.throwIfAborted();
    [this.#items, this.#next] = [items, next];
    showRows(byId("activity"), new Map(items.map((item) => [JSON.stringify(item), () => entry(item)])));
    say(this.#isStale ? "Mending…" : items.length === 0 && !next ? "No transactions." : "");
    byId("older").hidden = !next;
    byId("older").onclick = () => void this.#inTurn(() => this.#readOlder());
  }
}

function say(text: string): void {
  byId("activity-note").textContent = text;
}

/** Tries again while a failure may pass, such as during a correction. It has no result after any other, or an abort. */
async function patiently<Answer>(signal: AbortSignal, ask: () => Promise<Answer>): Promise<Answer | undefined> {
  for (;;) {
    try {
      signal.throwIfAborted();
      return await ask();
    } catch (error) {
      if (signal.aborted) return undefined;
      const code = error instanceof FuelcastError ? error.code : "invalid";
      say(["republishing", "not_reached"].includes(code) ? "Mending…" : messageOf(error));
      if (code === "invalid") return undefined;
      await pause(RETRY_MS);
    }
  }
}

function entry({ transaction: { tx_id: id, height, kind, status }, changes }: Item): HTMLElement {
  const change = ({ asset_id: asset, amount: by }: Item["changes"][0]) =>
    make("div", BigInt(by) > 0n ? "gain" : "", `${BigInt(by) > 0n ? "+" : ""}${amount(by)} `, make("small", "id", shortId(asset)));
  const what = make("div", "", make("span", "id", shortId(id)), make("small", "", `${status === "failure" ? "failed " : ""}${kind}, block ${height}`));
  return Object.assign(make("li", "", what, make("div", "changes", ...changes.map(change))), { title: id });
}
