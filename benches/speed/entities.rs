//! `fuelcast/entities` on an order book's events. This publishes them, and a script of the npm package measures.

use fuelcast::internals::SimChain;
use fuelcast::records::Id;
use serde_json::{Value, json};

use crate::chains::opening;
use crate::report::runs;
use crate::stage::Stage;
use crate::support::number_in;

const MARKETS: u64 = 16;
const TRADERS: f64 = 1e6;
const TRADES_PER_BLOCK: u64 = 5;
/// Each trade logs these, with their place as their log id.
const EVENTS: [(&str, &[&str]); 5] = [
    ("OrderCreated", &["order_id", "trader", "quantity", "price"]),
    ("OrderMatched", &["maker_id", "taker_id", "quantity", "price"]),
    ("OrderCancelled", &["order_id", "quantity"]),
    ("FeesCollected", &["quantity", "base_fees", "quote_fees"]),
    ("Settled", &["trader", "order_id", "quantity", "quote"]),
];

fn named(what: &str, number: u64) -> Id {
    Id(*fuel_crypto::Hasher::hash(format!("{what} {number}")))
}

fn abi() -> Value {
    let type_of =
        |field: &str| if field.ends_with("_id") || field == "trader" { "b256" } else { "u64" };
    let mut concrete =
        ["b256", "u64"].map(|name| json!({ "type": name, "concreteTypeId": name })).to_vec();
    let (mut declared, mut logged) = (Vec::new(), Vec::new());
    for (at, (name, fields)) in EVENTS.iter().enumerate() {
        let fields: Vec<_> =
            fields.iter().map(|field| json!({ "name": field, "typeId": type_of(field) })).collect();
        let declaration = format!("struct {name}");
        concrete.push(json!({ "type": declaration, "concreteTypeId": name, "metadataTypeId": at }));
        declared.push(json!({ "type": declaration, "metadataTypeId": at, "components": fields }));
        logged.push(json!({ "logId": at.to_string(), "concreteTypeId": name }));
    }
    json!({
        "programType": "contract",
        "specVersion": "1",
        "encodingVersion": "1",
        "functions": [],
        "concreteTypes": concrete,
        "metadataTypes": declared,
        "loggedTypes": logged,
    })
}

/// Each trade is matched with the market's last order. The trader or market of rank `n` has about `1 / n` as many as the first.
fn chain(events: u64) -> SimChain {
    let (mut chain, mut rng) = (opening(), fastrand::Rng::with_seed(1));
    let mut last_orders = [[0; 32]; MARKETS as usize];
    chain.compress();
    for block in 0..events.div_ceil(TRADES_PER_BLOCK * EVENTS.len() as u64) {
        let (market, mut logs) = (((MARKETS + 1) as f64).powf(rng.f64()) as u64 - 1, Vec::new());
        for trade in 0..TRADES_PER_BLOCK {
            let order = named("order", block * TRADES_PER_BLOCK + trade).0;
            let maker = std::mem::replace(&mut last_orders[market as usize], order);
            let trader = named("trader", TRADERS.powf(rng.f64()) as u64).0;
            let (amount, price) = (rng.u64(1..1 << 32), rng.u64(1 << 20..1 << 21));
            let data = |ids: &[[u8; 32]], numbers: &[u64]| -> Vec<u8> {
                ids.concat()
                    .into_iter()
                    .chain(numbers.iter().flat_map(|it| it.to_be_bytes()))
                    .collect()
            };
            logs.extend((0..).zip([
                data(&[order, trader], &[amount, price]),
                data(&[maker, order], &[amount, price]),
                data(&[maker], &[amount]),
                data(&[], &[amount, amount / 1000, price / 1000]),
                data(&[trader, order], &[amount, (amount * price) >> 20]),
            ]));
        }
        chain.grow_with_logs(named("market", market), &logs);
    }
    chain
}

pub async fn all() {
    let (stage, mut chain) =
        (Stage::new(1).await, chain(number_in("BENCH_RECORDS").unwrap_or(1_000_000)));
    let (tip, folder) = (chain.tip(), stage.folder.path());
    let abi_file = folder.join("abi.json");
    std::fs::write(&abi_file, abi().to_string()).unwrap();
    let (publisher, served) = stage.archive_logs(&mut chain).await;

    let deployment = json!({
        "api": served.url,
        "natsUrl": stage.servers[0].url(),
        "envFile": folder.join("env"),
        "abiFile": abi_file,
        "contracts": (0..MARKETS).map(|market| named("market", market)).collect::<Vec<_>>(),
        "to": tip,
        "pids": [publisher.id(), served.process.id(), stage.servers[0].id()],
        "runs": runs(),
    });
    let mut node = tokio::process::Command::new("node");
    node.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/clients/typescript"));
    node.env("FUELCAST_BIN", env!("CARGO_BIN_EXE_fuelcast"));
    node.args(["--import", "tsx", "bench/entities.ts", &deployment.to_string()]);
    assert!(node.kill_on_drop(true).status().await.unwrap().success());
}
