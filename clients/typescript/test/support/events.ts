import assert from "node:assert/strict";
import { overHttp } from "../../src/http.ts";
import { overNats, subscribe } from "../../src/index.ts";

export const only = (kind, events) => events.filter(({ event }) => event === kind);

/** The events up to the end, or up to one that `isLast`. */
export async function drain(subscription, isLast = (event) => !event) {
  const events = [];
  for await (const event of subscription) {
    events.push(event);
    if (await isLast(event)) break;
  }
  return events;
}

/** The same of a new subscription, and its cursor as it comes back from storage. */
export async function read(connection, stream, options, isLast) {
  const subscription = await subscribe(connection, stream, options);
  const events = await drain(subscription, isLast);
  return { events, cursor: JSON.parse(JSON.stringify(subscription.cursor())) };
}

/** Both ways in, for a `dev`. */
export const clientsOf = ({ connection, api }) => [overNats(connection), overHttp(api)];

/** Progress may be batched differently, so only its end is compared. */
export function assertSame(events, expected) {
  const essence = (all) => all.filter(({ event }, at) => event !== "progress" || at === all.length - 1);
  assert.deepEqual(essence(events), essence(expected));
}

/** What a consumer that obeys corrections is left with. */
export function survivors(events) {
  let records = [];
  for (const event of events) {
    if (event.event === "record") records.push(event);
    if (event.event === "correction")
      records = records.filter(({ value }) => value.height < event.from || value.height > event.to);
  }
  return records.sort((one, other) => one.value.height - other.value.height);
}
