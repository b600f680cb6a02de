//! `fuelcast tail`.

mod decoding;
mod readable;

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use futures::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

pub use self::decoding::Decoding;
use self::decoding::Outcome;
use super::cursor_file::CursorFile;
use super::list_files::ListFiles;
use super::{abi, cursor_file, keys};
use crate::abi::Contracts;
use crate::client::{Client, Error, Event, Query, RawRecord, Start, Subscription};
use crate::layout::{Correction, Cursor};
use crate::serve::lines::{json_line, with_fields};
use crate::streams::records::{Log, Record, Transaction};
use crate::streams::{Filter, StreamDef};
use crate::util::Retry;
use crate::values::{AskedEnd, AskedStart, Height};

/// After a search for added values, new blocks get this long before the next change, so that a list which keeps
/// changing cannot hold them up.
const PAUSE_AFTER_SEARCH: Duration = Duration::from_secs(1);
/// A cursor that has moved with nothing printed is saved this long after the last save.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// As much as a pipe holds.
const OUTPUT_BYTES: usize = 64 << 10;

#[derive(Clone, clap::Args)]
pub struct Args {
    /// The stream to follow, or several with commas. Within a block they come in this order
    #[arg(value_name = "STREAM", value_parser = keys::stream, value_delimiter = ',', required = true)]
    streams: Vec<StreamDef>,
    /// Also give the transactions that the records belong to
    #[arg(long)]
    with_transactions: bool,
    /// The first height; `first` is the stream's lowest [default: the next block; with --to, `first`]
    #[arg(long, value_name = "HEIGHT|first", value_parser = keys::start)]
    from: Option<AskedStart>,
    /// Exit after this height; `latest` is the newest at the start
    #[arg(long, value_name = "HEIGHT|latest", value_parser = keys::end)]
    to: Option<AskedEnd>,
    /// Only records whose key has this token, such as owner=A,B or owner=@FILE, or outputs.kind=coin,variable for one stream; may be repeated
    #[arg(long, value_name = "[STREAM.]NAME=VALUE")]
    filter: Vec<String>,
    #[command(flatten)]
    abi: abi::Args,
    /// Only the events of these names
    #[arg(long, value_name = "NAME[,NAME…]", requires = "decoding")]
    event: Vec<String>,
    /// Keep the place in this file. If it exists, go on from there, whatever --from says
    #[arg(long, value_name = "FILE")]
    cursor: Option<PathBuf>,
    /// Have each correction reach up to the last height that was printed, so that all from it on comes again in order
    #[arg(long)]
    rewind: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    let from = args.from.and_then(AskedStart::height);
    keys::check_heights(from, args.to.and_then(AskedEnd::height))?;
    let mut files = ListFiles::default();
    let first = Asked::read(&args, &mut files)?;
    let (Asked { query, contracts }, same_args) = (first.clone(), args.clone());
    let (changes, _following) = files.follow(first, move |files| Asked::read(&same_args, files));
    let saved = args.cursor.as_deref().map(cursor_file::load).transpose()?.flatten();
    let start = match (saved.clone(), from) {
        (Some(cursor), _) => cursor.into(),
        (None, Some(from)) => Start::Height(from),
        (None, None) if args.from.is_none() && args.to.is_none() => Start::Tip,
        (None, None) => {
            contracts.as_ref().and_then(Contracts::first_height).map_or(Start::First, Start::Height)
        }
    };
    let client = super::client().await?.0.waiting_for_ever();
    let last = match args.to {
        Some(AskedEnd::Latest) => keys::latest(&client, &query).await?,
        to => to.and_then(AskedEnd::height).unwrap_or(Height::MAX),
    };
    keys::check_heights(from.filter(|_| saved.is_none()), Some(last))?;
    let mut events = subscribe(&client, &query, start, last).await?;
    let contracts = with_removed(contracts, &query, events.cursor());
    let stop = super::stop_on_signal()?;

