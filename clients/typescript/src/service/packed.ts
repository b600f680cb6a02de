// Unpacks the event in which the service sends a batch's records. docs/serving.md has its form.

import type { Line } from "./service.ts";

interface RecordLine {
  event: "record";
  stream?: string;
  key: string;
  value: Record<string, unknown>;
}

/** A record like the one in row `base`, but with these values for the fields whose bit is set in `mask`. */
type Changes = [base: number, key: string, mask: number, ...values: unknown[]];

export interface PackedLine {
  event: "records";
  rows: (RecordLine | Changes)[];
}

/** Adds each record's usual event to `lines`. */
export function unpack({ rows }: PackedLine, lines: Line[]): void {
  const first = lines.length;
  /** By row, the names of its fields. */
  const namesOf: (string[] | undefined)[] = [];
  for (const row of rows) {
    if (!Array.isArray(row)) {
      lines.push(row as Line);
      namesOf.push(undefined);
      continue;
    }
    const { stream, value: base } = lines[first + row[0]] as RecordLine;
    const [names, key, value] = [namesOf[row[0]] ?? Object.keys(base), row[1], { ...base }];
    for (let mask = row[2], at = 3; mask > 0; mask &= mask - 1) value[names[31 - Math.clz32(mask & -mask)] as string] = row[at++];
    lines.push((stream === undefined ? { event: "record", key, value } : { event: "record", stream, key, value }) as Line);
    namesOf.push(names);
  }
}
