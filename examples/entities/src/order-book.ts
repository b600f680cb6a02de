// Keeps the order books of Spark's markets: npm run order-book -- ABI_FILE MARKET_ID…

import { readFileSync } from "node:fs";
import { run } from "./run.ts";
import { orderBook } from "./spark.ts";

const [abiFile, ...markets] = process.argv.slice(2);
if (abiFile === undefined || markets.length === 0) {
  console.error("Usage: npm run order-book -- ABI_FILE MARKET_ID…");
  process.exit(2);
}
await run("order-book", orderBook(markets, JSON.parse(readFileSync(abiFile, "utf8")) as object));