    let mut printer = Printer {
        args: &args,
        last,
        client,
        contracts,
        changes,
        is_amid_event: false,
        // Not `Stdout`, which takes some failed writes for done.
        out: BufWriter::with_capacity(
            OUTPUT_BYTES,
            std::io::stdout().as_fd().try_clone_to_owned()?.into(),
        ),
        file: args.cursor.as_deref().map(CursorFile::at),
        // A new cursor is saved at once, or a restart would begin at a later tip.
        saves_at: saved.is_some().then(|| Instant::now() + SAVE_INTERVAL),
        saved,
    };
    // After a failure of the output nothing is saved, since the cursor is past the line that failed.
    let printed =
        match stop.run_until_cancelled(printer.follow(&mut events)).await.unwrap_or(Ok(None)) {
            Ok(ending) => printer.settle(events.cursor()).map(|()| ending),
            failed => failed,
        };
    match printed {
        Ok(Some(ending)) => Err(ending.into()),
        // A reader that has gone, such as `head`.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// What the arguments ask for, with the lists that their files have now.
#[derive(Clone)]
struct Asked {
    query: Query,
    contracts: Option<Contracts>,
}

impl Asked {
    fn read(args: &Args, files: &mut ListFiles) -> anyhow::Result<Self> {
        let contracts = args.abi.read(files)?;
        let query = query(args, contracts.as_ref(), files)?;
        query.check_size()?;
        Ok(Self { query: if args.rewind { query.rewind() } else { query }, contracts })
    }
}

async fn subscribe(
    client: &Client,
    query: &Query,
    start: Start,
    last: Height,
) -> Result<Subscription<RawRecord>, Error> {
    Ok(client.follow_raw(query, start).await?.keeping_list().until(last))
}

/// A contract that has left the list still has its events corrected. If there is one ABI, that decodes them.
fn with_removed(contracts: Option<Contracts>, query: &Query, cursor: &Cursor) -> Option<Contracts> {
    let (contracts, logs) = (contracts?, query.stream_names().position(|name| name == Log::STREAM));
    let ([abi], Some((list, logs))) = (&contracts.abis()[..], cursor.list.as_ref().zip(logs))
    else {
        return Some(contracts);
    };
    let ids = list.removed.of(logs, Contracts::TOKEN).filter_map(|id| id.parse().ok());
    Some(ids.fold(contracts.clone(), |all, id| all.with(id, abi)))
}

fn query(
    args: &Args,
    contracts: Option<&Contracts>,
    files: &mut ListFiles,
) -> anyhow::Result<Query> {
    let query = keys::query(&args.streams, &args.filter, args.with_transactions, files)?;
    let Some(contracts) = contracts else { return Ok(query) };
    let has = |name| query.stream_names().any(|stream| stream == name);
    ensure!(
        has(Log::STREAM) || (has(Transaction::STREAM) && args.event.is_empty()),
        "an ABI decodes `logs` and the reasons in `transactions`, and --event needs `logs`"
    );
    let mut events = Filter::<Log>::all();
    if !args.event.is_empty() {
        events =
            events.log_id_in(contracts.log_ids(args.event.iter().flat_map(|it| names_in(it)))?);
    }
    Ok(query.with_keys(Log::STREAM, |keys| contracts.narrow(keys).and(&events.keys())))
}

/// A comma within a name, as in `Pair<u8,u8>`, parts nothing.
fn names_in(list: &str) -> impl Iterator<Item = &str> {
    let mut open = 0;
    list.split(move |letter| {
        open += i32::from("<(".contains(letter)) - i32::from(">)".contains(letter));
        letter == ',' && open == 0
    })
}

struct Printer<'a> {
    args: &'a Args,
    last: Height,
    client: Client,
    contracts: Option<Contracts>,
    changes: watch::Receiver<Asked>,
    /// The cursor is past an event that is not printed yet.
    is_amid_event: bool,
    out: BufWriter<File>,
    file: Option<CursorFile>,
    saved: Option<Cursor>,
    /// Until then a save can wait. `None` once a line is printed.
    saves_at: Option<Instant>,
}

impl Printer<'_> {
    /// Returns the error that ended the subscription, if one did.
    async fn follow(&mut self, events: &mut Subscription<RawRecord>) -> io::Result<Option<Error>> {
        self.settle_if_due(events.cursor())?;
        let mut takes_change_at = Instant::now();
        loop {
            let event = match events.next().now_or_never() {
                Some(event) => event,
                None => {
                    let save_waits_until = self.settle_if_due(events.cursor())?;
                    let is_searching = events.cursor().is_searching();
                    if is_searching {
                        takes_change_at = Instant::now() + PAUSE_AFTER_SEARCH;
                    }
                    tokio::select! {
                        event = events.next() => event,
                        () = sleep_until(save_waits_until.unwrap_or(takes_change_at)), if save_waits_until.is_some() => continue,
                        // A search tells no progress, so this is when its place is saved.
                        () = sleep_until(takes_change_at), if is_searching => continue,
                        Ok(()) = sleep_until(takes_change_at).then(|()| self.changes.changed()), if !is_searching => {
                            match self.take_change(events).await {
                                Ok(()) => continue,
                                Err(error) => return Ok(Some(error)),
                            }
                        }
                    }
                }
            };
            let Some(event) = event else { return Ok(None) };
            if let Ok(Event::Correction(wrong)) = &event {
                self.save_as_owed(wrong, events.cursor())?;
            }
            self.is_amid_event = true;
            let line = async { self.line(&event?).await }.await;
            self.is_amid_event = false;
            match line {
                Ok(None) => {}
                Ok(Some(line)) => {
                    self.saves_at = None;
                    writeln!(self.out, "{line}")?
                }
                Err(error @ (Error::NotARecord { .. } | Error::DamagedValue { .. })) => {
                    tracing::warn!("{error}")
                }
                Err(error) => return Ok(Some(error)),
            }
        }
    }

