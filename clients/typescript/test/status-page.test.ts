import assert from "node:assert/strict";
import { test } from "node:test";
import { newPage, screenshot } from "./support/browser.ts";
import { dev } from "./support/deployment.ts";
import { LIMIT, until } from "./support/processes.ts";

const STREAMS = ["blocks", "transactions", "inputs", "outputs", "receipts", "logs", "utxos", "identifiers"];

test("the daemon's status page lists its streams, shows a reason as text, and fits a phone", LIMIT, async (t) => {
  const blocks = await dev(t, "blocks", undefined, { STREAMS: STREAMS.join(",") });
  const reason = `<script>document.title='x'</script><img src=x onerror="document.title='y'"> &amp;`;
  await blocks.republish({ START_BLOCK: 150, REASON: reason });
  const { page, errors } = await newPage(t);

  // The page reloads itself, so each look is one evaluation of a page that was just loaded.
  const look = async () => {
    try {
      await page.goto(blocks.statusPage);
      return await page.evaluate(() => ({
        title: document.title,
        states: [...document.querySelectorAll("#streams .state")].map((state) => [
          state.closest("tr").cells[0].textContent,
          state.textContent,
        ]),
        entries: [...document.querySelectorAll("#changelog tbody tr")].map((row) => row.cells[3].textContent),
        reasons: [...document.querySelectorAll("#changelog .reason")].map((cell) => cell.textContent),
        injected: document.querySelectorAll("script, img, .reason *").length,
        overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
      }));
    } catch (error) {
      if (/navigation|ERR_ABORTED/.test(error.message)) return null;
      throw error;
    }
  };
  const isSettled = ({ states, entries }) =>
    states.every(([, state]) => state === "live") && entries[0]?.startsWith("finished");

  for (const [name, width] of Object.entries({ status: 1100, "status-phone": 390 })) {
    await page.setViewportSize({ width, height: 700 });
    const shown = await until("live streams and a finished job", async () => {
      const now = await look();
      return now && isSettled(now) && now;
    });
    await screenshot(page, name);
    assert.deepEqual(
      shown.states,
      STREAMS.map((stream) => [stream, "live"]),
    );
    assert.deepEqual(shown.reasons, [reason]);
    assert.deepEqual([shown.injected, shown.title], [0, "fuelcast 0.1"]);
    assert.equal(shown.overflow, 0, `the page scrolls sideways at ${width} px`);
  }
  assert.deepEqual(errors, []);
});
