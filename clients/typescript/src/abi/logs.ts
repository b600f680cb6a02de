// The logs of a DApp's contracts, before they are decoded.

import type { Client } from "../client.ts";
import { startOf } from "../options.ts";
import type { Unset } from "../options.ts";
import type { Log } from "../records.ts";
import type { RecordEvent, Subscription } from "../subscription.ts";
import type { Contracts } from "./contracts.ts";
import type { DecodedOptions } from "./index.ts";

export async function subscribeLogs<Events>(
  client: Client,
  contracts: Contracts<Events>,
  { events, filter: given, ...options }: DecodedOptions<string>,
): Promise<Subscription<RecordEvent<Log>>> {
  const logIds: string[] | Unset = events && contracts.logIds([events].flat());
  const filter = { status: "success" as const, ...given, contract_id: contracts.ids(), ...(logIds && { log_id: logIds }) };
  const first = contracts.firstHeight();
  const from = startOf(options) === "first" && first > 0 ? first : options.from;
  const logs = await client.subscribe("logs", { ...options, filter, from });
  return logs.converted((log) => (log.value.height < contracts.firstHeight(log.value.contract_id) ? null : log));
}
