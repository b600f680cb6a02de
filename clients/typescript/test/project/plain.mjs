// Plain Node.js, with none of the optional dependencies.

import { argv, stdout } from "node:process";
import { connect } from "@nats-io/transport-node";
import { overNats, subscribe } from "fuelcast";
import { overHttp } from "fuelcast/http";

const nats = await connect({ servers: argv[2] });
const heights = [];
for await (const { value } of await subscribe(nats, "blocks", { to: 2 })) if (value) heights.push(value.height);
stdout.write(JSON.stringify([heights, await overNats(nats).tip(), await overHttp(argv[3]).tip()]));
await nats.close();
