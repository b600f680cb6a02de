//! What the releases stored opens whole under today's build, and goes on.
//!
//! `tests/frozen` has a deployment of each stored format, and its README says what is in them.

mod deployment;
mod freeze;
mod mirrors;

use std::ops::{Deref, RangeInclusive};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use fuelcast::internals::SimChain;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::nats::Nats;
use crate::support::process::Process;
use crate::support::rig::{Rig, all_streams};

/// The frozen streams' last block.
pub const TIP: u32 = 60;
/// The blocks with which the chain goes on after the thaw. They replace the last three.
pub const LATER: RangeInclusive<u32> = 58..=64;

const CHAIN_ID: u64 = 7_357;
const SURREAL_SCRIPT: &str = include_str!("../../../frozen/surreal.mjs");

fn packed_file(format: u32) -> PathBuf {
    format!("{}/tests/frozen/format-{format}.tar.zst", env!("CARGO_MANIFEST_DIR")).into()
}

/// A frozen deployment in a folder of its own, with NATS and the node running, and no publisher yet.
pub struct Thawed {
    rig: Rig,
    pub format: u32,
}

impl Deref for Thawed {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Thawed {
    pub async fn open(format: u32) -> Self {
        let folder = TempDir::new().unwrap();
        let mut tar = Command::new("tar")
            .arg("-x")
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let packed = std::fs::File::open(packed_file(format)).unwrap();
        zstd::stream::copy_decode(packed, tar.stdin.take().unwrap()).unwrap();
        assert!(tar.wait().unwrap().success());

        let mut nats = Nats::start().await;
        nats.kill();
        let store = nats.folder().join("jetstream");
        std::fs::remove_dir_all(&store).unwrap();
        std::fs::rename(folder.path().join("jetstream"), store).unwrap();
        nats.resume().await;

        let mut rig = Rig::with(vec![nats], SimChain::new(CHAIN_ID, 0), &all_streams()).await;
        rig.folder = folder;
        rig.env = settings(&rig, format);
        let thawed = Self { rig, format };
        thawed.play("chain.jsonl");
        thawed
    }

    pub fn path(&self, name: &str) -> String {
        path_in(self, name)
    }

    pub fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    fn play(&self, name: &str) {
        self.node.sim.with_chain(|chain| chain.play(&self.text(name))).unwrap();
    }

    /// Starts today's publisher, and waits until it has finished the jobs that the release left.
    pub async fn finish_jobs(&self) -> Process {
        let publisher = self.run(&[]);
        let raises: &[(&str, u32)] = match self.format {
            1 => &[("outputs", 1), ("inputs", 1)],
            _ => &[("outputs", 1), ("inputs", 2), ("receipts", 1)],
        };
        for (stream, count) in raises {
            let is_done = |at: &Value| at["republish_count"] == *count;
            self.buckets.checkpoint_where(stream, "with its raise carried out", is_done).await;
        }
        self.caught_up().await;
        publisher
    }

    /// Has the chain fork and grow by [`LATER`], and waits for a running publisher to follow.
    pub async fn go_on(&self) {
        self.play("later.jsonl");
        self.caught_up().await;
    }
}

fn path_in(rig: &Rig, name: &str) -> String {
    rig.folder.path().join(name).to_str().unwrap().to_owned()
}

/// What a deployment of this format runs with, beside the counters in its `ENV_FILE`.
fn settings(rig: &Rig, format: u32) -> Vec<(&'static str, String)> {
    match format {
        1 => Vec::new(),
        _ => vec![("ARCHIVE_URL", path_in(rig, "archive")), ("RETENTION_BLOCKS", "30".into())],
    }
}

/// Each cursor file's name, and the arguments of `tail` that made it.
fn cursors(format: u32) -> Vec<(&'static str, Vec<&'static str>)> {
    let mut cursors = vec![
        ("outputs", vec!["outputs"]),
        ("amid-a-correction", vec!["outputs"]),
        ("filtered", vec!["outputs", "--filter", "kind=change"]),
    ];
    if format > 1 {
        cursors.push(("several", vec!["outputs,receipts", "--filter", "outputs.kind=coin,change"]));
    }
    cursors
}

/// The arguments of `mirror`, after the URL, that name all tables of the frozen mirrors.
fn mirrored(rig: &Rig, format: u32) -> Vec<String> {
    let mut args: Vec<String> = all_streams().into_iter().map(str::to_owned).collect();
    if format > 1 {
        args.extend(["--contracts".into(), path_in(rig, "contracts.toml")]);
    }
    args
}
