// reader.ts URL STREAM OPTIONS: follows a stream over HTTP or NATS up to the options' last height, and prints how many records it had.

import { connect } from "@nats-io/transport-node";
import { overHttp } from "../src/http.ts";
import { overNats } from "../src/index.ts";
import type { StreamName } from "../src/index.ts";

const [url, stream, json] = process.argv.slice(2) as [string, StreamName, string];
const { filter, ...options } = JSON.parse(json) as { filter: object };
const connection = url.startsWith("nats:") ? await connect({ servers: url }) : null;
const client = connection ? overNats(connection) : overHttp(url);
let records = 0;
for await (const { event } of await client.subscribe([stream], { ...options, filter: { [stream]: filter } })) {
  if (event === "record") records++;
}
await connection?.close();
console.log(records);
