//! Reads streams, keys and filters as people type them.

use anyhow::{anyhow, bail};

use super::list_files::ListFiles;
use super::values_file;
use crate::client::{Client, Query, Start};
use crate::streams::{self, Condition, StreamDef};
use crate::util::text::excerpt;
use crate::values::{AskedEnd, AskedStart, Height};

pub fn stream(name: &str) -> Result<StreamDef, String> {
    streams::named(name).copied().ok_or_else(|| format!("the streams are {}", streams::names()))
}

/// The named streams in their usual order, each once; `otherwise` if none is named.
pub fn chosen(named: &[StreamDef], otherwise: &[StreamDef]) -> Vec<StreamDef> {
    let wanted = if named.is_empty() { otherwise } else { named };
    streams::ALL
        .iter()
        .filter(|stream| wanted.iter().any(|wanted| wanted.name == stream.name))
        .copied()
        .collect()
}

pub fn start(text: &str) -> Result<AskedStart, &'static str> {
    match text {
        "first" => Ok(AskedStart::First),
        _ => text.parse().map(AskedStart::Height).map_err(|_| "expected a height or `first`"),
    }
}

pub fn end(text: &str) -> Result<AskedEnd, &'static str> {
    match text {
        "latest" => Ok(AskedEnd::Latest),
        _ => text.parse().map(AskedEnd::Height).map_err(|_| "expected a height or `latest`"),
    }
}

/// The newest height that all of the query's streams have.
pub async fn latest(client: &Client, query: &Query) -> anyhow::Result<Height> {
    Ok(client.follow_raw(query, Start::Tip).await?.cursor().first_height().saturating_sub(1))
}

pub fn check_heights(from: Option<Height>, to: Option<Height>) -> anyhow::Result<()> {
    match from.zip(to) {
        Some((from, to)) if from > to => bail!("--from {from} is above --to {to}"),
        _ => Ok(()),
    }
}

/// A key as it is stored.
pub fn key(stream: &StreamDef, text: &str) -> anyhow::Result<String> {
    let tokens: Vec<&str> = text.split('.').collect();
    if tokens.len() != stream.tokens.len() {
        bail!(
            "{} is not a key of {}, whose keys are {}",
            excerpt(text),
            stream.name,
            stream.tokens.join(".")
        );
    }
    let spelt = stream.tokens.iter().zip(tokens).map(|(name, token)| stream.spell(name, token));
    Ok(spelt.collect::<Result<Vec<_>, _>>().map_err(|problem| anyhow!(problem))?.join("."))
}

/// Filters such as `kind=coin,owner=A,B`. `@FILE` stands for the values in that file.
fn conditions(
    streams: &[StreamDef],
    filters: &[String],
    files: &mut ListFiles,
) -> anyhow::Result<Vec<Condition>> {
    let mut conditions: Vec<Condition> = Vec::new();
    for filter in filters {
        let earlier = conditions.len();
        for part in filter.split(',') {
            let value = match part.split_once('=') {
                Some((name, value)) => {
                    conditions.push(Condition { name: name.into(), values: Vec::new() });
                    value
                }
                None => part,
            };
            let Some(Condition { name, values }) = conditions[earlier..].last_mut() else {
                bail!("--filter {} is not NAME=VALUE", excerpt(filter))
            };
            match value.trim().strip_prefix('@') {
                Some(path) => values
                    .extend(files.get(path.as_ref(), name, || values_in(path, streams, name))?),
                None => values.push(value.into()),
            }
        }
    }
    Ok(conditions)
}

#[cfg(feature = "mirror")]
pub fn patterns(
    streams: &[StreamDef],
    filters: &[String],
    files: &mut ListFiles,
) -> anyhow::Result<Vec<crate::layout::Pattern>> {
    streams::patterns(streams, &conditions(streams, filters, files)?).map_err(anyhow::Error::msg)
}

pub fn query(
    streams: &[StreamDef],
    filters: &[String],
    with_transactions: bool,
    files: &mut ListFiles,
) -> anyhow::Result<Query> {
    Query::written(streams, &conditions(streams, filters, files)?, with_transactions)
        .map_err(anyhow::Error::msg)
}

/// `name` is the condition's, such as `owner` or `outputs.owner`.
fn values_in(path: &str, streams: &[StreamDef], name: &str) -> anyhow::Result<Vec<String>> {
    let patterns = |values| streams::patterns(streams, &[Condition { name: name.into(), values }]);
    // A wrong name is not the file's fault.
    patterns(Vec::new()).map_err(anyhow::Error::msg)?;
    let check = |text: &str| patterns(vec![text.to_owned()]).map(drop);
    let name = name.rsplit('.').next().unwrap_or(name).trim();
    values_file::read("--filter", path, &values_file::Token { name, check: &check })
}
