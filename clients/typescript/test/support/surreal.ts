// node surreal.ts URL PLAN
//
// One use of an embedded SurrealDB, whose engine locks its files and never lets a process end.

import { createNodeEngines } from "@surrealdb/node";
import { connect } from "@nats-io/transport-node";
import { Surreal } from "surrealdb";
import { Contracts } from "../../src/abi/index.ts";
import { overHttp } from "../../src/http.ts";
import { overNats } from "../../src/index.ts";
import { mirrorToSurreal } from "../../src/surrealdb/index.ts";

const [url, plan] = process.argv.slice(2);
const { source, contract, options, before, query, rival } = JSON.parse(plan);
const surreal = new Surreal({ engines: createNodeEngines() });
await surreal.connect(url, { namespace: "dapp", database: "fuel" });

const outcome = {};
if (before) await surreal.query(before);
if (source) {
  const client = source.startsWith("http") ? overHttp(source) : overNats(await connect({ servers: source }));
  const stop = new AbortController();
  const run = () =>
    mirrorToSurreal(client, surreal, { ...options, contracts: contract && new Contracts(contract), signal: stop.signal }).then(
      () => undefined,
      (error) => error.message,
    );
  const running = run();
  const heights = () => surreal.query("SELECT VALUE complete_height FROM fuelcast_positions").then(([all]) => all, () => []);
  const report = setInterval(async () => {
    const all = await heights();
    if (all.length > 0 && !all.includes(null)) console.error(`complete to ${Math.min(...all)}`);
  }, 50);
  if (rival) {
    while ((await heights()).length === 0) await new Promise((resolve) => setTimeout(resolve, 50));
    outcome.rival = await run();
    await surreal.query("UPDATE fuelcast_writer:mirror SET owner = 'a successor'");
  }
  outcome.error = await running;
  clearInterval(report);
}
if (query) outcome.results = await surreal.query(query);
await surreal.close();
process.stdout.write(JSON.stringify(outcome), () => process.exit());
