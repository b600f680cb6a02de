//! Times as operators type them.

use fuelcast::internals::dates::{day, period};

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
