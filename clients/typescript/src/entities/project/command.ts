#!/usr/bin/env node
// `fuelcast-entities`: makes a project from an ABI, writes its types again, and reads an embedded database.

import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { mkdir, readFile, readdir, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs, promisify } from "node:util";
import { FuelcastError } from "../../errors.ts";
import { idOf } from "../../filter.ts";
import { queryFolder } from "../sql/embedded.ts";
import { filesOf } from "./files.ts";
import type { Manifest } from "./files.ts";
import { moduleOf } from "./types.ts";

const USAGE = `Usage:
  fuelcast-entities new FOLDER --abi FILE --contract ID   make a typed project
  fuelcast-entities types ABI_FILE MODULE                 write an ABI and its events' types as a TypeScript module
  fuelcast-entities sql FOLDER QUERY                      query an embedded database; while its indexer runs, only to read`;

const PACKAGE = fileURLToPath(new URL("../../..", import.meta.url));

async function abiIn(file: string): Promise<object> {
  try {
    return JSON.parse(new TextDecoder().decode(await readFile(file))) as object;
  } catch (cause) {
    throw new FuelcastError("invalid", `${file} cannot be read as an ABI, the JSON that \`forc build\` writes: ${(cause as Error).message}`, { cause });
  }
}

async function makeProject(folder: string, abiFile: string, contract: string): Promise<void> {
  const manifest = JSON.parse(await readFile(join(PACKAGE, "package.json"), "utf8")) as Manifest & { name: string; version: string };
  const tarball = `${manifest.name}-${manifest.version}.tgz`;
  const files = filesOf({ abi: await abiIn(abiFile), contract: idOf("--contract", contract), tarball, manifest });
  if (existsSync(folder) && (await readdir(folder)).some((name) => name !== ".git")) {
    throw new FuelcastError("invalid", `${folder} is not empty. Name a new folder`);
  }
  await mkdir(join(folder, "src"), { recursive: true });
  for (const [path, text] of files) await writeFile(join(folder, path), text);
  // This package is not on npm, where its name could be anybody's. So the project gets a copy.
  await promisify(execFile)("npm", ["pack", "--ignore-scripts", "--pack-destination", resolve(folder)], { cwd: PACKAGE });
  console.log(`Made ${folder}, with the handlers in src/indexer.ts. In that folder, run:\n\n  npm install\n  npm test\n  npm start`);
}

async function query(folder: string, sql: string): Promise<void> {
  if (!existsSync(join(folder, "PG_VERSION"))) throw new FuelcastError("invalid", `${folder} holds no embedded database`);
  for (const line of await queryFolder(folder, sql)) console.log(line);
}

async function main(): Promise<void> {
  const options = { abi: { type: "string" }, contract: { type: "string" }, help: { type: "boolean", short: "h" } } as const;
  const { values, positionals } = parseArgs({ options, allowPositionals: true });
  const [command, first, second, ...rest] = positionals;
  if (values.help) console.log(USAGE);
  else if (command === "new" && first && !second && values.abi && values.contract) await makeProject(first, values.abi, values.contract);
  else if (command === "types" && first && second && rest.length === 0) await writeFile(second, moduleOf(await abiIn(first)));
  else if (command === "sql" && first && second && rest.length === 0) await query(first, second);
  else throw new FuelcastError("invalid", USAGE);
}

await main().catch((error: unknown) => {
  console.error((error as Error).message);
  process.exitCode = 2;
});
