//! Pushes a subscription's batches over NATS, so that a subscriber at the tip sends nothing for each block.
//!
//! ```text
//! subscriber                               service
//!   /push?streams=…, reply to A     ──►
//!                                   ◄──    on A: 1, a ticket
//!   the ticket, reply to B          ──►
//!                                   ◄──    on A: 2, 3, 4 … batches
//!                                   ◄──    on B: 5, a ticket, after 10 s or 1 MiB
//!   the ticket, reply to C          ──►
//!                                   ◄──    on B: 6, 7, 8 … batches
//! ```
//!
//! - **Order and loss.** Messages are numbered. A subscriber that meets a gap, or hears nothing although an idle
//!   service sends heartbeats, asks anew from its cursor. Any copy of the service can take that request.
//! - **Flow control.** A subscriber returns a ticket when it has used all that came before. The service runs at most
//!   a window ahead of that, and drops a subscriber whose ticket stays out, since it may have died.
//! - **Other people's subjects.** NATS lets a client name any reply subject. So a reply subject gets one small
//!   message, with a secret ticket, and gets events only after that ticket has come back.
//! - **Permissions.** The service only ever replies, and the subscriber listens only on its inbox. NATS lets a reply
//!   subject expire: after two minutes between accounts, and after one minute or 1,024 messages for the shipped
//!   role. That is why each returned ticket brings a new one. A, B and C may all be the same inbox.

use std::pin::{Pin, pin};
use std::time::Duration;

use async_nats::{Client, HeaderMap, Message, Subject, Subscriber};
use bytes::Bytes;
use futures::StreamExt;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::events::{Events, SLOW};
use super::nats::{CONTINUE, STATUS, SUBJECT, batch_json, parts, private_subject};
use crate::layout::control;
use crate::util::unique_name;

const NUMBER: &str = "Fuelcast-Number";
const TICKET: &str = "Fuelcast-Ticket";
/// The status of the last message of a push whose subscription has not ended.
const ASK_ANEW: &str = "205";

const BATCH_BYTES: usize = 256 << 10;
/// The most that is sent beyond the last ticket that has come back. A ticket goes out after half of it.
const WINDOW_BYTES: usize = 2 << 20;
/// A smaller message counts as this much, which keeps a window within 256 messages.
const LEAST_MESSAGE_BYTES: usize = 8 << 10;
/// A reply subject is in use for at most twice the sum of these two, which must stay below a minute.
const TICKET_INTERVAL: Duration = Duration::from_secs(10);
const TICKET_PATIENCE: Duration = Duration::from_secs(15);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);

/// The service's end of one push. Its methods return `None` when the push is over.
pub struct Push {
    client: Client,
    /// The subject to which tickets come back, and its messages.
    subject: String,
    returns: Subscriber,
    /// The reply subject that the subscriber has been shown to hear.
    proven: Option<Subject>,
    /// The newest reply subject, which gets only the next ticket.
    unproven: Subject,
    ticket: Ticket,
    messages: u64,
    sent_bytes: usize,
    /// How many of those the subscriber has used.
    used_bytes: usize,
    last_sent_at: Instant,
}

enum Ticket {
    /// The next one is due at this time, unless the window calls for it sooner.
    Due(Instant),
    Out {
        secret: String,
        after_bytes: usize,
        expires_at: Instant,
    },
}

impl Push {
    /// Pushes until the subscription ends, the subscriber leaves or falls silent, or `stop`.
    pub async fn run(
        client: Client,
        reply: Subject,
        mut events: Box<Events>,
        stop: CancellationToken,
    ) {
        let Some((subject, returns)) = private_subject(&client).await else { return };
        let mut push = Self {
            client,
            subject,
            returns,
            proven: None,
            unproven: reply,
            ticket: Ticket::Due(Instant::now()),
            messages: 0,
            sent_bytes: 0,
            used_bytes: 0,
            last_sent_at: Instant::now(),
        };
        if stop.run_until_cancelled(push.send_all(&mut events)).await.flatten().is_none() {
            push.send(status(ASK_ANEW), Bytes::new()).await;
        }
    }