    /// Goes on from where `events` stands, under the newest lists.
    async fn take_change(&mut self, events: &mut Subscription<RawRecord>) -> Result<(), Error> {
        let Asked { query, contracts } = self.changes.borrow_and_update().clone();
        let mut retry = Retry::up_to(PAUSE_AFTER_SEARCH);
        *events = loop {
            match subscribe(&self.client, &query, events.cursor().clone().into(), self.last).await {
                Err(
                    error @ (Error::Unavailable { .. }
                    | Error::NotPublished { .. }
                    | Error::DataLost { .. }),
                ) => retry.warn_and_wait(error).await,
                opened => break opened?,
            }
        };
        self.contracts = with_removed(contracts, &query, events.cursor());
        Ok(())
    }

    async fn line(&self, event: &Event<RawRecord>) -> Result<Option<String>, Error> {
        let decoding = match (event, &self.contracts) {
            (Event::Record(record), Some(contracts)) => {
                match decoding::of(&self.client, contracts, record).await? {
                    Outcome::LeftOut => return Ok(None),
                    Outcome::AsItIs => None,
                    Outcome::Gains(decoding) => Some(decoding),
                }
            }
            _ => None,
        };
        let names_stream = self.args.streams.len() > 1 || self.args.with_transactions;
        Ok(Some(match (self.args.json, decoding) {
            (true, None) => json_line(event, names_stream)?,
            (true, Some(decoding)) => with_fields(json_line(event, names_stream)?, &decoding),
            (false, decoding) => readable::line(event, names_stream, decoding.as_ref())?,
        }))
    }

    /// A correction is saved before it is printed. One for an added value would otherwise be forgotten if the list were
    /// changed back after a crash, and the reader would never get again what it has dropped.
    fn save_as_owed(&mut self, wrong: &Correction, after: &Cursor) -> io::Result<()> {
        let is_saved = self.saved.as_ref().is_some_and(|saved| saved.owed.contains(wrong));
        if is_saved || self.file.is_none() {
            return Ok(());
        }
        let mut before = after.clone();
        before.owed.push_front(wrong.clone());
        self.settle(&before)
    }

    /// Returns when to call it again, if the cursor has moved and is not saved yet.
    fn settle_if_due(&mut self, cursor: &Cursor) -> io::Result<Option<Instant>> {
        match self.saves_at.filter(|due| Instant::now() < *due) {
            Some(due) => Ok((self.saved.as_ref() != Some(cursor)).then_some(due)),
            None => self.settle(cursor).map(|()| None),
        }
    }

    /// Prints first and saves second, so that a crash repeats lines and never loses one.
    fn settle(&mut self, cursor: &Cursor) -> io::Result<()> {
        self.out.flush()?;
        let is_due = !self.is_amid_event && self.saved.as_ref() != Some(cursor);
        let Some(file) = self.file.as_mut().filter(|_| is_due) else {
            return Ok(());
        };
        // A file system may report a full disk only now.
        if self.out.get_ref().metadata()?.is_file() {
            self.out.get_ref().sync_data()?;
        }
        file.save(cursor).map_err(|error| {
            let problem = format!("cannot save the cursor in {}: {error}", file.path().display());
            io::Error::other(problem)
        })?;
        (self.saved, self.saves_at) = (Some(cursor.clone()), Some(Instant::now() + SAVE_INTERVAL));
        Ok(())
    }
}
