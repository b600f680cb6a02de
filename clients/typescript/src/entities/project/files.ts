// The files of a new project.

import { FuelcastError } from "../../errors.ts";
import { eventsOf, keyOf, moduleOf } from "./types.ts";

/** The parts of this package's package.json that a project takes its versions from. */
export interface Manifest {
  devDependencies: Record<string, string>;
}

export interface Project {
  abi: object;
  contract: string;
  /** The file of this package, in the project's folder. */
  tarball: string;
  manifest: Manifest;
}

const json = (value: unknown): string => `${JSON.stringify(value, null, 2)}\n`;

const MAIN = `import { HandlerError } from "fuelcast/entities";
import { FuelcastError, overHttp } from "fuelcast/http";
import { app } from "./indexer.ts";

// By default it reads \`fuelcast dev\`, and keeps its tables in an embedded PostgreSQL in the folder \`data\`.
const { FUELCAST_URL = "http://127.0.0.1:8090", DATABASE_URL = "data", FROM, TO } = process.env;

const stop = new AbortController();
for (const name of ["SIGINT", "SIGTERM"]) process.on(name, () => stop.abort());

try {
  await app.run(overHttp(FUELCAST_URL), DATABASE_URL, {
    from: FROM === "first" ? FROM : FROM ? Number(FROM) : null,
    to: TO ? Number(TO) : null,
    signal: stop.signal,
  });
} catch (error) {
  if (error instanceof FuelcastError) console.error(\`fuelcast: \${error.message}\`);
  else console.error(error instanceof HandlerError ? error.stack : error);
  process.exitCode = 1;
}
`;

function indexerOf(contract: string, names: string[]): string {
  const handlers = names.map(
    (name) => `    async ${keyOf(name)}({ name, value, log }, db) {
      const count = (await db.event.get(name))?.count ?? 0n;
      db.event.set(name, { count: count + 1n, last_height: log.height, last_value: JSON.stringify(value) });
    },
`,
  );
  return `import { indexer } from "fuelcast/entities";
import { abi } from "./abi.ts";

// Replace these entities and handlers with your own, and the test in indexer.test.ts with them.
// The tables are rebuilt whenever this definition changes. Add or raise a \`version\` when code that it calls changes.
export const app = indexer({
  contracts: [{ id: "${contract}", abi }],
  entities: {
    event: { count: "bigint", last_height: "int", last_value: "text" },
  },
  handlers: {
${handlers.join("")}  },
});
`;
}

function testOf(name: string, sample: string): string {
  const text = JSON.stringify(name);
  return `import assert from "node:assert/strict";
import { test } from "node:test";
import { app } from "./indexer.ts";

test("an event is counted", async () => {
  const trial = app.trial();
  await trial.emit(${text}, ${sample}, { height: 7 });
  const row = trial.rows("event")[${text}];
  assert.deepEqual([row?.count, row?.last_height], [1n, 7]);
});
`;
}

/** By path, each file's text. */
export function filesOf({ abi, contract, tarball, manifest }: Project): Map<string, string> {
  const events = eventsOf(abi);
  const [first] = events;
  if (!first) throw new FuelcastError("invalid", "the ABI has no event that can be decoded");
  const versions = (...names: string[]) => Object.fromEntries(names.map((name) => [name, manifest.devDependencies[name]]));
  const scripts = {
    start: "node --import tsx src/main.ts",
    test: "tsc && node --import tsx --test src/indexer.test.ts",
    types: "fuelcast-entities types abi.json src/abi.ts",
    sql: "fuelcast-entities sql data",
  };
  const dependencies = { fuelcast: `file:${tarball}`, ...versions("@electric-sql/pglite", "pg", "tsx") };
  const compilerOptions = { target: "ES2022", module: "NodeNext", types: ["node"], strict: true, noEmit: true, allowImportingTsExtensions: true, skipLibCheck: true };
  return new Map([
    ["package.json", json({ private: true, type: "module", scripts, dependencies, devDependencies: versions("@types/node", "typescript") })],
    ["tsconfig.json", json({ compilerOptions, include: ["src"] })],
    [".gitignore", "node_modules/\ndata/\n"],
    ["abi.json", json(abi)],
    ["src/abi.ts", moduleOf(abi)],
    ["src/indexer.ts", indexerOf(contract, [...events.keys()])],
    ["src/indexer.test.ts", testOf(first[0], first[1].sample)],
    ["src/main.ts", MAIN],
  ]);
}
