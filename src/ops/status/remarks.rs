//! Says once what several streams say alike.

use std::fmt;

use serde::Serialize;

use super::StreamReport;

/// One thing that is said of some streams, in printable text.
#[derive(Debug, Serialize)]
pub struct Remark {
    /// Where the streams' own names differ in it, it has `STREAM`.
    pub message: String,
    pub streams: Vec<String>,
    #[serde(skip)]
    pub is_of_all: bool,
}

impl Remark {
    pub(super) fn gather(
        streams: &[StreamReport],
        of: fn(&StreamReport) -> Vec<String>,
    ) -> Vec<Self> {
        let mut gathered = Vec::<(String, Self)>::new();
        for report in streams {
            let stream = &report.stream;
            for message in of(report) {
                // Buckets, folders and commands name their stream. Plain text may have the word `blocks` too.
                let general = message
                    .replace(&format!("_{stream}_"), "_STREAM_")
                    .replace(&format!("verify {stream}`"), "verify STREAM`");
                match gathered.iter_mut().find(|(other, _)| *other == general) {
                    Some((_, remark)) if remark.streams.contains(stream) => {}
                    Some((_, remark)) => {
                        remark.message = general;
                        remark.streams.push(stream.clone());
                        remark.is_of_all = remark.streams.len() == streams.len();
                    }
                    None => {
                        let streams = vec![stream.clone()];
                        gathered.push((general, Self { message, streams, is_of_all: false }));
                    }
                }
            }
        }
        gathered.into_iter().map(|(_, remark)| remark).collect()
    }

    pub fn subject(&self) -> String {
        if self.is_of_all { "all streams".into() } else { self.streams.join(", ") }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.subject(), self.message)
    }
}
