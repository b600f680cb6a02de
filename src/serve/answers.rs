//! The answers that are one piece of JSON.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;

use super::problem::{Code, Problem};
use super::request::Read;
use crate::client::{Activity, Client, Page, RawRecord};
use crate::layout::Correction;
use crate::streams::Record;
use crate::streams::records::{Block, Transaction};
use crate::values::{HeightRange, Id};

/// What every page says beside its rows.
#[derive(Serialize, JsonSchema)]
struct Paging<'a> {
    /// The following request's `page`. Only null means the end: a page can be short, or even empty, before that.
    next: Option<&'a str>,
    /// The heights that this page has searched, if any are held.
    searched: Option<HeightRange>,
    /// Heights of earlier pages that have changed since. Drop their rows, and ask for them again.
    corrected: &'a [Correction],
    /// The keys of values that are no records, and that are left out for that reason. It is absent if there are none.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    unreadable: &'a [String],
}

/// A page of records.
#[derive(Serialize, JsonSchema)]
pub struct RecordPage<'a> {
    records: Vec<Row<'a>>,
    #[serde(flatten)]
    paging: Paging<'a>,
}

#[derive(Serialize, JsonSchema)]
struct Row<'a> {
    /// Only in an answer of `/records`.
    #[serde(skip_serializing_if = "Option::is_none")]
    stream: Option<&'a str>,
    key: &'a str,
    /// The record, as it is stored.
    #[schemars(with = "serde_json::Value")]
    value: &'a RawValue,
}

/// A page of an address's transactions, newest first.
#[derive(Serialize, JsonSchema)]
pub struct ActivityPage<'a> {
    items: Vec<ActivityItem<'a>>,
    #[serde(flatten)]
    paging: Paging<'a>,
}

#[derive(Serialize, JsonSchema)]
struct ActivityItem<'a> {
    transaction: &'a Transaction,
    changes: Vec<Change>,
}

#[derive(Serialize, JsonSchema)]
struct Change {
    asset_id: Id,
    /// The coins made for the address, less the coins and messages that it spent.
    #[schemars(pattern("^-?[0-9]+$"))]
    amount: String,
}

/// Where a subscription would start now.
#[derive(Serialize, JsonSchema)]
pub struct Beginning {
    /// What `/subscribe` takes, with the same streams and filters.
    pub cursor: String,
}

fn paging<R>(page: &Page<R>) -> Paging<'_> {
    let Page { next, searched, corrected, unreadable, .. } = page;
    Paging { next: next.as_deref(), searched: *searched, corrected, unreadable }
}

fn row((record, value): &(RawRecord, Box<RawValue>), names_stream: bool) -> Row<'_> {
    Row { stream: names_stream.then_some(&*record.stream), key: &record.key, value }
}

fn item(activity: &Activity) -> ActivityItem<'_> {
    let changes = activity.changes.iter();
    let changes = changes.map(|it| Change { asset_id: it.asset_id, amount: it.amount.to_string() });
    ActivityItem { transaction: &activity.transaction, changes: changes.collect() }
}

pub fn json(answer: &impl Serialize) -> Result<Vec<u8>, Problem> {
    serde_json::to_vec(answer).map_err(|error| Problem::new(Code::Damaged, error.to_string()))
}

pub async fn read(client: &Client, read: Read) -> Result<Vec<u8>, Problem> {
    match read {
        Read::Page { query, names_streams } => {
            let with_json = |record: RawRecord| record.parse().map(|json| (record, json));
            let page = client.page_raw(&query).await?.try_map(with_json)?;
            let records = page.records.iter().map(|record| row(record, names_streams));
            json(&RecordPage { records: records.collect(), paging: paging(&page) })
        }
        Read::Activity { address, heights, limit, page } => {
            let page = client.activity_page(address, heights, limit, page.as_deref()).await?;
            let items = page.records.iter().map(item).collect();
            json(&ActivityPage { items, paging: paging(&page) })
        }
        // What is held is read first, so that "none" claims no block that came during the search.
        Read::Block(height) => {
            let source = client.source_named(Block::STREAM)?;
            let held = source.held().await?;
            let missing = || Problem::not_found(&format!("block {height}"), held);
            json(
                &source
                    .get(&height.to_string())
                    .await?
                    .ok_or_else(missing)?
                    .parse::<Box<RawValue>>()?,
            )
        }
        Read::Transaction(id) => {
            let held = client.source_named(Transaction::STREAM)?.held().await?;
            let missing = || Problem::not_found(&format!("transaction {id}"), held);
            json(&client.transaction(id).await?.ok_or_else(missing)?)
        }
    }
}
