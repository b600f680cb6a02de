//! What reads ask of S3, counted request by request.

use fuelcast::Filter;
use fuelcast::internals::{SimChain, Traffic};
use fuelcast::records::{Id, Log, Output};
use futures::StreamExt;
use futures::future::join_all;

use super::Archived;
use crate::servers::client::{connect, truth};
use crate::support::api::Served;
use crate::support::nats::Nats;
use crate::support::node;
use crate::support::rig::Rig;
use crate::support::s3::TestS3;
use crate::support::until_true;

/// All but the newest blocks of `chain` are archived, and no publisher runs that would merge files meanwhile.
async fn archived(mut chain: SimChain, streams: &[&'static str]) -> (Archived, TestS3) {
    chain.grow(15, Traffic::Transfers(0));
    let (rig, s3) = (Rig::with(vec![Nats::start().await], chain, streams).await, TestS3::start());
    let mut rig = Archived::over(rig, &[("RETENTION_BLOCKS", "10")]);
    rig.env.extend(s3.env());
    rig.archiving().await.stop().await;
    s3.take_requests();
    (rig, s3)
}

#[tokio::test]
async fn transactions_that_are_brought_along_and_absent_owners_fetch_no_range_twice() {
    let mut chain = node::chain(1, 1);
    chain.grow(60, Traffic::Transfers(80));
    let (rig, s3) = archived(chain, &["transactions", "outputs"]).await;
    // Each has a new process, with nothing in its caches.
    let reads_of = async |arguments: &[&str]| {
        let _served = Served::of(rig.start(&["serve"], &[])).await;
        let tail = [&["tail", "--json", "--from", "0", "--to", "61"], arguments].concat();
        let ended = rig.start(&tail, &[("ARCHIVE_URL", "")]).ended().await;
        assert_eq!(ended.code, 0, "{}", ended.stderr);
        assert!(ended.stdout.matches(r#""event":"record""#).count() > 4_800);
        s3.take_reads()
    };
    let both = reads_of(&["outputs"]).await.0 + reads_of(&["transactions"]).await.0;
    let (reads, distinct) = reads_of(&["outputs", "--with-transactions"]).await;
    assert!(reads == distinct && reads <= 3 * both, "{reads} of {distinct}, beside {both}");

    let _served = Served::of(rig.start(&["serve"], &[])).await;
    let client = connect(&rig).await;
    let absent = |reader: u32| {
        let owner = |number: u32| format!("0x{reader:032x}{number:032x}").parse::<Id>().unwrap();
        client.read(Filter::<Output>::all().owner_in((1..=256).map(owner)), 0..=61)
    };
    for found in join_all((1..=40).map(absent)).await {
        assert_eq!(found.unwrap(), []);
    }
    let (reads, distinct) = s3.take_reads();
    assert!(reads == distinct && reads > 0, "{reads} of {distinct}");
    absent(41).await.unwrap();
    assert_eq!(s3.take_reads(), (0, 0));
}

#[tokio::test]
async fn a_long_read_asks_for_many_row_groups_at_once_and_a_short_page_does_not() {
    let mut chain = node::chain(1, 1);
    // Each of these blocks is a row group, and two make a page.
    chain.grow(16, Traffic::Log(1 << 20));
    let (rig, s3) = archived(chain, &["logs"]).await;
    // A backfill ends its first files by the clock.
    let heights = |name: &String| {
        let mut parts = name.split_once("/data/")?.1.split('-').map(str::parse::<u32>);
        Some(parts.next()?.ok()?..=parts.next()?.ok()?.min(17))
    };
    let files = Vec::from_iter(s3.bucket.files.lock().keys().filter_map(heights));
    let longest = files.into_iter().max_by_key(|it| it.clone().count()).unwrap();
    let served = Served::of(rig.start(&["serve"], &[])).await;
    served.ok(&format!("/logs?from_block={}&limit=1", longest.start())).await;
    let (reads, _) = s3.take_reads();
    assert!(reads <= 3, "{reads}");
    drop(served);

    let _served = Served::of(rig.start(&["serve"], &[])).await;
    // A file's first row group follows Parquet's four magic bytes.
    s3.hang(|request| request.reads_records() && request.range.is_some_and(|(from, _)| from == 4));
    let (client, mut reads) = (connect(&rig).await, 0);
    let meanwhile = async {
        until_true("reads beyond the first page", async || {
            reads += s3.take_reads().1;
            reads > 4
        })
        .await;
        s3.hang(|_| false);
    };
    let (read, ()) = tokio::join!(client.read(Filter::<Log>::all(), longest.clone()), meanwhile);
    assert!(read.unwrap() == truth::<Log>(&rig, longest));
}

#[tokio::test]
async fn a_block_larger_than_one_answer_is_fetched_once_among_several_processes() {
    let mut chain = node::chain(1, 1);
    chain.grow(1, Traffic::Log(9 << 20));
    let (rig, s3) = archived(chain, &["logs"]).await;
    let _servers = join_all([(); 3].map(|()| Served::of(rig.start(&["serve"], &[])))).await;
    let mut requests = rig.buckets.client.subscribe("fuelcast.archive.*").await.unwrap();
    let read = connect(&rig).await.read(Filter::<Log>::all(), 2..=2).await.unwrap();
    assert!(read == truth::<Log>(&rig, 2..=2));
    // The file's directory, and the row group.
    assert_eq!(s3.take_reads(), (2, 2));
    let subjects: Vec<_> = requests.by_ref().take(3).map(|it| it.subject).collect().await;
    assert!(subjects[0] != subjects[1] && subjects[1] == subjects[2], "{subjects:?}");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn reads_of_a_folder_keep_to_a_few_threads() {
    let rig = Archived::over(Rig::busy(vec![Nats::start().await], &["outputs"]).await, &[]);
    rig.archiving_with(&[("RETENTION_BLOCKS", "10")]).await.stop().await;
    let served = Served::of(rig.start(&["serve"], &[])).await;
    let tasks = format!("/proc/{}/task", served.process.id());
    let threads = || std::fs::read_dir(&tasks).unwrap().count();
    let (client, before) = (connect(&rig).await, threads());
    let owners: Vec<Id> = truth::<Output>(&rig, 1..=40).iter().map(|output| output.owner).collect();
    let read = |owners: &[Id]| {
        client.read(Filter::<Output>::all().owner_in(owners.iter().copied()), 0..=45)
    };
    for found in join_all(owners.chunks(200).take(4).map(read)).await {
        assert!(!found.unwrap().is_empty());
    }
    assert!(threads() <= before + 10, "{} after {before}", threads());
}
