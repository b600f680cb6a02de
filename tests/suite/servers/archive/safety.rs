//! Nothing is lost: damaged files, a store that is away, the loss of NATS, and strangers.

use fuelcast::internals::{SimChain, Traffic};
use fuelcast::records::Output;
use fuelcast::{Filter, Start};

use super::Archived;
use crate::servers::client::{connect, truth, up_to};
use crate::support::nats::Nats;
use crate::support::rig::Rig;
use crate::support::{node, until_true};

fn flip(path: &std::path::Path, at: impl FnOnce(usize) -> usize) {
    let mut bytes = std::fs::read(path).unwrap();
    let at = at(bytes.len());
    bytes[at] ^= 1;
    std::fs::write(path, bytes).unwrap();
}

#[tokio::test]
async fn a_damaged_or_missing_file_is_named_and_rebuilt_and_never_served() {
    let rig = Archived::new(60, &["outputs"]).await;
    let publisher = rig.archiving().await;
    let damages: [fn(&std::path::Path); 3] = [
        |path| flip(path, |_| 100),
        |path| std::fs::remove_file(path).unwrap(),
        |path| std::fs::write(path, "PAR1").unwrap(),
    ];
    for (number, damage) in (1..).zip(damages) {
        let path = rig.file_at("outputs", 1);
        let name = path.file_name().unwrap().to_str().unwrap();
        damage(&path);
        let checked = rig
            .start(&["archive", "check"], &[("FUEL_NODE_URL", ""), ("NATS_URL", "127.0.0.1:1")])
            .ended()
            .await;
        assert!(
            checked.code == 1 && checked.stdout.contains(name),
            "{}{}",
            checked.stdout,
            checked.stderr
        );

        rig.assert_served().await;
        publisher.logs(name).await;
        let entry = rig.buckets.finished("outputs", number).await;
        assert_eq!(
            (&entry["cause"], &entry["changed"]),
            (&"repair".into(), &serde_json::json!([]))
        );
        until_true("the manifest", async || rig.file_at("outputs", 1) != path).await;
    }
}

#[tokio::test]
async fn verify_finds_and_repairs_damage_that_no_reader_meets() {
    let rig = Archived::new(60, &["outputs"]).await;
    rig.archiving().await.stop().await;
    flip(&rig.file_at("outputs", 1), |length| length - 20);
    for part in std::fs::read_dir(rig.folder_of("outputs").join("index")).unwrap() {
        flip(&part.unwrap().path(), |_| 9);
    }
    let found = rig.verify(&[]).await;
    assert!(
        found.code == 1
            && found.stdout.contains("file data/")
            && found.stdout.contains("file index/"),
        "{}",
        found.stdout
    );
    assert_eq!(rig.verify(&["--repair"]).await.code, 0);
    let _publisher = rig.archiving().await;
    until_true("a clean check", async || rig.command(&["archive", "check"]).await.code == 0).await;
    let mut owned = truth::<Output>(&rig, 0..=60);
    let owner = owned[0].owner;
    owned.retain(|output| output.owner == owner);
    assert_eq!(
        connect(&rig).await.read(Filter::<Output>::all().owner(owner), ..).await.unwrap(),
        owned
    );
}

#[tokio::test]
async fn while_the_store_takes_nothing_the_window_grows_and_says_why() {
    let rig = Archived::new(30, &["blocks"]).await;
    let publisher = rig.archiving().await;
    let (data, aside) = (rig.folder_of("blocks").join("data"), rig.folder.path().join("aside"));
    std::fs::rename(&data, &aside).unwrap();
    std::fs::write(&data, "no folder").unwrap();
    rig.node.grow(60);
    rig.caught_up().await;
    publisher.metric_reaches("archive_failing", &[], 1.0).await;
    publisher.metric_reaches("window_ratio", &[], 7.0).await;
    rig.buckets.status_says("blocks", "the archive's store").await;
    assert_eq!(rig.buckets.contents("blocks").await.len(), 70);

    std::fs::remove_file(&data).unwrap();
    std::fs::rename(&aside, &data).unwrap();
    rig.settled().await;
    publisher.metric_reaches("archive_failing", &[], 0.0).await;
    rig.assert_served().await;
}

