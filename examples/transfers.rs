//! Tracks what an address receives and spends, and stays right through corrections.
//!
//! ```sh
//! cargo run --example transfers -- ADDRESS [LAST_HEIGHT]
//! ```
//!
//! It reads `NATS_URL`. The totals are changes since the stream's first block, not balances.

use std::collections::BTreeMap;
use std::error::Error;

use fuelcast::records::{Height, Id, Utxo, UtxoEvent, UtxoKind};
use fuelcast::{Client, Event, Filter, Start};
use futures::TryStreamExt;

/// Kept by height, so that a correction can drop exactly what it names.
type Changes = BTreeMap<(Height, Id), i128>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let address: Id = args.next().ok_or("usage: transfers ADDRESS [LAST_HEIGHT]")?.parse()?;
    let last: Height = args.next().map_or(Ok(Height::MAX), |height| height.parse())?;
    let nats_url = std::env::var("NATS_URL").unwrap_or("nats://127.0.0.1:4222".into());

    let client = Client::connect(&nats_url).await?;
    let coins = Filter::<Utxo>::all().kind(UtxoKind::Coin).owner(address);
    let mut events = client.subscribe(coins, Start::First).await?.until(last);

    let mut changes = Changes::new();
    let mut has_news = false;
    while let Some(event) = events.try_next().await? {
        match event {
            Event::Record(Utxo {
                height,
                tx_id,
                event,
                asset_id: Some(asset),
                amount: Some(amount),
                ..
            }) => {
                let change = i128::from(amount.0) * if event == UtxoEvent::Spent { -1 } else { 1 };
                println!("{height:>9} {change:>+21} of {asset} in {tx_id}");
                *changes.entry((height, asset)).or_default() += change;
                has_news = true;
            }
            Event::Correction(wrong) => {
                println!("dropping {} to {}: {:?}", wrong.from, wrong.to, wrong.reason);
                changes.retain(|(height, _), _| !(wrong.from..=wrong.to).contains(height));
                has_news = true;
            }
            // Only here are the totals those of whole blocks.
            Event::Progress(height) if std::mem::take(&mut has_news) => {
                print_totals(&changes, height)
            }
            _ => {}
        }
    }
    Ok(())
}

fn print_totals(changes: &Changes, height: Height) {
    let mut totals = BTreeMap::<Id, i128>::new();
    for ((_, asset), change) in changes {
        *totals.entry(*asset).or_default() += change;
    }
    for (asset, total) in totals {
        println!("total {total:+} of {asset} at block {height}");
    }
}
