//! A subscription as server-sent events.

use axum::body::Body;

use super::events::{EventBatch, EventText, Events};
use super::limits::Held;
use super::lines::Line;
use super::problem::Problem;
use super::sender::Parts;

const BATCH_BYTES: usize = 64 << 10;

pub struct ServerSentEvents {
    events: Box<Events>,
    /// A program that reads the lines by itself may take every `data` for a record, progress or a correction.
    knows_named_events: bool,
    has_opened: bool,
}

impl ServerSentEvents {
    pub fn new(events: Box<Events>, knows_named_events: bool) -> Self {
        Self { events, knows_named_events, has_opened: false }
    }
}

/// A response that tells a browser to come back later. It repeats the id, which the browser might else forget.
pub fn retry_later(problem: &Problem, id: &str) -> Body {
    let mut text = format!("retry: {}000\n", problem.retry_after().unwrap_or(1));
    write_event(&mut text, &EventText { json: Line::Problem(problem).text(), id: Some(id.into()) });
    text.into()
}

fn most_bytes_of(EventText { json, id }: &EventText) -> usize {
    "event: warning\ndata: \nid: \n\n".len() + json.len() + id.as_ref().map_or(0, String::len)
}

/// The id comes last, so that even a client which notes it at once has had the whole event.
fn write_event(text: &mut String, EventText { json, id }: &EventText) {
    text.extend(["data: ", json, "\n"]);
    if let Some(id) = id {
        text.extend(["id: ", id, "\n"]);
    }
    text.push('\n');
}

impl Parts for ServerSentEvents {
    const KEEP_ALIVE: &[u8] = b":\n\n";

    async fn next(&mut self) -> Option<(Vec<u8>, Option<Held>)> {
        if !std::mem::replace(&mut self.has_opened, true) {
            return Some((opening(&self.events).into(), None));
        }
        let EventBatch { events, warning, room } = self.events.next(BATCH_BYTES).await?;
        let mut text = String::with_capacity(events.iter().map(most_bytes_of).sum());
        for event in events {
            match (warning.is_some(), self.knows_named_events) {
                (false, _) => write_event(&mut text, &event),
                (true, false) => text.extend([": ", &event.json, "\n\n"]),
                (true, true) => {
                    text.push_str("event: warning\n");
                    write_event(&mut text, &event);
                }
            }
        }
        Some((text.into(), room))
    }

    fn rest(&mut self) {
        self.events.rest();
    }
}

/// A subscriber that reconnects before its first event must not start at a later tip, so it gets an id at once.
/// Firefox drops an event that has no data, and `onmessage` is not called for one that has a name.
fn opening(events: &Events) -> String {
    let Some(height) = events.tip_at_start() else {
        return format!("retry: 1000\nid: {}\n\n", events.id());
    };
    let mut text = "retry: 1000\nevent: start\n".to_owned();
    let json = Line::Progress { height }.text();
    write_event(&mut text, &EventText { json, id: Some(events.id()) });
    text
}