#[tokio::test]
async fn a_kill_at_any_moment_leaves_nothing_unarchived() {
    let rig = Archived::over(
        Rig::new(1, &["outputs"]).await,
        &[("RETENTION_RECORDS", "30"), ("LEASE_SECONDS", "1")],
    );
    for delay_ms in [0, 5, 15, 30, 60] {
        let publisher = rig.running(&[]).await;
        let first_block = rig.buckets.checkpoint("outputs").await["first_block"].take();
        rig.node.grow(40);
        rig.buckets
            .checkpoint_where("outputs", "moving", |at| at["first_block"] != first_block)
            .await;
        tokio::time::sleep(std::time::Duration::from_millis(delay_ms)).await;
        publisher.kill();
        rig.assert_listed("outputs").await;
    }
    let _publisher = rig.archiving().await;
    rig.assert_served().await;
}

#[tokio::test]
async fn a_new_nats_goes_on_from_the_archive_and_corrects_only_the_window() {
    let mut rig = Archived::new(60, &["outputs"]).await;
    let publisher = rig.archiving().await;
    let mut events =
        connect(&rig).await.subscribe(Filter::<Output>::all(), Start::First).await.unwrap();
    up_to(&mut events, 60).await;
    let before = rig.manifest("outputs");
    publisher.kill();
    rig.move_to_new_nats().await;
    rig.node.grow(40);

    let asked = rig.node.asked().len();
    let _publisher = rig.archiving().await;
    assert_eq!(up_to(&mut events, 100).await, (truth(&rig, 51..=100), vec![(51, 60)]));
    assert!(
        rig.node.asked()[asked..].iter().filter_map(|asked| asked.page).all(|(from, _)| from > 50)
    );
    assert_eq!(rig.manifest("outputs")[0], before[0]);
    rig.assert_served().await;
}

#[tokio::test]
async fn damaged_heads_are_stored_again_and_without_nats_never_cost_the_files() {
    let mut rig = Archived::new(40, &["blocks"]).await;
    let heads = rig.folder_of("blocks").join("heads");
    rig.archiving().await.stop().await;
    std::fs::read_dir(&heads)
        .unwrap()
        .for_each(|head| std::fs::write(head.unwrap().path(), "{").unwrap());
    rig.node.grow(20);
    rig.archiving().await.stop().await;

    std::fs::remove_dir_all(&heads).unwrap();
    rig.nats().lose_everything().await;
    let before = rig.manifest("blocks");
    rig.command(&["run"]).await.assert_refused(&["cannot be told from orphans"]);
    assert_eq!(rig.manifest("blocks"), before);
}

#[tokio::test]
async fn an_archive_of_another_chain_or_of_a_running_deployment_is_refused() {
    let rig = Archived::new(30, &["blocks"]).await;
    let _publisher = rig.archiving().await;
    let mut other_chain = SimChain::new(9, 1);
    other_chain.grow(3, Traffic::Mixed);
    for (chain, words) in [
        (other_chain, "holds chain 7357, and this is chain 9"),
        (node::chain(1, 30), "another deployment"),
    ] {
        let stranger = Rig::with(vec![Nats::start().await], chain, &["blocks"]).await;
        stranger.run(&[("ARCHIVE_URL", &rig.env[0].1)]).ended().await.assert_refused(&[words]);
    }
    rig.node.grow(20);
    rig.settled().await;
    rig.assert_served().await;
}

#[tokio::test]
async fn an_archive_that_is_gone_is_given_up_only_on_an_operators_word() {
    let rig = Archived::new(40, &["blocks"]).await;
    rig.archiving().await.stop().await;
    std::fs::remove_dir_all(rig.folder_of("blocks")).unwrap();
    rig.node.grow(20);
    let _publisher = rig.running(&[]).await;
    rig.buckets.status_says("blocks", "Point ARCHIVE_URL at the stream's archive").await;
    assert_eq!(rig.buckets.checkpoint("blocks").await["first_block"], 31);

    rig.write_env_file("BLOCKS_REPUBLISH_COUNT=1\nBLOCKS_REPUBLISH_STRATEGY=delete");
    rig.carried_out(1).await;
    rig.assert_served().await;
}
