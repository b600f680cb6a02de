//! What a DApp holds after it has obeyed the lines of `tail --json`.

use std::collections::BTreeMap;

use serde_json::Value;

use super::buckets::{Contents, height};

#[derive(Default)]
pub struct Received {
    pub records: BTreeMap<String, Value>,
    pub corrections: Vec<(u32, u32)>,
    pub progress: Option<u32>,
}

impl Received {
    /// Records that name another stream are left out, and so is a last line that is still being written.
    pub fn of(stream: &str, lines: &str) -> Self {
        let mut received = Self::default();
        for line in lines.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            let mut event: Value = serde_json::from_str(line).unwrap();
            let number = |field: &str| event[field].as_u64().unwrap() as u32;
            match event["event"].as_str().unwrap() {
                "record" if event["stream"].as_str().is_some_and(|named| named != stream) => {}
                "record" => {
                    let key = event["key"].as_str().unwrap().to_owned();
                    let earlier = received.records.insert(key, event["value"].take());
                    assert_eq!(earlier, None, "a record came twice");
                }
                "progress" => received.progress = Some(number("height")),
                "correction" => {
                    let (from, to) = (number("from"), number("to"));
                    received.records.retain(|key, _| !(from..=to).contains(&height(key)));
                    received.corrections.push((from, to));
                    received.progress = None;
                }
                _ => panic!("{line}"),
            }
        }
        received
    }

    pub fn equals(&self, expected: &Contents) -> bool {
        let parsed = |value: &String| serde_json::from_str::<Value>(value).unwrap();
        self.records.keys().eq(expected.keys())
            && self.records.values().cloned().eq(expected.values().map(parsed))
    }

    /// Every height that was corrected, once each and in order.
    pub fn corrected_heights(&self) -> Vec<u32> {
        let heights = self.corrections.iter().flat_map(|(from, to)| *from..=*to);
        heights.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }
}
