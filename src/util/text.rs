//! Makes outside text, errors and durations fit for a message.

use std::error::Error;

use super::Failure;

/// Text with its control characters spelt out, so that it cannot drive a terminal or forge a log line.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        // The second range reorders the text around it.
        if character.is_control()
            || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// The printable start of a text of any length.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(200) {
        Some((end, _)) => format!("{}…", printable(&text[..end])),
        None => printable(text),
    }
}

/// An error and its causes on one line. It ends at a [`Failure`], whose source may not be fit to show.
pub fn cause_chain(error: &(dyn Error + 'static)) -> String {
    let (mut text, mut last) = (error.to_string(), error);
    while let Some(cause) = last.source().filter(|_| !last.is::<Failure>()) {
        let cause_text = cause.to_string();
        if !text.contains(&cause_text) {
            text = format!("{text}: {cause_text}");
        }
        last = cause;
    }
    text
}

/// A length of time, in the unit that suits it.
pub fn duration(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds} s"),
        120..7_200 => format!("{} min", seconds / 60),
        7_200..172_800 => format!("{} h", seconds / 3_600),
        _ => format!("{} days", seconds / 86_400),
    }
}

/// The error says what is allowed.
pub fn boolean(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err("true or false (also yes, no, on, off, 1, 0)".into()),
    }
}

/// As one word of a shell's command.
#[cfg(feature = "publisher")]
pub fn for_shell(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
