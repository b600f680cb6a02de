//! Three blocks of Fuel mainnet, from a folder beside the checkout.

use std::io::Write;

use fuel_tx::UniqueIdentifier;
use serde_json::{Value, json};

use crate::chain::checks::{application_hash, block_id};
use crate::chain::node::check;
use crate::streams;

/// The files hold no statuses or signatures, so those are made up here.
fn load(height: u32) -> Option<Value> {
    let path = format!("{}/../shared/mainnet/{height}.json", env!("CARGO_MANIFEST_DIR"));
    let mut block: Value = serde_json::from_slice(&std::fs::read(path).ok()?).unwrap();
    block["version"] = "V1".into();
    block["consensus"] = json!({ "__typename": "PoAConsensus", "signature": "0x" });
    for tx in block["transactions"].as_array_mut().unwrap() {
        let is_script = tx["rawPayload"].as_str().unwrap().starts_with("0x0000000000000000");
        let receipts =
            if is_script { json!([{ "receiptType": "SCRIPT_RESULT" }]) } else { json!([]) };
        tx["status"] = json!({
            "__typename": "SuccessStatus", "blockHeight": height.to_string(), "totalGas": "0", "totalFee": "0", "receipts": receipts,
        });
    }
    Some(block)
}

#[test]
fn mainnet_blocks_decode_and_their_roots_recompute() {
    for (height, transactions, time) in [
        (1_522_295, 1, 1_726_571_299),
        (2_243_673, 2, 1_727_298_912),
        (6_333_890, 514, 1_731_423_134),
    ] {
        let Some(mut sent) = load(height) else {
            // Past the test harness's capture, so that the skip is seen.
            return writeln!(std::io::stderr(), "SKIPPED: ../shared/mainnet is not here").unwrap();
        };
        let block =
            check::block(serde_json::from_value(sent.clone()).unwrap(), 9889, None).unwrap();
        assert_eq!((block.transactions.len(), block.time), (transactions, time));
        assert_eq!(
            (application_hash(&block.header, [].into_iter()), block_id(&block.header, height)),
            (Some(block.header.application_hash), block.id)
        );
        for tx in &block.transactions {
            assert_eq!(*tx.body().unwrap().id(&9889.into()), tx.id.0);
        }

        let records = |stream: &str| (streams::named(stream).unwrap().encode)(&block).unwrap();
        assert_eq!(records("transactions").len(), transactions);
        assert_eq!(
            records("identifiers").iter().any(|record| record.key.contains(".predicate.")),
            height == 2_243_673
        );
        for stream in streams::ALL {
            assert_eq!(
                records(stream.name).is_empty(),
                stream.name == "logs"
                    || transactions == 1 && !["blocks", "transactions"].contains(&stream.name)
            );
        }

        let payload = &mut sent["transactions"][0]["rawPayload"];
        *payload = format!("{}00", payload.as_str().unwrap()).into();
        assert!(matches!(
            check::block(serde_json::from_value(sent).unwrap(), 9889, None),
            Err(check::Flaw::Root(_))
        ));
    }
}
