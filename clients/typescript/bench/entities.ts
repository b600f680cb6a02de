// Measures `fuelcast/entities` on a deployment that has an order book's events, and prints rows of a Markdown table.
// `scripts/bench entities` makes that deployment, and describes it in this program's argument.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { promisify } from "node:util";
import { Contracts } from "../src/abi/index.ts";
import { overHttp } from "../src/http.ts";
import { Postgres } from "../test/entities/support/postgres.ts";
import type { Schema } from "../test/entities/support/postgres.ts";
import { FUELCAST_BIN } from "../test/support/processes.ts";
import { latencies } from "./latency.ts";
import type { Done, Work } from "./worker.ts";

interface Deployment extends Work {
  natsUrl: string;
  envFile: string;
  /** The publisher's, the service's and nats-server's. */
  pids: number[];
  runs: number;
}

const TICKS_PER_SECOND = 100;

const deployment = JSON.parse(process.argv[2]) as Deployment;
const { api, abiFile, contracts, to } = deployment;
const [client, postgres, execute] = [overHttp(api), await Postgres.start([]), promisify(execFile)];
const samples = new Map<string, number[]>();
let raises = 0;

/** Of these processes and their children, whether those still run or not. */
function cpuSeconds(pids: number[]): number {
  let ticks = 0;
  for (const pid of readdirSync("/proc").filter(Number)) {
    try {
      const fields = readFileSync(`/proc/${pid}/stat`, "utf8").replace(/^.*\) /s, "").split(" ").map(Number);
      if (pids.includes(Number(pid)) || pids.includes(fields[1])) ticks += fields.slice(11, 15).reduce((sum, part) => sum + part);
    } catch {
      // It has ended meanwhile.
    }
  }
  return ticks / TICKS_PER_SECOND;
}

function note(name: string, ...values: number[]): void {
  samples.set(name, [...(samples.get(name) ?? []), ...values].sort((one, other) => one - other));
}

async function measure(name: string, work: Partial<Work>): Promise<Done> {
  const before = [cpuSeconds(deployment.pids), cpuSeconds([postgres.pid])];
  const { stdout } = await execute(process.execPath, ["--import", "tsx", "bench/worker.ts", JSON.stringify({ api, abiFile, contracts, to, ...work })]);
  const [done, service, database] = [JSON.parse(stdout) as Done, cpuSeconds(deployment.pids) - before[0], cpuSeconds([postgres.pid]) - before[1]];
  const figures = { time: done.seconds, cpu: done.cpuSeconds + service + database, node: done.cpuSeconds + done.startCpuSeconds, service, database };
  for (const [figure, value] of Object.entries({ ...figures, rate: (5 * done.trades) / done.seconds / 1000, memory: done.peakMebibytes, trades: done.trades })) note(`${name} ${figure}`, value);
  return done;
}

/** The key of the first market's first such event from a height on, and its data with too high a number in one field. */
async function spoiled(name: string, from: number, field: string): Promise<[key: string, data: string]> {
  const decoder = new Contracts({ id: contracts[0], abi: JSON.parse(readFileSync(abiFile, "utf8")) });
  const { records } = await client.page("logs", { filter: { contract_id: contracts[0] }, from, limit: 10 });
  const { key, value } = records.find((record) => decoder.decode(record.value).decoded?.name === name) ?? assert.fail(`no ${name}`);
  const number = BigInt(decoder.decode(value).decoded.value[field]);
  const [right, wrong] = [number, number + 2n ** 40n].map((each) => each.toString(16).padStart(16, "0"));
  return [key, value.data.replace(right, wrong)];
}

/** Republishes the block of a record, and waits until that is over. */
async function correct(key: string): Promise<void> {
  const height = parseInt(key);
  const before = await client.subscribe("logs", { from: height, to: height });
  for await (const event of before) assert(event);
  const settings = { COUNT: ++raises, START_BLOCK: height, END_BLOCK: height, STRATEGY: "delete" };
  writeFileSync(deployment.envFile, Object.entries(settings).map(([name, value]) => `LOGS_REPUBLISH_${name}=${value}\n`).join(""));
  for (let isCorrected = false; !isCorrected; await new Promise((resolve) => setTimeout(resolve, 200))) {
    for await (const { event } of await client.subscribe("logs", { from: before.cursor(), to: height })) isCorrected ||= event === "correction";
  }
}

