//! The archive on a real S3 server.

use nix::sys::signal::Signal;

use crate::servers::archive::Archived;
use crate::support::seaweedfs::SeaweedFs;
use crate::support::until_true;

#[tokio::test]
#[ignore = "needs SeaweedFS: scripts/test --all"]
async fn an_archive_lives_through_all_of_its_life_and_the_stores_absence() {
    let (mut s3, mut rig) =
        (SeaweedFs::start().await, Archived::new(60, &["blocks", "outputs"]).await);
    rig.env.extend(s3.env());
    rig.env.push(("ARCHIVE_GRACE_SECONDS", "1".into()));

    let refused = rig.run(&[("AWS_SECRET_ACCESS_KEY", "wrong-secret")]).ended().await;
    refused.assert_refused(&["403", "AWS_ACCESS_KEY_ID"]);
    assert!(!refused.stderr.contains("wrong-secret"));
    rig.run(&[("ARCHIVE_URL", "s3://no-such-bucket"), ("ARCHIVE_S3_LOGIN", "anonymous")])
        .ended()
        .await
        .assert_refused(&["403"]);
    let publisher = rig.archiving().await;
    rig.assert_served().await;

    s3.signal(Signal::SIGSTOP);
    for _ in 0..30 {
        rig.node.grow(1);
        rig.caught_up().await;
    }
    assert_eq!(rig.buckets.checkpoint("blocks").await["first_block"], 51);
    s3.kill();
    publisher.metric_reaches("archive_failing", &["blocks"], 1.0).await;
    s3.resume().await;
    rig.settled().await;

    rig.write_env_file(
        "ALL_REPUBLISH_COUNT=1\nALL_REPUBLISH_STRATEGY=delete\nALL_REPUBLISH_END_BLOCK=70",
    );
    rig.carried_out(1).await;
    publisher.kill();
    rig.move_to_new_nats().await;
    let publisher = rig.archiving().await;
    rig.assert_served().await;
    assert_eq!(rig.verify(&[]).await.code, 0);
    publisher.stop().await;

    assert_eq!(rig.command(&["versions", "copy", "0.1", "0.2"]).await.code, 0);
    assert_eq!(
        rig.command(&["versions", "retire", "0.1", "--force", "--yes", "--delete-archive"])
            .await
            .code,
        0
    );
    rig.command(&["archive", "check"]).await.assert_refused(&["holds no fuel_*_0_1"]);
    let check = async || {
        rig.start(&["archive", "check"], &[("API_VERSION", "0.2")]).ended().await.code == 0
    };
    until_true("the copy to check out", check).await;
}
