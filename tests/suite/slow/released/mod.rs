//! Today's build beside release 0.1.0, from the folder in `RELEASED_DIR`. Every later change keeps these passing.

mod clients;
mod publishers;

use std::path::PathBuf;

use serde_json::Value;

use crate::support::buckets::{Contents, height};
use crate::support::process::Process;
use crate::support::rig::Rig;
use crate::support::until_true;

const STREAM: &str = "outputs";

#[derive(Clone, Copy, Debug)]
enum Build {
    Released,
    Today,
}

fn released_folder() -> PathBuf {
    std::env::var_os("RELEASED_DIR").expect("no RELEASED_DIR: use scripts/test --all").into()
}

impl Build {
    fn start(self, rig: &Rig, args: &[&str]) -> Process {
        match self {
            Self::Released => {
                rig.start_program(&released_folder().join("target/debug/fuelcast"), args, &[])
            }
            Self::Today => rig.start(args, &[]),
        }
    }

    /// What a command that succeeds prints.
    async fn output(self, rig: &Rig, args: &[&str]) -> String {
        let ended = self.start(rig, args).ended().await;
        assert_eq!(ended.code, 0, "{self:?} {args:?}: {}{}", ended.stdout, ended.stderr);
        ended.stdout
    }
}

/// What a DApp holds after obeying the lines of `tail --json`.
#[derive(Default)]
struct Received {
    records: std::collections::BTreeMap<String, Value>,
    corrections: Vec<(u32, u32)>,
    progress: Option<u32>,
}

impl Received {
    fn from(lines: &str) -> Self {
        let mut received = Self::default();
        for line in lines.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            let event: Value = serde_json::from_str(line).unwrap();
            let number = |field: &str| event[field].as_u64().unwrap() as u32;
            match event["event"].as_str().unwrap() {
                "record" => {
                    let key = event["key"].as_str().unwrap().to_owned();
                    let earlier = received.records.insert(key, event["value"].clone());
                    assert_eq!(earlier, None, "a record came twice");
                }
                "progress" => received.progress = Some(number("height")),
                _ => {
                    let (from, to) = (number("from"), number("to"));
                    received.records.retain(|key, _| !(from..=to).contains(&height(key)));
                    received.corrections.push((from, to));
                    received.progress = None;
                }
            }
        }
        received
    }

    fn equals(&self, expected: &Contents) -> bool {
        let parsed = |value: &String| serde_json::from_str::<Value>(value).unwrap();
        self.records.keys().eq(expected.keys())
            && self.records.values().cloned().eq(expected.values().map(parsed))
    }

    /// Waits until a running subscriber holds exactly the chain.
    async fn whole_chain(subscriber: &Process, rig: &Rig) -> Self {
        let (expected, tip) = (rig.expected(STREAM, 0), rig.node.tip());
        until_true("a subscriber to hold the chain", async || {
            let received = Self::from(&subscriber.output());
            received.progress == Some(tip) && received.equals(&expected)
        })
        .await;
        Self::from(&subscriber.output())
    }
}
