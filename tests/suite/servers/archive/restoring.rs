//! Backups are made and put back as `docs/backup.md` says. The node has pruned what they hold.

use std::path::Path;

use super::Archived;

impl Archived {
    /// Runs the shell commands under a heading of the manual's page.
    async fn follow_manual(&self, heading: &str) {
        let page = include_str!("../../../../docs/backup.md");
        let section = page.split_once(&format!("## {heading}\n")).unwrap().1;
        let script = section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
        let script = script
            .replace("/var/lib/fuelcast", &self.env[0].1)
            .replace("/mnt/backup", self.folder.path().join("backup").to_str().unwrap());
        let path = Path::new(env!("CARGO_BIN_EXE_fuelcast")).parent().unwrap().to_str().unwrap();
        let ended = self
            .start_program("/bin/sh".as_ref(), &["-ec", &script], &[("PATH", path)])
            .ended()
            .await;
        assert_eq!(ended.code, 0, "{script}{}{}", ended.stdout, ended.stderr);
    }

    /// The node drops all blocks that are archived now, and the chain and the archive grow.
    async fn prune_and_grow(&self) {
        let first_block = self.buckets.checkpoint("blocks").await["first_block"].as_u64().unwrap();
        self.node.sim.with_chain(|chain| chain.serve_from(first_block as u32));
        self.node.grow(20);
    }

    async fn assert_whole_chain_is_served(&self) {
        self.settled().await;
        self.node.go_down();
        self.node.sim.with_chain(|chain| chain.serve_from(0));
        self.assert_served().await;
    }
}

#[tokio::test]
async fn a_backup_is_put_back_under_a_running_publisher() {
    let rig = Archived::new(40, &["blocks"]).await;
    let _publisher = rig.archiving().await;
    rig.follow_manual("Back up").await;
    rig.prune_and_grow().await;
    rig.settled().await;

    std::fs::remove_dir_all(rig.folder_of("blocks")).unwrap();
    rig.buckets.status_says("blocks", "restore a backup").await;
    rig.follow_manual("Restore the archive").await;
    rig.assert_whole_chain_is_served().await;
}

#[tokio::test]
async fn a_deployment_that_has_lost_everything_goes_on_from_a_backup() {
    let mut rig = Archived::new(40, &["blocks"]).await;
    let publisher = rig.archiving().await;
    rig.follow_manual("Back up").await;
    rig.prune_and_grow().await;
    rig.settled().await;
    publisher.kill();
    rig.nats().lose_everything().await;
    std::fs::remove_dir_all(rig.folder_of("blocks")).unwrap();

    rig.follow_manual("Restore the archive").await;
    rig.follow_manual("Replace NATS").await;
    let _publisher = rig.archiving().await;
    rig.assert_whole_chain_is_served().await;
}

/// A tool that copies folder by folder in name order passes `catalogs/` and `data/` before it reaches `heads/`.
#[tokio::test]
async fn a_copy_with_a_head_that_is_newer_than_its_catalogs_is_served() {
    let mut rig = Archived::new(40, &["blocks"]).await;
    let publisher = rig.archiving().await;
    let folder = rig.folder_of("blocks");
    let copied_early = || {
        let files = ["catalogs", "data"].map(|name| std::fs::read_dir(folder.join(name)).unwrap());
        files.into_iter().flatten().map(|file| file.unwrap().path()).collect::<Vec<_>>()
    };
    let copied = copied_early();
    rig.prune_and_grow().await;
    rig.settled().await;
    publisher.kill();
    let missed: Vec<_> = copied_early().into_iter().filter(|path| !copied.contains(path)).collect();
    assert!(!missed.is_empty());
    missed.iter().for_each(|path| std::fs::remove_file(path).unwrap());

    rig.move_to_new_nats().await;
    let _publisher = rig.archiving().await;
    rig.assert_whole_chain_is_served().await;
}

#[tokio::test]
async fn a_volume_that_has_dropped_out_is_served_again_when_it_is_back() {
    let rig = Archived::new(40, &["blocks"]).await;
    let _publisher = rig.archiving().await;
    let (mount_point, volume) =
        (rig.folder.path().join("archive"), rig.folder.path().join("volume"));
    std::fs::rename(&mount_point, &volume).unwrap();
    std::fs::create_dir_all(&mount_point).unwrap();
    rig.prune_and_grow().await;
    rig.caught_up().await;
    rig.buckets.status_says("blocks", "mount its volume").await;
    assert_eq!(rig.buckets.checkpoint("blocks").await["first_block"], 31);

    std::fs::remove_dir_all(&mount_point).unwrap();
    std::fs::rename(&volume, &mount_point).unwrap();
    rig.assert_whole_chain_is_served().await;
}
