//! The way in over NATS: a request is a URL's path and query, and its reply the JSON that HTTP gives.
//!
//! A request or a reply that is larger than the server's `max_payload` travels in numbered parts. A subscription is
//! either asked for batch by batch, or [pushed](super::push).

use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, HeaderMap, Message, Subject, Subscriber};
use bytes::Bytes;
use futures::StreamExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::events::{EventBatch, Events};
use super::limits::{Held, MAX_WAIT, PAGE_BYTES, RequestSize, Resource};
use super::problem::{Code, Problem};
use super::push::Push;
use super::request::{Request, Way};
use super::routes::{self, Route};
use super::{Answer, Service, versions};
use crate::layout::{ApiVersion, Buckets, control};
use crate::reader::Registry;
use crate::util::unique_name;

const QUEUE_GROUP: &str = "query";
pub const STATUS: &str = "Fuelcast-Status";
const PART: &str = "Fuelcast-Part";
/// Where the client sends what follows in this exchange, so that it reaches the same copy of the service.
pub const SUBJECT: &str = "Fuelcast-Subject";
/// The status of a message that is not the answer yet.
pub const CONTINUE: &str = "100";
/// The path that stands for `/subscribe` when the events are to be pushed.
const PUSH_PATH: &str = "push";

/// How long `/subscribe` waits for an event.
const EVENT_WAIT: Duration = Duration::from_secs(10);
/// Half of what a server keeps for a client that has not read it yet.
const MAX_ANSWER_BYTES: usize = 32 << 20;
/// Of `max_payload`, which counts headers.
const HEADER_BYTES: usize = 256;
/// When the process stops, how long it waits for open requests and for the last message to each subscriber.
const FAREWELL: Duration = Duration::from_millis(500);

/// Answers until `stop`. If NATS refuses it a subject, the connection logs that, and no request comes.
pub async fn serve(service: Arc<Service>, registry: Registry, stop: CancellationToken) {
    let (client, buckets) = (&registry.api.client, registry.buckets_of(service.version));
    let subject = control::query_request(&buckets);
    let about_versions = format!("fuelcast.query.{}", Buckets::versions(&buckets.prefix));
    let mut subscriptions = Vec::new();
    for subject in [subject, about_versions.clone()] {
        subscriptions.extend(client.queue_subscribe(subject, QUEUE_GROUP.into()).await);
    }
    let (mut requests, mut exchanges) =
        (futures::stream::select_all(subscriptions), JoinSet::new());
    while let Some(Some(request)) = stop.run_until_cancelled(requests.next()).await {
        let reply = request.reply.clone().filter(|reply| control::is_safe_reply(reply));
        let Some(reply) = reply else { continue };
        while exchanges.try_join_next().is_some() {}
        let exchange = Exchange { service: service.clone(), client: client.clone(), reply };
        let allowance = service.limits.of_anyone();
        let admitted = allowance.try_take(Resource::Connections, 1).and_then(|connection| {
            Ok((connection, allowance.room_for_request(request.payload.len())?))
        });
        match admitted {
            Err(problem) => {
                service.metrics.count("nats", None, problem.status(), Duration::ZERO);
                exchange.send(Err(problem)).await;
            }
            Ok(held) if *request.subject == *about_versions => {
                exchanges.spawn(async move { drop((exchange.explain(request).await, held)) });
            }
            Ok((connection, room)) => {
                let answer = exchange.answer(request, room, stop.clone());
                exchanges.spawn(async move { drop((answer.await, connection)) });
            }
        }
    }
    drop(requests);
    let farewell = async {
        while exchanges.join_next().await.is_some() {}
        client.flush().await
    };
    let _ = timeout(FAREWELL, farewell).await;
}

/// One request, and all that is sent in reply to it.
struct Exchange {
    service: Arc<Service>,
    client: Client,
    reply: Subject,
}

impl Exchange {
    async fn answer(self, first_part: Message, mut room: Held, stop: CancellationToken) {
        let (service, started) = (&self.service, Instant::now());
        let (mut route, mut is_pushed) = (None, false);
        let answer = async {
            let text = self.receive(first_part, &mut room).await?;
            let request;
            (request, is_pushed) = read(service.version, &text)?;
            route = Some(request.route.name());
            service.answer(request, service.limits.of_anyone()).await
        };
        let answer = answer.await;
        drop(room);
        let json = match answer {
            Ok(Answer::Events(events)) if is_pushed => {
                service.metrics.count("nats", route, 200, started.elapsed());
                return Push::run(self.client, self.reply, events, stop).await;
            }
            Ok(Answer::Events(events)) => Ok(one_batch(events).await),
            Ok(Answer::Json(json)) => Ok(json),
            Err(problem) => Err(problem),
        };
        let json = json.and_then(|json| match json.len() {
            ..=MAX_ANSWER_BYTES => Ok(json),
            _ => Err(Problem::new(
                Code::TooLarge,
                "an answer over NATS has at most 32 MiB. HTTP gives this one",
            )),
        });
        let status = json.as_ref().map_or_else(Problem::status, |_| 200);
        service.metrics.count("nats", route, status, started.elapsed());
        self.send(json).await;
    }

