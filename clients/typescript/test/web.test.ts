// The DApp in examples/typescript, as Vite has built it.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { test } from "node:test";
import { createServer } from "node:tls";
import { overHttp } from "../src/http.ts";
import { newPage, preview, screenshot } from "./support/browser.ts";
import { EXCHANGE, STILL, TIP, dev } from "./support/deployment.ts";
import { only } from "./support/events.ts";
import { gateway } from "./support/node.ts";
import { LIMIT, freePort, listen, scratch, start, until } from "./support/processes.ts";

const STREAMS = "logs,blocks,transactions,inputs,outputs,receipts";

async function open(t, query, options = {}) {
  const { page, errors } = await newPage(t, options);
  await page.goto(`${await preview(t, "../../examples/typescript")}?${query}`);
  return { page, errors };
}

async function swapsOf(logs, from, to) {
  const args = ["--from", from, "--to", to, "--abi", EXCHANGE.abiFile, "--contract", EXCHANGE.id, "--event", "SwapEvent"];
  return only("record", await logs.tail(...args));
}

/** Puts TLS before a WebSocket, and returns its new URL. */
async function withTls(t, websocket) {
  const pem = join(scratch(t), "server.pem");
  const args = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=127.0.0.1".split(" ");
  assert.equal((await start(t, "openssl", [...args, "-keyout", `${pem}.key`, "-out", pem]).ended).code, 0);
  const server = createServer({ key: readFileSync(`${pem}.key`), cert: readFileSync(pem) }, (client) =>
    pipeline(client, connect(Number(new URL(websocket).port), "127.0.0.1"), client, () => undefined),
  );
  return `wss://127.0.0.1:${await listen(t, server)}`;
}

const listed = (page) => page.locator("#activity li").evaluateAll((all) => all.map(({ title }) => title));
const completeHeight = async (page) => Number(/^Complete to block (\d+)$/.exec(await page.locator("#status").textContent())?.[1]);

