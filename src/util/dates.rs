//! Dates as people type and read them. Always UTC, unless an offset is typed.

use time::format_description::well_known::{Iso8601, Rfc3339};
use time::{Date, OffsetDateTime};

const DAY_SECONDS: i64 = 86_400;

pub fn today() -> Date {
    OffsetDateTime::now_utc().date()
}

pub fn day(text: &str) -> Result<Date, String> {
    let text = text.trim();
    let day = Date::parse(text, &Iso8601::DATE).ok().filter(|day| day.to_string() == text);
    day.ok_or_else(|| "a day such as 2027-03-31 is needed".into())
}

/// The first and last Unix second of a day, a minute or a second.
pub fn period(text: &str) -> Result<(i64, i64), String> {
    let text = text
        .trim()
        .trim_end_matches("UTC")
        .trim_end()
        .replacen(' ', "T", 1)
        .replace(' ', "")
        .to_ascii_uppercase();
    let (local, offset) =
        text.split_at(text.rfind(['Z', '+', '-']).filter(|at| *at > 10).unwrap_or(text.len()));
    let (rest, seconds) = match local.len() {
        10 => ("T00:00:00", DAY_SECONDS),
        16 => (":00", 60),
        _ => ("", 1),
    };
    let whole = format!("{local}{rest}{}", if offset.is_empty() { "Z" } else { offset });
    let start = OffsetDateTime::parse(&whole, &Rfc3339).map(OffsetDateTime::unix_timestamp);
    let allowed =
        "a time such as 2026-12-24, \"2026-12-24 18:30\" or 2026-12-24T18:30:00+01:00 is needed";
    start.map(|start| (start, start + seconds - 1)).map_err(|_| allowed.into())
}

/// To the minute.
pub fn shown(unix_seconds: impl TryInto<i64>) -> String {
    let time = unix_seconds
        .try_into()
        .ok()
        .and_then(|seconds| OffsetDateTime::from_unix_timestamp(seconds).ok());
    time.map_or("?".into(), |time| {
        format!("{} {:02}:{:02} UTC", time.date(), time.hour(), time.minute())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHRISTMAS: i64 = 1_798_156_800;

    #[test]
    fn a_period_is_as_long_as_what_was_typed() {
        let evening = CHRISTMAS + 18 * 3_600 + 30 * 60;
        for (text, expected) in [
            ("2026-12-25", (CHRISTMAS, CHRISTMAS + 86_399)),
            (" 2026-12-25 18:30 UTC", (evening, evening + 59)),
            ("2026-12-25t18:30:07z", (evening + 7, evening + 7)),
            ("2026-12-25T19:30+01:00", (evening, evening + 59)),
            ("2026-12-25 13:30:00 -05:00", (evening, evening)),
        ] {
            assert_eq!(period(text), Ok(expected), "{text}");
        }
        for text in [
            "",
            "yesterday",
            "2026-02-30",
            "25.12.2026",
            "2026-12-25 25:00",
            "２０２６-12-25",
            "2026-12-25+",
        ] {
            assert!(period(text).is_err() && day(text).is_err(), "{text}");
        }
        assert!(day("2026-12-25").is_ok() && day("2026-12-25T10:00").is_err());
    }
}
