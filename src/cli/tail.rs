//! `fuelcast tail`.

use std::io::{BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use futures::{FutureExt, StreamExt};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::keys;
use crate::client::{Error, Event, RawRecord, Start, Subscription};
use crate::layout::{Correction, Cursor};
use crate::streams::StreamDef;
use crate::util::files;
use crate::util::text::{excerpt, printable};
use crate::values::Height;

/// Thousands of corrections could be owed, each with its reason.
const MAX_CURSOR_MIB: u64 = 64;

#[derive(clap::Args)]
pub struct Args {
    /// The stream to follow
    #[arg(value_parser = keys::stream)]
    stream: StreamDef,
    /// The first height [default: the next block; with --to, the stream's first]
    #[arg(long, value_name = "HEIGHT")]
    from: Option<Height>,
    /// Exit after this height
    #[arg(long, value_name = "HEIGHT")]
    to: Option<Height>,
    /// Only records whose key has this token, such as owner=0x… or kind=coin; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    filter: Vec<String>,
    /// Keep the place in this file. If it exists, go on from there, whatever --from says
    #[arg(long, value_name = "FILE")]
    cursor: Option<PathBuf>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Line<'a> {
    Record { key: &'a str, value: Box<RawValue> },
    Progress { height: Height },
    Correction(&'a Correction),
}

pub async fn command(args: Args) -> anyhow::Result<ExitCode> {
    keys::check_heights(args.from, args.to)?;
    let pattern = keys::pattern(&args.stream, &args.filter)?;
    let start = match (args.cursor.as_deref().map(load).transpose()?.flatten(), args.from, args.to)
    {
        (Some(cursor), ..) => cursor.into(),
        (None, Some(from), _) => Start::Height(from),
        (None, None, Some(_)) => Start::First,
        (None, None, None) => Start::Tip,
    };
    let events = super::client().await?.0.subscribe_raw(args.stream.name, &pattern, start).await?;
    let mut events = events.until(args.to.unwrap_or(Height::MAX));
    let stop = super::stop_on_signal()?;

    let mut out = BufWriter::new(std::io::stdout());
    let followed =
        stop.run_until_cancelled(follow(&args, &mut events, &mut out)).await.unwrap_or(Ok(()));
    match followed.and(settle(&args, &events, &mut out)) {
        // A reader that has gone, such as `head`. The cursor stays before what it may have missed.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) => {}
        ended => ended?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn follow(
    args: &Args,
    events: &mut Subscription<RawRecord>,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    settle(args, events, out)?;
    loop {
        let event = match events.next().now_or_never() {
            Some(event) => event,
            None => {
                settle(args, events, out)?;
                events.next().await
            }
        };
        let Some(event) = event else { return Ok(()) };
        match event.and_then(|event| {
            if args.json { json_line(&event) } else { readable_line(&args.stream, &event) }
        }) {
            Ok(line) => writeln!(out, "{line}")?,
            Err(error @ (Error::NotARecord { .. } | Error::DamagedValue { .. })) => {
                tracing::warn!("{error}")
            }
            Err(error) => return Err(error.into()),
        }
    }
}

/// Prints first and saves second, so that a crash repeats lines and never loses one.
fn settle(
    args: &Args,
    events: &Subscription<RawRecord>,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    out.flush()?;
    let Some(path) = &args.cursor else { return Ok(()) };
    save(path, events.cursor())
        .map_err(|error| anyhow!("cannot save the cursor in {}: {error}", path.display()))
}

fn load(path: &Path) -> anyhow::Result<Option<Cursor>> {
    let unusable = || {
        format!(
            "{} holds no cursor. Remove it to start again, or name another file",
            path.display()
        )
    };
    let text = files::read_text_if_present(path, MAX_CURSOR_MIB).with_context(unusable)?;
    match text.unwrap_or_default().trim() {
        "" => Ok(None),
        text => serde_json::from_str(text).map_err(|_| anyhow!(unusable())),
    }
}

/// By renaming, so that a crash leaves the old cursor or the new one.
fn save(path: &Path, cursor: &Cursor) -> std::io::Result<()> {
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&serde_json::to_vec(cursor)?)?;
    file.persist(path).map(drop).map_err(|error| error.error)
}

fn json_line(event: &Event<RawRecord>) -> Result<String, Error> {
    let line = match event {
        Event::Record(record) => Line::Record { key: &record.key, value: record.parse()? },
        Event::Progress(height) => Line::Progress { height: *height },
        Event::Correction(correction) => Line::Correction(correction),
    };
    // A stranger's value may have line breaks, which JSON allows only between its tokens.
    let text = serde_json::to_string(&line).map_err(|error| Error::invalid(error.to_string()))?;
    Ok(if text.contains(['\n', '\r']) { text.replace(['\n', '\r'], "") } else { text })
}

fn readable_line(stream: &StreamDef, event: &Event<RawRecord>) -> Result<String, Error> {
    const WORTH_SHOWING: [&str; 6] =
        ["amount", "total_fee", "reason", "len", "transactions_count", "producer"];
    Ok(match event {
        Event::Progress(height) => format!("-- all is delivered up to {height}"),
        Event::Correction(Correction { from, to, reason }) => {
            format!("!! drop {from} to {to}; the right records follow ({})", printable(reason))
        }
        Event::Record(record) => {
            let value: Value = record.parse()?;
            let identity: &[&str] =
                if stream.tokens.len() == 1 { &["block_id", "time"] } else { &[] };
            let names = stream.tokens.iter().skip(1).chain(identity).chain(&WORTH_SHOWING);
            let fields =
                names.filter_map(|name| Some(format!("{name}={}", short(value.get(name)?)?)));
            format!(
                "{:<9} {}",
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
