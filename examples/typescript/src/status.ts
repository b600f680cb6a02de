// The line that says whether the page is up to date.

import { byId } from "./page";

/** Fuel makes a block a second. A subscription waits in silence while none comes, so the page keeps the time. */
const QUIET_MS = 10_000;

let quiet: ReturnType<typeof setTimeout> | undefined;

export function showStatus(state: "live" | "waiting" | "error", text: string): void {
  clearTimeout(quiet);
  byId("status").dataset.state = state;
  byId("status").textContent = text;
}

export function showComplete(height: number): void {
  const since = new Date().toLocaleTimeString("en");
  showStatus("live", `Complete to block ${height}`);
  quiet = setTimeout(showStatus, QUIET_MS, "waiting", `No block since ${height}, at ${since}. The node or the publisher may be down`);
}
