import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";
import { chromium } from "playwright-core";
import { defer, start } from "./processes.ts";

/** A page in Chromium, and the errors that its scripts throw. */
export async function newPage(t, options = {}) {
  const executablePath = process.env.PATH.split(delimiter)
    .map((folder) => join(folder, "chromium"))
    .find(existsSync);
  assert(executablePath, "chromium is not on PATH");
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  defer(t, () => browser.close());
  const page = await (await browser.newContext({ viewport: { width: 1100, height: 700 }, ...options })).newPage();
  page.setDefaultTimeout(60_000);
  const errors = [];
  page.on("pageerror", (error) => errors.push(error));
  return { page, errors };
}

export async function screenshot(page, name) {
  const folder = process.env.SCREENSHOTS;
  if (folder) await page.screenshot({ path: join(folder, `${name}.png`), fullPage: true });
}

/** Serves what Vite has built in a project, and returns its URL. */
export function preview(t, project) {
  const vite = resolve(project, "node_modules/vite/bin/vite.js");
  const server = start(t, process.execPath, [vite, "preview", project, "--host", "127.0.0.1", "--port", "0"], { NO_COLOR: "1" });
  return server.prints(/Local: +(\S+)\n/);
}
