// A subscription over NATS, which the service pushes to.

import assert from "node:assert/strict";
import { test } from "node:test";
import { overNats, subscribe } from "../src/index.ts";
import { TIP, connectTo, dev, fatten, separate } from "./support/deployment.ts";
import { assertSame, drain, only, read, survivors } from "./support/events.ts";
import { LIMIT, until } from "./support/processes.ts";

const ALL = { from: 0, to: TIP };

test("at the tip it takes no request for each block, and stays right through a stranger's write", LIMIT, async (t) => {
  const outputs = await dev(t, "outputs", ["--block-ms", "100"]);
  const connection = await connectTo(t, outputs.url);
  const [subscription, events] = [await subscribe(connection, "outputs", { filter: { kind: ["coin", "change"] } }), []];
  const reading = drain(subscription, (event) => events.push(event) && false);
  const height = () => only("progress", events).at(-1)?.height ?? subscription.cursor().start;
  await until("twenty blocks with no request", async () => {
    const [from, sent] = [height(), connection.stats().outMsgs];
    await until("twenty blocks", () => height() >= from + 20);
    return connection.stats().outMsgs === sent;
  });

  const [first] = only("record", events);
  await outputs.put(first.key, { ...first.value, amount: "1" });
  await until("the stranger's write", () => only("correction", events).length > 0);
  await outputs.republish({ START_BLOCK: first.value.height, END_BLOCK: first.value.height });
  const { block_number: last } = await outputs.state();
  await until("more blocks", () => height() > last + 15);
  subscription.close();
  await reading;
  const { start, next } = subscription.cursor();
  const whole = survivors(events).filter(({ value }) => value.height < next);
  assertSame(whole, only("record", await outputs.tail("--from", start, "--to", next - 1, "--filter", "kind=coin,change")));
});

test("a message that NATS loses, a part or a ticket, costs no event", LIMIT, async (t) => {
  const blocks = await dev(t, "blocks");
  await fatten(blocks, 50, 59);
  const expected = await blocks.tail("--to", TIP);
  for (const lost of ["2", "3", "5", "6"]) {
    const connection = await connectTo(t, blocks.url);
    const subscribeTo = connection.subscribe.bind(connection);
    let losses = 0;
    connection.subscribe = (subject) => {
      const inbox = subscribeTo(subject);
      const deliver = inbox.callback.bind(inbox);
      inbox.callback = (error, message) => {
        if (losses === 0 && message.headers?.get("Fuelcast-Number") === lost) losses += 1;
        else deliver(error, message);
      };
      return inbox;
    };
    assertSame((await read(connection, "blocks", ALL)).events, expected);
    assert.equal(losses, 1);
  }
});

test("another copy goes on when the one that pushes stops or is killed", LIMIT, async (t) => {
  const blocks = await separate(t, "blocks", { ARCHIVE_SERVE: "false" });
  let copy = await blocks.serve();
  const events = [];
  const subscription = await subscribe(blocks.connection, "blocks", { from: 199, onWarning: assert.fail });
  const reading = drain(subscription, (event) => events.push(event) && false);
  await until("the tip", () => events.at(-1)?.height === TIP);
  for (const [count, end] of ["stop", "kill"].entries()) {
    const next = await blocks.serve();
    await copy[end]();
    copy = next;
    await blocks.republish({ START_BLOCK: 200, END_BLOCK: 200 });
    await until("the correction's end", () => only("correction", events).length > count && events.at(-1).height === TIP);
  }
  subscription.close();
  assert.deepEqual(survivors(await reading), only("record", await blocks.tail("--from", 199, "--to", TIP)));
});

test("a filter may be larger than a message of NATS", LIMIT, async (t) => {
  const outputs = await dev(t, "outputs");
  const [{ value }] = only("record", await outputs.tail("--to", 9, "--filter", "kind=coin"));
  const owner = [value.owner, ...Array.from({ length: 40_000 }, (_, at) => (at + 1).toString(16).padStart(64, "0"))];
  const { events } = await read(outputs.connection, "outputs", { to: 9, filter: { owner } });
  assertSame(events, await outputs.tail("--to", 9, "--filter", `owner=${value.owner}`));
  const tooMany = { outputs: { owner }, inputs: { owner }, utxos: { owner } };
  await assert.rejects(overNats(outputs.connection).page(Object.keys(tooMany), { filter: tooMany }), { code: "too_large" });
});
