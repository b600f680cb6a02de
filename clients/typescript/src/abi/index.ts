// `fuelcast/abi`: a contract's events, decoded by its ABI.

import type { Client } from "../client.ts";
import type { Filter } from "../filter.ts";
import type { FollowOptions, Unset } from "../options.ts";
import type { Log } from "../records.ts";
import type { RecordEvent, Subscription } from "../subscription.ts";
import type { Contracts, Decoding, EventTypes } from "./contracts.ts";
import { subscribeLogs } from "./logs.ts";

export { Contracts } from "./contracts.ts";
export type { Contract, Decoded, Decoding, EventTypes } from "./contracts.ts";
export type { Json } from "./decode.ts";

/** A log's event, as `fuelcast tail --abi --json` prints it. */
export type DecodedEvent<Events = EventTypes> = RecordEvent<Log> & Decoding<Events>;

export interface DecodedOptions<Name extends string> extends FollowOptions {
  /** Only the events of these names. */
  events?: readonly Name[] | Unset;
  /** What a failed transaction logged did not happen, so it is left out unless this names a status. */
  filter?: Pick<Filter<"logs">, "status" | "tx_id"> | Unset;
}

/** Follows the events of `contracts`, each from its start height on. */
export async function subscribeDecoded<Events, Name extends keyof Events & string = keyof Events & string>(
  client: Client,
  contracts: Contracts<Events>,
  options?: DecodedOptions<Name>,
): Promise<Subscription<DecodedEvent<Pick<Events, Name>>>> {
  const logs = await subscribeLogs(client, contracts, options ?? {});
  return logs.converted((log) => ({ ...log, ...(contracts.decode(log.value) as Decoding<Pick<Events, Name>>) }));
}
