// Follows docs/tutorial.md in a copy of the folders that it needs. Only the ports and the build of fuelcast differ.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { test } from "node:test";
import { EXCHANGE } from "../support/deployment.ts";
import { FUELCAST_BIN, NATS_SERVER_BIN, defer, scratch, until } from "../support/processes.ts";

/** The last command of such a block runs until the reader stops it. */
const KEEPS_RUNNING = /(scripts\/run .*|npm start)\n$/;

/** A repository in which `scripts/run` starts the tested program on free ports. */
function checkout(folder: string): string {
  const root = join(folder, "fuelcast");
  for (const path of ["scripts", "examples", "target/debug"]) mkdirSync(join(root, path), { recursive: true });
  cpSync(".", join(root, "clients/typescript"), { recursive: true, filter: (path) => !["node_modules", "dist"].includes(basename(path)) });
  cpSync(EXCHANGE.abiFile, join(root, "examples/exchange-abi.json"), { dereference: true });
  symlinkSync(FUELCAST_BIN, join(root, "target/debug/fuelcast"));
  const run = `#!/bin/sh\nHTTP_ADDR=127.0.0.1:0 SERVE_ADDR=127.0.0.1:0 exec target/debug/fuelcast dev --nats-port 0 --websocket-port 0 "$@"\n`;
  writeFileSync(join(root, "scripts/run"), run, { mode: 0o755 });
  return root;
}

/** A shell that keeps its folder and its variables from one block of commands to the next. */
function terminal(t, cwd: string, env: Record<string, string>) {
  const forNpm = Object.entries(process.env).filter(([name]) => /^(PATH|HOME|NODE_EXTRA_CA_CERTS|npm_config_(registry|userconfig|cache)|(https?|no)_proxy)$/i.test(name));
  const settings = { ...Object.fromEntries(forNpm), npm_config_audit: "false", npm_config_prefer_offline: "true", NATS_SERVER_BIN, ...env };
  const shell = spawn("bash", { cwd, env: settings, detached: true });
  const closed = once(shell, "close");
  defer(t, () => process.kill(-shell.pid, "SIGTERM") && closed);
  let output = "";
  for (const stream of [shell.stdout, shell.stderr]) stream.setEncoding("utf8").on("data", (text) => (output += text));
  const type = (commands: string) => {
    output = "";
    shell.stdin.write(`{\n${commands}} </dev/null 2>&1; echo "ended with $?"\n`);
  };
  const prints = (pattern: RegExp) => until(`${pattern}`, () => pattern.exec(output)?.[1], 600_000);
  const run = async (commands: string) => {
    type(commands);
    return { code: await prints(/ended with (\d+)\n/), output };
  };
  return { type, prints, run };
}

/** In the page's outputs, `…` stands for any part of a line. */
const patternOf = (shown: string) => new RegExp(shown.replace(/[.*+?^${}()|[\]\\]/g, "\\$&").replaceAll("…", ".*"));

test("the tutorial's commands print what it shows, and its table heals", { timeout: 900_000 }, async (t) => {
  const page = readFileSync("../../docs/tutorial.md", "utf8");
  const blocks = [...page.matchAll(/^```(\w+)\n(.*?)^```/gms)].map(([, language, text]) => ({ language, text }));
  const root = checkout(scratch(t));

  const dev = terminal(t, root, {});
  dev.type(blocks[0].text);
  const env = { NATS_URL: await dev.prints(/NATS_URL=(\S+)\n/), FUELCAST_URL: await dev.prints(/API: (\S+)\/v0\.1/) };
  const nodePort = await dev.prints(/FUEL_NODE_URL=\S+:(\d+)\n/);
  await dev.prints(/(spoiled logs)/);
  const terminals = { 2: terminal(t, root, env), 3: terminal(t, root, env) };

  let outputsSeen = 0;
  for (const [at, { language, text }] of [...blocks.entries()].slice(1)) {
    if (language === "ts") writeFileSync(join(root, "../volume/src/indexer.ts"), text);
    if (language !== "sh") continue;
    const shell = terminals[/^# Terminal (\d)\n/.exec(text)[1]];
    const [commands, next] = [text.replace(":PORT", `:${nodePort}`), blocks[at + 1]];
    if (KEEPS_RUNNING.test(commands)) {
      shell.type(commands);
      await shell.prints(/(live at block)/);
    } else if (next?.language === "text") {
      // These commands only read, so they are repeated until the indexer or the job has come that far.
      let output = "";
      const matches = async () => patternOf(next.text).test((output = (await shell.run(commands)).output));
      await until("the page's output", matches).catch(() => assert.fail(`${commands}printed:\n${output}and not:\n${next.text}`));
      outputsSeen++;
    } else {
      const { code, output } = await shell.run(commands);
      assert.equal(code, "0", commands + output);
    }
  }
  assert.equal(outputsSeen, 4);
});
