//! The deployment's own records are a source, with no setting.

use serde_json::json;

use super::{Archived, PARTS};
use crate::support::rig::{Rig, all_streams};
use crate::support::until_true;

#[tokio::test]
async fn a_wrong_derived_record_is_found_and_repaired_although_the_node_has_pruned_its_block() {
    let (rig, key) = Archived::with_wrong_record("utxos").await;
    let found = rig.verify(&["utxos", "--json"]).await;
    assert_eq!((found.code, &found.json()["streams"][0]["wrong"]["examples"]), (1, &json!([key])));

    let repaired = rig.verify(&["utxos", "--repair"]).await;
    assert!(
        repaired.code == 0 && repaired.stdout.contains("repaired 1 records"),
        "{}",
        repaired.stdout
    );
    let all = rig.verify(&[]).await;
    assert_eq!(all.code, 0, "{}{}", all.stdout, all.stderr);
    assert_eq!(all.stdout.matches("0 to 24 could be held only to the blocks' hashes").count(), 5);
    let _publisher = rig.archiving().await;
    rig.assert_served().await;
}

#[tokio::test]
async fn a_raise_of_a_derived_stream_reads_nothing_old_from_the_node() {
    let (rig, _) = Archived::with_wrong_record("utxos").await;
    rig.prune_below(0);
    let _publisher = rig.archiving().await;
    // A plan gives no estimate if its sample takes too long.
    until_true("a plan with an estimate", async || {
        let plan = rig.start(&["plan", "utxos"], &[("UTXOS_REPUBLISH_COUNT", "1")]).ended().await;
        plan.stdout.contains("blocks 0 to 29 come from this deployment, ")
            && plan.stdout.contains(" left")
    })
    .await;

    let asked = rig.node.asked().len();
    let strategies = "UTXOS_REPUBLISH_STRATEGY=put\nIDENTIFIERS_REPUBLISH_STRATEGY=delete";
    let derived = ["logs", "utxos", "identifiers"];
    let raises = derived.map(|stream| format!("{}_REPUBLISH_COUNT=1\n", stream.to_uppercase()));
    rig.write_env_file(&(raises.concat() + strategies));
    for stream in derived {
        rig.buckets.checkpoint_where(stream, "raised", |at| at["republish_count"] == 1).await;
    }
    rig.assert_served().await;
    // The node's three newest blocks say who signs the chain.
    let lowest = rig.lowest_asked(asked);
    assert!(lowest.is_none_or(|lowest| lowest >= 27), "{lowest:?}");
}

#[tokio::test]
async fn a_stream_that_is_added_later_is_filled_from_the_first_block() {
    let mut rig = Archived::new(40, &PARTS).await;
    rig.archiving().await.stop().await;
    rig.prune_below(38);
    rig.streams = all_streams();
    let _publisher = rig.archiving().await;
    rig.assert_served().await;
}

#[tokio::test]
async fn so_is_one_with_no_archive_and_so_are_the_streams_of_a_new_api_version() {
    let mut rig = Rig::new(40, &PARTS).await;
    rig.running(&[]).await.stop().await;
    rig.node.sim.with_chain(|chain| chain.serve_from(38));
    rig.streams = all_streams();
    for (version, suffix) in [("0.1", "0_1"), ("0.2", "0_2")] {
        rig.buckets.suffix = suffix;
        let _publisher = rig.running(&[("API_VERSION", version)]).await;
        rig.assert_exact().await;
        for stream in &rig.streams {
            assert_eq!(rig.buckets.checkpoint(stream).await["first_block"], 0);
        }
    }
}

#[tokio::test]
async fn verify_does_not_pass_heights_that_it_could_not_check() {
    let rig = Archived::new(29, &["utxos"]).await;
    rig.archiving().await.stop().await;
    rig.prune_below(25);
    for args in [&[][..], &["--repair"]] {
        let ended = rig.verify(args).await;
        ended.assert_refused(&["utxos could be checked only in part", "HISTORY_URL"]);
        assert!(
            ended.stdout.contains("PARTLY")
                && ended.stdout.contains("0 to 24 could not be checked")
        );
    }
    assert_eq!(rig.verify(&["--from", "25"]).await.code, 0);
}

#[tokio::test]
async fn nor_does_verify_offline() {
    let mut rig = Rig::new(20, &all_streams()).await;
    rig.running(&[]).await.stop().await;
    rig.node.grow(20);
    rig.streams = vec!["utxos"];
    rig.running(&[]).await.stop().await;
    let ended = rig.start(&["verify", "--offline"], &[]).ended().await;
    ended.assert_refused(&["utxos could be checked only in part"]);
    assert!(ended.stdout.contains("21 to 40 could not be checked"), "{}", ended.stdout);
    assert_eq!(rig.start(&["verify", "--offline", "--to", "20"], &[]).ended().await.code, 0);
}

#[tokio::test]
async fn the_audit_finds_a_wrong_record_at_a_height_that_the_node_has_pruned() {
    for (stream, words) in
        [("utxos", "0 missing, 1 wrong"), ("outputs", "at 1 make no sound block")]
    {
        let (rig, _) = Archived::with_wrong_record(stream).await;
        rig.run(&[("AUDIT_BLOCKS_PER_MINUTE", "1800")]).logs(words).await;
    }
}
