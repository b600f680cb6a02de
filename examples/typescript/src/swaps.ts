// The newest blocks' swaps: their chart, their table, and the corrections that have changed them.

import type { Correction } from "fuelcast/http";
import { amount, byId, make, shortId, showRows } from "./page";

export const BLOCKS = 48;
const ROWS = 8;
const CORRECTIONS = 3;

interface Coins {
  asset: string;
  amount: string;
}

export interface SwapEvent {
  trader: { Address: string } | { ContractId: string };
  sold: Coins;
  bought: Coins;
}

type Swap = SwapEvent & { key: string; transaction: string };

const volumeOf = (swaps: Swap[] = []) => swaps.reduce((sum, { sold }) => sum + BigInt(sold.amount), 0n);

export class Swaps {
  readonly #byHeight = new Map<number, Swap[]>();
  /** What a corrected height's volume was. */
  readonly #before = new Map<number, bigint>();
  /** Each bar stays in the page, so that it is seen to move. */
  readonly #bars = new Map<number, HTMLElement>();
  readonly #onChoice: (transaction: string) => void;
  #last = 0;

  constructor(onChoice: (transaction: string) => void) {
    this.#onChoice = onChoice;
    byId("chart").replaceChildren();
  }

  /** The highest block that it has shown. */
  get last(): number {
    return this.#last;
  }

  add(height: number, swaps: Swap[]): void {
    this.#byHeight.set(height, [...(this.#byHeight.get(height) ?? []), ...swaps]);
  }

  drop({ from, to, reason }: Correction): void {
    for (const height of new Set([...this.#bars.keys(), ...this.#byHeight.keys()])) {
      if (height < from || height > to) continue;
      this.#before.set(height, volumeOf(this.#byHeight.get(height)));
      this.#byHeight.delete(height);
    }
    const list = byId("corrections");
    list.prepend(make("li", "", make("b", "", from === to ? `Block ${from}` : `Blocks ${from} to ${to}`), make("p", "", reason)));
    list.children[CORRECTIONS]?.remove();
  }

  draw(complete: number | null): void {
    this.#last = Math.max(this.#last, complete ?? 0);
    const first = Math.max(this.#last - BLOCKS + 1, 0);
    for (const [height, bar] of this.#bars) if (height < first) bar.remove();
    for (const all of [this.#byHeight, this.#before, this.#bars]) {
      for (const height of all.keys()) if (height < first) all.delete(height);
    }
    this.#drawChart(first);
    const swaps = [...this.#byHeight].sort(([one], [other]) => one - other).flatMap(([height, all]) => all.map((swap) => ({ height, swap })));
    const total = amount(volumeOf(swaps.map(({ swap }) => swap)));
    byId("total").replaceChildren(make("b", "", total), ` sold in ${swaps.length} swaps`);
    this.#drawTable(swaps.reverse());
  }

  #drawTable(newestFirst: { height: number; swap: Swap }[]): void {
    const table = byId("swaps");
    // Under a pressed button, rows must not move. The next block brings them up to date.
    if (table.matches(":active")) return;
    const focused = table.querySelector<HTMLElement>("tr:focus-within")?.dataset.key;
    const rows = newestFirst.map(({ height, swap }) => {
      const key = [swap.key, swap.sold.amount, swap.bought.amount, this.#before.has(height)].join();
      return [key, () => this.#row(height, swap)] as const;
    });
    showRows(table, new Map(rows.filter(([key], place) => place < ROWS || key === focused)));
  }

  #drawChart(first: number): void {
    const highest = Math.max(1, ...[...this.#byHeight.values()].map(volumeOf).concat([...this.#before.values()]).map(Number));
    for (let height = first; height <= this.#last; height++) {
      const bar = this.#bars.get(height) ?? byId("chart").appendChild(make("div", ""));
      const [volume, before] = [volumeOf(this.#byHeight.get(height)), this.#before.get(height)];
      this.#bars.set(height, bar);
      Object.assign(bar.dataset, { height, volume });
      bar.className = before === undefined ? "" : "mended";
      bar.title = `Block ${height}: ${amount(volume)}${before === undefined ? "" : `, and before ${amount(before)}`}`;
      bar.style.setProperty("--now", `${(100 * Number(volume)) / highest}%`);
      bar.style.setProperty("--before", `${(100 * Number(before ?? 0)) / highest}%`);
    }
    byId("first-height").textContent = String(first);
    byId("last-height").textContent = String(this.#last);
  }

  #row(height: number, { trader, sold, bought, transaction }: Swap): HTMLElement {
    const payer = make("button", "link", "payer");
    payer.onclick = this.#onChoice.bind(null, transaction);
    const id = "Address" in trader ? trader.Address : trader.ContractId;
    const cells = [make("td", "", String(height)), make("td", "id", shortId(id)), make("td", "", amount(sold.amount)), make("td", "", amount(bought.amount))];
    return make("tr", this.#before.has(height) ? "mended" : "", ...cells, make("td", "", payer));
  }
}
