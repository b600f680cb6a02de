//! The stored format's data structures.

use std::collections::BTreeSet;

use fuelcast::internals::layout::{HeightRange, IdPage, Ranges, Runs, ShortId};
use fuelcast::records::Id;
use proptest::prelude::*;

use crate::support::property_config;

const EVERYTHING: HeightRange = HeightRange { from: 0, to: u32::MAX };

#[derive(Clone, Debug)]
enum Write {
    Record { height: u32, job_end: Option<u32> },
    Withdraw(HeightRange),
}

fn range(heights: u32, length: u32) -> impl Strategy<Value = HeightRange> {
    (0..heights, 0..length).prop_map(|(from, length)| HeightRange { from, to: from + length })
}

fn write() -> impl Strategy<Value = Write> {
    let record = (0..60u32, prop::option::of(0..60u32))
        .prop_map(|(height, job_end)| Write::Record { height, job_end });
    prop_oneof![40 => record, 1 => range(60, 20).prop_map(Write::Withdraw)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, ..property_config() })]

    #[test]
    fn runs_cover_every_record_and_are_as_ordered_as_they_say(writes in prop::collection::vec(write(), 0..250)) {
        let (mut runs, mut live) = (Runs::default(), Vec::<(u64, u32)>::new());
        for (sequence, write) in (1..).zip(writes) {
            match write {
                Write::Record { height, job_end } => {
                    runs.note(height, sequence, job_end);
                    live.push((sequence, height));
                }
                Write::Withdraw(range) => {
                    runs.clear(range);
                    live.retain(|(_, height)| !(range.from..=range.to).contains(height));
                }
            }
        }
        let mut covered = BTreeSet::new();
        for run in runs.touching(EVERYTHING) {
            let inside = live.iter().filter(|(sequence, height)| {
                (run.first_sequence..=run.last_sequence).contains(sequence) && (run.from..=run.to).contains(height)
            });
            prop_assert!(!run.ordered || inside.clone().is_sorted_by_key(|(_, height)| height), "{run:?}");
            covered.extend(inside);
        }
        prop_assert_eq!(covered, live.iter().collect());
        prop_assert!(runs.touching(EVERYTHING).count() <= Runs::MAX);
    }

    #[test]
    fn ranges_hold_exactly_what_was_added(added in prop::collection::vec(range(200, 6), 0..40)) {
        let mut ranges = Ranges::default();
        added.iter().for_each(|range| ranges.add(*range));
        for height in 0..210 {
            prop_assert_eq!(ranges.contains(height), added.iter().any(|range| (range.from..=range.to).contains(&height)));
        }
        prop_assert!(ranges.as_slice().windows(2).all(|pair| pair[0].to + 1 < pair[1].from));
    }
}

#[test]
fn too_many_ranges_are_joined_and_never_dropped() {
    let mut ranges = Ranges::default();
    let heights = || (0..2_000).map(|step| step * 3).chain([u32::MAX]);
    heights().for_each(|height| ranges.add(HeightRange { from: height, to: height }));
    assert_eq!(ranges.as_slice().len(), Ranges::MAX);
    assert!(heights().all(|height| ranges.contains(height)) && !ranges.contains(10_000));
}

#[test]
fn a_long_job_beside_new_blocks_makes_three_runs() {
    for job_end in [Some(999), None] {
        let mut runs = Runs::default();
        let interleaved = (0..1_000).flat_map(|step| [step, 1_000 + step]);
        (1..)
            .zip((0..1_000).chain(interleaved))
            .for_each(|(sequence, height)| runs.note(height, sequence, job_end));
        let heights: Vec<_> = runs.touching(EVERYTHING).map(|run| (run.from, run.to)).collect();
        assert_eq!(heights, [(0, 999), (0, 999), (1_000, 1_999)]);
    }
}

#[test]
fn a_page_of_ids_ends_at_a_multiple_of_its_size() {
    let id = |height: u32| Id([height as u8; 32]);
    let mut page = IdPage::empty_at(98);
    let full: Vec<IdPage> = (98..=200).filter_map(|height| page.push(id(height))).collect();
    assert_eq!(
        full.iter().map(|page| (page.from, page.next())).collect::<Vec<_>>(),
        [(98, 100), (100, 200)]
    );
    assert_eq!(
        (full[1].get(150), full[1].get(99), page.last()),
        (Some(ShortId::from(id(150))), None, Some(id(200).into()))
    );
}

/// Every later release must read these, whatever it adds.
#[test]
fn the_first_format_still_reads_whole() {
    fn round_trip<T: serde::Serialize + serde::de::DeserializeOwned>(stored: &serde_json::Value) {
        let again =
            serde_json::to_value(serde_json::from_value::<T>(stored.clone()).unwrap()).unwrap();
        stored
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(field, value)| assert_eq!(&again[field], value, "{field}"));
    }
    let stored: serde_json::Value =
        serde_json::from_str(include_str!("../golden/format-1.json")).unwrap();
    round_trip::<fuelcast::internals::layout::StreamState>(&stored["state"]);
    round_trip::<fuelcast::internals::layout::ChangelogEntry>(&stored["changelog"]);
    round_trip::<fuelcast::internals::store::LeaseValue>(&stored["lease"]);
    round_trip::<fuelcast::internals::store::RepairRequest>(&stored["repair"]);
    round_trip::<fuelcast::internals::store::CancelRequest>(&stored["cancel"]);
    round_trip::<fuelcast::VersionInfo>(&stored["version"]);
    round_trip::<fuelcast::Cursor>(&stored["cursor"]);
    round_trip::<fuelcast::internals::versions::History>(&stored["schemas"]);
}
