// Starts the real programs on loopback, and stops them when the test ends.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";

const { FUELCAST_BIN, NATS_SERVER_BIN, PATH } = process.env;
assert(FUELCAST_BIN && NATS_SERVER_BIN, "set FUELCAST_BIN and NATS_SERVER_BIN");
export { FUELCAST_BIN, NATS_SERVER_BIN };

/** For a whole test. Only a hang should reach it. */
export const LIMIT = { timeout: 180_000 };

const undos = new Map();

/** Like `t.after`, but last in, first out. */
export function defer(t, undo) {
  if (!undos.has(t)) {
    undos.set(t, []);
    t.after(async () => {
      for (const each of undos.get(t).reverse()) await each();
    });
  }
  undos.get(t).push(undo);
}

export async function until(what, look, patienceMs = 120_000) {
  for (const deadline = Date.now() + patienceMs; Date.now() < deadline; await setTimeout(25)) {
    const found = await look();
    if (found) return found;
  }
  assert.fail(`gave up waiting for ${what}`);
}

/** Serves on a free port of loopback until the test ends, and returns that port. */
export async function listen(t, server) {
  const sockets = new Set<{ destroy(): void }>();
  server.on("connection", (socket) => sockets.add(socket));
  await once(server.listen(0, "127.0.0.1"), "listening");
  defer(t, () => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return server.address().port;
}

/** For a program that has to come back at the same address. */
export async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as { port: number };
  await once(server.close(), "close");
  return String(port);
}

export function scratch(t) {
  const folder = mkdtempSync(join(tmpdir(), "fuelcast-ts-"));
  defer(t, () => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** The caller's own settings, such as NATS_URL, are kept from the program. */
export function start(t, program, args, env = {}) {
  const settings = { PATH, NATS_SERVER_BIN, HTTP_ADDR: "127.0.0.1:0", ...env };
  const child = spawn(program, args, { env: settings, stdio: ["ignore", "pipe", "pipe"] });
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"]) child[name].setEncoding("utf8").on("data", (text) => (output[name] += text));
  const ended = once(child, "close").then(([code]) => ({ code, ...output }));
  const stop = () => {
    child.kill("SIGTERM");
    return ended;
  };
  defer(t, stop);
  const prints = (pattern) =>
    until(`${program} to print ${pattern}`, () => {
      assert.equal(child.exitCode, null, output.stderr);
      return pattern.exec(output.stdout + output.stderr)?.[1];
    });
  const kill = () => child.kill("SIGKILL") && ended;
  return { ended, output, stop, kill, prints };
}
