import { overHttp } from "fuelcast/http";

const { document, location, URLSearchParams } = globalThis;
const client = overHttp(new URLSearchParams(location.search).get("api"));
void (async () => {
  for await (const { event, key } of await client.subscribe("blocks", { from: 5, to: 7 })) {
    if (event === "record") document.body.append(`${key} `);
  }
  document.body.append("done");
})();

/** Leaves a subscription open, and gives its first key. */
async function follow() {
  const events = (await client.subscribe("blocks", { from: 0 }))[Symbol.asyncIterator]();
  return Number((await events.next()).value.key);
}
Object.assign(globalThis, { client, follow });
