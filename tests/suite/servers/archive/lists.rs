//! An archive with so many files that its catalog has sublists.

use std::collections::BTreeSet;

use fuelcast::Filter;
use fuelcast::internals::Traffic;
use fuelcast::records::Output;

use super::Archived;
use crate::servers::client::{connect, truth};
use crate::support::api::Served;
use crate::support::large_archive::uploads;
use crate::support::nats::Nats;
use crate::support::process::Process;
use crate::support::rig::Rig;
use crate::support::s3::TestS3;
use crate::support::{node, until_true};

const FILES: u32 = 1_000;
const FOLDER: &str = "fuel_outputs_0_1";

/// Its publisher has split the catalog that release 0.1.1 would have left.
async fn large_archive() -> (Archived, TestS3, Process) {
    let mut chain = node::chain(1, 1);
    chain.grow(FILES - 1, Traffic::Transfers(0));
    chain.grow(20, Traffic::Transfers(2));
    chain.serve_from(FILES);
    let (rig, s3) =
        (Rig::with(vec![Nats::start().await], chain, &["outputs"]).await, TestS3::start());
    let mut rig = Archived::over(rig, &[("RETENTION_BLOCKS", "10")]);
    rig.env.extend(s3.env());
    let publisher = rig.archiving().await;
    s3.has_head_of(&rig.buckets, "outputs").await;
    publisher.stop().await;
    s3.put_files_below(FOLDER, FILES);
    let publisher = rig.run(&[]);
    rig.buckets.checkpoint_where("outputs", "padded", |at| at["archive"]["start"] == 0).await;
    cut_window(&rig).await;
    s3.has_head_of(&rig.buckets, "outputs").await;
    (rig, s3, publisher)
}

async fn cut_window(rig: &Archived) {
    rig.node.sim.with_chain(|chain| chain.grow(5, Traffic::Transfers(2)));
    rig.settled().await;
}

fn sublists(s3: &TestS3) -> BTreeSet<String> {
    s3.bucket.files.lock().keys().filter(|key| key.contains("/sublist-")).cloned().collect()
}

async fn assert_real_blocks_are_served(rig: &Archived) {
    let read = connect(rig).await.read(Filter::<Output>::all(), FILES..).await.unwrap();
    assert_eq!(read, truth(rig, FILES..=rig.node.tip()));
}

#[tokio::test]
async fn a_commit_moves_only_the_end_of_the_catalog_and_a_merge_no_manifest() {
    let (rig, s3, publisher) = large_archive().await;
    let _served = Served::of(rig.start(&["serve"], &[])).await;
    publisher.stop().await;
    assert_real_blocks_are_served(&rig).await;
    let _publisher = rig.archiving_with(&[("ARCHIVE_SERVE", "false")]).await;
    cut_window(&rig).await;
    let before = sublists(&s3);
    s3.take_requests();

    let cuts = 8;
    for _ in 0..cuts {
        cut_window(&rig).await;
    }
    assert_real_blocks_are_served(&rig).await;
    let requests = s3.take_requests();
    let ((catalogs, bytes), (manifests, manifest_bytes)) =
        (uploads(&requests, "/catalogs/"), uploads(&requests, "/manifest"));
    // The manifest of the cut before them may come late.
    assert!(catalogs / 2 > cuts + 1 && manifests <= cuts + 1, "{catalogs} and {manifests}");
    // A whole catalog would be twice as large as a manifest.
    assert!(bytes / catalogs < manifest_bytes / manifests / 4, "{bytes} and {manifest_bytes}");
    assert!(before.len() >= 2 * (FILES / 200) as usize && sublists(&s3) == before);
    assert!(requests.iter().all(|request| !before.contains(&request.key)));
    until_true("a clean check", async || rig.command(&["archive", "check"]).await.code == 0).await;
}

#[tokio::test]
async fn sublists_are_checked_mended_and_copied() {
    let (mut rig, s3, publisher) = large_archive().await;
    publisher.stop().await;
    let mut paths = sublists(&s3).into_iter();
    let (damaged, missing) = (paths.next().unwrap(), paths.next_back().unwrap());
    s3.bucket.files.lock().insert(damaged.clone(), "{}".into());
    s3.bucket.files.lock().remove(&missing);
    let checked = rig.command(&["archive", "check"]).await;
    let is_named = |path: &String| checked.stdout.contains(&path[FOLDER.len() + 1..]);
    assert!(checked.code == 1 && is_named(&damaged) && is_named(&missing), "{}", checked.stdout);

    let publisher = rig.archiving_with(&[("ARCHIVE_GRACE_SECONDS", "1")]).await;
    until_true("a clean check", async || rig.command(&["archive", "check"]).await.code == 0).await;
    until_true("the clean-up", async || !sublists(&s3).contains(&damaged)).await;
    publisher.stop().await;

    let backup = rig.folder.path().join("archive").to_str().unwrap().to_owned();
    rig.json(&["archive", "copy", &backup]).await;
    drop(s3);
    rig.env.push(("ARCHIVE_URL", backup));
    assert!(
        rig.json(&["archive", "check"]).await["streams"][0]["files"].as_u64() > Some(FILES.into())
    );
    rig.move_to_new_nats().await;
    let _publisher = rig.archiving().await;
    assert_real_blocks_are_served(&rig).await;
}
