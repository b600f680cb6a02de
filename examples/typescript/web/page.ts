// Draws the page. All that comes from NATS is set as text, never as markup.

import type { Correction, RecordValue } from "../src/subscribe.ts";

const MAX_ROWS = 30;
const MAX_CORRECTIONS = 10;

const status = byId("status");
const blocks = byId("blocks") as HTMLTableSectionElement;
const corrections = byId("corrections");

function byId(id: string): HTMLElement {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

function element(tag: string, ...children: (string | Node)[]): HTMLElement {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function heightOf(row: HTMLElement): number {
  return Number(row.dataset.height);
}

function mark(row: HTMLElement, note: "dropped" | "replacement"): void {
  row.className = note;
  row.lastElementChild?.replaceChildren(note);
}

export function showStatus(state: "connecting" | "live" | "error", text: string): void {
  status.dataset.state = state;
  status.textContent = text;
}

export function showBlock({ height, block_id: id, time, transactions_count: count }: RecordValue): void {
  const clock = new Date(time * 1000).toLocaleTimeString("en-GB", { timeZone: "UTC" });
  const cells = [String(height), `${id.slice(0, 10)}…${id.slice(-4)}`, clock, String(count), ""];
  const row = element("tr", ...cells.map((text) => element("td", text)));
  row.dataset.height = String(height);
  row.title = id;

  const below = [...blocks.rows].find((other) => heightOf(other) <= height);
  if (below && heightOf(below) === height) mark(row, "replacement");
  blocks.insertBefore(row, below ?? null);
  blocks.rows[MAX_ROWS]?.remove();
}

export function showCorrection({ from, to, reason }: Correction): void {
  for (const row of blocks.rows) {
    if (from <= heightOf(row) && heightOf(row) <= to) mark(row, "dropped");
  }
  const heights = from === to ? `Block ${from}` : `Blocks ${from} to ${to}`;
  corrections.prepend(element("li", element("strong", heights), element("p", reason)));
  corrections.children[MAX_CORRECTIONS]?.remove();
}
