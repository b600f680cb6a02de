// Prints a stream's events as `fuelcast tail --json` does. It runs in the released TypeScript client's folder.

import { connect } from "@nats-io/transport-node";
import { subscribe } from "./src/subscribe.ts";

const nats = await connect({ servers: process.env.NATS_URL });
for await (const event of await subscribe(nats, process.argv[2], { from: "first" })) {
  console.log(JSON.stringify(event));
}
