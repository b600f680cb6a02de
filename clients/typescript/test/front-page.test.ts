// The page at the service's own address.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { createServer, request } from "node:http";
import { delimiter, dirname, join } from "node:path";
import { test } from "node:test";
import { newPage, screenshot } from "./support/browser.ts";
import { TIP, archived, dev } from "./support/deployment.ts";
import { FUELCAST_BIN, LIMIT, listen, scratch, start, until } from "./support/processes.ts";

/** Returns how many there are. */
async function followLinks(page) {
  const links = await page.locator("a").evaluateAll((all) => all.map(({ href }) => href));
  for (const link of links) {
    const response = await fetch(link);
    assert.equal(response.status, 200, link);
    if (link.includes("/subscribe")) await response.body.cancel();
    else assert.doesNotMatch(await response.text(), /"(records|items)":\[\]/, link);
  }
  return links.length;
}

test("it says what is held, its links answer, and its commands get tables", LIMIT, async (t) => {
  const { api } = await archived(t, "blocks,transactions,inputs,outputs,receipts", undefined);
  const [{ page, errors }, origin] = [await newPage(t), new URL(api).origin];
  for (const url of [origin, api, `${api}/`]) {
    await page.goto(url);
    assert.equal(await followLinks(page), 11);
  }
  assert.match(await page.locator("#chain").textContent(), new RegExp(`the Fuel chain 7357, up to block ${TIP} of 2025`));
  assert.equal(await page.locator("h1 .state").textContent(), "live");
  assert.deepEqual(new Set(await page.locator(".facts").allTextContents()), new Set([`blocks 0 to ${TIP}`]));
  await screenshot(page, "front");

  const [folder, PATH] = [scratch(t), [dirname(FUELCAST_BIN), process.env.PATH].join(delimiter)];
  const run = (command) => start(t, "sh", ["-c", `cd '${folder}' && exec env ${command}`], { PATH });
  const [exporting, mirroring, tailing] = await page.locator("pre").allTextContents();
  const exported = await run(exporting).ended;
  assert(exported.code === 0 && existsSync(join(folder, "fuel-tables/outputs.parquet")), exported.stderr);
  const mirrored = await run(`${mirroring} --to latest`).ended;
  assert.match(mirrored.stdout + mirrored.stderr, new RegExp(`complete up to ${TIP}`));
  assert.match((await run(`${tailing} --from ${TIP} --to ${TIP}`).ended).stdout, new RegExp(String(TIP)));

  await page.setViewportSize({ width: 390, height: 700 });
  await screenshot(page, "front-phone");
  assert(await page.evaluate("document.documentElement.scrollWidth <= innerWidth"));
  assert.deepEqual(errors, []);
});

test("below a proxy's path, and with one stream, it offers only what answers there", LIMIT, async (t) => {
  const { origin } = new URL((await dev(t, "logs")).api);
  const proxy = createServer((asked, answer) => {
    if (!asked.url.startsWith("/fuel/")) return void answer.writeHead(404).end();
    const passed = request(origin + asked.url.slice("/fuel".length), (given) => given.pipe(answer.writeHead(given.statusCode, given.headers)));
    passed.on("error", () => answer.destroy()).end();
  });
  const [url, { page }] = [`http://127.0.0.1:${await listen(t, proxy)}/fuel`, await newPage(t)];
  for (const path of ["/", "/v0.1", "/v0.1/"]) {
    await page.goto(url + path);
    assert.equal(await followLinks(page), 4);
    await until("its address", async () => (await page.locator("pre").last().textContent()) === `FUELCAST_URL='${url}' fuelcast tail logs`);
  }
});
