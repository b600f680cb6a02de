//! Creates a stream's buckets, and refuses a server or a bucket that cannot keep the promises.

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::limits::{self, BucketOptions};
use crate::layout::MAX_VALUE_BYTES;
use crate::reader::Registry;
use crate::reader::nats::{Api, Kv, NatsReader};
use crate::reader::{Result, SharedBucket, StoreError};
use crate::store::versions;

/// The largest value, and room for its headers.
const MIN_PAYLOAD_BYTES: usize = MAX_VALUE_BYTES + 1024;

/// The bookkeeping's buckets, if sizes are set. A position takes 100 bytes, and a changelog entry about 500.
const MAX_SHARED_BYTES: u64 = 64 << 20;

pub(super) async fn prepare(reader: &NatsReader, options: BucketOptions) -> Result<()> {
    let (api, BucketOptions { replicas, max_bytes }) = (&reader.api, options);
    check_server(api, replicas)?;
    limits::check_name_is_unique(reader).await?;
    let limit = |most: u64| max_bytes.map_or(json!(-1), |bytes| bytes.min(most).into());
    let kv = |bucket: &Kv, control: Option<&str>| {
        let prefixes = [Some(&*bucket.key_prefix), control];
        json!({
            "name": bucket.stream,
            "subjects": prefixes.iter().flatten().map(|prefix| format!("{prefix}>")).collect::<Value>(),
            "max_msgs_per_subject": 1,
            "max_bytes": limit(MAX_SHARED_BYTES),
        })
    };
    let registry = Registry::new(api.clone(), &reader.buckets.prefix);
    let registry_config = ensure(api, kv(&registry.bucket(), None), replicas).await?;
    // Before any other bucket, so that a retired version's are not made again.
    versions::begin(&registry, reader.buckets.version).await?;

    let compression = if compresses_safely(&registry_config) { "s2" } else { "none" };
    // Not the bookkeeping: it is replaced all the time, which costs more in a compressed file.
    let mut data = kv(&reader.data, Some(&reader.control_prefix));
    (data["compression"], data["max_bytes"]) = (compression.into(), limit(u64::MAX));
    data["max_consumers"] = limits::max_consumers(api, replicas).await?.into();
    let overflow = reader.buckets.overflow();
    let configs = [
        kv(&reader.shared_bucket(SharedBucket::Checkpoints), None),
        kv(&reader.shared_bucket(SharedBucket::Changelog), None),
        data,
        json!({
            "compression": compression,
            "max_bytes": limit(u64::MAX),
            "name": reader.object_stream(),
            "subjects": [format!("$O.{overflow}.C.>"), format!("$O.{overflow}.M.>")],
        }),
    ];
    for config in configs {
        ensure(api, config, replicas).await?;
    }
    Ok(())
}

/// A 2.10 that is killed while it compresses a file loses that file's messages.
///
/// From 2.11 on, a stream's config names its server's version. That may not be the server connected to.
fn compresses_safely(config: &Value) -> bool {
    config["metadata"]["_nats.ver"].is_string()
}

fn check_server(api: &Api, replicas: u8) -> Result<()> {
    let server = api.client.try_server_info().filter(|server| !server.version.is_empty());
    let server = server.ok_or_else(|| StoreError::unavailable("not connected yet"))?;
    // With a domain, JetStream may be on another server than this one.
    let is_alone = server.cluster.is_none() && api.domain.is_none();
    let refusal = if !server.jetstream && is_alone {
        "the NATS server has JetStream off. Start it with `--jetstream`".to_owned()
    } else if !api.client.is_server_compatible(2, 9, 0) {
        format!("the NATS server is version {}, and 2.9 or newer is needed", server.version)
    } else if server.max_payload < MIN_PAYLOAD_BYTES {
        format!(
            "the NATS server's max_payload is {} bytes for this account, and at least {MIN_PAYLOAD_BYTES} are needed",
            server.max_payload
        )
    } else if replicas > 1 && !api.client.is_server_compatible(2, 9, 21) {
        format!(
            "NATS_REPLICAS={replicas} needs nats-server 2.9.21 or newer, since compare-and-set is unsafe in \
             older clusters, and the server is {}",
            server.version
        )
    } else if replicas > 1 && is_alone {
        format!("NATS_REPLICAS={replicas} needs a cluster, and the NATS server is in none")
    } else {
        return Ok(());
    };
    Err(StoreError::unusable(refusal))
}

