//! The options that choose tables and their heights.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::list_files::ListFiles;
use super::{abi, keys};
use crate::abi::Contracts;
use crate::client::{Client, Error, Options, Start};
use crate::layout::Pattern;
use crate::mirror::{self, AskedStart, TableGroup};
use crate::streams::StreamDef;
use crate::streams::records::{Log, Record, Transaction};
use crate::util::text::excerpt;
use crate::values::{AskedEnd, Height};

#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct Args {
    /// The streams that get a table [default: with an ABI none, and else those in STREAMS that are published]
    // As text, since clap would print a misplaced URL with its password.
    #[arg(value_name = "STREAM")]
    streams: Vec<String>,
    /// Where a new table starts, and how far back one that exists is filled; `first` is the stream's lowest height [default: the genesis block]
    #[arg(long, value_name = "HEIGHT|first", value_parser = keys::start)]
    from: Option<AskedStart>,
    /// End once every table is complete up to this height; `latest` is the newest at the start
    #[arg(long, value_name = "HEIGHT|latest", value_parser = keys::end)]
    to: Option<AskedEnd>,
    /// Only records whose key has this token, such as owner=A,B or owner=@FILE, or outputs.kind=coin,variable for one stream; may be repeated
    #[arg(long, value_name = "[STREAM.]NAME=VALUE")]
    filter: Vec<String>,
    #[command(flatten)]
    abi: abi::Args,
    /// Also keep `transactions`, with only those that the other tables' rows belong to
    #[arg(long)]
    with_transactions: bool,
}

/// The chosen tables, which are all published.
pub struct Selection {
    pub client: Client,
    pub groups: Vec<TableGroup>,
    pub from: Option<AskedStart>,
    pub to: Option<Height>,
    pub lists: Lists,
}

/// What it takes to choose the same tables again when a file of values has changed.
pub struct Lists {
    args: Args,
    streams: Vec<StreamDef>,
    files: ListFiles,
}

impl Lists {
    /// Sends `first`, and then the same groups after each change, until the task is dropped.
    pub fn follow(
        self,
        first: Vec<TableGroup>,
    ) -> (watch::Receiver<Arc<[TableGroup]>>, AbortOnDropHandle<()>) {
        let Self { args, streams, files } = self;
        let names: Vec<&str> = first.iter().map(TableGroup::name).collect();
        files.follow(first.into(), move |files| {
            let mut all = groups(&args, streams.clone(), args.abi.read_for_tables(files)?, files)?;
            all.retain(|group| names.contains(&group.name()));
            all.iter().try_for_each(|group| group.query(None).check_size())?;
            Ok(with_touched(&args, all)?.into())
        })
    }
}

impl Args {
    /// Checks what can be checked with no server, and returns the streams that are named.
    pub fn check(&self) -> anyhow::Result<Vec<StreamDef>> {
        keys::check_heights(self.first_height(), self.last_height())?;
        let named = self.streams.iter().flat_map(|list| list.split(','));
        let named = named.map(|name| match keys::stream(name) {
            Err(_) if name.contains([':', '@']) => {
                Err(anyhow!("the URL goes first, and then the streams"))
            }
            named => named.map_err(|allowed| anyhow!("{} is no stream: {allowed}", excerpt(name))),
        });
        named.collect()
    }

    /// The same, with `--to latest` unless another end is given.
    pub fn or_to_latest(self) -> Self {
        Self { to: self.to.or(Some(AskedEnd::Latest)), ..self }
    }

    /// With `waits`, it waits for a service that is away and for a publisher that has yet to start.
    pub async fn select(&self, waits: bool) -> anyhow::Result<Selection> {
        let mut files = ListFiles::default();
        let (named, contracts) = (self.check()?, self.abi.read_for_tables(&mut files)?);
        let options = Options::without_environment();
        let options = if waits { options.patience(Duration::MAX) } else { options };
        let (client, settings) = super::client_with(options).await?;
        let client = client.waiting_for_ever();
        let usual = if contracts.is_some() { &[][..] } else { &settings.streams };
        let streams = keys::chosen(&named, usual);
        let groups = groups(self, streams.clone(), contracts, &mut files)?;
        if waits {
            let streams: Vec<_> = groups.iter().map(TableGroup::stream).collect();
            mirror::wait_for_first_blocks(&client, &streams).await?;
        }
        let groups = published(&client, self, groups).await?;
        let to = match self.to {
            Some(AskedEnd::Latest) => Some(latest(&client, &groups).await?),
            _ => self.last_height(),
        };
        keys::check_heights(self.first_height(), to)?;
        let lists = Lists { args: self.clone(), streams, files };
        Ok(Selection { client, groups, from: self.from, to, lists })
    }

