// `fuelcast/http`: the client over HTTP, with no NATS library.

import { Client } from "./client.ts";
import { HttpService } from "./service/http.ts";
import type { HttpOptions } from "./service/http.ts";

export * from "./common.ts";
export type { HttpOptions };

/** `url` is where `fuelcast serve` answers, with or without the version's path: `http://127.0.0.1:8090`. */
export function overHttp(url: string | URL, options?: HttpOptions | null): Client {
  return new Client(new HttpService(url, options ?? {}));
}
