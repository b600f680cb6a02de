// An indexer's definition, checked.

import { createHash } from "node:crypto";
import { FuelcastError } from "../../errors.ts";
import type { StreamName } from "../../filter.ts";
import type { Definition, Entities, Handler } from "../definition.ts";
import { Entity, FOLLOWED } from "./entity.ts";
import { Events } from "./events.ts";
import { Sources } from "./sources.ts";

export type AnyHandler = Handler<unknown, Entities, string>;

const PARTS = ["contracts", "templates", "entities", "handlers", "streams", "version"];

export interface Program {
  /** The entities that the definition declares. */
  declared: Entity[];
  /** The same with the indexer's own, each at the place of its number. */
  entities: Entity[];
  events: Events;
  sources: Sources;
  eventHandlers: Map<string, AnyHandler>;
  streamHandlers: Map<string, AnyHandler>;
  /** Tables that were built under another fingerprint are rebuilt. */
  fingerprint: string;
}

/** Sorted, so that the order in which a definition lists things does not cause a rebuild. */
function byName<Value>(given: Record<string, Value> | null | undefined): [string, Value][] {
  return Object.entries(given ?? {}).sort(([one], [other]) => (one < other ? -1 : 1));
}

function handlerIn(given: unknown, name: string): AnyHandler {
  if (typeof given !== "function") throw new FuelcastError("invalid", `${name} must be a function`);
  return given as AnyHandler;
}

export function programOf(given: unknown): Program {
  const definition = Object(given) as Definition;
  const stray = Object.keys(definition).find((part) => !PARTS.includes(part));
  if (stray !== undefined) throw new FuelcastError("invalid", `an indexer has no ${stray}. Allowed: ${PARTS.join(", ")}`);
  const declared = byName(definition.entities).map(([name, fields], at) => new Entity(at + 1, name, fields));
  if (declared.length === 0) throw new FuelcastError("invalid", 'an indexer needs `entities`, such as { pool: { reserve: "bigint" } }');
  const taken = declared.find(({ name }) => name.startsWith("fuelcast_"));
  if (taken) throw new FuelcastError("invalid", `the entity ${taken.name} needs another name: those with fuelcast_ are fuelcast's own`);

  const streams = byName<{ filter?: object | null | undefined; handler: unknown } | undefined>(definition.streams);
  for (const [name, stream] of streams) {
    const misplaced = Object.keys(stream ?? {}).find((part) => part !== "filter" && part !== "handler");
    if (misplaced !== undefined) throw new FuelcastError("invalid", `streams.${name} has no ${misplaced}. Allowed: filter, handler`);
  }
  const eventHandlers = new Map(byName<unknown>(definition.handlers).map(([name, handler]) => [name, handlerIn(handler, `handlers.${name}`)]));
  const streamHandlers = new Map(streams.map(([name, stream]) => [name, handlerIn(stream?.handler, `streams.${name}.handler`)]));
  const events = new Events([definition.contracts ?? []].flat(), definition.templates ?? {}, [...eventHandlers.keys()]);
  const sources = new Sources(events, new Map(streams.map(([name, stream]) => [name as StreamName, stream?.filter])));

  const texts = [...eventHandlers, ...streamHandlers].map(([name, handler]) => [name, String(handler)]);
  const tables = declared.map(({ name, fields }) => [name, fields]);
  const described = JSON.stringify([tables, events.describe(), sources.asked, texts, String(definition.version ?? "")]);
  const fingerprint = createHash("sha256").update(described).digest("hex");
  return { declared, entities: [FOLLOWED, ...declared], events, sources, eventHandlers, streamHandlers, fingerprint };
}
