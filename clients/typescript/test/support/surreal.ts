// node surreal.ts URL PLAN
//
// One use of an embedded SurrealDB, whose engine locks its files and never lets a process end.

import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
import { NodeEngine, createNodeEngines } from "@surrealdb/node";
import { connect } from "@nats-io/transport-node";
import { CborCodec, Surreal } from "surrealdb";
import { Contracts } from "../../src/abi/index.ts";
import { overHttp } from "../../src/http.ts";
import { overNats } from "../../src/index.ts";
import { mirrorToSurreal } from "../../src/surrealdb/index.ts";

const NAMES = { namespace: "dapp", database: "fuel" };
const [url, plan] = process.argv.slice(2);
const { source, contract, options, before, query, watch, rival, overHttpServer } = JSON.parse(plan);
const outcome = {};
const surreal = overHttpServer ? await behindHttp() : new Surreal({ engines: createNodeEngines() });
if (!overHttpServer) await surreal.connect(url, NAMES);

/**
 * SurrealDB's own client for HTTP, and the embedded engine behind a stand-in for its server. That has the server's
 * limit on a request's size, and is away for a moment at the first request of each kind, before or after running it.
 */
async function behindHttp() {
  let engine;
  await new Surreal({ engines: { mem: (context) => (engine = new NodeEngine(context)) } }).connect(url, NAMES);
  const [codec, failures] = [new CborCodec({}), new Map([["UPSERT fuelcast_staged", 503], ["LET $v0", 502], ["INFO", 0]])];
  const server = createServer(async (request, response) => {
    const body = await buffer(request);
    if (body.length > 4 << 20) return response.writeHead(413).end("length limit exceeded");
    const { id, method, params } = codec.decode(body);
    const [kind, failure] = [...failures].find(([kind]) => params?.[0]?.includes?.(kind)) ?? [];
    failures.delete(kind);
    outcome.failuresLeft = failures.size;
    if (failure === 0) return response.destroy();
    if (failure === 503) return response.writeHead(503).end();
    const result = await engine.send({ method, params });
    response.writeHead(failure ?? 200, { "Content-Type": "application/cbor" }).end(codec.encode({ id, result }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const client = new Surreal();
  await client.connect(`http://127.0.0.1:${server.address().port}`, NAMES);
  return client;
}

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
  let hasEnded = false;
  const reporting = (async () => {
    for (; !hasEnded; await setTimeout(50)) {
      const all = await heights();
      if (all.length > 0 && !all.includes(null)) console.error(`complete to ${Math.min(...all)}`);
      if (watch && all.length > 0) console.error(`snapshot ${JSON.stringify((await surreal.query(`RETURN ${watch}`))[0])}`);
    }
  })();
  if (rival) {
    while ((await heights()).length === 0) await setTimeout(50);
    outcome.rival = await run();
    await surreal.query("UPDATE fuelcast_writer:mirror SET owner = 'a successor'");
  }
  outcome.error = await running;
  hasEnded = true;
  await reporting;
}
if (query) outcome.results = await surreal.query(query);
await surreal.close();
process.stdout.write(JSON.stringify(outcome), () => process.exit());