async function activityOf(client, address, to = null) {
  const { items, next } = await client.activity(address, { to, limit: 1000 });
  assert.equal(next, null);
  return items.map(({ transaction }) => transaction);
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

test("over wss:// and on a phone, the README's command shows a correction, and it pages through an address", LIMIT, async (t) => {
  const [, args] = /```sh\nfuelcast dev (.*)\n```/.exec(readFileSync("../../examples/typescript/README.md", "utf8"));
  const logs = await dev(t, STREAMS, ["--block-ms", "400", ...args.split(" ")]);
  const { page, errors } = await open(t, `nats=${await withTls(t, logs.websocket)}`, { ignoreHTTPSErrors: true });
  await page.setViewportSize({ width: 360, height: 740 });
  await page.locator("#corrections li", { hasText: "reorg" }).first().waitFor();
  // A block that is six below the newest is beyond this chain's forks.
  const bars = () => page.locator("#chart [data-height]").evaluateAll((all) => all.map(({ dataset }) => ({ ...dataset })));
  const settled = (await bars()).slice(-14, -6);
  for (const { height, volume } of settled) assert.equal(volume, volumeOf(await swapsOf(logs, height, height)));

  const ids = () => listed(page);
  await until("a page", async () => (await ids()).length >= 8);
  await page.getByRole("button", { name: "Older" }).click();
  await until("two pages", async () => new Set(await ids()).size >= 16);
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

test("after `dev` has begun a shorter chain, it shows that chain's swaps, over NATS and HTTP", LIMIT, async (t) => {
  const [websocket, env] = [["--websocket-port", await freePort()], { SERVE_ADDR: `127.0.0.1:${await freePort()}` }];
  const first = await dev(t, STREAMS, [...websocket, "--block-ms", "100"], env);
  const { page: byNats, errors } = await open(t, `nats=${first.websocket}`);
  const [byHttp, late] = [await byNats.context().newPage(), await byNats.context().newPage()];
  await byHttp.goto(new URL(`?api=${first.api}`, byNats.url()).href);
  await first.reaches("block 270", (now) => now.block_number > 270);
  // Its subscription starts above the next chain's tip.
  await late.goto(byNats.url());
  const pages = [byNats, byHttp, late];
  for (const page of pages) await until("block 270", async () => (await completeHeight(page)) > 270);
  const reader = overHttp(first.api);
  const cursor = (await reader.subscribe("blocks", { from: 150, to: 260 }).then(async (events) => {
    for await (const event of events) assert(event.event !== "correction");
    return events.cursor();
  }));

  // The page on HTTP misses the new chain's first seconds.
  await byHttp.route("**/v0.1/**", (route) => route.abort());
  await first.stop();
  const second = await dev(t, STREAMS, [...websocket, ...STILL, "--seed", "2"], env);
  await byHttp.unrouteAll();
  const swaps = await swapsOf(second, TIP - 47, TIP);
  const total = `${BigInt(volumeOf(swaps)).toLocaleString("en")} sold in ${swaps.length} swaps`;
  const activity = (await activityOf(reader, await late.getByLabel("Address").inputValue())).slice(0, 8).map(({ tx_id: id }) => id);
  for (const page of pages) {
    await page.locator("#total", { hasText: total }).waitFor();
    assert.equal(await page.locator("#last-height").textContent(), String(TIP));
    await until("the new chain's activity", async () => String(await listed(page)) === String(activity));
  }

  // The client's part: a cursor above the tip is corrected, and goes on with the new chain.
  const events = [];
  for await (const event of await reader.subscribe("blocks", { from: cursor, to: TIP })) events.push(event);
  assert.deepEqual([events[0].event, events[0].from, events[0].to], ["correction", 150, 260]);
  assert.deepEqual(only("record", events), only("record", await second.tailOf("blocks", "--from", 150, "--to", TIP)));
  assert.deepEqual(errors, []);
});

test("a list of activity mends after a fork, and rows keep focus and clicks while blocks come", LIMIT, async (t) => {
  const logs = await dev(t, STREAMS, ["--block-ms", "700", "--reorg-every", "10"]);
  const [{ page, errors }, client] = [await open(t, `api=${logs.api}`), overHttp(logs.api)];
  await until("the first swaps", () => completeHeight(page));

  // An address of the last block before a fork, which is shown in time to have that block's transaction.
  const { address, doomed } = await until("a list with a doomed transaction", async () => {
    const height = await completeHeight(page);
    if (height % 10 !== 8) return null;
    const inputs = await client.page("inputs", { from: height, to: height, filter: { kind: "coin" } }).catch(() => null);
    if (!inputs?.records.length) return null;
    const { owner, tx_id: id } = inputs.records.at(-1).value;
    await page.getByLabel("Address").fill(owner);
    await page.getByRole("button", { name: "Show" }).click();
    await page.locator("#activity li").first().waitFor();
    return (await listed(page)).includes(id) && { address: owner, doomed: id };
  });
  const pressOlder = (older) => older.hidden || void older.click();
  await until("the end of the list", () => page.locator("#older").evaluate(pressOlder));
  await until("a list that is the chain's", async () => {
    const [ids, right] = [await listed(page), await activityOf(client, address).catch(() => [])];
    const newest = right.find(({ tx_id: id }) => id === ids[0])?.height;
    const wanted = right.filter(({ height }) => height <= newest).map(({ tx_id: id }) => id);
    return !ids.includes(doomed) && String(ids) === String(wanted);
  });

  // The forks take back the blocks whose heights end in 8 and 9.
  const button = await page.waitForFunction(() => {
    const rows = [...document.querySelectorAll<HTMLTableRowElement>("#swaps tr")];
    const lasting = rows.find(({ cells }) => Number(cells[0].textContent) % 10 < 8)?.querySelector("button");
    lasting?.focus();
    return lasting;
  });
  const height = await until("a height", () => completeHeight(page));
  await until("eight more blocks", async () => (await completeHeight(page)) >= height + 8);
  assert(await button.evaluate((it) => it === document.activeElement));

  await page.evaluate(`document.getElementById("swaps").onclick = ({ target }) => (window.clicked = target.textContent)`);
  const { x, y, width } = await until("a button", () => page.locator("#swaps button").first().boundingBox());
  await page.mouse.move(x + width / 2, y + 8);
  await page.mouse.down();
  const pressedAt = await until("a height", () => completeHeight(page));
  await until("blocks during a click", async () => (await completeHeight(page)) >= pressedAt + 3);
  await page.mouse.up();
  assert.equal(await page.evaluate("window.clicked"), "payer");
  assert.deepEqual(errors, []);
});

test("while answers are slow, no row of one address shows under another", LIMIT, async (t) => {
  const logs = await dev(t, STREAMS);
  const [{ page, errors }, client] = [await open(t, `api=${logs.api}`), overHttp(logs.api)];
  await until("a page", async () => (await listed(page)).length === 8);
  const first = await page.getByLabel("Address").inputValue();
  const { records } = await client.page("inputs", { order: "desc", filter: { kind: "coin" } });
  const second = records.find(({ value }) => value.owner !== first).value.owner;

  let release: (value?: unknown) => void;
  const released = new Promise((resolve) => (release = resolve));
  await page.route("**/activity?*", (route) => released.then(() => route.continue()).catch(() => undefined));
  await page.getByRole("button", { name: "Older" }).click();
  await page.getByLabel("Address").fill(second);
  await page.getByRole("button", { name: "Show" }).click();
  assert.deepEqual([await listed(page), await page.locator("#older").isVisible()], [[], false]);
  await page.locator("#older").dispatchEvent("click");
  release();
  await until("a page", async () => (await listed(page)).length > 0);
  assert.deepEqual(await listed(page), (await activityOf(client, second)).slice(0, 8).map(({ tx_id: id }) => id));
  assert.deepEqual(errors, []);
});

test("it says when NATS is down and when blocks have stopped, and comes back by itself", LIMIT, async (t) => {
  const port = await freePort();
  const { page, errors } = await open(t, `nats=ws://127.0.0.1:${port}`);
  const url = page.url();
  await page.locator("#status[data-state=error]", { hasText: "NATS does not answer" }).waitFor();
  await page.getByRole("button", { name: "Show" }).click();

  const node = await gateway(t, (await dev(t, "blocks", ["--block-ms", "500"])).node);
  await dev(t, STREAMS, ["--websocket-port", port], { FUEL_NODE_URL: node.url });
  await page.locator("#status[data-state=live]").waitFor();
  await page.locator("#activity li").first().waitFor();
  assert.equal(page.url(), url);

  node.isDown = true;
  await page.locator("#status[data-state=waiting]", { hasText: "No block since" }).waitFor();
  await screenshot(page, "dapp-stopped");
  node.isDown = false;
  await page.locator("#status[data-state=live]").waitFor();
  assert.deepEqual(errors, []);
});
