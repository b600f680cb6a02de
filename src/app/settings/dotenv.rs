//! Reads `NAME=value` lines as people save them.
//!
//! The dotenv crates expand `$NAME` and stop at an unquoted space, and both would spoil a reason's text.

use super::Variables;

/// The variables of a file. A name that is set twice has its last value, and an empty value unsets it.
/// An error names the line but does not quote it, since it may hold a secret.
pub fn parse(text: &str) -> Result<Variables, String> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut variables = Variables::new();
    let mut rest = text.as_str();
    loop {
        // Joining two files leaves a byte order mark in the middle.
        rest = rest.trim_start_matches(|character: char| {
            character.is_whitespace() || character == '\u{feff}'
        });
        if rest.is_empty() {
            return Ok(variables);
        }
        if rest.starts_with('#') {
            rest = split_line(rest).1;
            continue;
        }
        let line_number = || text[..text.len() - rest.len()].matches('\n').count() + 1;
        let (name, value, after) =
            assignment(rest).map_err(|problem| format!("line {} {problem}", line_number()))?;
        match value.trim() {
            "" => variables.remove(name),
            value => variables.insert(name.to_owned(), value.to_owned()),
        };
        rest = after;
    }
}

/// A value without the pair of quotes around it.
pub fn unquoted(value: &str) -> &str {
    let inside = |quote: char| {
        value.strip_prefix(quote)?.strip_suffix(quote).filter(|inside| !inside.contains(quote))
    };
    inside('"').or_else(|| inside('\'')).unwrap_or(value).trim()
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// The name and value at the start of `text`, and the text after them.
fn assignment(text: &str) -> Result<(&str, String, &str), &'static str> {
    const NO_ASSIGNMENT: &str = "is not NAME=value, a comment or empty";
    let equals = split_line(text).0.find('=').ok_or(NO_ASSIGNMENT)?;
    let name = match text[..equals].split_whitespace().collect::<Vec<_>>()[..] {
        [name] | ["export", name] => name,
        _ => return Err(NO_ASSIGNMENT),
    };
    if !name.chars().all(|character| character.is_ascii_alphanumeric() || "_-.".contains(character))
    {
        return Err("has a name with other characters than letters, digits and `_`");
    }

    let after_equals = &text[equals + 1..];
    let start = after_equals
        .trim_start_matches(|character: char| character.is_whitespace() && character != '\n');
    let Some(quote) = start.chars().next().filter(|first| ['"', '\''].contains(first)) else {
        let (line, after) = split_line(after_equals);
        let comment =
            line.match_indices('#').find(|(at, _)| line[..*at].ends_with(char::is_whitespace));
        return Ok((name, line[..comment.map_or(line.len(), |(at, _)| at)].to_owned(), after));
    };
    let (value, after_quote) =
        quoted(&start[1..], quote).ok_or("opens a quote that is never closed")?;
    let (trailing, after) = split_line(after_quote);
    if !trailing.trim().is_empty() && !trailing.trim_start().starts_with('#') {
        return Err("has text after its closing quote");
    }
    Ok((name, value, after))
}

/// The text up to the closing quote, and what follows it. Only double quotes know escapes.
fn quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut characters = text.chars();
    loop {
        match characters.next()? {
            character if character == quote => return Some((value, characters.as_str())),
            '\\' if quote == '"' => match characters.next()? {
                'n' => value.push('\n'),
                escaped @ ('"' | '\\' | '$') => value.push(escaped),
                other => value.extend(['\\', other]),
            },
            character => value.push(character),
        }
    }
}
