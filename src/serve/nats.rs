//! The way in over NATS: a request is a URL's path and query, and its reply the JSON that HTTP gives.

use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, HeaderMap, Message, Subject};
use bytes::Bytes;
use futures::StreamExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use super::limits::{MAX_REQUEST_BYTES, PAGE_BYTES};
use super::problem::{Code, Problem};
use super::request::Request;
use super::routes::{self, Route};
use super::{Answer, Service};
use crate::layout::control;
use crate::reader::Registry;

const QUEUE_GROUP: &str = "query";
const STATUS: &str = "Fuelcast-Status";
const PART: &str = "Fuelcast-Part";

/// How long `/subscribe` waits for an event.
const EVENT_WAIT: Duration = Duration::from_secs(10);
/// Half of what a server keeps for a client that has not read it yet.
const MAX_ANSWER_BYTES: usize = 32 << 20;
/// Of `max_payload`, which counts headers.
const HEADER_BYTES: usize = 256;

/// Answers until it is dropped.
pub async fn serve(service: Arc<Service>, registry: Registry) {
    let client = &registry.api.client;
    let subject = control::query_request(&registry.buckets_of(service.version));
    let Ok(mut requests) = client.queue_subscribe(subject, QUEUE_GROUP.into()).await else {
        return;
    };
    let mut answers = JoinSet::new();
    while let Some(Message { reply, payload, .. }) = requests.next().await {
        let Some(reply) = reply.filter(|reply| control::is_safe_reply(reply)) else { continue };
        while answers.try_join_next().is_some() {}
        let limits = &service.limits;
        let place = limits.connections.clone().try_acquire_owned();
        let admitted = place
            .map_err(|_| Problem::busy("connections"))
            .and_then(|place| Ok((place, limits.room_for_request(payload.len())?)));
        let (service, client) = (service.clone(), client.clone());
        match admitted {
            Err(problem) => {
                service.metrics.count("nats", None, problem.status(), Duration::ZERO);
                send(&client, &reply, problem.status(), problem.json().into()).await;
            }
            Ok(_admitted) => drop(answers.spawn(async move {
                let (_admitted, started) = (_admitted, Instant::now());
                let request = read(&service, &payload);
                let route = request.as_ref().ok().map(|request| request.route);
                let (status, json) = match async { answer(&service, request?).await }.await {
                    Ok(json) => (200, json),
                    Err(problem) => (problem.status(), problem.json()),
                };
                service.metrics.count("nats", route, status, started.elapsed());
                send(&client, &reply, status, json.into()).await;
            })),
        }
    }
}

fn read<'a>(service: &Service, payload: &'a [u8]) -> Result<Request<'a>, Problem> {
    if payload.len() > MAX_REQUEST_BYTES {
        return Err(Problem::too_long());
    }
    let text = str::from_utf8(payload).map_err(|_| Problem::bad("a request is text"))?.trim();
    let (path, query) = text.split_once('?').unwrap_or((text, ""));
    let below = path.strip_prefix(&routes::prefix(service.version)).unwrap_or(path);
    let (route, value) =
        Route::of(below).ok_or_else(|| Problem::no_route(path, service.version))?;
    Ok(Request { route, value, parameters: [query.as_bytes(), &[]], last_event_id: None })
}

async fn answer(service: &Arc<Service>, request: Request<'_>) -> Result<Vec<u8>, Problem> {
    let json = match service.answer(request).await? {
        Answer::Json(json) => json,
        // One batch a request: a subscriber that asks no more costs nothing, and any copy can take the next.
        Answer::Events(mut events) => {
            let lines = timeout(EVENT_WAIT, events.next(PAGE_BYTES)).await.unwrap_or_default();
            let (lines, cursor, ended) = (lines.join(","), events.cursor(), events.has_ended());
            format!(r#"{{"events":[{lines}],"cursor":"{cursor}","ended":{ended}}}"#).into()
        }
    };
    if json.len() > MAX_ANSWER_BYTES {
        return Err(Problem::new(
            Code::TooLarge,
            "an answer over NATS has at most 32 MiB. HTTP gives this one",
        ));
    }
    Ok(json)
}

/// A client that gets no answer, or not all of its parts, asks again.
async fn send(client: &Client, reply: &Subject, status: u16, json: Bytes) {
    let part_bytes =
        client.server_info().max_payload.saturating_sub(HEADER_BYTES).max(HEADER_BYTES);
    let parts = json.len().div_ceil(part_bytes);
    for (number, part) in (1..).zip(json.chunks(part_bytes)) {
        let mut headers = HeaderMap::new();
        headers.insert(STATUS, status.to_string());
        headers.insert(PART, format!("{number}/{parts}"));
        if client.publish_with_headers(reply.clone(), headers, json.slice_ref(part)).await.is_err()
        {
            return;
        }
    }
}
