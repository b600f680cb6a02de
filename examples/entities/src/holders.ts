// Every address's coins, and each asset's holders and supply, from the streams `utxos` and `receipts`.
//
// A genesis block's coins come from no transaction, so they are missing. Mainnet and testnet have none.

import { indexer } from "fuelcast/entities";
import { run } from "./run.ts";

const UNSEEN = { holders: 0, in_coins: 0n, supply: 0n };

await run(
  "holders",
  indexer({
    entities: {
      holding: { owner: "text", asset: "text", balance: "bigint" },
      // `supply` is what contracts have minted and not burnt. The part of it that is not `in_coins` is held by contracts.
      asset: { holders: "int", in_coins: "bigint", supply: "bigint" },
    },
    streams: {
      utxos: {
        filter: { kind: "coin" },
        async handler(coin, db) {
          if (coin.kind !== "coin") return;
          const [id, change] = [`${coin.owner}/${coin.asset_id}`, BigInt(coin.amount) * (coin.event === "spent" ? -1n : 1n)];
          const before = (await db.holding.get(id))?.balance ?? 0n;
          const balance = before + change;
          if (balance === 0n) db.holding.delete(id);
          else db.holding.set(id, { owner: coin.owner, asset: coin.asset_id, balance });

          const asset = (await db.asset.get(coin.asset_id)) ?? UNSEEN;
          const holders = asset.holders + Number(balance > 0n) - Number(before > 0n);
          db.asset.set(coin.asset_id, { ...asset, holders, in_coins: asset.in_coins + change });
        },
      },
      receipts: {
        filter: { kind: ["mint", "burn"] },
        async handler(receipt, db) {
          if (receipt.kind !== "mint" && receipt.kind !== "burn") return;
          const asset = (await db.asset.get(receipt.asset_id)) ?? UNSEEN;
          db.asset.set(receipt.asset_id, { ...asset, supply: asset.supply + BigInt(receipt.amount) * (receipt.kind === "burn" ? -1n : 1n) });
        },
      },
    },
  }),
);
