//! The read-only status page.

use axum::response::Response;
use maud::{Markup, html};

use super::entries;
use super::html::{self, height, height_key, height_line};
use crate::layout::ChangelogEntry;
use crate::ops::status::{NewestEntries, Remark, Report, StreamReport};
use crate::util::dates;
use crate::util::text::printable;
use crate::values::HeightRange;

const SHOWN_REORGS: usize = 3;

pub fn response(report: &Report, changelog: Option<&NewestEntries>) -> Response {
    let (common, scale) = (report.common_remarks(), report.scale());
    let top = if report.streams.iter().any(|it| it.node_tip.is_some()) { "tip" } else { "newest" };
    let body = html! {
        p.alarm #lost role="alert" hidden { "This process does not answer. What follows is the last that it said." }
        header #head data-live {
            h1 { "fuelcast " small.wrong[report.problem_count() > 0] { (report.title()) } }
        }
        div #problems data-live role="alert" {
            @if let Some(problem) = &report.problem {
                p.alarm { (printable(problem)) ". This is what this process last knew." }
            }
            @for problem in &report.problems { p.alarm { (remark(problem)) } }
        }
        div #notices data-live { @for notice in report.notices() { p.notice { (remark(&notice)) } } }
        div #streams data-live {
            @if let Some(scale) = scale { (height_key(report.streams.iter().map(|it| &it.heights), scale, top)) }
            @for stream in &report.streams { (stream_section(stream, scale, &common)) }
            @for remark in &common { p.remark.common { "All streams: " (remark) } }
        }
        h2 { "Republishes and repairs" }
        div #changelog data-live {
            @match changelog {
                None => p { "The changelog cannot be read now." },
                Some(found) => {
                    @for entry in &found.jobs { (job(entry, report)) }
                    @if found.is_partial { p.remark { "Older entries are still being read." } }
                    @else if found.jobs.is_empty() { p.remark { "There has been none." } }
                },
            }
        }
        div #reorgs data-live { (reorgs(changelog.map_or(&[], |found| &found.reorgs))) }
        footer {
            "Release " (env!("CARGO_PKG_VERSION")) " · "
            a href="status" { "JSON" } " · " a href="metrics" { "metrics" }
        }
    };
    let title = match report.problem_count() {
        0 => format!("fuelcast {}", report.version),
        count => format!("({count}) fuelcast {}", report.version),
    };
    let reload = html! { noscript { meta http-equiv="refresh" content="5"; } };
    html::page(&title, include_str!("page.js"), reload, body)
}

fn remark(remark: &Remark) -> Markup {
    html! { b { (remark.subject()) ": " } (remark.message) }
}

fn stream_section(stream: &StreamReport, scale: Option<HeightRange>, common: &[String]) -> Markup {
    let [name, state, _, _, lag, counters, owner] = stream.cells();
    let has_problem = !stream.problems().is_empty();
    let is_working = ["live", "catching_up", "republishing"].contains(&&*state);
    let facts = [
        stream.block_number.map(|it| format!("block {}", height(it))),
        stream.lag_blocks.map(|_| format!("lag {lag}")),
        stream.counters.map(|_| format!("counters: {counters}")),
        stream.owner.as_ref().map(|_| owner),
    ];
    html! {
        section.stream {
            div.heading {
                h3 { (name) }
                span.state.(state).wrong[has_problem && is_working] {
                    (state.replace('_', " ")) @if has_problem && is_working { ", with a problem" }
                }
                span.facts { (Vec::from_iter(facts.into_iter().flatten()).join(" · ")) }
            }
            @if let Some(scale) = scale { (height_line(&stream.heights, scale)) }
            @if let Some(job) = &stream.job { p.job { progress max="100" value=(job.percent) {} " " (job) } }
            @for remark in stream.remarks().iter().filter(|remark| !common.contains(remark)) { p.remark { (remark) } }
        }
    }
}

fn job(entry: &ChangelogEntry, report: &Report) -> Markup {
    // An entry is finished once its part is, since clients allow for only one that is not.
    let archive =
        report.streams.iter().filter(|it| it.stream == entry.stream).flat_map(|it| &it.archive);
    let goes_on = archive.flat_map(|it| &it.jobs).any(|job| job.id.as_ref() == Some(&entry.id));
    let state = match entries::state(entry) {
        "finished" if goes_on => "goes on in the archive",
        state => state,
    };
    html! {
        article.entry {
            div.heading {
                h3 { (printable(&entry.stream)) "." (entry.number) }
                span { (entry.cause) " by " (entry.strategy) ", " (HeightRange::new(entry.from, entry.to)) ": " b.outcome { (state) } }
                span.facts { (dates::shown(entry.started_at)) }
            }
            @if let Some(reason) = &entry.reason { p.reason { (printable(reason)) } }
            p.remark { "changed " (entries::changed(entry)) }
        }
    }
}

/// Each stream has an entry of its own for a fork, and one line shows them all.
fn reorgs(entries: &[ChangelogEntry]) -> Markup {
    let mut shown = Vec::<&ChangelogEntry>::new();
    for entry in entries {
        if shown.len() < SHOWN_REORGS && shown.iter().all(|other| other.from != entry.from) {
            shown.push(entry);
        }
    }
    html! {
        @if !shown.is_empty() { h2 { "Newest reorgs" } }
        @for entry in shown {
            article.entry { div.heading {
                span { "The chain forked at block " (height(entry.from)) "." }
                span.facts { (dates::shown(entry.started_at)) }
            } }
        }
    }
}
