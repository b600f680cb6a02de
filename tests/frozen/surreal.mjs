// Mirrors `outputs` and a contract's events into SurrealDB, and prints the tables as JSON.
// Its arguments are the database's URL, the last height, the contract's id and its ABI's file.
// It runs in the folder of the npm package: a release's to write frozen data, and today's to go on from that.

import { readFileSync } from "node:fs";
import { connect } from "@nats-io/transport-node";
import { createNodeEngines } from "@surrealdb/node";
import { overNats } from "fuelcast";
import { Contracts } from "fuelcast/abi";
import { mirrorToSurreal } from "fuelcast/surrealdb";
import { Surreal } from "surrealdb";

const [url, to, id, abiFile] = process.argv.slice(1);
const surreal = new Surreal({ engines: createNodeEngines() });
await surreal.connect(url, { namespace: "dapp", database: "fuel" });

const contracts = new Contracts({ id, abi: JSON.parse(readFileSync(abiFile, "utf8")) });
const fuel = overNats(await connect({ servers: process.env.NATS_URL }));
await mirrorToSurreal(fuel, surreal, { streams: ["outputs"], contracts, to: Number(to) });

const [outputs, swaps, heights] = await surreal.query(
  "SELECT * FROM outputs; SELECT * FROM swap_event; SELECT VALUE [first_height, complete_height] FROM fuelcast_positions",
);
await surreal.close();
// The embedded engine never lets a process end by itself.
process.stdout.write(JSON.stringify({ outputs, swaps, heights }), () => process.exit());
