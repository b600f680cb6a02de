//! The OpenAPI document's examples. They are made of block 1 of the simulated chain, so `fuelcast dev` gives
//! just these answers to these parameters.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::lines::Line;
use super::problem::{Code, Problem};
use super::routes::{Parameter, Route};
use crate::simulator::{CHAIN_ID, SimChain, Traffic};
use crate::streams;
use crate::values::{Height, HeightRange};

const HEIGHT: Height = 1;
/// The stream of the routes that take several.
const STREAM: &str = "outputs";
/// In the place of a page's `next` and of a cursor, which hold for one deployment only.
const OPAQUE: &str = "eyJmb3JtYXQiOjF9";

/// Each stream's rows, as a page has them.
static ROWS: LazyLock<BTreeMap<&str, Vec<Value>>> = LazyLock::new(|| {
    let mut chain = SimChain::new(CHAIN_ID, 1);
    chain.grow(HEIGHT, Traffic::EveryKind);
    let block = chain.block(HEIGHT).unwrap_or_default();
    let row = |record: streams::Encoded| {
        let value: Value = serde_json::from_slice(&record.value).unwrap_or_default();
        json!({ "key": record.key, "value": value })
    };
    let rows =
        |it: &streams::StreamDef| (it.encode)(&block).into_iter().flatten().map(row).collect();
    streams::ALL.iter().map(|stream| (stream.name, rows(stream))).collect()
});

fn rows(stream: &str) -> &'static [Value] {
    ROWS.get(stream).map_or(&[], Vec::as_slice)
}

/// A stream's records of the block's first transaction.
fn parts(stream: &str) -> impl Iterator<Item = &'static Value> + use<> {
    rows(stream).iter().map(|row| &row["value"]).filter(|record| record["tx_index"] == 0)
}

fn first(stream: &str) -> &'static Value {
    rows(stream).first().map_or(&Value::Null, |row| &row["value"])
}

/// The last coin that is made in the block. Its transaction is the newest of its owner.
fn last_coin() -> &'static Value {
    let mut outputs = rows("outputs").iter().map(|row| &row["value"]);
    outputs.rfind(|output| output["kind"] == "change").unwrap_or(&Value::Null)
}

pub fn of_parameter(name: &str) -> Option<Value> {
    let examples = [
        (Parameter::Streams, json!([STREAM])),
        (Parameter::FromBlock, json!(HEIGHT)),
        (Parameter::ToBlock, json!(HEIGHT)),
        (Parameter::Limit, json!(1)),
    ];
    examples.into_iter().find(|(parameter, _)| parameter.name() == name).map(|(_, value)| value)
}

/// The value in a route's path.
pub fn in_path(route: Route) -> Value {
    match route {
        Route::Transaction => first("transactions")["tx_id"].clone(),
        Route::Activity => last_coin()["owner"].clone(),
        _ => json!(HEIGHT),
    }
}

pub fn answer(route: Route) -> Option<Value> {
    let page = |field: &str, row: Value, has_more: bool| {
        let (next, searched) = (has_more.then_some(OPAQUE), HeightRange::single(HEIGHT));
        json!({ field: [row], "next": next, "searched": searched, "corrected": [] })
    };
    Some(match route {
        Route::Stream(stream) => {
            page("records", rows(stream.name).first()?.clone(), rows(stream.name).len() > 1)
        }
        Route::Records => {
            let mut row = rows(STREAM).first()?.clone();
            row["stream"] = STREAM.into();
            page("records", row, true)
        }
        Route::Block => first("blocks").clone(),
        Route::Transaction => {
            let [inputs, outputs, receipts] =
                ["inputs", "outputs", "receipts"].map(|it| Vec::from_iter(parts(it)));
            json!({ "transaction": first("transactions"), "inputs": inputs, "outputs": outputs, "receipts": receipts })
        }
        Route::Activity => {
            let coin = last_coin();
            let is_older = |row: &Value| {
                row["value"]["owner"] == coin["owner"] && row["value"]["tx_id"] != coin["tx_id"]
            };
            page("items", activity()?, rows("inputs").iter().chain(rows("outputs")).any(is_older))
        }
        Route::Subscribe => {
            let row = rows(STREAM).first()?;
            let value = serde_json::value::to_raw_value(&row["value"]).ok()?;
            let record = Line::Record { stream: None, key: row["key"].as_str()?, value: &value };
            let lines = [record, Line::Progress { height: HEIGHT }];
            lines.map(|line| format!("id: {OPAQUE}\ndata: {}\n\n", line.text())).concat().into()
        }
        Route::Cursor => json!({ "cursor": OPAQUE }),
        Route::OpenApi => return None,
    })
}

fn activity() -> Option<Value> {
    let coin = last_coin();
    let of_it = |stream| {
        let records = rows(stream).iter().map(|row| &row["value"]);
        records.filter(|record| record["tx_id"] == coin["tx_id"])
    };
    let sum = |stream| {
        let same = |it: &&Value| it["owner"] == coin["owner"] && it["asset_id"] == coin["asset_id"];
        of_it(stream)
            .filter(same)
            .filter_map(|it| it["amount"].as_str()?.parse::<i128>().ok())
            .sum::<i128>()
    };
    let change = json!({ "asset_id": coin["asset_id"], "amount": (sum("outputs") - sum("inputs")).to_string() });
    Some(json!({ "transaction": of_it("transactions").next()?, "changes": [change] }))
}

pub fn problem(status: u16) -> Problem {
    match status {
        400 => Problem::bad("the limit is 0. Allowed: 1 to 1000"),
        404 => Problem::not_found("block 9000", HeightRange::new(0, 201)),
        410 => {
            let message = "fuel_outputs_0_1 has no block 1: its lowest height is 100";
            Problem { first_block: Some(100), ..Problem::new(Code::Expired, message) }
        }
        429 => Problem::busy("this client", "requests"),
        _ => Problem::new(Code::Unavailable, "NATS is away"),
    }
}
