//! Schema revisions and API versions, with an archive.

use fuelcast::Filter;
use fuelcast::records::Block;
use serde_json::json;

use super::Archived;
use crate::servers::client::{connect, truth};
use crate::servers::versions::releases::{Release, Second};

async fn in_a_later_revision(streams: &[&'static str]) -> Archived {
    let rig = Archived::new(40, streams).await;
    let release = Release::start::<Second>(&rig, &[]).await;
    rig.settled().await;
    release.stop().await;
    rig
}

#[tokio::test]
async fn another_revision_is_migrated_on_reading_also_after_the_loss_of_nats() {
    let mut rig = in_a_later_revision(&["blocks"]).await;
    rig.move_to_new_nats().await;
    let _publisher = rig.archiving().await;
    assert_eq!(
        connect(&rig).await.read(Filter::<Block>::all(), ..).await.unwrap(),
        truth(&rig, 0..=40)
    );
    assert_eq!(rig.json(&["verify"]).await["streams"][0]["other_revisions"], json!({ "2": 31 }));
    rig.command(&["schema", "drop", "blocks", "2"])
        .await
        .assert_refused(&["still used in the archive"]);
}

#[tokio::test]
async fn a_copy_rewrites_only_what_must_change_and_retiring_removes_only_its_own() {
    let mut rig = in_a_later_revision(&["blocks", "outputs"]).await;
    let copy = ["versions", "copy", "0.1", "0.2", "--json"];
    rig.start(&copy, &[("ARCHIVE_URL", "")]).ended().await.assert_refused(&["Set ARCHIVE_URL"]);
    let reports = rig.start(&copy, &[("FUEL_NODE_URL", "")]).ended().await.json()["streams"].take();
    assert_eq!(
        (&reports[0]["archive"]["copied"], &reports[1]["archive"]["rewritten"]),
        (&json!(0), &json!(0)),
        "{reports}"
    );
    assert_eq!(reports[1]["blocks"], json!({ "from": 0, "to": 40 }));
    let listed = rig.json(&["versions", "list"]).await["versions"].take();
    assert!(
        listed[0]["archive_bytes"].as_u64() > Some(0)
            && listed[0]["archived_records"] == listed[1]["archived_records"]
    );

    let notes = rig.folder_of("blocks").join("notes.txt");
    std::fs::write(&notes, "the operator's").unwrap();
    let retire = ["versions", "retire", "0.1", "--force", "--yes", "--delete-archive"];
    rig.start(&retire, &[("ARCHIVE_URL", "")]).ended().await.assert_refused(&["has an archive"]);
    assert_eq!(rig.command(&retire).await.code, 0);
    assert!(!rig.folder_of("outputs").exists());
    assert_eq!(std::fs::read_dir(rig.folder_of("blocks")).unwrap().count(), 1);

    rig.buckets.suffix = "0_2";
    rig.node.withhold(0..=30);
    rig.node.grow(20);
    let _publisher = rig.archiving_with(&[("API_VERSION", "0.2")]).await;
    rig.assert_served().await;
}
