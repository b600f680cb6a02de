//! The client and the commands that are built on it, through the public interface alone.

mod commands;
mod embedding;
mod filters;
pub mod lists;
mod over_url;
mod pages;
pub mod queries;
mod reads;
mod rewinding;
mod subscriptions;
mod tail_cursor;
mod tip;

use fuelcast::records::Record;
use fuelcast::{Client, Event, Subscription};
use futures::StreamExt;

use crate::support::node::Fault;
use crate::support::rig::Rig;
use crate::support::until;

pub async fn connect(rig: &Rig) -> Client {
    Client::connect(&rig.client_url()).await.unwrap()
}

/// The chain's records, in chain order.
pub fn truth<R: Record>(rig: &Rig, heights: std::ops::RangeInclusive<u32>) -> Vec<R> {
    let encode = fuelcast::internals::streams::named(R::STREAM).unwrap().encode;
    let records = heights.flat_map(|height| {
        encode(&rig.node.sim.with_chain(|chain| chain.block(height).unwrap())).unwrap()
    });
    records
        .map(|record| {
            serde_json::from_slice(&record.object.map_or(record.value, |object| object.bytes))
                .unwrap()
        })
        .collect()
}

/// The records, and the corrections' ranges, up to and including the next progress at `height`.
pub async fn up_to<R>(events: &mut Subscription<R>, height: u32) -> (Vec<R>, Vec<(u32, u32)>) {
    let (mut records, mut corrections) = (Vec::new(), Vec::new());
    loop {
        let next = async || {
            tokio::time::timeout(std::time::Duration::from_millis(500), events.next()).await.ok()
        };
        match until(&format!("progress at {height}"), next).await.unwrap().unwrap() {
            Event::Record(record) => records.push(record),
            Event::Correction(wrong) => corrections.push((wrong.from, wrong.to)),
            Event::Progress(reached) if reached == height => return (records, corrections),
            _ => {}
        }
    }
}

/// Runs a `delete` job that stalls with the range withdrawn, until the node behaves again.
pub async fn withdraw(rig: &Rig, stream: &str, from: u32, to: u32) {
    // Or the job's proof might be answered from blocks that the feed has just fetched.
    tokio::time::sleep(std::time::Duration::from_millis(400)).await;
    let mut reads = 0;
    rig.node.misbehave(move |asked| {
        let is_the_jobs = asked.page.is_some_and(|(first, _)| first == from);
        reads += u32::from(is_the_jobs);
        (is_the_jobs && reads > 1).then_some(Fault::Status(500, ""))
    });
    let name = stream.to_uppercase();
    rig.write_env_file(&format!("{name}_REPUBLISH_COUNT=1\n{name}_REPUBLISH_START_BLOCK={from}\n{name}_REPUBLISH_END_BLOCK={to}"));
    rig.buckets
        .checkpoint_where(stream, "withdrawn", |at| at["republish"]["phase"] == "publishing")
        .await;
}
