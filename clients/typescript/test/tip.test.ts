import { test } from "node:test";
import { subscribe } from "../src/index.ts";
import { connectTo, dev } from "./support/deployment.ts";
import { assertSame, drain, only, survivors } from "./support/events.ts";
import { LIMIT, until } from "./support/processes.ts";

for (const filter of [{}, { kind: "coin" }, { kind: ["coin", "change"] }]) {
  test(`at the tip, ${JSON.stringify(filter)} takes one consumer and less than a request a block`, LIMIT, async (t) => {
    const outputs = await dev(t, "outputs", ["--block-ms", "100"]);
    const connection = await connectTo(t, outputs.url);
    const [subscription, events] = [await subscribe(connection, "outputs", { filter }), []];
    const reading = drain(subscription, (event) => events.push(event) && false);
    const height = () => only("progress", events).at(-1)?.height ?? subscription.cursor().start;
    await until("twenty blocks for few requests", async () => {
      const [from, sent] = [height(), connection.stats().outMsgs];
      await until("twenty blocks", () => height() >= from + 20);
      return connection.stats().outMsgs - sent < 10;
    });
    await until("one consumer", async () => (await outputs.consumers()) === 1);

    const [first] = only("record", events);
    await outputs.put(first.key, { ...first.value, amount: "1" });
    await until("the stranger's write", () => only("correction", events).length > 0);
    await outputs.republish({ START_BLOCK: first.value.height, END_BLOCK: first.value.height });
    const { block_number: last } = await outputs.state();
    await until("more blocks", () => height() > last + 15);
    subscription.close();
    await reading;
    const { start, next } = subscription.cursor();
    const args = Object.entries(filter).flatMap(([name, values]) => ["--filter", `${name}=${values}`]);
    const whole = survivors(events).filter(({ value }) => value.height < next);
    assertSame(whole, only("record", await outputs.tail("--from", start, "--to", next - 1, ...args)));
  });
}
