// What both entry points export.

export type {
  Activity,
  Client,
  Options as StreamOptions,
  OptionsOfSeveral,
  Page,
  PageOptions,
  Row,
  StreamRecordEvent,
  TransactionParts,
} from "./client.ts";
export type { Correction, Cursor } from "./cursor.ts";
export { FuelcastError } from "./errors.ts";
export type { ErrorCode } from "./errors.ts";
export type { Filter, FilterOfEach, StreamName } from "./filter.ts";
export { mirror } from "./mirror.ts";
export type { Mirror } from "./mirror.ts";
export type { FollowOptions } from "./options.ts";
export type * from "./records.ts";
export type { Event, RecordEvent, RecordValue, Subscription } from "./subscription.ts";