    async fn send_all(&mut self, events: &mut Events) -> Option<()> {
        self.send_ticket().await?;
        loop {
            self.wait_for_window(events).await?;
            let batch = self.during(events.next(BATCH_BYTES)).await?;
            let json = batch_json(batch.as_ref(), events);
            let _room = batch.and_then(|batch| batch.room);
            for (headers, part) in parts(&self.client, 200, json.into()) {
                self.wait_for_window(events).await?;
                self.send(headers, part).await?;
                self.send_ticket_if_due().await?;
            }
            if events.has_ended() {
                return Some(());
            }
        }
    }

    fn may_send(&self) -> bool {
        self.proven.is_some() && self.sent_bytes - self.used_bytes < WINDOW_BYTES
    }

    async fn wait_for_window(&mut self, events: &mut Events) -> Option<()> {
        let mut rest_if_slow = pin!(async {
            sleep(SLOW).await;
            events.rest();
            std::future::pending::<()>().await
        });
        while !self.may_send() {
            self.step(rest_if_slow.as_mut()).await?;
        }
        Some(())
    }

    /// Keeps tickets and heartbeats going until `work` is done.
    async fn during<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        loop {
            if let Some(done) = self.step(work.as_mut()).await? {
                return Some(done);
            }
        }
    }

    /// Waits until `work` is done, the subscriber sends something or a timer is due, and deals with that.
    async fn step<T>(&mut self, work: Pin<&mut impl Future<Output = T>>) -> Option<Option<T>> {
        let (Ticket::Due(ticket_at) | Ticket::Out { expires_at: ticket_at, .. }) = self.ticket;
        // A subscriber with a full window has messages to read, and needs no heartbeat.
        let heartbeat_at = self.may_send().then(|| self.last_sent_at + HEARTBEAT_INTERVAL);
        let wake_at = heartbeat_at.map_or(ticket_at, |at| at.min(ticket_at));
        let returned = tokio::select! {
            done = work => return Some(Some(done)),
            returned = timeout_at(wake_at, self.returns.next()) => returned,
        };
        match (returned, &self.ticket) {
            (Ok(message), _) => self.take_back(message?)?,
            (Err(_), _) if wake_at < ticket_at => self.send(status(CONTINUE), Bytes::new()).await?,
            (Err(_), Ticket::Out { .. }) => return None,
            (Err(_), Ticket::Due(_)) => {}
        }
        self.send_ticket_if_due().await?;
        Some(None)
    }

    /// Any message but the ticket with a new reply subject means that the subscriber leaves.
    fn take_back(&mut self, message: Message) -> Option<()> {
        let Ticket::Out { secret, after_bytes, .. } = &self.ticket else { return None };
        let is_right =
            |reply: &Subject| control::is_safe_reply(reply) && message.payload == *secret;
        let reply = message.reply.clone().filter(is_right)?;
        self.used_bytes = *after_bytes;
        self.proven = Some(std::mem::replace(&mut self.unproven, reply));
        self.ticket = Ticket::Due(Instant::now() + TICKET_INTERVAL);
        Some(())
    }

    async fn send_ticket_if_due(&mut self) -> Option<()> {
        let is_half_full = self.sent_bytes - self.used_bytes >= WINDOW_BYTES / 2;
        match self.ticket {
            Ticket::Due(at) if is_half_full || at <= Instant::now() => self.send_ticket().await,
            _ => Some(()),
        }
    }

    async fn send_ticket(&mut self) -> Option<()> {
        let (secret, mut headers) = (unique_name(), status(CONTINUE));
        headers.insert(SUBJECT, &*self.subject);
        headers.insert(TICKET, &*secret);
        self.send_to(self.unproven.clone(), headers, Bytes::new()).await?;
        let expires_at = Instant::now() + TICKET_PATIENCE;
        self.ticket = Ticket::Out { secret, after_bytes: self.sent_bytes, expires_at };
        Some(())
    }

    async fn send(&mut self, headers: HeaderMap, payload: Bytes) -> Option<()> {
        self.send_to(self.proven.clone()?, headers, payload).await
    }

    async fn send_to(&mut self, to: Subject, mut headers: HeaderMap, payload: Bytes) -> Option<()> {
        self.messages += 1;
        self.sent_bytes += payload.len().max(LEAST_MESSAGE_BYTES);
        self.last_sent_at = Instant::now();
        headers.insert(NUMBER, self.messages.to_string());
        self.client.publish_with_headers(to, headers, payload).await.ok()
    }
}

fn status(status: &str) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(STATUS, status);
    headers
}
