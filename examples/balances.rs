//! Keeps each owner's balance of each asset, in a file that survives restarts and corrections.
//!
//! ```sh
//! cargo run --example balances -- FILE [LAST_HEIGHT]
//! ```
//!
//! It reads `NATS_URL`, and prints the balances after `LAST_HEIGHT` or Ctrl-C. Genesis coins come from no
//! transaction, so only an owner who had none has a true balance here. A real DApp would use a database
//! in the place of a file that is written whole.

use std::collections::BTreeMap;
use std::path::PathBuf;

use fuelcast::records::{Height, Id, Utxo, UtxoEvent, UtxoKind};
use fuelcast::{Client, Correction, Cursor, Filter, Mirror, Start};
use serde::{Deserialize, Serialize};

type Error = Box<dyn std::error::Error + Send + Sync>;

#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    /// By owner, then by asset.
    balances: BTreeMap<Id, BTreeMap<Id, i128>>,
    /// What each height added, so that it can be taken back.
    changes: BTreeMap<Height, Vec<(Id, Id, i128)>>,
    cursor: Option<Cursor>,
    #[serde(skip)]
    file: PathBuf,
}

impl Ledger {
    fn open(file: PathBuf) -> Result<Self, Error> {
        let stored = if file.exists() {
            serde_json::from_slice(&std::fs::read(&file)?)?
        } else {
            Self::default()
        };
        Ok(Self { file, ..stored })
    }

    fn add(&mut self, owner: Id, asset: Id, change: i128) {
        *self.balances.entry(owner).or_default().entry(asset).or_default() += change;
    }
}

impl Mirror<Utxo> for Ledger {
    type Error = Error;

    async fn apply(&mut self, height: Height, coins: Vec<Utxo>) -> Result<(), Error> {
        for coin in coins {
            let Some((asset, amount)) = coin.asset_id.zip(coin.amount) else { continue };
            let change = i128::from(amount.0) * if coin.event == UtxoEvent::Spent { -1 } else { 1 };
            self.add(coin.owner, asset, change);
            self.changes.entry(height).or_default().push((coin.owner, asset, change));
        }
        Ok(())
    }

    async fn undo(&mut self, wrong: &Correction) -> Result<(), Error> {
        eprintln!("taking back {} to {}: {:?}", wrong.from, wrong.to, wrong.reason);
        let undone: Vec<_> = self
            .changes
            .extract_if(wrong.from..=wrong.to, |_, _| true)
            .flat_map(|(_, changes)| changes)
            .collect();
        undone.into_iter().for_each(|(owner, asset, change)| self.add(owner, asset, -change));
        Ok(())
    }

    /// By renaming, so that a crash leaves balances and cursor that belong together.
    async fn commit(&mut self, cursor: &Cursor) -> Result<(), Error> {
        self.cursor = Some(cursor.clone());
        let draft = self.file.with_added_extension("new");
        std::fs::write(&draft, serde_json::to_vec(self)?)?;
        Ok(std::fs::rename(draft, &self.file)?)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let mut args = std::env::args().skip(1);
    let mut ledger = Ledger::open(args.next().ok_or("usage: balances FILE [LAST_HEIGHT]")?.into())?;
    let last: Height = args.next().map_or(Ok(Height::MAX), |height| height.parse())?;
    let nats_url = std::env::var("NATS_URL").unwrap_or("nats://127.0.0.1:4222".into());

    let start = ledger.cursor.clone().map_or(Start::First, Start::from);
    let coins = Client::connect(&nats_url)
        .await?
        .subscribe(Filter::<Utxo>::all().kind(UtxoKind::Coin), start)
        .await?;
    tokio::select! {
        mirrored = coins.until(last).mirror_into(&mut ledger) => mirrored?,
        interrupted = tokio::signal::ctrl_c() => interrupted?,
    }

    for (owner, assets) in &ledger.balances {
        for (asset, balance) in assets.iter().filter(|(_, balance)| **balance != 0) {
            println!("{owner} {asset} {balance}");
        }
    }
    Ok(())
}
