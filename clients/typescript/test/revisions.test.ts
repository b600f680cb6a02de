// A build writes only one revision, so the others are registered and written here.

import assert from "node:assert/strict";
import { test } from "node:test";
import { overHttp } from "../src/http.ts";
import { TIP, separate } from "./support/deployment.ts";
import { assertSame, drain, only, read } from "./support/events.ts";
import { LIMIT } from "./support/processes.ts";

const KEY = "0_1.schema.blocks";
const set = (path, value) => ({ op: "default", path: path.split("."), value });
const remove = (path) => ({ op: "remove", path: path.split(".") });

const STEPS = [
  { revision: 1, forward: [], backward: [] },
  { revision: 2, forward: [set("tags", [{}, {}]), remove("old")], backward: [remove("tags"), set("old", "0")] },
  { revision: 6, forward: [set("tags.*.weight", 1)], backward: [remove("tags.*.weight")] },
];
const STORED = [
  { schema: 1, height: 0, old: "7" },
  { schema: 2, height: 1, tags: [{ name: "a" }] },
  { schema: 6, height: 2, tags: [{ name: "b", weight: 9 }] },
  { schema: 9, height: 3, unregistered: true },
];

async function stopped(t) {
  const blocks = await separate(t, "blocks");
  await blocks.stopPublisher();
  const values = async (options) =>
    only("record", (await read(blocks.connection, "blocks", { from: 0, to: 3, ...options })).events).map(
      ({ value }) => value,
    );
  return { ...blocks, values };
}

test("records go through the steps in both directions, or to the nearest revision", LIMIT, async (t) => {
  const { put, versions, setVersions, values } = await stopped(t);
  const [schema] = (await versions(KEY)).revisions;
  await setVersions(KEY, { format: 1, revisions: STEPS.map((step) => ({ ...schema, ...step })) });
  for (const value of STORED) await put(value.height, value);

  const [one, two, six, unregistered] = STORED;
  const inOne = [one, { schema: 1, height: 1, old: "0" }, { schema: 1, height: 2, old: "0" }];
  const inTwo = [{ schema: 2, height: 0, tags: [{}, {}] }, two, { schema: 2, height: 2, tags: [{ name: "b" }] }];
  const inSix = [
    { schema: 6, height: 0, tags: [{ weight: 1 }, { weight: 1 }] },
    { schema: 6, height: 1, tags: [{ name: "a", weight: 1 }] },
    six,
  ];
  for (const [revision, expected] of Object.entries({ 1: inOne, 2: inTwo, 4: inTwo, 5: inSix, 6: inSix, 7: inSix })) {
    assert.deepEqual(await values({ revision: Number(revision) }), [...expected, unregistered], `revision ${revision}`);
  }
  assert.deepEqual(await values({}), STORED);
});

test("a revision that appears in the middle of a subscription is followed", LIMIT, async (t) => {
  const blocks = await stopped(t);
  const { api } = await blocks.serve();
  const truth = await blocks.tail("--to", TIP);
  const history = await blocks.versions(KEY);
  const { revision } = history.revisions.at(-1);
  const [old, ahead] = await Promise.all(
    [revision, revision + 1].map((revision) => overHttp(api).subscribe("blocks", { from: 0, to: TIP, revision })),
  );
  for (const subscription of [old, ahead]) assertSame(await drain(subscription), truth);

  const next = { ...history.revisions.at(-1), revision: revision + 1 };
  history.revisions.push({ ...next, forward: [set("added", 0)], backward: [remove("added")] });
  await blocks.setVersions(KEY, history);
  const [first, second] = only("record", truth).slice(100);
  const newer = { ...first.value, schema: next.revision, added: 5 };
  await blocks.put(first.key, newer);
  await blocks.put(second.key, second.value);

  assert.deepEqual(only("record", await drain(old)), [first, second]);
  assert.deepEqual(
    only("record", await drain(ahead)).map(({ value }) => value),
    [newer, { ...second.value, schema: next.revision, added: 0 }],
  );
});
