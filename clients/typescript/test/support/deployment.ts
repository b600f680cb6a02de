// One published stream, and the ways to read it, damage it and republish it.

import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { jetstreamManager } from "@nats-io/jetstream";
import { connect, headers } from "@nats-io/transport-node";
import { FUELCAST_BIN, NATS_SERVER_BIN, defer, scratch, start, until } from "./processes.ts";

/** The simulated chain's height when it starts. */
export const TIP = 201;
const CHUNK_BYTES = 128 << 10;
export const STILL = ["--block-ms", "3600000"];

export async function connectTo(t, url, options = {}) {
  const connection = await connect({ servers: url, maxReconnectAttempts: -1, reconnectTimeWait: 50, ...options });
  defer(t, () => connection.close());
  return connection;
}

/** Fills with what the server refuses this connection. */
export function refusalsOf(connection) {
  const refusals = [];
  void (async () => {
    for await (const { error } of connection.status())
      if (error?.name === "PermissionViolationError") refusals.push(error.subject);
  })();
  return refusals;
}

/** `fuelcast dev`, with the helpers for the first of its streams. Its chain stands still unless `args` say otherwise. */
export async function dev(t, stream, args = STILL, env = {}) {
  const ports = ["--nats-port", "--websocket-port"].flatMap((port) => (args.includes(port) ? [] : [port, "0"]));
  const envFile = join(scratch(t), "fuelcast.env");
  writeFileSync(envFile, "");
  const settings = { STREAMS: stream, ENV_FILE: envFile, SERVE_ADDR: "127.0.0.1:0", ...env };
  const program = start(t, FUELCAST_BIN, ["dev", ...ports, ...args], settings);
  const printed = (name) => program.prints(new RegExp(`${name}=(\\S+)\n`));
  const [url, websocket, node] = await Promise.all(["NATS_URL", "NATS_WEBSOCKET", "FUEL_NODE_URL"].map(printed));
  const api = await program.prints(/(http:\/\/127\.0\.0\.1:\d+\/v0\.1)/);
  const statusPage = await program.prints(/Status: (\S+)\n/);
  return { ...(await deployment(t, url, stream.split(",")[0], envFile)), api, websocket, node, statusPage, envFile, stop: program.stop };
}

export const EXCHANGE = { id: `0x${"e0".repeat(32)}`, abiFile: fileURLToPath(new URL("../../../../examples/exchange-abi.json", import.meta.url)) };
export const exchange = () => ({ id: EXCHANGE.id, abi: JSON.parse(readFileSync(EXCHANGE.abiFile, "utf8")) });

/** A `dev` whose first stream has all but its newest blocks in the archive. */
export async function archived(t, streams, args, env = {}) {
  const deployment = await dev(t, streams, args, { RETENTION_BLOCKS: "40", ...env });
  await deployment.reaches("the archive", (now) => now.first_block > 100 && now.archive.contents.held[0].from === 0);
  return deployment;
}

/** Overwrites blocks with large values, highest first, so that a read takes several batches. */
export async function fatten(blocks, from, to) {
  for (let height = to; height >= from; height--) await blocks.put(height, { height, padding: "x".repeat(400_000) });
}

const SERVER_CONFIG = `
no_auth_user: owner
authorization { users = [
  { user: owner, password: owner }
  { user: reader, password: reader, permissions: {
    publish: ["fuelcast.query.*"]
    subscribe: ["_READER.>"]
  } }
] }`;
export const READER = { user: "reader", pass: "reader", inboxPrefix: "_READER" };

/** A nats-server and a publisher that can each be stopped, for a chain that stands still. */
export async function separate(t, stream, env = {}) {
  const { node } = await dev(t, "blocks");
  const folder = scratch(t);
  const [config, data, envFile] = ["nats.conf", "data", "fuelcast.env"].map((name) => join(folder, name));
  writeFileSync(config, SERVER_CONFIG);
  writeFileSync(envFile, "");
  const serve = (port) => start(t, NATS_SERVER_BIN, ["-c", config, "-js", "-sd", data, "-a", "127.0.0.1", "-p", port]);
  let server = serve("-1");
  const port = await server.prints(/client connections on 127\.0\.0\.1:(\d+)\n/);
  const url = `nats://127.0.0.1:${port}`;
  const settings = { NATS_URL: url, FUEL_NODE_URL: node, STREAMS: stream, ENV_FILE: envFile, ...env };
  let publisher = start(t, FUELCAST_BIN, ["run"], settings);
  const published = await deployment(t, url, stream, envFile);
  const whileDown = async (meanwhile) => {
    await server.stop();
    await meanwhile(data);
    server = serve(port);
    // A request that is made before then is lost, and waits out its timeout.
    await until("a new connection", () => published.connection.rtt().then(Number.isFinite, () => false));
    await until("the server to be back", () => published.state().catch(() => null));
    const answer = () => published.connection.request("fuelcast.query.fuel_0_1", `/cursor?streams=${stream}`);
    await until("the service to be back", () => answer().then((reply) => reply.json().cursor, () => null));
  };
  /** A `fuelcast serve` that is ready, with its URL in `api`. */
  const startService = async (env = {}) => {
    const service = start(t, FUELCAST_BIN, ["serve"], { NATS_URL: url, SERVE_ADDR: "127.0.0.1:0", ...env });
    const api = await service.prints(/answers DApps at (\S+)\/\n/);
    await until("the service", () => fetch(new URL("/readyz", api)).then(({ ok }) => ok));
    return { ...service, api };
  };
  let standIn;
  /** A `fuelcast serve` answers DApps from then on. */
  const stopPublisher = async () => {
    await (standIn ??= startService());
    await publisher.stop();
  };
  /** Lets the publisher's retention remove the blocks below `height`, and leaves it stopped. */
  const expireBelow = async (height) => {
    await stopPublisher();
    publisher = start(t, FUELCAST_BIN, ["run"], { ...settings, RETENTION_BLOCKS: String(TIP + 1 - height) });
    await published.reaches("blocks to expire", (now) => now.runs.every(({ from }) => from >= height));
    await publisher.stop();
  };
  return { ...published, serve: startService, whileDown, expireBelow, stopPublisher };
}