async function megabytes({ sql }: Schema, schema: string): Promise<number> {
  const [{ bytes }] = await sql("SELECT sum(pg_total_relation_size(oid)) AS bytes FROM pg_class WHERE relnamespace = $1::regnamespace AND relkind = 'r'", [schema]);
  return Number(bytes) / 1e6;
}

function median(name: string): number {
  const values = samples.get(name) ?? [];
  return values[Math.floor(values.length / 2)];
}

function row(work: string, own: string, baseline: string, unit: string, target?: ["≥" | "≤", number]): void {
  const ratio = median(own) / median(baseline);
  const verdict = target && `${target.join(" ")}, ${(target[0] === "≥" ? ratio >= target[1] : ratio <= target[1]) ? "met" : "**missed**"}`;
  console.log(`| ${work} | ${median(own).toPrecision(3)}${unit} | ${median(baseline).toPrecision(3)}${unit} | ${ratio.toFixed(2)} | ${verdict ?? ""} |`);
}

try {
  const few = await spoiled("OrderCreated", 2, "quantity");
  const all = await spoiled("FeesCollected", parseInt(few[0]) + 1, "base_fees");
  const tenth = Math.round(to / 10);
  for (let run = 0; run < deployment.runs; run++) {
    const [{ fees }, whole, short] = [await measure("map", {}), await postgres.schema(), await postgres.schema()];
    const isRight = async () => (await whole.sql("SELECT sum(fees) AS fees FROM market"))[0].fees === fees;
    await measure("first", { database: whole.url, wrong: Object.fromEntries([few, all]) });
    await correct(few[0]);
    assert((await measure("few", { database: whole.url })).trades > 0 && !(await isRight()));
    await correct(all[0]);
    await measure("all", { database: whole.url });
    assert(await isRight());
    await measure("tenth", { database: short.url, to: tenth });
    note("journal", await megabytes(short, `fuelcast_${short.name}`));
  }
  const mirror = ["mirror", postgres.url, "--abi", abiFile, "--contract", contracts.join(), "--to", String(tenth)];
  await execute(FUELCAST_BIN, mirror, { env: { NATS_URL: deployment.natsUrl } });
  note("mirror", await megabytes(await postgres.schema(), "public"));
  for (const [at, values] of (await latencies(postgres)).entries()) note(["block", "bare"][at], ...values);

  const parts = ["node", "service", "database"].map((part) => median(`first ${part}`));
  const total = `${parts.reduce((sum, part) => sum + part).toFixed(1)} s = ${parts.map((part) => part.toFixed(1)).join(" + ")}`;
  console.log(`| entities: the CPU of a first run over ${5 * median("first trades")} events, in Node.js, fuelcast with NATS, and PostgreSQL | ${total} | | | |`);
  row("its rate, beside the same handlers on a `Map`", "first rate", "map rate", "k/s", ["≥", 0.5]);
  row("its CPU, beside the same", "first cpu", "map cpu", " s");
  for (const [name, words, limit] of [["few", "few later ones depend on", 0.05], ["all", "all later ones depend on", 1.2]] as const) {
    row(`healing one old event that ${words}, beside a full run`, `${name} time`, "first time", " s", ["≤", limit]);
    row(`its CPU. It ran ${((100 * median(`${name} trades`)) / median("first trades")).toFixed(1)}% of the handlers again`, `${name} cpu`, "first cpu", " s", ["≤", limit]);
  }
  row("from a new block to its rows, beside one bare commit of them", "block", "bare", " ms", ["≤", 3]);
  row("the journal on disk, beside the tables of `mirror`, for a tenth of the events", "journal", "mirror", " MB", ["≤", 0.5]);
  row("peak memory, beside a tenth of the events", "first memory", "tenth memory", " MiB", ["≤", 1.3]);
} finally {
  await postgres.stop();
}