    /// Nobody answers for an API version that is retired or never ran, so any other version's service says why.
    async fn explain(&self, request: Message) {
        let version = str::from_utf8(&request.payload).ok().and_then(|text| text.parse().ok());
        let problem = match version {
            Some(version) => versions::why_unanswered(&self.service.versions.all().await, version),
            None => Some(Problem::bad("the request is an API version, such as 0.1")),
        };
        self.send(problem.map_or(Ok(b"{}".into()), Err)).await;
    }

    /// The whole request. After the first of several parts, the client is told where to send the others.
    async fn receive(&self, first: Message, room: &mut Held) -> Result<Vec<u8>, Problem> {
        let (count, mut text) =
            (part_of(&first).map_or(1, |(_, count)| count), first.payload.to_vec());
        RequestSize::OVER_NATS.check_bytes(text.len())?;
        if count <= 1 {
            return Ok(text);
        }
        let lost = || Problem::new(Code::Unavailable, "a part of the request did not arrive");
        let (subject, mut others) = private_subject(&self.client).await.ok_or_else(lost)?;
        let mut headers = HeaderMap::new();
        headers.insert(STATUS, CONTINUE);
        headers.insert(SUBJECT, subject);
        let asked = self.client.publish_with_headers(self.reply.clone(), headers, Bytes::new());
        asked.await.map_err(|_| lost())?;
        let deadline = Instant::now() + 2 * MAX_WAIT;
        for number in 2..=count {
            let part = timeout_at(deadline, others.next()).await.ok().flatten();
            let part =
                part.filter(|part| part_of(part) == Some((number, count))).ok_or_else(lost)?;
            RequestSize::OVER_NATS.check_bytes(text.len() + part.payload.len())?;
            text.extend(part.payload);
            *room = self.service.limits.of_anyone().room_for_request(text.len())?;
        }
        Ok(text)
    }

    /// A client that gets no answer, or not all of its parts, asks again.
    async fn send(&self, answer: Result<Vec<u8>, Problem>) {
        let (status, json) = answer.map_or_else(|it| (it.status(), it.json()), |json| (200, json));
        for (headers, part) in parts(&self.client, status, json.into()) {
            if self.client.publish_with_headers(self.reply.clone(), headers, part).await.is_err() {
                return;
            }
        }
    }
}

/// Also says whether it asks for a push.
fn read(version: ApiVersion, text: &[u8]) -> Result<(Request<'_>, bool), Problem> {
    let text = str::from_utf8(text).map_err(|_| Problem::bad("a request is text"))?.trim();
    let (path, query) = text.split_once('?').unwrap_or((text, ""));
    let below = path.strip_prefix(&routes::prefix(version)).unwrap_or(path);
    let is_pushed = below.trim_matches('/') == PUSH_PATH;
    let found = if is_pushed { Some((Route::Subscribe, "")) } else { Route::of(below) };
    let (route, value) = found.ok_or_else(|| Problem::no_route(path, version))?;
    let parameters = [query.as_bytes(), &[]];
    Ok((Request { route, value, parameters, way: Way::Nats }, is_pushed))
}

/// One batch a request: a subscriber that asks no more costs nothing, and any copy can take the next.
/// It leaves out the warnings with which every request would begin again.
async fn one_batch(mut events: Box<Events>) -> Vec<u8> {
    let next = async {
        loop {
            match events.next(PAGE_BYTES).await {
                Some(EventBatch { warning: Some(warning), .. }) if !warning.is_given_once() => {}
                batch => return batch,
            }
        }
    };
    let batch = timeout(EVENT_WAIT, next).await.ok().flatten();
    batch_json(batch.as_ref(), &events)
}

/// `{"events", "cursor", "ended"}`, for the batch that `source` has just given.
pub fn batch_json(batch: Option<&EventBatch>, source: &Events) -> Vec<u8> {
    let events = batch.map_or(&[][..], |batch| &batch.events);
    let cursor = events.last().and_then(|last| last.id.clone()).unwrap_or_else(|| source.id());
    let lines = events.iter().map(|event| &*event.json).collect::<Vec<_>>().join(",");
    format!(r#"{{"events":[{lines}],"cursor":"{cursor}","ended":{}}}"#, source.has_ended()).into()
}

/// The messages that carry `json`.
pub fn parts(
    client: &Client,
    status: u16,
    json: Bytes,
) -> impl Iterator<Item = (HeaderMap, Bytes)> + use<> {
    let size = client.max_payload().saturating_sub(HEADER_BYTES).max(HEADER_BYTES);
    let count = json.len().div_ceil(size);
    (1..=count).map(move |number| {
        let mut headers = HeaderMap::new();
        headers.insert(STATUS, status.to_string());
        headers.insert(PART, format!("{number}/{count}"));
        (headers, json.slice((number - 1) * size..json.len().min(number * size)))
    })
}

/// A part's number, and how many there are.
fn part_of(message: &Message) -> Option<(usize, usize)> {
    let (number, count) = message.headers.as_ref()?.get(PART)?.as_str().split_once('/')?;
    Some((number.parse().ok()?, count.parse().ok()?))
}

/// A subject that nobody can guess, and that the permission for `fuelcast.query.*` covers.
pub async fn private_subject(client: &Client) -> Option<(String, Subscriber)> {
    let subject = format!("fuelcast.query.{}", unique_name());
    Some((subject.clone(), client.subscribe(subject).await.ok()?))
}
