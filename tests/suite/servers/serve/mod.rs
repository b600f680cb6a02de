//! `fuelcast serve`, over HTTP and NATS.

mod front;
mod limits;
pub mod over_nats;
mod push;
mod reads;
mod strangers;
mod subscriptions;
mod untrusted;

use fuelcast::internals::streams;
use serde_json::{Value, json};

use crate::support::api::Served;
use crate::support::process::Env;
use crate::support::rig::Rig;

pub async fn serve(rig: &Rig, env: Env<'_>) -> Served {
    Served::of(rig.start(&["serve"], env)).await
}

/// The chain's records as a page has them.
pub fn rows(rig: &Rig, stream: &str, heights: std::ops::RangeInclusive<u32>) -> Vec<Value> {
    let encode = streams::named(stream).unwrap().encode;
    let blocks =
        heights.map(|height| rig.node.sim.with_chain(|chain| chain.block(height).unwrap()));
    let records =
        blocks.flat_map(|block| encode(&block).unwrap()).map(|record| record.into_whole());
    records.map(|(key, value)| json!({ "key": key, "value": serde_json::from_slice::<Value>(&value).unwrap() })).collect()
}

/// What a consumer holds that applies these events to `rows`, in order of height.
pub fn apply(mut rows: Vec<Value>, events: Vec<Value>) -> Vec<Value> {
    let height = |row: &Value| {
        Some(u64::from(crate::support::buckets::height(row["key"].as_str().unwrap())))
    };
    for mut event in events {
        match event.as_object_mut().unwrap().remove("event").unwrap().as_str().unwrap() {
            "record" => rows.push(event),
            "correction" => rows.retain(|row| {
                !(event["from"].as_u64()..=event["to"].as_u64()).contains(&height(row))
            }),
            "progress" => {}
            _ => panic!("{event}"),
        }
    }
    rows.sort_by_key(height);
    rows
}

pub async fn all_pages(served: &Served, path: &str, field: &str) -> Vec<Value> {
    let (mut rows, mut next) = (Vec::new(), Some(String::new()));
    while let Some(page) = next {
        let page = served.ok(&format!("{path}&page={page}")).await;
        rows.extend(page[field].as_array().unwrap().iter().cloned());
        next = page["next"].as_str().map(str::to_owned);
    }
    rows
}
