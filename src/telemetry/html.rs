//! What the status page and the service's front page share. maud escapes every value.

use axum::http::header;
use axum::response::{Html, IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use indicatif::HumanCount;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::ops::status::{HeightLine, Place, Span};
use crate::values::{Height, HeightRange, Id};

/// A whole page. Its policy lets only `script` run, so no text on it ever could.
pub fn page(title: &str, script: &'static str, head: Markup, body: Markup) -> Response {
    let hash = STANDARD.encode(Id::sha256(&[script.as_bytes()]).0);
    let policy = format!(
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'; script-src 'sha256-{hash}'"
    );
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                link rel="icon" href="data:,";
                style { (PreEscaped(include_str!("page.css"))) }
                script type="module" { (PreEscaped(script)) }
                (head)
            }
            body { (body) }
        }
    };
    let headers =
        [(header::CONTENT_SECURITY_POLICY, &*policy), (header::CACHE_CONTROL, "no-cache")];
    (headers, Html(page.into_string())).into_response()
}

pub fn height(height: Height) -> String {
    HumanCount(height.into()).to_string()
}

fn class(place: Place) -> &'static str {
    match place {
        Place::NotKept => "not-kept",
        Place::Archive => "archive",
        Place::Gap => "gap",
        Place::Window => "window",
        Place::Behind => "behind",
    }
}

/// Each span has a least width, since a window is a millionth of mainnet.
pub fn height_line(line: &HeightLine, scale: HeightRange) -> Markup {
    let spans = line.over(scale);
    let words = |span: &Span| {
        let job = if span.in_job { format!(", {}", Span::JOB) } else { String::new() };
        format!("{}: {}{job}", span.heights, span.place.meaning())
    };
    html! {
        div.line role="img" aria-label=(Vec::from_iter(spans.iter().map(words)).join("; ")) {
            @for span in &spans {
                i.(class(span.place)).job[span.in_job] style={ "flex-grow:" (span.heights.len()) } title=(words(span)) {}
            }
        }
    }
}

/// What goes above the lines: their ends, and the colours that they use.
pub fn height_key<'a>(
    lines: impl Iterator<Item = &'a HeightLine>,
    scale: HeightRange,
    top: &str,
) -> Markup {
    let spans: Vec<Span> = lines.flat_map(|line| line.over(scale)).collect();
    // A block is nearly always on its way, which would make the key flicker.
    let is_used =
        |place: &Place| *place == Place::Behind || spans.iter().any(|span| span.place == *place);
    html! {
        p.key {
            @for place in Place::ALL.into_iter().filter(is_used) { span { i.(class(place)) {} (place.meaning()) } }
            @if spans.iter().any(|span| span.in_job) { span { i.job {} (Span::JOB) } }
        }
        p.axis { span { "block " (height(scale.from)) } span { (top) " " (height(scale.to)) } }
    }
}
