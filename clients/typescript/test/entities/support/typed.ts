// Compiled in a generated project, beside its `abi.ts`. Each expected error shows that a type is not `any`.

import { indexer } from "fuelcast/entities";
import { abi } from "./abi.ts";

export const trial = indexer({
  contracts: [{ id: "0x", abi }],
  templates: { pool: abi },
  entities: { pool: { reserve: "bigint", swaps: "int", last_trader: "text?" } },
  handlers: {
    async SwapEvent({ value, log }, db, { follow, ask }) {
      const pool = (await db.pool.get(value.sold.asset)) ?? { reserve: 0n, swaps: 0 };
      db.pool.set(value.sold.asset, { ...pool, reserve: pool.reserve + BigInt(value.sold.amount), swaps: pool.swaps + 1 });
      follow("pool", log.contract_id);
      // @ts-expect-error no template has this name
      follow("pond", log.contract_id);
      // @ts-expect-error the event has no such field
      await db.pool.get(value.given.asset);
      // @ts-expect-error an answer has its question's type
      await db.pool.get(await ask("price", () => Promise.resolve(1)));
      // @ts-expect-error an amount is text until it is converted
      db.pool.set("a", { reserve: value.sold.amount, swaps: 0 });
      // @ts-expect-error a field that may not be null is missing
      db.pool.set("a", { reserve: 0n });
      // @ts-expect-error there is no such entity
      db.pond.delete("a");
    },
    // @ts-expect-error the ABI has no such event
    SwopEvent: () => undefined,
  },
  streams: {
    // @ts-expect-error a block has no owner
    blocks: { handler: (block, db) => db.pool.delete(block.owner) },
  },
}).trial();

// @ts-expect-error a price is text
await trial.emit("PriceEvent", { pair: ["0x", "0x"], price: 1 });

// A plain ABI's events are not checked.
indexer({
  contracts: [{ id: "0x", abi: { specVersion: "1" } }],
  entities: { pool: { reserve: "bigint" } },
  handlers: { SwapEvent: ({ value }, db) => db.pool.set(value.sold.asset, { reserve: BigInt(value.sold.amount) }) },
});
