// Which deployment is read.

import { FuelcastError } from "../errors.ts";
import type { Unset } from "../options.ts";
import { API_VERSION } from "../records.ts";

export interface NatsOptions {
  /** The publisher's `API_VERSION`: "0.1" by default. */
  apiVersion?: string | Unset;
  /** The publisher's `BUCKET_PREFIX`: "fuel" by default. */
  bucketPrefix?: string | Unset;
  /** The buckets' JetStream domain. Requests reach the service across leaf nodes with or without it. */
  domain?: string | Unset;
}

export interface Names {
  prefix: string;
  /** As keys spell it: `0_1`. */
  version: string;
}

export function namesOf({ apiVersion, bucketPrefix, domain }: NatsOptions): Names {
  const version = /^v?(\d+)[._](\d+)$/i.exec(apiVersion ?? API_VERSION)?.slice(1).map(Number).join("_");
  if (version === undefined) throw new FuelcastError("invalid", "`apiVersion` must be two numbers, such as 0.1");
  const names = { prefix: bucketPrefix ?? "fuel", version };
  checkName("bucketPrefix", names.prefix);
  if (domain !== undefined && domain !== null) checkName("domain", domain);
  return names;
}

function checkName(option: string, name: string): void {
  if (!/^[\w-]{1,64}$/.test(name)) {
    throw new FuelcastError("invalid", `\`${option}\` must be up to 64 letters, digits, \`-\` and \`_\``);
  }
}
