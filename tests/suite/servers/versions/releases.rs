//! Later revisions of the `blocks` record, and publishers that run them inside the test.

use fuelcast::internals::{
    self, ChainOrder, Daemon, Derive, NotUnderstood, Sealed, Settings, StreamDef,
};
use fuelcast::records::{Block, Record};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::support::process::Env;
use crate::support::rig::Rig;

/// The block whose memo is too large for a bucket.
pub const OVERSIZED: u32 = 13;

macro_rules! revision {
    ($name:ident = $revision:literal { $($(#[$meta:meta])* $field:ident: $kind:ty = $value:expr,)* }) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        pub struct $name {
            #[serde(flatten)]
            pub base: Block,
            $($(#[$meta])* pub $field: $kind,)*
        }

        impl Sealed for $name {
            const ORDER: ChainOrder = Block::ORDER;
            const FIELDS: &'static [&'static str] = Block::FIELDS;

            fn spell_token(name: &str, text: &str) -> Result<String, String> {
                Block::spell_token(name, text)
            }
        }

        impl Record for $name {
            const STREAM: &'static str = Block::STREAM;
            const REVISION: u32 = $revision;
            const TOKENS: &'static [&'static str] = Block::TOKENS;

            fn key(&self) -> String {
                self.base.key()
            }
        }

        impl Derive for $name {
            fn derive(block: &internals::Block, emit: &mut dyn FnMut(Self)) -> Result<(), NotUnderstood> {
                Block::derive(block, &mut |mut base| {
                    base.schema = $revision;
                    emit(Self { $($field: $value(base.height),)* base })
                })
            }
        }
    };
}

pub fn memo(height: u32) -> Option<String> {
    Some(format!("block {height}").repeat(if height == OVERSIZED { 70_000 } else { 1 }))
}

fn seven() -> u32 {
    7
}

revision!(Second = 2 {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    memo: Option<String> = memo,
    #[serde(default = "seven")]
    weight: u32 = |height| 100 + height,
});

revision!(Third = 3 {
    #[serde(default = "seven")]
    weight: u32 = |height| 100 + height,
    #[serde(default)]
    tags: Vec<u32> = |height| vec![height],
});

revision!(Breaking = 2 {
    fee: u32 = |_| 1,
});

/// Stops when it is dropped.
pub struct Release {
    stop: DropGuard,
    task: JoinHandle<anyhow::Result<()>>,
}

impl Release {
    /// Publishes the rig's streams, with `R` in the place of `blocks`.
    pub async fn start<R: Derive>(rig: &Rig, env: Env<'_>) -> Self {
        let mut settings = Settings::load(rig.variables(env)).unwrap();
        settings.streams[0] = StreamDef::of::<R>();
        let stop = CancellationToken::new();
        let task = tokio::spawn(Daemon::new(settings).unwrap().publish(stop.clone()));
        Self { stop: stop.drop_guard(), task }
    }

    pub async fn stop(self) {
        drop(self.stop);
        self.task.await.unwrap().unwrap();
    }

    pub async fn refusal(self) -> String {
        self.task.await.unwrap().unwrap_err().to_string()
    }

    /// Publishes up to the node's tip, after `blocks` more.
    pub async fn publish<R: Derive>(rig: &Rig, blocks: u32) {
        rig.node.grow(blocks);
        let release = Self::start::<R>(rig, &[]).await;
        rig.caught_up().await;
        release.stop().await;
    }
}