    fn first_height(&self) -> Option<Height> {
        self.from?.height()
    }

    fn last_height(&self) -> Option<Height> {
        self.to?.height()
    }
}

/// Why the tables could not be written to `target`, in words for the command line.
pub fn explained(error: mirror::Error, target: &dyn std::fmt::Display) -> anyhow::Error {
    match error {
        mirror::Error::Source(error @ Error::BelowFirstBlock { .. }) => {
            anyhow!("{error}. --skip-expired goes on from there")
        }
        mirror::Error::Source(error) => error.into(),
        mirror::Error::NoGenesis { .. } => error.into(),
        error => anyhow!("{target} cannot be used: {error}"),
    }
}

/// The newest height that all groups' streams have.
async fn latest(client: &Client, groups: &[TableGroup]) -> anyhow::Result<Height> {
    let mut latest = Height::MAX;
    for group in groups {
        latest = latest.min(keys::latest(client, &group.query(None)).await?);
    }
    Ok(latest)
}

fn groups(
    args: &Args,
    mut streams: Vec<StreamDef>,
    contracts: Option<Contracts>,
    files: &mut ListFiles,
) -> anyhow::Result<Vec<TableGroup>> {
    streams.retain(|stream| !args.with_transactions || stream.name != Transaction::STREAM);
    let logs = crate::streams::named(Log::STREAM).filter(|_| contracts.is_some());
    let events = logs.map(|logs| StreamDef { name: TableGroup::EVENTS, ..*logs });
    let filtered: Vec<StreamDef> = streams.iter().copied().chain(events).collect();
    let mut patterns = keys::patterns(&filtered, &args.filter, files)?;
    let events = contracts.and_then(|contracts| {
        Some(TableGroup::Events { keys: Contracts::with_status(&patterns.pop()?), contracts })
    });
    let records =
        streams.iter().zip(patterns).map(|(it, keys)| TableGroup::Stream { stream: it.name, keys });
    Ok(records.chain(events).collect())
}

/// The tables. Asked before the database is opened, so that a slip makes no file.
async fn published(
    client: &Client,
    args: &Args,
    all: Vec<TableGroup>,
) -> anyhow::Result<Vec<TableGroup>> {
    let (mut tables, mut unpublished) = (Vec::new(), Vec::new());
    for group in all {
        let first_block = match client.follow_raw(&group.query(None), Start::First).await {
            Err(error @ Error::NotPublished { .. }) if args.streams.is_empty() => {
                unpublished.push((group.stream(), error));
                continue;
            }
            found => found?.cursor().first_height(),
        };
        if let Some(to) = args.last_height().filter(|to| *to < first_block) {
            bail!("--to {to} is below the lowest height of {}, {first_block}", group.stream());
        }
        tables.push(group);
    }
    if tables.is_empty() {
        return Err(unpublished.into_iter().next().context("no stream is chosen")?.1.into());
    }
    unpublished.iter().for_each(|(name, _)| warn!("{name} is not published, and gets no table"));
    with_touched(args, tables)
}

/// Adds the table of `--with-transactions`.
fn with_touched(args: &Args, mut tables: Vec<TableGroup>) -> anyhow::Result<Vec<TableGroup>> {
    if args.with_transactions {
        let mut filters: Vec<(&str, Pattern)> = Vec::new();
        for (stream, keys) in tables.iter().flat_map(TableGroup::filters) {
            match filters.iter().find(|(earlier, _)| *earlier == stream) {
                None => filters.push((stream, keys)),
                Some((_, earlier)) if earlier.covers(&keys) => {}
                Some(_) => bail!(
                    "with --with-transactions, the filter of logs must let all events through"
                ),
            }
        }
        tables.push(TableGroup::Touched(filters));
    }
    Ok(tables)
}
