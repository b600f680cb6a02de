//! Old blocks with no node that has them: from the deployment's own records, and from `HISTORY_URL`.

mod others;
mod own;

use serde_json::Value;

use super::archive::Archived;
use crate::support::rig::{Rig, all_streams};

const PARTS: [&str; 5] = ["blocks", "transactions", "inputs", "outputs", "receipts"];

impl Archived {
    pub fn prune_below(&self, height: u32) {
        self.node.sim.with_chain(|chain| chain.serve_from(height));
    }

    /// A chain up to 29, of which the node has only the last five blocks. The archive has one wrong record of this
    /// stream, at height 1, whose key is returned.
    async fn with_wrong_record(stream: &'static str) -> (Self, String) {
        let mut rig = Self::new(9, &[stream]).await;
        rig.archiving().await.stop().await;
        let stored = rig.buckets.matching(stream, "1.>").await;
        let with_amount = |value: &&String| value.contains(r#""amount":""#);
        let record =
            stored.iter().find(|it| it.value.as_ref().filter(with_amount).is_some()).unwrap();
        let mut value: Value = serde_json::from_str(record.value.as_ref().unwrap()).unwrap();
        value["amount"] = "999999999".into();
        rig.buckets.kv(stream).await.put(&record.key, value.to_string().into()).await.unwrap();
        // With no source for its block, the stranger's record is archived as it is.
        rig.prune_below(9);
        rig.node.grow(20);
        rig.archiving().await.stop().await;
        rig.prune_below(0);
        rig.streams = all_streams();
        rig.archiving().await.stop().await;
        rig.prune_below(25);
        (rig, record.key.clone())
    }

    /// A deployment of its own, on a node with the same chain.
    async fn beside(&self, streams: &[&'static str]) -> Self {
        let other = Self::over(Rig::new(0, streams).await, &[("RETENTION_BLOCKS", "10")]);
        let blocks = |chain: &mut fuelcast::internals::SimChain| {
            (0..=chain.tip()).map(|height| chain.block_json(height) + "\n").collect::<String>()
        };
        let lines = self.node.sim.with_chain(blocks);
        other.node.sim.with_chain(|chain| chain.play(&lines)).unwrap();
        other
    }

    /// The lowest height of any page that the node has been asked for, after its first `skipped` requests.
    fn lowest_asked(&self, skipped: usize) -> Option<u32> {
        self.node.asked()[skipped..].iter().filter_map(|asked| Some(asked.page?.0)).min()
    }
}
