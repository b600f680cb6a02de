// The table of the answers that handlers got from the outside.

import type { Answers } from "../handlers/answers.ts";
import { Recent } from "../recent.ts";
import type { Queries } from "./database.ts";

const CACHE_BYTES = 4 << 20;

export function answersIn(queries: Queries, table: string): Answers {
  const recent = new Recent(CACHE_BYTES);
  const remember = async (key: string, sql: string, values: string[]): Promise<string | undefined> => {
    const [row] = await queries.query<{ answer: string }>(sql, values, true);
    if (row) recent.set(key, row.answer);
    return row?.answer;
  };
  const insert = `INSERT INTO ${table} AS kept VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET answer = kept.answer RETURNING answer`;
  return {
    find: async (key) => recent.get(key) ?? remember(key, `SELECT answer FROM ${table} WHERE key = $1`, [key]),
    keep: async (key, answer) => (await remember(key, insert, [key, answer])) ?? answer,
  };
}