/// Returns the bucket's config. An existing one keeps the operator's settings, such as its size limit.
async fn ensure(api: &Api, mut wanted: Value, replicas: u8) -> Result<Value> {
    wanted["storage"] = "file".into();
    wanted["discard"] = "new".into();
    wanted["num_replicas"] = replicas.into();
    wanted["allow_rollup_hdrs"] = true.into();
    wanted["allow_direct"] = true.into();
    let name = wanted["name"].as_str().unwrap_or_default();
    // As the server sent it, so that an update keeps the fields that this build does not know.
    let found = api.attempt::<Value>("STREAM.INFO", name, &json!({})).await?;
    let mut found = match found.map_err(|refusal| limits::refused(name, refusal)) {
        Err(StoreError::NoBucket(_)) => {
            let created = api.attempt::<Value>("STREAM.CREATE", name, &wanted).await?;
            return Ok(created.map_err(|refusal| limits::refused(name, refusal))?["config"].take());
        }
        found => found?["config"].take(),
    };

    let limit = |field: &str| found[field].as_i64().filter(|limit| *limit > 0);
    let history = wanted["max_msgs_per_subject"].as_i64();
    let unfit = if limit("max_msgs_per_subject") != history {
        Some("another history than fuelcast's")
    } else if limit("max_age").is_some() {
        Some("a max age, which would drop records unseen")
    } else if found["discard"] != "new" && limit("max_bytes").or(limit("max_msgs")).is_some() {
        Some("a size limit that discards old records")
    } else if limit("max_msg_size").is_some_and(|bytes| bytes < MIN_PAYLOAD_BYTES as i64) {
        Some("a max value size under 513 KiB")
    } else if found["sealed"] == true || found["mirror"].is_object() || found["no_ack"] == true {
        Some("a setting that keeps writes from being acknowledged: sealed, mirror or no_ack")
    } else {
        None
    };
    if let Some(what) = unfit {
        return Err(StoreError::unusable(format!(
            "the NATS stream {name} has {what}. Change or remove it"
        )));
    }
    let replicas = found["num_replicas"].as_u64().unwrap_or(1);
    check_server(api, replicas as u8)?;
    if Some(replicas) != wanted["num_replicas"].as_u64() {
        tracing::warn!(
            "{name} keeps its {replicas} replicas: NATS_REPLICAS applies to new buckets only"
        );
    }
    if found["compression"] == "s2" && !compresses_safely(&found) {
        tracing::warn!(
            "{name} is compressed, so nats-server 2.10 can lose its records if it is killed. Upgrade to \
             2.11 or newer, or set the stream's compression to none"
        );
    }

    // A bucket made by hand lacks the control subjects.
    let mut subjects = found["subjects"].as_array().cloned().unwrap_or_default();
    let missing = wanted["subjects"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|subject| !subjects.contains(subject));
    let missing: Vec<Value> = missing.cloned().collect();
    if let Some(config) = found.as_object_mut().filter(|_| !missing.is_empty()) {
        subjects.extend(missing);
        config.insert("subjects".into(), subjects.into());
        api.attempt::<IgnoredAny>("STREAM.UPDATE", name, &found)
            .await?
            .map_err(|refusal| limits::refused(name, refusal))?;
    }
    if wanted.get("max_consumers").is_some() {
        limits::allow_consumers(api, found.clone()).await?;
    }
    Ok(found)
}
