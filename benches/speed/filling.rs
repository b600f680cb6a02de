//! A deployment that fills its archive.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::stage::Stage;
use crate::support::api::Served;
use crate::support::process::{Env, Process};

/// A deployment whose window has two blocks, so that the backfill takes all others.
pub struct Filling {
    pub stage: Stage,
    pub publisher: Process,
    env: Vec<(String, String)>,
    started: Instant,
}

impl Filling {
    /// `node` lends its simulated node and its program.
    pub async fn start(node: &Stage, more: Env<'_>) -> Self {
        let mut stage = Stage::new(1).await;
        stage.program.clone_from(&node.program);
        (stage.node, stage.node_url) = (node.node.clone(), node.node_url.clone());
        let folder = stage.folder.path().join("archive");
        let usual = [
            ("ARCHIVE_URL", folder.to_str().unwrap()),
            ("RETENTION_BLOCKS", "2"),
            ("AUDIT_BLOCKS_PER_MINUTE", "0"),
        ];
        let env = [&usual, more].concat();
        let (started, publisher) = (Instant::now(), stage.start(&["run"], &env));
        let env = env.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { stage, publisher, env, started }
    }

    /// The seconds from its start until the archive of these streams is whole.
    pub async fn filled(&self, names: &[&str]) -> f64 {
        let is_whole = |at: Value| {
            let (archive, first_block) = (&at["archive"], at["first_block"].as_u64().unwrap_or(0));
            let held = &archive["contents"]["held"][0];
            held["from"] == archive["start"]
                && held["to"].as_u64().is_some_and(|to| to + 1 >= first_block)
        };
        for name in names {
            while !is_whole(self.stage.buckets.checkpoint(name).await) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
        self.started.elapsed().as_secs_f64()
    }

    /// Starts a service with the same settings.
    pub async fn serve(&self) -> Served {
        let env: Vec<_> = self.env.iter().map(|(name, value)| (&**name, &**value)).collect();
        Served::of(self.stage.start(&["serve"], &env)).await
    }
}
