//! A DApp on the Rust client of release 0.1.1, which is built against that release's sources.
//!
//! `outputs` and `several` print a subscription's events as `fuelcast tail --json` does.
//! `ask TRANSACTION ADDRESS` prints the answers to a page's and a point read's questions.

#![allow(dead_code, reason = "today's tests include this file only to lint it")]

use fuelcast::records::{Id, Output};
use fuelcast::{Client, Event, Filter, Order, Query, Start, Subscription};
use futures::TryStreamExt;
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

async fn print<R>(mut events: Subscription<R>, line: fn(R) -> Result<Value>) -> Result<()> {
    while let Some(event) = events.try_next().await? {
        let line = match event {
            Event::Record(record) => line(record)?,
            Event::Progress(height) => json!({ "event": "progress", "height": height }),
            Event::Correction(wrong) => {
                json!({ "event": "correction", "from": wrong.from, "to": wrong.to })
            }
            _ => continue,
        };
        println!("{line}");
    }
    Ok(())
}

async fn ask(client: &Client, transaction: Id, address: Id) -> Result<Value> {
    let query = Query::new().stream(Filter::<Output>::all()).order(Order::NewestFirst).limit(50);
    let (mut keys, mut next) = (Vec::new(), Some(query.clone()));
    while let Some(asked) = next {
        let page = client.page_raw(&asked).await?;
        keys.extend(page.records.into_iter().map(|record| record.key));
        next = page.next.map(|token| query.clone().page(token));
    }
    let activity = client.activity_page(address, .., 1_000, None).await?.records;
    Ok(json!({
        "keys": keys,
        "tip": client.status("blocks").await?.block_number,
        "block": client.block(1).await?,
        "transaction": client.transaction(transaction).await?,
        "activity": activity.iter().map(|it| it.transaction.tx_id).collect::<Vec<_>>(),
    }))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let client = Client::connect(&std::env::var("NATS_URL")?).await?;
    match &args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["outputs"] => {
            let events = client.subscribe(Filter::<Output>::all(), Start::First).await?;
            let line = |output| {
                let key = fuelcast::records::Record::key(&output);
                Ok(json!({ "event": "record", "key": key, "value": output }))
            };
            print(events, line).await
        }
        ["several"] => {
            let query = Query::new().stream(Filter::<Output>::all()).with_transactions();
            print(client.follow_raw(&query, Start::First).await?, |record| {
                let (stream, value) = (&*record.stream, record.parse::<Value>()?);
                Ok(json!({ "event": "record", "stream": stream, "key": record.key, "value": value }))
            })
            .await
        }
        ["ask", transaction, address] => {
            println!("{}", ask(&client, transaction.parse()?, address.parse()?).await?);
            Ok(())
        }
        _ => Err("usage: dapp outputs | several | ask TRANSACTION ADDRESS".into()),
    }
}
