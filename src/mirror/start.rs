//! Where a new table starts. Totals over a part of the chain look like whole ones, so that part has to be asked for.

use super::{Error, TableGroup};
use crate::client::{self, Client, Start};
use crate::streams::records::ConsensusKind;
pub use crate::values::AskedStart;
use crate::values::Height;

/// The height at which `group` is asked to start, by `from` or by its contracts. Its stream begins at `first_block`.
pub fn asked(group: &TableGroup, from: Option<AskedStart>, first_block: Height) -> Option<Height> {
    let from = from.map(|from| match from {
        AskedStart::First => first_block,
        AskedStart::Height(height) => height,
    });
    match group {
        TableGroup::Events { contracts, .. } => from.max(contracts.first_height()),
        _ => from,
    }
}

pub async fn of_new_tables(
    client: &Client,
    group: &TableGroup,
    from: Option<AskedStart>,
    first_block: Height,
    skips_expired: bool,
) -> Result<Start, Error> {
    Ok(match asked(group, from, first_block) {
        // The lowest height may expire before it is read.
        Some(height) if height == first_block && from == Some(AskedStart::First) => Start::First,
        Some(height) if height < first_block && skips_expired => Start::First,
        Some(height) => Start::Height(height),
        None => {
            check_genesis(client, group, first_block).await?;
            Start::Height(first_block)
        }
    })
}

/// Fails unless `first_block` is a genesis block. Above height 0, only the `blocks` stream can show that.
pub async fn check_genesis(
    client: &Client,
    group: &TableGroup,
    first_block: Height,
) -> Result<(), Error> {
    use client::Error::{BelowFirstBlock, NotARecord, NotPublished, NotReached};
    if first_block == 0 {
        return Ok(());
    }
    match client.block(first_block).await {
        Ok(Some(block)) if block.consensus == ConsensusKind::Genesis => Ok(()),
        Ok(_)
        | Err(
            NotPublished { .. } | BelowFirstBlock { .. } | NotReached { .. } | NotARecord { .. },
        ) => Err(Error::NoGenesis { stream: group.stream(), first_block }),
        Err(error) => Err(error.into()),
    }
}
