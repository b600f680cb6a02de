//! `fuelcast tail`.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;

use futures::{FutureExt, StreamExt};
use serde_json::Value;

use super::{cursor_file, keys};
use crate::client::{Error, Event, RawRecord, Start, Subscription};
use crate::layout::{Correction, Cursor};
use crate::serve::lines::json_line;
use crate::streams::{self, StreamDef};
use crate::util::text::{excerpt, printable};
use crate::values::Height;

#[derive(clap::Args)]
pub struct Args {
    /// The stream to follow, or several with commas. Within a block they come in this order
    #[arg(value_name = "STREAM", value_parser = keys::stream, value_delimiter = ',', required = true)]
    streams: Vec<StreamDef>,
    /// Also give the transactions that the records belong to
    #[arg(long)]
    with_transactions: bool,
    /// The first height [default: the next block; with --to, the stream's first]
    #[arg(long, value_name = "HEIGHT")]
    from: Option<Height>,
    /// Exit after this height
    #[arg(long, value_name = "HEIGHT")]
    to: Option<Height>,
    /// Only records whose key has this token, such as owner=A,B or owner=@FILE, or outputs.kind=coin for one stream; may be repeated
    #[arg(long, value_name = "[STREAM.]NAME=VALUE")]
    filter: Vec<String>,
    /// Keep the place in this file. If it exists, go on from there, whatever --from says
    #[arg(long, value_name = "FILE")]
    cursor: Option<PathBuf>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    keys::check_heights(args.from, args.to)?;
    let query = keys::query(&args.streams, &args.filter, args.with_transactions)?;
    let start = match (
        args.cursor.as_deref().map(cursor_file::load).transpose()?.flatten(),
        args.from,
        args.to,
    ) {
        (Some(cursor), ..) => cursor.into(),
        (None, Some(from), _) => Start::Height(from),
        (None, None, Some(_)) => Start::First,
        (None, None, None) => Start::Tip,
    };
    let events = super::client().await?.0.follow_raw(&query, start).await?;
    let mut events = events.until(args.to.unwrap_or(Height::MAX));
    let stop = super::stop_on_signal()?;

    // Not `Stdout`, which takes some failed writes for done.
    let out = BufWriter::new(File::from(std::io::stdout().as_fd().try_clone_to_owned()?));
    let mut printer = Printer { args: &args, out, saved: None };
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

struct Printer<'a> {
    args: &'a Args,
    out: BufWriter<File>,
    saved: Option<Cursor>,
}

impl Printer<'_> {
    /// Returns the error that ended the subscription, if one did.
    async fn follow(&mut self, events: &mut Subscription<RawRecord>) -> io::Result<Option<Error>> {
        self.settle(events.cursor())?;
        loop {
            let event = match events.next().now_or_never() {
                Some(event) => event,
                None => {
                    self.settle(events.cursor())?;
                    events.next().await
                }
            };
            let Some(event) = event else { return Ok(None) };
            let Args { json, streams, with_transactions, .. } = self.args;
            let names_stream = streams.len() > 1 || *with_transactions;
            match event.and_then(|event| {
                if *json {
                    json_line(&event, names_stream)
                } else {
                    readable_line(&event, names_stream)
                }
            }) {
                Ok(line) => writeln!(self.out, "{line}")?,
                Err(error @ (Error::NotARecord { .. } | Error::DamagedValue { .. })) => {
                    tracing::warn!("{error}")
                }
                Err(error) => return Ok(Some(error)),
            }
        }
    }

    /// Prints first and saves second, so that a crash repeats lines and never loses one.
    fn settle(&mut self, cursor: &Cursor) -> io::Result<()> {
        self.out.flush()?;
        let Some(path) = self.args.cursor.as_ref().filter(|_| self.saved.as_ref() != Some(cursor))
        else {
            return Ok(());
        };
        // A file system may report a full disk only now.
        if self.out.get_ref().metadata()?.is_file() {
            self.out.get_ref().sync_data()?;
        }
        cursor_file::save(path, cursor).map_err(|error| {
            let problem = format!("cannot save the cursor in {}: {error}", path.display());
            io::Error::other(problem)
        })?;
        self.saved = Some(cursor.clone());
        Ok(())
    }
}

fn readable_line(event: &Event<RawRecord>, names_stream: bool) -> Result<String, Error> {
    const WORTH_SHOWING: [&str; 6] =
        ["amount", "total_fee", "reason", "len", "transactions_count", "producer"];
    Ok(match event {
        Event::Progress(height) => format!("-- all is delivered up to {height}"),
        Event::Correction(Correction { from, to, reason }) => {
            format!("!! drop {from} to {to}; the right records follow ({})", printable(reason))
        }
        Event::Record(record) => {
            let value: Value = record.parse()?;
            let tokens = streams::named(&record.stream).map_or(&[][..], |stream| stream.tokens);
            let stream =
                if names_stream { format!("{:<12} ", record.stream) } else { String::new() };
            let identity: &[&str] = if tokens.len() == 1 { &["block_id", "time"] } else { &[] };
            let names = tokens.iter().skip(1).chain(identity).chain(&WORTH_SHOWING);
            let fields =
                names.filter_map(|name| Some(format!("{name}={}", short(value.get(name)?)?)));
            format!(
                "{:<9} {stream}{}",
                crate::layout::height_of(&record.key),
                fields.collect::<Vec<_>>().join(" ")
            )
        }
    })
}

/// An id is cut to its two ends.
fn short(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(id) if id.len() == 66 && id.is_ascii() => {
            Some(printable(&format!("{}…{}", &id[..8], &id[62..])))
        }
        Value::String(text) => Some(excerpt(text)),
        other => Some(excerpt(&other.to_string())),
    }
}
