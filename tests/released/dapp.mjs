// A DApp on the npm package of release 0.1.1, which runs in that package's folder.
// Its first argument is the URL of NATS or of the service. The others, and what it prints, are those of dapp.rs.

import { connect } from "@nats-io/transport-node";
import { overNats } from "fuelcast";
import { overHttp } from "fuelcast/http";

const [url, command, transaction, address] = process.argv.slice(1);
const connection = url.startsWith("http") ? null : await connect({ servers: url });
const fuel = connection ? overNats(connection) : overHttp(url);

if (command === "ask") {
  const keys = [];
  let page = undefined;
  do {
    const { records, next } = await fuel.page("outputs", { order: "desc", limit: 50, page });
    keys.push(...records.map(({ key }) => key));
    page = next;
  } while (page !== null);
  const { items } = await fuel.activity(address, { limit: 1000 });
  const answers = {
    keys,
    tip: await fuel.tip(),
    block: await fuel.block(1),
    transaction: await fuel.transaction(transaction),
    activity: items.map((item) => item.transaction.tx_id),
  };
  console.log(JSON.stringify(answers));
  await connection?.close();
} else {
  const events =
    command === "several"
      ? await fuel.subscribe(["outputs"], { from: "first", withTransactions: true })
      : await fuel.subscribe("outputs", { from: "first" });
  for await (const event of events) console.log(JSON.stringify(event));
}
