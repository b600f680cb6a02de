//! What an ABI adds to the records that `tail` prints.

use futures::TryStreamExt;
use serde::Serialize;

use crate::abi::{Contracts, Decoded, Revert};
use crate::client::{Client, Error, Event, RawRecord, Start};
use crate::streams::Filter;
use crate::streams::records::{Log, Receipt, Record, Status, Transaction};

/// The fields that a record's event gains.
#[derive(Default, Serialize)]
pub struct Decoding {
    /// Why a contract reverted the transaction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub decoded: Option<Decoded>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decode_error: Option<String>,
}

pub enum Outcome {
    AsItIs,
    LeftOut,
    Gains(Decoding),
}

impl From<Revert> for Decoding {
    fn from(Revert { reason, decoded, .. }: Revert) -> Self {
        Self { reason: Some(reason), decoded, decode_error: None }
    }
}

pub async fn of(
    client: &Client,
    contracts: &Contracts,
    record: &RawRecord,
) -> Result<Outcome, Error> {
    Ok(match &*record.stream {
        Log::STREAM => match record.parse::<Log>()? {
            log if contracts.is_too_early(&log) => Outcome::LeftOut,
            log => Outcome::Gains(match contracts.decode(&log) {
                Ok(event) => Decoding { decoded: Some(event), ..Decoding::default() },
                Err(error) => {
                    Decoding { decode_error: Some(error.to_string()), ..Decoding::default() }
                }
            }),
        },
        Transaction::STREAM => match revert(client, contracts, &record.parse()?).await {
            Ok(revert) => revert.map_or(Outcome::AsItIs, |revert| Outcome::Gains(revert.into())),
            Err(error) => {
                tracing::warn!("the reason of {} stays the node's: {error}", record.key);
                Outcome::AsItIs
            }
        },
        _ => Outcome::AsItIs,
    })
}

/// It waits for the transaction's receipts, whose stream may be a little behind.
async fn revert(
    client: &Client,
    contracts: &Contracts,
    tx: &Transaction,
) -> Result<Option<Revert>, Error> {
    if tx.status != Status::Failure {
        return Ok(None);
    }
    let filter = Filter::<Receipt>::all().tx_id(tx.tx_id);
    let mut events = client.subscribe(filter, Start::Height(tx.height)).await?.until(tx.height);
    let mut receipts = Vec::new();
    while let Some(event) = events.try_next().await? {
        match event {
            Event::Record(receipt) => receipts.push(receipt),
            Event::Correction(_) => receipts.clear(),
            Event::Progress(_) => {}
        }
    }
    Ok(contracts.revert(&receipts))
}
