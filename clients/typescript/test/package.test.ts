// The tarball, installed in a project of its own.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { cpSync, readFileSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { newPage, preview } from "./support/browser.ts";
import { TIP, dev } from "./support/deployment.ts";
import { only } from "./support/events.ts";
import { LIMIT, scratch, until } from "./support/processes.ts";

const versionsIn = (folder) => JSON.parse(readFileSync(join(folder, "package.json"), "utf8")).devDependencies;
const VERSIONS = { ...versionsIn("."), ...versionsIn("../../examples/typescript") };
const TSC = ["--strict", "--target", "es2022", "--module", "nodenext", "--outDir", "out"];

test("it works from plain Node.js, from strict tsc and from a Vite build", { timeout: 600_000 }, async (t) => {
  const [project, all] = [scratch(t), await dev(t, "blocks,transactions,inputs,outputs,receipts,logs,utxos,identifiers")];
  const run = (program, args, cwd = project) =>
    promisify(execFile)(program, args, { cwd }).then(({ stdout }) => stdout, (error) => assert.fail(error.stdout + error.stderr));
  const install = (...names) =>
    run("npm", ["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline", ...names.map((name) => (VERSIONS[name] ? `${name}@${VERSIONS[name]}` : name))]);
  // The other tests' page is being built from `dist`, so that is left as it is.
  const [{ filename }] = JSON.parse(await run("npm", ["pack", "--json", "--ignore-scripts", "--pack-destination", project], "."));
  cpSync("test/project", project, { recursive: true });
  writeFileSync(join(project, "package.json"), '{ "type": "module" }');
  await install(`./${filename}`, "@nats-io/transport-node");
  assert(!readdirSync(join(project, "node_modules")).some((name) => /fuel-ts|surreal/.test(name)));
  assert.deepEqual(JSON.parse(await run(process.execPath, ["plain.mjs", all.url, all.api])), [[0, 1, 2], TIP, TIP]);

  await install("typescript", "vite", "surrealdb", "@types/node");
  // Every record of the simulated chain's first blocks is a value of its type.
  const records = [];
  for (const stream of ["blocks", "transactions", "inputs", "outputs", "receipts", "logs", "utxos", "identifiers"]) {
    const values = only("record", await all.tailOf(stream, "--to", 2)).map(({ value }) => value);
    records.push(`export const ${stream}: Records["${stream}"][] = ${JSON.stringify(values, null, 1)};`);
  }
  writeFileSync(join(project, "records.ts"), `import type { Records } from "fuelcast";\n${records.join("\n")}`);
  await run("npx", ["tsc", ...TSC, "--exactOptionalPropertyTypes", "--skipLibCheck", "strict.ts"]);
  // With the package's own declarations checked too.
  await run("npx", ["tsc", ...TSC, "records.ts"]);
  // As Next.js and older projects resolve modules, which ignores `exports`.
  await run("npx", ["tsc", ...TSC, "--module", "esnext", "--moduleResolution", "node", "--skipLibCheck", "strict.ts"]);

  await run("npx", ["vite", "build"]);
  const [bundle] = readdirSync(join(project, "dist/assets")).map((name) => readFileSync(join(project, "dist/assets", name), "utf8"));
  assert(bundle.length < 40_000 && !/\$JS\.API|PONG/.test(bundle), `${bundle.length} bytes`);
  const { page, errors } = await newPage(t);
  page.setDefaultTimeout(LIMIT.timeout);
  await page.goto(`${await preview(t, project)}?api=${all.api}`);
  await page.getByText("5 6 7 done").waitFor();

  // A browser has six connections to a host for all of its tabs, and each subscription keeps one.
  const tab = await page.context().newPage();
  await tab.goto(page.url());
  await tab.getByText("done").waitFor();
  for (const each of [page, tab]) assert.deepEqual(await each.evaluate("Promise.all([follow(), follow(), follow()])"), [0, 0, 0]);
  for (const call of ["follow()", "client.tip()"]) {
    const failure = await page.evaluate(`${call}.catch(({ code, message }) => code + ": " + message)`);
    assert.match(failure, /^unsupported: subscriptions hold all 6 HTTP\/1\.1 connections/);
  }
  await tab.close();
  await until("a free connection", async () => (await page.evaluate("client.tip().catch(() => null)")) === TIP);
  assert.deepEqual(errors, []);
});
