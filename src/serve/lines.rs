//! A subscription's events as lines of JSON, for subscribers and for `tail --json`.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::RawValue;

use super::problem::{Code, Problem};
use crate::client::{Error, Event, RawRecord, missed_correction};
use crate::layout::Correction;
use crate::values::{Height, HeightRange};

/// More than a record's line has beside its key and its value.
const FRAME_BYTES: usize = 64;

/// An event of a subscription.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
#[schemars(rename = "Event")]
pub(super) enum Line<'a> {
    /// The next record.
    Record {
        /// Only among several streams.
        #[serde(skip_serializing_if = "Option::is_none")]
        stream: Option<&'a str>,
        key: &'a str,
        #[schemars(with = "serde_json::Value")]
        value: &'a RawValue,
    },
    /// All is delivered up to this height.
    Progress {
        height: Height,
    },
    Correction(&'a Correction),
    /// The subscription goes on after `damaged`, and ends after any other.
    Problem(&'a Problem),
    /// The subscription goes on. As a server-sent event it has the name `warning`.
    Warning(&'a Warning),
}

/// Something that a subscriber should know, and that does not end its subscription.
#[derive(Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum Warning {
    /// Why it waits, or that it has gone past heights that have expired.
    Problem(Problem),
    /// `code` is `syncing`, `deprecated` or `missed_correction`.
    Notice { code: &'static str, message: String },
}

impl Warning {
    const MISSED: &str = "missed_correction";

    pub(super) fn of_missed(heights: HeightRange) -> Self {
        Self::Notice { code: Self::MISSED, message: missed_correction(heights) }
    }

    /// The cursor moves past the heights that it speaks of, so no later request would bring it.
    pub(super) fn is_given_once(&self) -> bool {
        match self {
            Self::Problem(problem) => problem.code == Code::Expired,
            Self::Notice { code, .. } => *code == Self::MISSED,
        }
    }
}

impl Line<'_> {
    pub(super) fn text(&self) -> String {
        let mut text = Vec::with_capacity(match self {
            Self::Record { key, value, .. } => key.len() + value.get().len() + FRAME_BYTES,
            _ => FRAME_BYTES,
        });
        // It fails only for a map whose keys are no strings.
        let _ = serde_json::to_writer(&mut text, self);
        let text = String::from_utf8(text).unwrap_or_default();
        // A stranger's value may have line breaks, which JSON allows only between its tokens.
        match memchr::memchr2(b'\n', b'\r', text.as_bytes()) {
            Some(_) => text.replace(['\n', '\r'], ""),
            None => text,
        }
    }
}

pub fn json_line(event: &Event<RawRecord>, names_stream: bool) -> Result<String, Error> {
    match event {
        Event::Record(record) => record_line(record, names_stream),
        Event::Progress(height) => Ok(Line::Progress { height: *height }.text()),
        Event::Correction(correction) => Ok(Line::Correction(correction).text()),
    }
}

pub(super) fn record_line(record: &RawRecord, names_stream: bool) -> Result<String, Error> {
    let stream = names_stream.then_some(&*record.stream);
    let value = record.read().map_err(|error| record.unreadable(&error))?;
    Ok(Line::Record { stream, key: &record.key, value }.text())
}

/// A record's line, and then the fields of `more`, which has at least one.
pub fn with_fields(mut line: String, more: &impl Serialize) -> String {
    let more = serde_json::to_string(more).unwrap_or_default();
    if let Some(fields) = more.strip_prefix('{') {
        line.pop();
        line.extend([",", fields]);
    }
    line
}
