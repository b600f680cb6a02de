import assert from "node:assert/strict";
import { test } from "node:test";
import { newPage, screenshot } from "./support/browser.ts";
import { dev } from "./support/deployment.ts";
import { only } from "./support/events.ts";
import { LIMIT, start, until } from "./support/processes.ts";

async function open(t, websocket) {
  const server = start(t, process.execPath, ["--import", "tsx", "web/serve.ts"], { PORT: "0" });
  const { page, errors } = await newPage(t);
  await page.goto(`${await server.prints(/Open (\S+)\n/)}?nats=${websocket}`);
  return { page, errors };
}

test("the page drops and replaces corrected blocks", LIMIT, async (t) => {
  const blocks = await dev(t, "blocks", ["--block-ms", "400", "--reorg-every", "5"]);
  const { page, errors } = await open(t, blocks.websocket);

  // A block that is three below the newest is beyond this chain's forks.
  const [dropped, replacement] = await until("a replaced block that is final", async () => {
    const rows = await page.locator("#blocks tr").evaluateAll((all) =>
      all.map((row) => ({
        height: Number(row.cells[0].textContent),
        id: row.title,
        note: row.cells[4].textContent,
        isStruck: getComputedStyle(row.cells[1]).textDecorationLine === "line-through",
      })),
    );
    const at = rows.findIndex(({ note, height }) => note === "replacement" && height < rows[0].height - 2);
    return at >= 0 && rows[at + 1] && [rows[at + 1], rows[at]];
  });
  const [{ value }] = only("record", await blocks.tail("--from", dropped.height, "--to", dropped.height));
  assert.deepEqual(replacement, { height: value.height, id: value.block_id, note: "replacement", isStruck: false });
  assert.deepEqual([dropped.note, dropped.isStruck], ["dropped", true]);
  assert.notEqual(dropped.id, value.block_id);
  assert.match(await page.locator("#status").textContent(), /^Live at block \d+/);
  await screenshot(page, "web");
  assert.deepEqual(errors, []);
});

test("the page shows a reason as text, and says when NATS has gone", LIMIT, async (t) => {
  const blocks = await dev(t, "blocks", ["--block-ms", "400"]);
  const { page, errors } = await open(t, blocks.websocket);
  const height = await page.locator("#blocks td").first().textContent();
  const reason = "<img src=x onerror=document.title=1>";
  await blocks.republish({ START_BLOCK: height, END_BLOCK: height, REASON: reason });
  assert.equal(await page.locator("#corrections p").first().textContent(), `republish: ${reason}`);
  assert.equal(await page.locator("img").count(), 0);
  assert.equal(await page.title(), "fuelcast: live blocks");

  await blocks.stop();
  await page.locator("#status[data-state=error]", { hasText: `Cannot reach NATS at ${blocks.websocket}` }).waitFor();
  assert.deepEqual(errors, []);
});

test("the page says so when nothing is published", LIMIT, async (t) => {
  const { page } = await open(t, (await dev(t, "logs")).websocket);
  assert.match(
    await page.locator("#status[data-state=error]").textContent(),
    /nothing is published in fuel_blocks_0_1/,
  );
});
