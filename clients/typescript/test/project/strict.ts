// What must compile, and what must not.

import type { NatsConnection } from "@nats-io/nats-core";
import { mirror, overNats, subscribe } from "fuelcast";
import type { Cursor, Event, RecordValue, Subscription } from "fuelcast";
import { Contracts, subscribeDecoded } from "fuelcast/abi";
import { overHttp } from "fuelcast/http";
import { mirrorToSurreal } from "fuelcast/surrealdb";
import type { Surreal } from "surrealdb";

export async function use(nats: NatsConnection, surreal: Surreal, owner: string, wallet: string | null, saved: Cursor | null) {
  let total = 0n;
  for await (const event of await subscribe(nats, "outputs", { filter: { kind: ["coin", "change"], owner }, from: saved })) {
    if (event.event !== "record") continue;
    if (event.value.kind === "coin") total += BigInt(event.value.amount);
    // @ts-expect-error Not every kind has one.
    total += BigInt(event.value.amount);
  }
  // @ts-expect-error No such kind.
  await subscribe(nats, "outputs", { filter: { kind: "coinz" } });
  // @ts-expect-error A wallet that is not connected.
  await subscribe(nats, "outputs", { filter: { owner: wallet } });
  // @ts-expect-error No such token.
  await subscribe(nats, "blocks", { filter: { owner } });

  const client = Math.random() < 0.5 ? overNats(nats) : overHttp("/api");
  await mirror(await client.subscribe(["inputs", "logs"], { withTransactions: true, filter: { inputs: { owner } } }), {
    apply(_height, records) {
      for (const { stream, value } of records) if (stream === "transactions") total += BigInt(value.total_fee);
    },
    undo: ({ from, to }) => to - from,
    commit: (cursor) => (saved = cursor),
  });
  total += BigInt((await client.page("receipts", { filter: { kind: "transfer" } })).records[0]?.value.amount ?? 0);

  const contracts = new Contracts<{ Swap: { sold: string }; Pause: null }>({ id: "0x…", abi: {} });
  for await (const event of await subscribeDecoded(client, contracts, { events: ["Swap"] })) {
    if (event.event === "record" && event.decoded) total += BigInt(event.decoded.value.sold);
  }
  await mirrorToSurreal(client, surreal, { streams: ["outputs"], filter: { outputs: { owner } }, contracts });

  // As a program for release 0.1.0 has it.
  const events: Subscription = await subscribe(nats, "outputs", { filter: { kind: "coin" }, from: "first" });
  const values: RecordValue[] = [];
  for await (const event of events as AsyncIterable<Event>) if (event.event === "record") values.push(event.value);
  return total + BigInt(values[0]?.amount as string);
}
