//! The read-only status page. maud escapes every value.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::entries;
use crate::layout::ChangelogEntry;
use crate::ops::status::{Report, StreamReport};
use crate::util::dates;
use crate::util::text::printable;
use crate::values::HeightRange;

const REFRESH_SECONDS: u32 = 3;

pub fn render(report: &Report, changelog: Option<&[ChangelogEntry]>) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="refresh" content=(REFRESH_SECONDS);
                title { "fuelcast " (report.version) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "fuelcast " small { (report.title()) } }
                @if let Some(problem) = &report.problem {
                    p.alarm role="alert" { (printable(problem)) ". This is what this process last knew." }
                }
                div.wide { table #streams {
                    thead { tr { @for column in StreamReport::COLUMNS { th { (column) } } } }
                    @for stream in &report.streams { (stream_rows(stream)) }
                } }
                h2 { "Changelog" }
                @match changelog {
                    None => p { "It cannot be read now." },
                    Some([]) => p { "No stream has been corrected." },
                    Some(entries) => (changelog_table(entries)),
                }
                footer {
                    "Release " (env!("CARGO_PKG_VERSION")) " · reloads every " (REFRESH_SECONDS) " s · "
                    a href="status" { "JSON" } " · " a href="metrics" { "metrics" }
                }
            }
        }
    }
}

fn stream_rows(stream: &StreamReport) -> Markup {
    let [name, state, rest @ ..] = stream.cells();
    let span = StreamReport::COLUMNS.len() - 1;
    html! {
        tbody {
            tr {
                th scope="row" { (name) }
                td { span class={ "state " (state) } { (state.replace('_', " ")) } }
                @for cell in rest { td { (cell) } }
            }
            @if let Some(job) = &stream.job {
                tr { td {} td.remark colspan=(span) { progress max="100" value=(job.percent) {} " " (job) } }
            }
            @for remark in stream.remarks() {
                tr { td {} td.remark colspan=(span) { (remark) } }
            }
        }
    }
}

fn changelog_table(changelog: &[ChangelogEntry]) -> Markup {
    html! {
        div.wide { table #changelog {
            thead { tr { @for column in ["entry", "started", "job", "state", "changed", "reason"] { th { (column) } } } }
            @for entry in changelog {
                tbody { tr {
                    th scope="row" { (printable(&entry.stream)) "." (entry.number) }
                    td { (dates::shown(entry.started_at)) }
                    td { (entry.cause) " by " (entry.strategy) ", " (HeightRange::new(entry.from, entry.to)) }
                    td { (entries::state(entry)) }
                    td.text { (entries::changed(entry)) }
                    td.text.reason { (printable(entry.reason.as_deref().unwrap_or_default())) }
                } }
            }
        } }
    }
}