export async function deployment(t, url, stream, envFile) {
  const { username: user, password: pass } = new URL(url);
  const connection = await connectTo(t, url, user ? { user, pass } : {});
  const manager = await jetstreamManager(connection, { checkAPI: false, timeout: 10_000 });
  const bucket = `fuel_${stream}_0_1`;
  const stateSubject = `fuelcast.${bucket}.state`;
  const write = (subject, value, options = {}) => manager.jetstream().publish(subject, value, options);
  const state = async () => (await manager.streams.getMessage(`KV_${bucket}`, { last_by_subj: stateSubject }))?.json();
  const reaches = (what, isSo) =>
    until(what, () =>
      state().then(
        (now) => now && isSo(now),
        () => false,
      ),
    );
  await reaches("the first blocks", (now) => now.block_number >= TIP);
  const versions = async (key) =>
    (await manager.streams.getMessage("KV_fuel_versions", { last_by_subj: `$KV.fuel_versions.${key}` }))?.json();
  // Until then, a subscription warns that it is syncing.
  await until("the version to be live", async () => (await versions("0_1"))?.status === "live");

  let count = 0;
  const cursorFile = join(scratch(t), "cursor.json");
  const fuelcast = (...args) => start(t, FUELCAST_BIN, args.map(String), { NATS_URL: url }).ended;
  const succeed = async (...args) => {
    const { code, stdout, stderr } = await fuelcast(...args);
    assert.equal(code, 0, stderr);
    return stdout;
  };
  const tailOf = async (streams, ...args) =>
    (await succeed("tail", streams, "--json", ...args))
      .split("\n")
      .filter(Boolean)
      .map((line) => JSON.parse(line));
  const tail = (...args) => tailOf(stream, ...args);
  return {
    url,
    connection,
    manager,
    write,
    state,
    reaches,
    fuelcast,
    succeed,
    tail,
    tailOf,
    versions,
    setVersions: (key, value) => write(`$KV.fuel_versions.${key}`, JSON.stringify(value)),
    consumers: async () => JSON.parse(await succeed("versions", "list", "--json")).versions[0].consumers,
    setState: (value) => write(stateSubject, JSON.stringify(value)),
    put: (key, value) => write(`$KV.${bucket}.${key}`, typeof value === "string" ? value : JSON.stringify(value)),
    /** Stores a value as the publisher does one that is too large for a key. `body` is what the object then holds. */
    async putOversized(key, value, body = JSON.stringify(value)) {
      const [text, bytes, nuid] = [JSON.stringify(value), Buffer.from(body), randomBytes(11).toString("hex")];
      const sha256 = `0x${createHash("sha256").update(text).digest("hex")}`;
      const object = `${stream}.${key}.${sha256}`;
      for (let at = 0; at < bytes.length; at += CHUNK_BYTES) {
        await write(`$O.fuel_overflow_0_1.C.${nuid}`, bytes.subarray(at, at + CHUNK_BYTES));
      }
      const name = btoa(object).replaceAll("+", "-").replaceAll("/", "_");
      const chunks = Math.ceil(bytes.length / CHUNK_BYTES);
      await write(`$O.fuel_overflow_0_1.M.${name}`, JSON.stringify({ name: object, nuid, size: bytes.length, chunks }));
      const pointer = { height: value.height, overflow: { object, size: Buffer.byteLength(text), sha256 } };
      await write(`$KV.${bucket}.${key}`, JSON.stringify(pointer));
    },
    remove(key) {
      const marker = headers();
      marker.set("KV-Operation", "DEL");
      return write(`$KV.${bucket}.${key}`, "", { headers: marker });
    },
    async tailFrom(cursor, ...args) {
      if (cursor) writeFileSync(cursorFile, JSON.stringify(cursor));
      else rmSync(cursorFile, { force: true });
      const events = await tail("--cursor", cursorFile, ...args);
      const saved = JSON.parse(readFileSync(cursorFile, "utf8"));
      // Only the file has these.
      delete saved.sha256;
      delete saved.list;
      return { events, cursor: saved };
    },
    /** Raises the stream's counter, and waits until the job is over. */
    async republish(settings) {
      const line = ([name, value]) => `${stream.toUpperCase()}_REPUBLISH_${name}=${JSON.stringify(String(value))}\n`;
      writeFileSync(
        `${envFile}.new`,
        Object.entries({ ...settings, COUNT: ++count })
          .map(line)
          .join(""),
      );
      renameSync(`${envFile}.new`, envFile);
      await reaches("the job to end", (now) => now.counters.stream === count && !now.republish);
    },
  };
}
