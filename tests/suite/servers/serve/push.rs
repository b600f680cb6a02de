//! Subscriptions that are pushed over NATS, and `fuelcast run` as their service.

use async_nats::{Client, Message, Subscriber};
use fuelcast::internals::Traffic;
use futures::StreamExt;
use serde_json::Value;

use super::over_nats::{ask, until_answered};
use super::{apply, rows};
use crate::support::PATIENCE;
use crate::support::nats::Nats;
use crate::support::rig::Rig;

fn header<'a>(message: &'a Message, name: &str) -> Option<&'a str> {
    Some(message.headers.as_ref()?.get(format!("Fuelcast-{name}"))?.as_str())
}

/// A subscriber's end of the protocol, which listens on the subjects `inbox.*`.
struct Pushed {
    client: Client,
    inbox: String,
    messages: Subscriber,
    count: u64,
}

impl Pushed {
    async fn open(client: &Client, query: &str) -> Self {
        let inbox = client.new_inbox();
        let messages = client.subscribe(format!("{inbox}.*")).await.unwrap();
        let (reply, request) = (format!("{inbox}.first"), format!("/push?{query}"));
        client.publish_with_reply("fuelcast.query.fuel_0_1", reply, request.into()).await.unwrap();
        Self { client: client.clone(), inbox, messages, count: 0 }
    }

    async fn next(&mut self) -> Message {
        let message = tokio::time::timeout(PATIENCE, self.messages.next()).await.unwrap().unwrap();
        self.count += 1;
        assert_eq!(header(&message, "Number"), Some(&*self.count.to_string()), "{message:?}");
        message
    }

    async fn send(&self, ticket: &Message, text: &str, reply: &str) {
        let (subject, reply) =
            (header(ticket, "Subject").unwrap(), format!("{}.{reply}", self.inbox));
        let sent =
            self.client.publish_with_reply(subject.to_owned(), reply, text.to_owned().into());
        sent.await.unwrap();
    }

    async fn give_back(&self, ticket: &Message, reply: &str) {
        self.send(ticket, header(ticket, "Ticket").unwrap(), reply).await;
    }

    /// All messages up to the one that says to ask anew.
    async fn until_dropped(&mut self) -> Vec<Message> {
        let mut messages = Vec::new();
        loop {
            match self.next().await {
                last if header(&last, "Status") == Some("205") => return messages,
                message => messages.push(message),
            }
        }
    }
}

async fn large_logs() -> Rig {
    let rig = Rig::new(1, &["logs"]).await;
    rig.node.sim.with_chain(|chain| chain.grow(30, Traffic::Log(100 << 10)));
    rig
}

#[tokio::test]
async fn each_returned_ticket_moves_the_push_to_a_newer_reply_subject() {
    let rig = large_logs().await;
    let _publisher = rig.running(&[]).await;
    until_answered(&rig.buckets.client).await;
    let mut pushed = Pushed::open(&rig.buckets.client, "streams=logs&to_block=31").await;
    let (mut held, mut proven) = (Vec::new(), Vec::new());
    loop {
        let message = pushed.next().await;
        if header(&message, "Ticket").is_some() {
            pushed.give_back(&message, &proven.len().to_string()).await;
            proven.push(message.subject);
        } else if header(&message, "Status") == Some("200") {
            assert!(proven.iter().rev().take(2).any(|subject| *subject == message.subject));
            let batch: Value = serde_json::from_slice(&message.payload).unwrap();
            let mut events = batch["events"].as_array().unwrap().clone();
            events.retain(|event| event["event"] != "warning");
            held = apply(held, events);
            if batch["ended"] == true {
                assert!(proven.len() > 2 && !message.subject.ends_with("first"));
                break;
            }
        }
    }
    assert!(held == rows(&rig, "logs", 0..=31));
}

#[tokio::test]
async fn a_subject_that_the_subscriber_does_not_hear_gets_one_ticket_and_the_push_ends() {
    let rig = large_logs().await;
    let _publisher = rig.running(&[]).await;
    until_answered(&rig.buckets.client).await;
    let client = &rig.buckets.client;
    let mut guessing = Pushed::open(client, "streams=logs&from_block=0").await;
    guessing.next().await;

    // This one names another's subject when it returns its first ticket, and so never sees the second.
    let mut pushed = Pushed::open(client, "streams=logs&from_block=0").await;
    let ticket = pushed.next().await;
    pushed.give_back(&ticket, "other").await;
    let (other, own): (Vec<_>, Vec<_>) =
        pushed.until_dropped().await.into_iter().partition(|it| it.subject.ends_with("other"));
    assert!(other.len() == 1 && other[0].payload.is_empty());
    // Of the 6 MiB that there are, it got a window's worth.
    let bytes: usize = own.iter().map(|message| message.payload.len()).sum();
    assert!((3 << 19..3 << 20).contains(&bytes), "{bytes}");
    assert!(futures::poll!(guessing.messages.next()).is_pending());

    let mut pushed = Pushed::open(client, "streams=logs&from_block=0").await;
    let ticket = pushed.next().await;
    pushed.send(&ticket, "a guess", "other").await;
    crate::support::until_true("all three to be dropped", async || {
        rig.json(&["versions", "list"]).await["versions"][0]["consumers"] == 0
    })
    .await;
    assert!(futures::poll!(pushed.messages.next()).is_pending());
}

#[tokio::test]
async fn run_follows_nothing_until_it_is_asked_and_can_be_told_not_to_answer() {
    let rig = Rig::new(3, &["blocks"]).await;
    let (client, silent) = (&rig.buckets.client, rig.running(&[("ARCHIVE_SERVE", "false")]).await);
    let unanswered = client.request("fuelcast.query.fuel_0_1", "/blocks/1".into()).await;
    assert_eq!(unanswered.unwrap_err().kind(), async_nats::RequestErrorKind::NoResponders);
    silent.stop().await;

    let mut requests = client.subscribe("$JS.API.CONSUMER.CREATE.>").await.unwrap();
    let _publisher = rig.running(&[]).await;
    rig.node.grow(2);
    rig.caught_up().await;
    let is_presence = |request: &Message| request.payload.windows(8).any(|it| it == b"presence");
    while let std::task::Poll::Ready(request) = futures::poll!(requests.next()) {
        assert!(!is_presence(&request.unwrap()));
    }
    until_answered(client).await;
    assert_eq!(ask(client, "/blocks/5").await.2["height"], 5);
    let mut pushed = Pushed::open(client, "streams=blocks").await;
    pushed.next().await;
    while !is_presence(&requests.next().await.unwrap()) {}
}

#[tokio::test]
async fn run_only_warns_if_nats_refuses_it_the_subject() {
    let user =
        r#"{ user: a, password: b, permissions: { subscribe: { deny: "fuelcast.query.*" } } }"#;
    let nats =
        Nats::with_config(&format!("no_auth_user: a\nauthorization {{ users: [{user}] }}")).await;
    let rig = Rig::with(vec![nats], crate::support::node::chain(1, 3), &["blocks"]).await;
    let publisher = rig.running(&[]).await;
    publisher.logs("fuelcast.query.fuel_0_1").await;
    rig.node.grow(1);
    rig.assert_exact().await;
    assert_eq!(publisher.get("/readyz").await.0, 200);
    assert!(!publisher.stop().await.contains("ERROR"));
}
