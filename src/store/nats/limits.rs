//! Works within the limits of a server or an account, or names the one that is in the way.

use std::time::Duration;

use async_nats::HeaderMap;
use async_nats::header::NATS_EXPECTED_STREAM;
use async_nats::jetstream::ErrorCode;
use futures::StreamExt;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::layout::control;
use crate::reader::nats::{Api, ApiError, Complaint, NatsReader, unavailable};
use crate::reader::{Result, StoreError, unless_gone};
use crate::util::Failure;

/// From 2.15 on, a bucket that names no number may have 1,000, and a subscription takes two.
const WANTED_CONSUMERS: i64 = 100_000;

/// Ample for an answer from across a leaf node.
const ANSWER_WAIT: Duration = Duration::from_millis(500);

/// How new buckets are made.
#[derive(Clone, Copy, Debug)]
pub struct BucketOptions {
    pub replicas: u8,
    /// Of each data bucket, and of the overflow bucket.
    pub max_bytes: Option<u64>,
}

/// As many consumers as the account lets one stream ask for.
pub(super) async fn max_consumers(api: &Api, replicas: u8) -> Result<i64> {
    let info = api.exchange::<Value>(api.subject("INFO"), None, "".into()).await?;
    let info = info.map_err(|refusal| refused("the account", refusal))?;
    let limits = [&info["limits"], &info["tiers"][format!("R{replicas}")]["limits"]];
    let limits = limits.into_iter().filter_map(|limits| limits["max_consumers"].as_i64());
    Ok(limits.filter(|limit| *limit > 0).fold(WANTED_CONSUMERS, i64::min))
}

/// A server that cannot change the number has no such default either.
pub(super) async fn allow_consumers(api: &Api, mut config: Value) -> Result<()> {
    if config["max_consumers"].as_i64().is_some_and(|limit| limit > 0)
        || !config["metadata"]["_nats.ver"].is_string()
    {
        return Ok(());
    }
    config["max_consumers"] =
        max_consumers(api, config["num_replicas"].as_u64().unwrap_or(1) as u8).await?.into();
    let name = config["name"].as_str().unwrap_or_default();
    if let Err(refusal) = api.attempt::<IgnoredAny>("STREAM.UPDATE", name, &config).await? {
        tracing::debug!("{name} keeps its limit of consumers: {refusal}");
    }
    Ok(())
}

/// Sorts a refusal to make or change `what` by whether waiting can mend it.
pub(super) fn refused(what: &str, refusal: ApiError) -> StoreError {
    let cure = match refusal.code() {
        ErrorCode::STREAM_MAX_BYTES_REQUIRED => "Set BUCKET_MAX_BYTES, such as to 1GiB",
        ErrorCode::STREAM_MAX_STREAM_BYTES_EXCEEDED => {
            "Lower BUCKET_MAX_BYTES to the account's limit for one stream"
        }
        ErrorCode::STORAGE_RESOURCES_EXCEEDED
        | ErrorCode::ACCOUNT_RESOURCES_EXCEEDED
        | ErrorCode::INSUFFICIENT_RESOURCES => {
            "Give it more storage, or lower BUCKET_MAX_BYTES: each bucket reserves that much"
        }
        ErrorCode::MAXIMUM_STREAMS_LIMIT => {
            "Raise the account's limit, or name fewer in STREAMS: each takes one, and all share four more"
        }
        ErrorCode::JETSTREAM_NOT_ENABLED_FOR_ACCOUNT => "Enable JetStream for this user's account",
        ErrorCode::NO_LIMITS | ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED => {
            "Set NATS_REPLICAS to a number that the account may use"
        }
        ErrorCode::STREAM_SUBJECT_OVERLAP => {
            "Remove the NATS stream that takes its subjects, or use another BUCKET_PREFIX"
        }
        ErrorCode::STREAM_INVALID_CONFIG | ErrorCode::STREAM_SEALED => {
            "Change the server's limits, or that NATS stream"
        }
        _ => return refusal.about(what),
    };
    StoreError::unusable(Failure::caused_by(
        format!("NATS refuses {what}: {refusal}. {cure}"),
        refusal,
    ))
}

/// A request that the user may not make is never answered, however often it is tried.
pub(super) fn unless_forbidden(api: &Api, error: StoreError) -> StoreError {
    match api.complaint() {
        Some(
            Complaint::PublishForbidden(complaint) | Complaint::SubscriptionForbidden(complaint),
        ) if matches!(error, StoreError::Unavailable(_)) => StoreError::unusable(format!(
            "NATS refuses this user: {complaint}. Give it the publisher's role, or set NATS_INBOX_PREFIX to replies that it may hear"
        )),
        _ => error,
    }
}

/// Only keys stay inside a JetStream domain. Control messages and objects cross leaf nodes, so a bucket of
/// the same name in another domain would take in this one's, and the other way round.
pub(super) async fn check_name_is_unique(reader: &NatsReader) -> Result<()> {
    let api = &reader.api;
    if api.domain.is_none()
        && api.client.try_server_info().is_none_or(|server| server.domain.is_none())
    {
        return Ok(());
    }
    let inbox = api.client.new_inbox();
    let answers = api.client.subscribe(inbox.clone()).await.map_err(unavailable)?;
    // Every bucket that listens refuses this, and so stores nothing.
    let mut headers = HeaderMap::new();
    headers.insert(NATS_EXPECTED_STREAM, "none");
    let subject = format!("{}{}", reader.control_prefix, control::PRESENCE);
    api.client
        .publish_with_reply_and_headers(subject, inbox, headers, "".into())
        .await
        .map_err(unavailable)?;
    let answers = answers.take_until(tokio::time::sleep(ANSWER_WAIT));
    let listeners =
        answers.filter(|answer| std::future::ready(answer.status.is_none())).count().await;
    if listeners > unless_gone(api.stream_info(&reader.data.stream).await)?.iter().count() {
        return Err(StoreError::unusable(format!(
            "another JetStream domain of this account has a bucket {} too, and the two would write into each other. \
             Give this deployment its own BUCKET_PREFIX",
            reader.data.name()
        )));
    }
    Ok(())
}
