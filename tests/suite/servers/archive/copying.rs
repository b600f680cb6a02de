//! `fuelcast archive copy` and `archive check`, which need only the files.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::json;

use super::Archived;
use super::bad_store::on_s3;
use crate::support::process::Ended;

async fn check(rig: &Archived, url: &Path) -> Ended {
    let env = [("ARCHIVE_URL", url.to_str().unwrap())];
    rig.start(&["archive", "check", "--json"], &env).ended().await
}

fn names_in(folder: &Path) -> BTreeSet<String> {
    let entries = std::fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[tokio::test]
async fn a_copy_of_a_live_archive_is_whole_reads_only_what_it_lacks_and_can_be_served() {
    let (mut rig, s3) = on_s3(40, &["outputs"]).await;
    let backup = rig.folder.path().join("backups/fuel");
    let copy = ["archive", "copy", backup.to_str().unwrap()];
    let publisher = rig.archiving().await;
    let mut read = BTreeSet::new();
    for _ in 0..5 {
        rig.node.grow(8);
        rig.json(&copy).await;
        let checked = check(&rig, &backup).await;
        assert_eq!(checked.code, 0, "{}", checked.stdout);
        // The publisher reads only ranges.
        for request in
            s3.take_requests().iter().filter(|it| it.reads_records() && it.range.is_none())
        {
            assert!(read.insert(request.key.clone()), "{} is read again", request.key);
        }
        rig.settled().await;
    }
    publisher.stop().await;
    let report = rig.json(&copy).await["streams"][0].take();
    let held = rig.buckets.checkpoint("outputs").await["archive"]["contents"]["held"].take();
    assert!(report["heights"] == held && !read.is_empty(), "{report} {held}");
    assert_eq!(rig.json(&copy).await["streams"][0]["copied_files"], 0);
    // The last two commits, each twice.
    assert_eq!(names_in(&backup.join("fuel_outputs_0_1/heads")).len(), 4);

    drop(s3);
    rig.env.push(("ARCHIVE_URL", backup.to_str().unwrap().to_owned()));
    let _publisher = rig.running(&[]).await;
    rig.assert_served().await;
}

#[tokio::test]
async fn a_copy_never_takes_in_damage_and_never_overwrites_what_it_could_not_give_back() {
    let rig = Archived::new(40, &["blocks"]).await;
    let [archive, backup] = ["archive", "backup"].map(|name| rig.folder.path().join(name));
    let copy = async |from: &Path, to: &Path| {
        let env = [("ARCHIVE_URL", from.to_str().unwrap())];
        rig.start(&["archive", "copy", to.to_str().unwrap()], &env).ended().await
    };
    rig.archiving().await.stop().await;
    assert_eq!(copy(&archive, &backup).await.code, 0);
    let before = check(&rig, &backup).await.json();
    rig.node.grow(20);
    rig.archiving().await.stop().await;

    copy(&backup, &archive).await.assert_refused(&["has a later commit"]);
    copy(&archive, &archive).await.assert_refused(&["ARCHIVE_URL itself"]);
    copy(&archive, "gs://key:secret@host".as_ref()).await.assert_refused(&["s3://bucket/prefix"]);
    let stranger = Archived::new(90, &["blocks"]).await;
    stranger.archiving().await.stop().await;
    let theirs = stranger.folder.path().join("archive");
    for (from, to) in [(&archive, &theirs), (&theirs, &archive), (&theirs, &backup)] {
        copy(from, to).await.assert_refused(&["another deployment"]);
    }

    let newest = rig.file_at("blocks", 45);
    let size = std::fs::metadata(&newest).unwrap().len();
    std::fs::write(&newest, vec![0; size as usize]).unwrap();
    let copied = copy(&archive, &backup).await;
    let name = newest.file_name().unwrap().to_str().unwrap();
    assert!(copied.code == 1 && copied.stdout.contains(name), "{}", copied.stdout);
    assert_eq!(check(&rig, &backup).await.json(), before);
}

#[tokio::test]
async fn a_check_names_missing_streams_and_what_is_whole_of_a_torn_copy() {
    let rig = Archived::new(40, &["blocks"]).await;
    rig.archiving().await.stop().await;
    let archive = rig.folder.path().join("archive");
    let whole = check(&rig, &archive).await.json()["streams"][0]["heights"].take();
    let all = rig.start(&["archive", "check", "--json"], &[("STREAMS", "")]).ended().await;
    assert_eq!((all.code, all.json()["missing"].as_array().unwrap().len()), (1, 7));

    // As a copy in name order leaves it: the heads are newer than the catalogs.
    let catalogs = rig.folder_of("blocks").join("catalogs");
    let copied = names_in(&catalogs);
    rig.node.grow(20);
    rig.archiving().await.stop().await;
    for name in names_in(&catalogs).difference(&copied) {
        std::fs::remove_file(catalogs.join(name)).unwrap();
    }
    let torn = check(&rig, &archive).await;
    assert_eq!((torn.code, &torn.json()["streams"][0]["heights"]), (1, &whole));

    let backup = rig.folder.path().join("backup");
    rig.json(&["archive", "copy", backup.to_str().unwrap()]).await;
    let mended = check(&rig, &backup).await.json();
    assert_eq!((&mended["ok"], &mended["streams"][0]["heights"]), (&json!(true), &whole));
}
