//! Replicated buckets are written in atomic batches, on the servers that have them.

use bytes::Bytes;
use fuelcast::internals::config::Settings;
use fuelcast::internals::layout::WINDOW;
use fuelcast::internals::reader::{Kind, StoreError};
use fuelcast::internals::store::Writer;
use fuelcast::internals::streams;

use crate::support::nats::{self, Nats};
use crate::support::rig::Rig;
use crate::support::until;

fn server_has_them() -> bool {
    let has_them = nats::version() >= semver::Version::new(2, 15, 0);
    if !has_them {
        eprintln!("skipped: it needs nats-server 2.15, which scripts/test --all has");
    }
    has_them
}

#[tokio::test]
async fn a_batch_lands_whole_in_its_slots_or_not_at_all() {
    if !server_has_them() {
        return;
    }
    let rig =
        Rig::with(Nats::cluster().await, crate::support::node::chain(1, 0), &["blocks"]).await;
    let settings = Settings::load(rig.variables(&[])).unwrap();
    let store = settings.store(&settings.connect().await.unwrap(), &streams::ALL[0]);
    until("the buckets", async || store.prepare().await.ok()).await;
    let write = async |writer: &mut Writer, keys: std::ops::Range<u64>| {
        for key in keys {
            writer.send(Kind::Record, &key.to_string(), Bytes::from("{}")).await?;
        }
        writer.flush().await
    };

    let mut writer = Writer::after(&*store, 0).await.unwrap();
    write(&mut writer, 0..1_300).await.unwrap();
    assert_eq!(store.record("1299").await.unwrap().unwrap().sequence, WINDOW + 1_300);
    let bucket = rig.buckets.kv("blocks").await;
    let last = bucket.stream.get_raw_message(WINDOW + 1_300).await.unwrap();
    assert!(last.headers.get("Nats-Batch-Id").is_some(), "{:?}", last.headers);

    bucket.put("stranger", "".into()).await.unwrap();
    assert!(matches!(write(&mut writer, 2_000..2_300).await, Err(StoreError::Conflict(_))));
    assert_eq!(store.span().await.unwrap().last, WINDOW + 1_301);
}

#[tokio::test]
async fn a_server_that_refuses_them_gets_single_writes() {
    if !server_has_them() {
        return;
    }
    let limited = |nats: &Nats| {
        format!(
            "jetstream {{ store_dir: {:?}, limits {{ batch {{ max_msgs: 20 }} }} }}",
            nats.folder()
        )
    };
    let rig = Rig::busy(Nats::cluster_with(limited).await, &["outputs"]).await;
    let publisher = rig.running(&[]).await;
    rig.assert_exact().await;
    assert!(publisher.log().contains("atomic publish"), "{}", publisher.log());
}
