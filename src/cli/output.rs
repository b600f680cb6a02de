//! Tables, JSON and progress bars.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use crate::telemetry::logs::PROGRESS;

/// Prints `value` as one line of JSON if that is asked for, and else what `text` makes.
pub fn report(
    as_json: bool,
    value: &impl serde::Serialize,
    text: impl FnOnce() -> String,
) -> anyhow::Result<()> {
    Ok(super::print(if as_json { serde_json::to_string(value)? + "\n" } else { text() })?)
}

/// A line per row, with the columns aligned.
pub fn table<const N: usize>(
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    let rows: Vec<[String; N]> = std::iter::once(head.map(str::to_uppercase)).chain(rows).collect();
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(MAX_COLUMN)
    };
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:<width$}  "));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// A longer cell pushes the rest of its own row aside.
const MAX_COLUMN: usize = 100;

/// Shown on a terminal only, and cleared when it is dropped.
fn bar(name: &str, template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    PROGRESS.add(ProgressBar::new(0).with_style(style).with_prefix(name.to_owned()))
}

/// A bar that is told how many `units` are done, and how many there are.
pub fn progress(name: &str, units: &str) -> impl Fn(u64, u64) + use<> {
    let bar = bar(
        name,
        &format!("{{prefix:<12}} {{wide_bar}} {{human_pos}}/{{human_len}} {units}, {{eta}} left"),
    );
    move |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    }
}

pub fn spinner(name: &str, message: &'static str) -> ProgressBar {
    let spinner = bar(name, "{prefix:<12} {spinner} {wide_msg}").with_message(message);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

/// Says what is about to happen, and fails unless the user then types `word`.
pub async fn confirm(what: &str, word: &str) -> anyhow::Result<()> {
    use std::io::{IsTerminal, Write};
    anyhow::ensure!(
        std::io::stdin().is_terminal(),
        "{what}. There is no terminal to ask on, so pass --yes"
    );
    write!(std::io::stderr(), "{what}.\nType {word} to go on: ")?;
    let answer =
        tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?.transpose()?;
    anyhow::ensure!(
        answer.is_some_and(|it| it.trim() == word),
        "that was not {word}, so nothing is changed"
    );
    Ok(())
}
