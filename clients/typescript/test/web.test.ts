// The DApp in examples/typescript, as Vite has built it.

import assert from "node:assert/strict";
import { test } from "node:test";
import { newPage, preview, screenshot } from "./support/browser.ts";
import { EXCHANGE, TIP, dev } from "./support/deployment.ts";
import { only } from "./support/events.ts";
import { LIMIT, until } from "./support/processes.ts";

const STREAMS = "logs,blocks,transactions,inputs,outputs,receipts";

async function open(t, query) {
  const { page, errors } = await newPage(t);
  await page.goto(`${await preview(t, "../../examples/typescript")}?${query}`);
  return { page, errors };
}

async function swapsOf(logs, from, to) {
  const args = ["--from", from, "--to", to, "--abi", EXCHANGE.abiFile, "--contract", EXCHANGE.id, "--event", "SwapEvent"];
  return only("record", await logs.tail(...args));
}

const volumeOf = (swaps) => String(swaps.reduce((sum, { decoded }) => sum + BigInt(decoded.value.sold.amount), 0n));

test("the chart mends when a wrong swap is corrected, and shows the reason as text", LIMIT, async (t) => {
  const logs = await dev(t, STREAMS);
  const { key, value } = (await swapsOf(logs, 180, TIP))[0];
  const right = volumeOf(await swapsOf(logs, value.height, value.height));
  const amountAt = 2 + 2 * (8 + 32 + 32);
  await logs.put(key, { ...value, data: value.data.slice(0, amountAt) + "0000000000300000" + value.data.slice(amountAt + 16) });
  const wrong = volumeOf(await swapsOf(logs, value.height, value.height));

  const { page, errors } = await open(t, `api=${logs.api}`);
  const bar = page.locator(`#chart [data-height="${value.height}"]`);
  await until("the wrong volume", async () => (await bar.getAttribute("data-volume")) === wrong);
  await page.locator("#activity li").first().waitFor();
  await screenshot(page, "dapp-wrong");
  const reason = "<img src=x onerror=document.title=1>";
  await logs.republish({ START_BLOCK: value.height, END_BLOCK: value.height, STRATEGY: "put", REASON: reason });
  await until("the right volume", async () => (await bar.getAttribute("data-volume")) === right);
  assert.match(await bar.getAttribute("class"), /mended/);
  assert.equal(await page.locator("#corrections p").first().textContent(), `republish: ${reason}`);
  assert.equal(await page.locator("img").count(), 0);
  await screenshot(page, "dapp-mended");

  await logs.stop();
  await page.locator("#status[data-state=error]", { hasText: "does not answer" }).waitFor();
  assert.deepEqual(errors, []);
});

test("over NATS and on a phone, it shows live swaps through reorgs, and pages through an address", LIMIT, async (t) => {
  const logs = await dev(t, STREAMS, ["--block-ms", "400", "--reorg-every", "5"]);
  const { page, errors } = await open(t, `nats=${logs.websocket}`);
  await page.setViewportSize({ width: 360, height: 740 });
  await page.locator("#corrections li", { hasText: "reorg" }).first().waitFor();
  // A block that is six below the newest is beyond this chain's forks.
  const bars = () => page.locator("#chart [data-height]").evaluateAll((all) => all.map(({ dataset }) => ({ ...dataset })));
  const settled = (await bars()).slice(-14, -6);
  for (const { height, volume } of settled) assert.equal(volume, volumeOf(await swapsOf(logs, height, height)));

  const ids = () => page.locator("#activity li").evaluateAll((all) => all.map(({ title }) => title));
  await until("a page", async () => (await ids()).length === 8);
  await page.getByRole("button", { name: "Older" }).click();
  await until("two pages", async () => new Set(await ids()).size === 16);
  assert(await page.evaluate("document.documentElement.scrollWidth <= innerWidth"));
  await screenshot(page, "dapp-phone");

  await page.getByLabel("Address").fill("0x12");
  await page.getByRole("button", { name: "Show" }).click();
  await page.locator("#activity-note", { hasText: "64 hex digits" }).waitFor();
  // A reorg may take the swap back.
  await until("the payer's activity", async () => {
    const isChosen = (await page.getByLabel("Address").inputValue()) !== "0x12";
    if (!isChosen) await page.locator("#swaps button").last().dispatchEvent("click");
    return (await ids()).length > 0;
  });
  assert.deepEqual(errors, []);
});

test("the page says so when nothing is published", LIMIT, async (t) => {
  const { page } = await open(t, `api=${(await dev(t, "blocks")).api}`);
  assert.match(await page.locator("#status[data-state=error]").textContent(), /nothing is published in fuel_logs_0_1/);
});
