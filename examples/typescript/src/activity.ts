// An address's transactions, a page at a time.

import { FuelcastError } from "fuelcast/http";
import type { Activity as Item, Client } from "fuelcast/http";
import { amount, byId, make, messageOf, shortId } from "./page";

const PAGE_SIZE = 8;
const RETRY_MS = 300;
/** One of the simulated chain's wallets. */
const WALLET = "0x49a3006a5f942d3d723bd3d4eb9bbbaa2acf93de3ac2c2bc30243a3a15ce2a47";

export class Activity {
  readonly #client: Client;
  readonly #input = byId("address") as HTMLInputElement;
  /** A newer request ends the one before, whose answer would else land in the wrong list. */
  #request = new AbortController();

  constructor(client: Client) {
    this.#client = client;
    this.#input.value = WALLET;
    byId("address-form").onsubmit = (event) => {
      event.preventDefault();
      this.showAgain();
    };
  }

  showAgain(): void {
    void this.#show(this.#input.value, null);
  }

  async showPayerOf(id: string): Promise<void> {
    try {
      const parts = await afterCorrections(() => this.#client.transaction(id));
      const payer = parts?.inputs.find(({ kind }) => kind !== "contract")?.owner;
      if (!payer) throw new Error("That transaction is not published, or a reorg has taken it back.");
      this.#input.value = payer;
      this.showAgain();
    } catch (error) {
      byId("activity-note").textContent = messageOf(error);
    }
  }

  async #show(address: string, page: string | null): Promise<void> {
    this.#request.abort();
    const { signal } = (this.#request = new AbortController());
    const [list, note, older] = [byId("activity"), byId("activity-note"), byId("older")];
    if (!page) list.replaceChildren();
    try {
      const ask = () => this.#client.activity(address, { limit: PAGE_SIZE, page, signal });
      const { items, next, corrected } = await afterCorrections(ask);
      list.append(...items.map(entry));
      const changed = corrected.length > 0 ? "Some of these have been corrected since. Show them again." : "";
      note.textContent = list.children.length === 0 && !next ? "No transactions." : changed;
      older.hidden = !next;
      older.onclick = () => void this.#show(address, next);
    } catch (error) {
      if (!signal.aborted) [note.textContent, older.hidden] = [messageOf(error), !page];
    }
  }
}

/** A request fails while its heights are being corrected, which for a reorg takes a moment. */
async function afterCorrections<Answer>(ask: () => Promise<Answer>): Promise<Answer> {
  for (;;) {
    try {
      return await ask();
    } catch (error) {
      if (!(error instanceof FuelcastError && ["republishing", "not_reached"].includes(error.code))) throw error;
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

function entry({ transaction: { tx_id: id, height, kind, status }, changes }: Item): HTMLElement {
  const change = ({ asset_id: asset, amount: by }: Item["changes"][0]) =>
    make("div", BigInt(by) > 0n ? "gain" : "", `${BigInt(by) > 0n ? "+" : ""}${amount(by)} `, make("small", "id", shortId(asset)));
  const what = make("div", "", make("span", "id", shortId(id)), make("small", "", `${status === "failure" ? "failed " : ""}${kind}, block ${height}`));
  return Object.assign(make("li", "", what, make("div", "changes", ...changes.map(change))), { title: id });
}
