//! Gives the Rust client what it needs of a stream's bookkeeping, and nothing that is only the operator's business.

use futures::{StreamExt, TryStreamExt};
use serde::Serialize;

use super::only_frame;
use crate::client::{Client, Error};
use crate::layout::{BaseAsset, LeaseValue, OwnerStatus, control, keys};
use crate::reader::remote::{About, Lookup, SentMessage};
use crate::reader::{self, Detail, Entry, Message, SharedBucket, StoreError, StreamReader};
use crate::serve::Service;
use crate::serve::problem::Problem;
use crate::util::text::excerpt;

pub async fn answer(
    service: &Service,
    client: &Client,
    lookup: Lookup,
) -> Result<Vec<u8>, Problem> {
    let reader = |stream: &str| client.source_named(stream).map(|source| source.reader);
    let not_given = |name: &str| Problem::bad(format!("{} is not given out", excerpt(name)));
    match lookup {
        Lookup::About => {
            let (bucket_prefix, version) = (client.buckets().prefix, service.version);
            let versions = service.versions.all().await.to_vec();
            frame_of(Ok(About { bucket_prefix, version, versions }))
        }
        Lookup::Span { stream } => frame_of(reader(&stream)?.span().await),
        Lookup::Entry { stream, bucket, key } => {
            let reader = reader(&stream)?;
            if !is_given(&stream, bucket, &key) {
                return Err(not_given(&key));
            }
            frame_of(entry(&*reader, bucket, &key).await)
        }
        Lookup::Control { stream, name } => {
            let height = name.rsplit('.').next().and_then(|height| height.parse().ok());
            if name != control::STATE && height.map(control::ids).as_ref() != Some(&name) {
                return Err(not_given(&name));
            }
            frame_of(reader(&stream)?.control(&name).await.map(|found| found.map(with_value)))
        }
        Lookup::NextKey { stream, from } => {
            frame_of(reader(&stream)?.next_message(from).await.map(|found| found.map(only_key)))
        }
        Lookup::Keys { stream, from, to } => {
            let reader = reader(&stream)?;
            let read = async {
                let sequences = from.max(1)..=to.min(reader.span().await?.last);
                let keys = reader.messages(sequences, Detail::Keys).take(Lookup::MAX_KEYS);
                keys.map_ok(only_key).try_collect::<Vec<_>>().await
            };
            frame_of(read.await)
        }
    }
}

fn frame_of(found: reader::Result<impl Serialize>) -> Result<Vec<u8>, Problem> {
    only_frame(&match found {
        Err(StoreError::NoBucket(bucket)) => Err(bucket),
        found => Ok(found.map_err(Error::from)?),
    })
}

fn is_given(stream: &str, bucket: SharedBucket, key: &str) -> bool {
    match bucket {
        SharedBucket::Checkpoints => {
            [&*keys::last_published(stream), &keys::lease(stream), BaseAsset::KEY].contains(&key)
        }
        SharedBucket::Schemas => key == keys::schema(stream),
        SharedBucket::Changelog => {
            let number = key.rsplit('.').next().and_then(|number| number.parse().ok());
            number.is_some_and(|number| key == keys::changelog_entry(stream, number))
        }
    }
}

async fn entry(
    reader: &dyn StreamReader,
    bucket: SharedBucket,
    key: &str,
) -> reader::Result<(u64, Option<String>)> {
    let entry = reader.entry(bucket, key).await?;
    let value = match bucket == SharedBucket::Checkpoints && key == keys::lease(reader.stream()) {
        true => public_lease(&entry),
        false => entry.value.as_ref().map(|value| String::from_utf8_lossy(value).into_owned()),
    };
    Ok((entry.kv_revision, value))
}

/// A lease names its owner's host, and its problems may name nodes, users and files.
fn public_lease(entry: &Entry) -> Option<String> {
    let lease: LeaseValue = entry.understood()?;
    let OwnerStatus { node_tip, problem, archive, .. } = lease.status;
    let problem = problem.or_else(|| archive?.problem);
    let problem = problem.map(|_| "the publisher has a problem, which its operator can see".into());
    let status = OwnerStatus { node_tip, problem, ..OwnerStatus::default() };
    let owner = lease.owner.map(|_| "a publisher".into());
    serde_json::to_string(&LeaseValue { owner, status, ..lease }).ok()
}

fn with_value(Message { sequence, kind, name, value }: Message) -> SentMessage {
    SentMessage { sequence, kind, name, value: String::from_utf8_lossy(&value).into_owned() }
}

fn only_key(Message { sequence, kind, name, .. }: Message) -> SentMessage {
    SentMessage { sequence, kind, name, value: String::new() }
}
