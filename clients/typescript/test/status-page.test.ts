// The daemon's status page.

import assert from "node:assert/strict";
import { mkdirSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { newPage, screenshot } from "./support/browser.ts";
import { STILL, TIP, archived, dev } from "./support/deployment.ts";
import { gateway } from "./support/node.ts";
import { LIMIT, scratch, until } from "./support/processes.ts";

const STREAMS = ["blocks", "transactions", "inputs", "outputs", "receipts", "logs", "utxos", "identifiers"];
const PHONE = { width: 390, height: 700 };

async function open(t, url, options = {}) {
  const { page, errors } = await newPage(t, options);
  page.on("console", (message) => /Content Security Policy/.test(message.text()) && errors.push(new Error(message.text())));
  await page.goto(url);
  return { page, errors };
}

/** The elements whose content is wider than they are, or than the screen. */
const cutOff = (page) =>
  page.evaluate(() =>
    [...document.querySelectorAll("body *")]
      .filter((it) => it.getBoundingClientRect().right > innerWidth || (it.clientWidth > 0 && it.scrollWidth > it.clientWidth + 1))
      .map((it) => it.outerHTML.slice(0, 80)),
  );
const states = (page) => page.locator("#streams .state").allTextContents();
const allAre = (page, state) => until(`all to be ${state}`, async () => (await states(page)).every((it) => it === state));

test("it lists the streams and the archive, shows a reason as text, and fits a phone", LIMIT, async (t) => {
  const blocks = await dev(t, "blocks", undefined, { STREAMS: STREAMS.join(",") });
  const reason = `<script>document.title='x'</script><img src=x onerror="document.title='y'"> &amp;`;
  const { page, errors } = await open(t, blocks.statusPage);
  await blocks.republish({ START_BLOCK: 150, REASON: reason });
  await page.locator("#changelog .outcome", { hasText: "finished" }).waitFor();
  await allAre(page, "live");

  assert.deepEqual(await page.locator("#streams h3").allTextContents(), STREAMS);
  assert.equal(await page.locator("h1 small").textContent(), "API version 0.1, live");
  assert.equal(await page.getByText("archive: empty, until the window is full").count(), 1);
  assert.deepEqual(await page.locator("#changelog .reason").allTextContents(), [reason]);
  assert.deepEqual([await page.locator("body :is(script, img, .reason *)").count(), await page.title()], [0, "fuelcast 0.1"]);
  await screenshot(page, "status-dev");
  await page.setViewportSize(PHONE);
  assert.deepEqual([await cutOff(page), errors], [[], []]);
});

test("it draws a job over both tiers as heights, and tells of a node that is down once", LIMIT, async (t) => {
  const node = await gateway(t, (await dev(t, "blocks")).node);
  const env = { FUEL_NODE_URL: node.url, START_BLOCK: "0", RETENTION_BLOCKS: "40" };
  const logs = await dev(t, "logs,blocks,outputs", STILL, env);
  const { first_block: first } = await logs.state();
  const { page, errors } = await open(t, logs.statusPage);
  const stream = page.locator(".stream", { has: page.getByRole("heading", { name: "logs" }) });
  await stream.getByRole("img", { name: `0 to ${first - 1}: archive; ${first} to ${TIP}: window` }).waitFor();

  node.withholds = (from) => from >= 50 && from < 100;
  writeFileSync(logs.envFile, "LOGS_REPUBLISH_COUNT=1\nLOGS_REPUBLISH_STRATEGY=put\n");
  const line = `0 to 48: archive; 49 to ${first - 1}: archive, left for a job; ${first} to ${TIP}: window`;
  await stream.getByRole("img", { name: line }).waitFor();
  const percent = Math.floor((100 * (TIP + 1 - first + 49)) / (TIP + 1));
  assert.equal(await stream.locator("progress").getAttribute("value"), String(percent));
  assert.equal((await stream.textContent()).match(/about \d+ \w+ left/g).length, 1);
  assert.equal(await page.locator("#changelog .outcome").textContent(), "goes on in the archive");
  const [done, left] = await stream.locator(".line .archive").evaluateAll((all) => all.map((it) => it.clientWidth));
  assert(Math.abs(done / (done + left) - 49 / first) < 0.02, `${done} and ${left} px`);
  await screenshot(page, "status-job");

  node.isDown = true;
  await allAre(page, "waiting");
  assert.equal(await page.locator("h1 small").textContent(), "API version 0.1, 1 problem");
  assert.equal((await page.locator("body").textContent()).match(/HTTP 503/g).length, 1);
  await page.setViewportSize(PHONE);
  await screenshot(page, "status-node-down");
  assert.deepEqual([await cutOff(page), errors], [[], []]);
});

test("a lost archive and a broken ENV_FILE stand out, and so does a process that has ended", LIMIT, async (t) => {
  const folder = join(scratch(t), "archive");
  mkdirSync(folder);
  const blocks = await archived(t, "blocks,logs", ["--block-ms", "200"], { ARCHIVE_URL: folder, AUDIT_BLOCKS_PER_MINUTE: "0" });
  const { page, errors } = await open(t, blocks.statusPage, { viewport: PHONE });
  await allAre(page, "live");

  writeFileSync(blocks.envFile, "not a setting");
  await page.locator("#problems .alarm", { hasText: "all streams: the publisher's ENV_FILE is broken" }).waitFor();
  await allAre(page, "live, with a problem");
  writeFileSync(blocks.envFile, "");
  await allAre(page, "live");

  renameSync(folder, `${folder}.gone`);
  await page.locator("#problems .alarm", { hasText: /all streams: .*fuel_STREAM_0_1/ }).waitFor();
  await allAre(page, "live, with a problem");
  assert.match(await page.locator("h1 small").textContent(), /^API version 0\.1, \d problems?$/);
  assert.deepEqual(await cutOff(page), []);
  await screenshot(page, "status-problem");

  await blocks.stop();
  await page.getByText("This process does not answer").waitFor();
  await screenshot(page, "status-ended");
  assert.deepEqual(errors, []);
});

test("reorgs do not push a republish off the page, and an update keeps a phone's scroll position", LIMIT, async (t) => {
  const blocks = await dev(t, "blocks", ["--block-ms", "40", "--reorg-every", "3"]);
  await blocks.republish({ START_BLOCK: 10, END_BLOCK: 20, STRATEGY: "put", REASON: "the operator's" });
  const { changelog } = await blocks.state();
  await blocks.reaches("many reorgs", (now) => now.changelog > changelog + 30);
  const { page, errors } = await open(t, blocks.statusPage, { viewport: { ...PHONE, height: 250 } });
  await page.locator("#changelog .reason", { hasText: "the operator's" }).waitFor();

  await page.evaluate("scrollTo(0, 1000); window.isSamePage = true");
  const reorgs = await page.locator("#reorgs").textContent();
  await until("newer reorgs", async () => (await page.locator("#reorgs").textContent()) !== reorgs);
  assert.deepEqual(await page.evaluate("[window.isSamePage, scrollY > 100]"), [true, true]);
  assert.equal(await page.locator("#reorgs .entry").count(), 3);
  assert.equal(await page.locator("#changelog .reason", { hasText: "the operator's" }).count(), 1);
  assert.deepEqual(errors, []);
});
