// node --import tsx typescript.mjs NATS_URL OWNER…, in the folder of the package that is measured.
//
// Follows `outputs` from the tip, once for each OWNER, where `*` is all owners. Whenever all have a block, it prints
// the height, the records that they have had, and the messages that they have sent.

import { createRequire } from "node:module";
import { resolve } from "node:path";

const SUBSCRIBERS_A_CONNECTION = 10;

const { connect } = createRequire(resolve("package.json"))("@nats-io/transport-node");
const { subscribe } = await import(resolve("src/index.ts"));
const [servers, ...owners] = process.argv.slice(2);

const [connections, arrivals] = [[], new Map()];
let records = 0;

async function follow(subscription) {
  let next = subscription.cursor().next;
  for await (const { event, height } of subscription) {
    if (event === "record") records += 1;
    for (; event === "progress" && next <= height; next++) {
      arrivals.set(next, (arrivals.get(next) ?? 0) + 1);
      if (arrivals.get(next) < owners.length) continue;
      console.log(next, records, connections.reduce((sum, connection) => sum + connection.stats().outMsgs, 0));
    }
  }
}

while (connections.length * SUBSCRIBERS_A_CONNECTION < owners.length) {
  const own = owners.slice(connections.length * SUBSCRIBERS_A_CONNECTION).slice(0, SUBSCRIBERS_A_CONNECTION);
  const connection = await connect({ servers });
  connections.push(connection);
  const open = (owner) => subscribe(connection, "outputs", { filter: owner === "*" ? {} : { owner } });
  for (const subscription of await Promise.all(own.map(open))) void follow(subscription);
}
console.log("ready");
