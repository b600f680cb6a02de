// Runs an example with the settings in its environment, until Ctrl-C or the height `TO`.

import type { Entities, Indexer } from "fuelcast/entities";
import { overHttp } from "fuelcast/http";

const { FUELCAST_URL = "http://127.0.0.1:8090", DATABASE_URL, FROM, TO } = process.env;

/** With no `DATABASE_URL`, the tables are in an embedded PostgreSQL, in the folder `data/NAME`. */
export async function run(name: string, app: Pick<Indexer<Entities, unknown>, "run">): Promise<void> {
  const stop = new AbortController();
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, stop.abort.bind(stop));
  const [from, to] = [FROM ? Number(FROM) : null, TO ? Number(TO) : null];
  await app.run(overHttp(FUELCAST_URL), DATABASE_URL ?? `data/${name}`, { from, to, signal: stop.signal });
}
