//! A contract's events in the client and on the command line. `mirror::events` has their tables.

use fuelcast::internals::{EXCHANGE, Traffic, log_id};
use fuelcast::records::{Id, Log, Status};
use fuelcast::{Abi, Contracts, Start};
use serde_json::{Value, json};

use super::client::{connect, truth, up_to};
use crate::support::rig::Rig;

pub const ABI: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/exchange-abi.json");

/// Its chain has the exchange's swaps, and in its last block, 31, a log of it that does not decode.
pub async fn exchange(streams: &[&'static str]) -> Rig {
    let rig = Rig::new(0, streams).await;
    rig.node.sim.with_chain(|chain| {
        chain.grow(30, Traffic::Exchange);
        chain.grow_with_logs(EXCHANGE, &[(log_id("struct exchange::SwapEvent"), vec![0xff; 9])]);
    });
    rig
}

/// The height and the amount sold of each swap, read straight from the bytes.
pub fn swaps(rig: &Rig, status: Status) -> Vec<(u32, u64)> {
    let sold =
        |log: &Log| Some(u64::from_be_bytes(log.data.as_ref()?.0.get(72..80)?.try_into().ok()?));
    let logs = truth::<Log>(rig, 0..=rig.node.tip()).into_iter();
    logs.filter(|log| (log.log_id.0, log.status) == (log_id("struct exchange::SwapEvent"), status))
        .filter_map(|log| Some((log.height, sold(&log)?)))
        .collect()
}

#[tokio::test]
async fn the_client_gives_a_dapps_own_type_from_the_contracts_start() {
    #[derive(serde::Deserialize)]
    struct Coins {
        amount: u64,
    }
    #[derive(serde::Deserialize)]
    struct Swap {
        sold: Coins,
    }
    let rig = exchange(&["logs"]).await;
    let (_publisher, abi) = (rig.running(&[]).await, Abi::read(ABI).unwrap());
    let contracts = Contracts::new().with(Id([9; 32]), &abi).with_from(EXCHANGE, &abi, 10);
    let filter = contracts.filter_for(["SwapEvent"]).unwrap();
    let mut events =
        connect(&rig).await.subscribe_decoded(&contracts, filter, Start::First).await.unwrap();
    let (mut logs, _) = up_to(&mut events, 31).await;
    assert!(logs.pop().unwrap().decoded.unwrap_err().to_string().starts_with("it is no SwapEvent"));
    let sold = logs
        .into_iter()
        .map(|it| (it.log.height, it.decoded.unwrap().parse::<Swap>().unwrap().sold.amount));
    let mut expected = swaps(&rig, Status::Success);
    expected.retain(|(height, _)| *height >= 10);
    assert_eq!(sold.collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn tail_decodes_selects_and_explains_failures() {
    let rig = exchange(&["logs", "transactions", "receipts", "inputs", "outputs"]).await;
    let (_publisher, contract) = (rig.running(&[]).await, EXCHANGE.to_string());
    let tail = async |args: &[&str]| {
        let usual = ["--to", "31", "--abi", ABI, "--contract", &contract];
        rig.command(&[&["tail"], args, &usual].concat()).await
    };
    let records = async |args: &[&str]| -> Vec<Value> {
        let output = tail(&[args, &["--json"]].concat()).await.stdout;
        let events = output.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|event| event["event"] == "record").collect()
    };
    let mut succeeded = records(&["logs", "--event", "swapevent"]).await;
    let last = succeeded.pop().unwrap();
    assert!(
        last.get("decoded") == Some(&Value::Null) && last["decode_error"].is_string(),
        "{last}"
    );
    let failed = records(&["logs", "--event", "SwapEvent", "--filter", "status=failure"]).await;
    for (events, status) in [(succeeded, Status::Success), (failed, Status::Failure)] {
        let sold = events.iter().map(|it| it["decoded"]["value"]["sold"]["amount"].clone());
        let expected = swaps(&rig, status).into_iter().map(|(_, amount)| json!(amount.to_string()));
        assert!(events.len() > 3 && sold.eq(expected));
    }
    let readable = tail(&["logs"]).await.stdout;
    assert!(
        readable.contains("SwapEvent trader={Address:0x") && readable.contains("(not decoded: "),
        "{readable}"
    );

    let mut explained = records(&["transactions"]).await;
    explained.retain(|event| event["reason"] == "ZeroOutputAmount");
    assert_eq!(explained.len(), swaps(&rig, Status::Failure).len());
    let got = rig
        .json(&[
            "get",
            "transactions",
            explained[0]["value"]["tx_id"].as_str().unwrap(),
            "--abi",
            ABI,
        ])
        .await;
    assert_eq!(got["decoded"], json!({ "name": "SwapError", "value": "ZeroOutputAmount" }));
    assert_eq!(got["transaction"]["reason"], "Revert(18446744073709486080)");

    tail(&["logs", "--event", "Swap"])
        .await
        .assert_refused(&["Allowed: PriceEvent, SwapError, SwapEvent"]);
    tail(&["outputs"]).await.assert_refused(&["an ABI decodes `logs`"]);
    rig.command(&["mirror", "sqlite://no/file.db", "--abi", ABI])
        .await
        .assert_refused(&["needs --contract"]);
}
