//! An address's transactions, each with what it did to the address's coins.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeBounds;

use super::pages::{self, Item, Itemise, Page};
use super::{Client, Error, Query, RawRecord};
use crate::batches::tx_id;
use crate::reader::{StoreError, stored};
use crate::streams::records::{Input, InputKind, Output, OutputKind, Transaction, TransactionKind};
use crate::streams::{Filter, Record};
use crate::values::{Height, Id, Order, Status};

/// A transaction that spends or makes coins of an address.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// The transaction.
    pub transaction: Transaction,
    /// One for each asset that it spends or makes for the address, in the order of their ids.
    pub changes: Vec<BalanceChange>,
}

/// What one transaction did to an address's balance of one asset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BalanceChange {
    /// The asset.
    pub asset_id: Id,
    /// The coins made for the address, less the coins and messages that it spent.
    pub amount: i128,
}

const TRANSACTIONS: Itemise = Itemise {
    split: each_transaction,
    count: |records| records.iter().map(|(_, it)| tx_id(it)).collect::<BTreeSet<_>>().len(),
};

/// A block's records by transaction. The key of each begins with its height, its place and its id.
fn each_transaction(records: Vec<RawRecord>) -> Vec<Item> {
    let mut by_place = BTreeMap::<(Option<u32>, String), Vec<RawRecord>>::new();
    for record in records {
        let mut tokens = record.key.split('.').skip(1);
        let place = tokens.next().and_then(|place| place.parse().ok());
        by_place.entry((place, tokens.next().unwrap_or_default().into())).or_default().push(record);
    }
    by_place.into_iter().map(|((_, id), records)| (id, records)).collect()
}

pub(super) async fn page(
    client: &Client,
    address: Id,
    heights: impl RangeBounds<Height>,
    limit: usize,
    page: Option<&str>,
) -> Result<Page<Activity>, Error> {
    let coins = [OutputKind::Coin, OutputKind::Change, OutputKind::Variable];
    let mut query = Query::new()
        .stream(
            Filter::<Input>::all().owner(address).kind_in([InputKind::Coin, InputKind::Message]),
        )
        .stream(Filter::<Output>::all().owner(address).kind_in(coins))
        .with_transactions()
        .heights(heights)
        .order(Order::NewestFirst)
        .limit(limit);
    query.page = page.map(str::to_owned);
    let mut page = pages::page(&query.sources(client, true).await?, &query, TRANSACTIONS).await?;
    let (mut items, mut known_base) = (Vec::new(), None);
    for records in std::mem::take(&mut page.records) {
        let Some((transaction, mut amounts)) = page.unless_unreadable(sum(&records))? else {
            continue;
        };
        if let Some(of_messages) = amounts.remove(&None) {
            let base = match known_base {
                Some(base) => base,
                None => *known_base.insert(base_asset(client, transaction.height).await?),
            };
            *amounts.entry(Some(base)).or_default() += of_messages;
        }
        let change = |(asset_id, amount): (Option<Id>, _)| {
            Some(BalanceChange { asset_id: asset_id?, amount })
        };
        items.push(Activity {
            transaction,
            changes: amounts.into_iter().filter_map(change).collect(),
        });
    }
    Ok(page.with_records(items))
}

/// The transaction, and its net amount of each asset. A message names none.
fn sum(records: &[RawRecord]) -> Result<(Transaction, BTreeMap<Option<Id>, i128>), Error> {
    let (mut transaction, mut amounts) = (None, BTreeMap::new());
    for record in records {
        let (asset_id, amount, sign) = match &*record.stream {
            Input::STREAM => {
                let input: Input = record.parse()?;
                // A failed transaction leaves a message with data to be tried again.
                let has_data = input.data.is_some_and(|data| !data.0.is_empty());
                (
                    input.asset_id,
                    input.amount,
                    if has_data && input.status == Status::Failure { 0 } else { -1 },
                )
            }
            Output::STREAM => {
                record.parse().map(|output: Output| (output.asset_id, output.amount, 1))?
            }
            _ => {
                transaction = Some(record.parse()?);
                continue;
            }
        };
        *amounts.entry(asset_id).or_default() += sign * i128::from(amount.unwrap_or_default().0);
    }
    let orphan = || Error::NotARecord {
        key: records
            .first()
            .map(|record| crate::util::text::printable(&record.key))
            .unwrap_or_default(),
        reason: "its block has no such transaction".into(),
    };
    Ok((transaction.ok_or_else(orphan)?, amounts))
}

/// Messages carry the chain's base asset. A publisher of release 0.1.1 does not store which that is. The block's
/// mint then tells, unless fees were paid in several assets.
async fn base_asset(client: &Client, height: Height) -> Result<Id, Error> {
    if let Some(base) = stored::base_asset(&*client.deployment.reader(Transaction::STREAM)).await? {
        return Ok(base.asset_id);
    }
    let mints = client
        .read(Filter::<Transaction>::all().kind(TransactionKind::Mint), height..=height)
        .await?;
    let bucket = client.deployment.buckets().data(Transaction::STREAM);
    let mut assets: BTreeSet<Id> = mints.into_iter().filter_map(|mint| mint.asset_id).collect();
    match assets.pop_first() {
        None => Err(Error::NotReached { bucket, height }),
        Some(only) if assets.is_empty() => Ok(only),
        Some(_) => Err(StoreError::unusable(format!(
            "block {height} of {bucket} mints several assets, and its publisher has not stored which is the base asset. \
             Upgrade the publisher"
        ))
        .into()),
    }
}
