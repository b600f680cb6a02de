//! Files and their index, through a store in memory.

use std::sync::Arc;

use bytes::Bytes;
use proptest::prelude::*;

use super::{FileBuilder, PackedGroup};
use crate::archive::files::StoredFiles;
use crate::archive::{Archive, next_merge};
use crate::layout::{ArchiveState, Catalog, Pattern};
use crate::reader::{ArchiveQuery, NoPage};
use crate::simulator::{CHAIN_ID, SimChain, Traffic};
use crate::streams::{self, Encoded, StreamDef, records};
use crate::values::{HeightRange, Order};

type KeyValues = Vec<(String, Bytes)>;

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}

struct TestArchive {
    archive: Archive,
    catalog: Catalog,
}

impl TestArchive {
    /// `blocks` are those from height 0 on.
    fn of(stream: StreamDef, blocks: &[KeyValues], blocks_a_file: usize) -> Self {
        let store = Arc::new(object_store::memory::InMemory::new());
        let files = StoredFiles::new("memory".into(), store, None);
        let (archive, mut catalog) =
            (Archive::new(stream, "test".into(), Arc::new(files)), Catalog::default());
        for (from, blocks) in (0..).step_by(blocks_a_file).zip(blocks.chunks(blocks_a_file)) {
            let mut file = FileBuilder::new(&stream, from).unwrap();
            blocks.iter().for_each(|records| file.add_block(None, records, true).unwrap());
            let new = block_on(file.store(&archive)).unwrap();
            catalog.index.extend(new.segment);
            assert!(catalog.replace(&[], new.file));
        }
        Self { archive, catalog }
    }

    /// With the number of pages that it took.
    fn read(&self, heights: HeightRange, filter: &str) -> Result<(KeyValues, usize), NoPage> {
        self.search(&ArchiveQuery::new(heights, filter.into()))
    }

    /// The records come in chain order.
    fn search(&self, query: &ArchiveQuery) -> Result<(KeyValues, usize), NoPage> {
        let contents = block_on(self.archive.store_catalog(self.catalog.clone(), 1)).unwrap();
        let state = ArchiveState { contents, ..ArchiveState::default() };
        let (mut pages, mut left) = (Vec::<KeyValues>::new(), Some(query.heights));
        while let Some(heights) = left {
            let page = block_on(self.archive.page(&state, &query.over(heights)))?;
            let found = page.blocks().unwrap().into_iter().flat_map(|(_, records)| records);
            pages.push(found.map(|record| (record.name, record.value)).collect());
            left = query.order.after(heights, page.to);
        }
        Ok((query.order.arrange(pages.iter()).flatten().cloned().collect(), pages.len()))
    }

    fn change(&self, path: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = block_on(self.archive.get(path)).unwrap().unwrap().to_vec();
        change(&mut bytes);
        block_on(self.archive.put(path, vec![bytes.into()])).unwrap();
    }
}

fn blocks_of(stream: &StreamDef, chain: &SimChain) -> Vec<KeyValues> {
    let records = |height| (stream.encode)(&chain.block(height).unwrap()).unwrap();
    (0..=chain.tip())
        .map(|height| records(height).into_iter().map(Encoded::into_whole).collect())
        .collect()
}

fn outputs() -> StreamDef {
    *streams::named("outputs").unwrap()
}

/// Block `h` has `width` outputs. One owner has one in each block, and each other owner one in all.
fn many_outputs(blocks: u32, width: u32) -> Vec<KeyValues> {
    let record = |height, index| {
        let owner = if index == 0 { 0 } else { height * width + index };
        (
            format!(
                "{height}.{index}.tx{}.0.coin.owner{owner}.asset{}",
                height * width + index,
                height % 2
            ),
            Bytes::from("{}"),
        )
    };
    (0..blocks).map(|height| (0..width).map(|index| record(height, index)).collect()).collect()
}

#[test]
fn every_kind_of_record_comes_back_exactly_from_its_columns() {
    let mut chain = SimChain::new(CHAIN_ID, 1);
    for traffic in
        [Traffic::EveryKind, Traffic::Log(400 << 10), Traffic::Trades(3), Traffic::Transfers(0)]
    {
        chain.grow(1, traffic);
    }
    for stream in streams::ALL {
        let blocks = blocks_of(stream, &chain);
        assert_eq!(
            TestArchive::of(*stream, &blocks, 3).read(HeightRange::new(0, 4), "*").unwrap().0,
            blocks.concat()
        );
        let columns = super::FileColumns::of(stream);
        for (key, value) in blocks.concat() {
            let raw = columns.split(&key, &value, &mut Vec::new()).split_off(columns.fields.len());
            assert!(
                raw.iter().all(|cell| matches!(cell, super::columns::ParquetCell::Null)),
                "{} {key}",
                stream.name
            );
        }
    }
}

#[test]
fn a_block_of_the_chain_makes_the_same_file_and_index_as_its_stored_records() {
    let mut chain = SimChain::new(CHAIN_ID, 1);
    for traffic in [Traffic::EveryKind, Traffic::Log(400 << 10), Traffic::Trades(3), Traffic::Mixed]
    {
        chain.grow(2, traffic);
    }
    let mut blocks: Vec<_> = (0..=chain.tip()).map(|it| chain.block(it).unwrap()).collect();
    (blocks[3].time, blocks[3].transactions[0].reason) = (-10, Some("a \"text\"\n".into()));
    for stream in streams::ALL {
        let [mut direct, mut stored] = [(); 2].map(|()| FileBuilder::new(stream, 0).unwrap());
        for block in &blocks {
            let records = (stream.encode)(block).unwrap().into_iter().map(Encoded::into_whole);
            stored.add_block(Some(block.id.into()), &Vec::from_iter(records), true).unwrap();
            direct.add_chain_block::<anyhow::Error>(block).unwrap();
        }
        let archive = TestArchive::of(*stream, &[], 1).archive;
        let [direct, stored] = [direct, stored].map(|file| {
            let new = block_on(file.store(&archive)).unwrap();
            let index = new.segment.map(|it| it.parts[0].sha256.clone());
            (new.file.sha256, new.file.rows, new.file.schema_revisions, index)
        });
        assert_eq!(direct, stored, "{}", stream.name);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..crate::util::property_config() })]

    #[test]
    fn so_does_whatever_a_stranger_has_written(key in "0(\\.[a-z0-9_]{1,5}){0,7}", value in prop_oneof![
        any::<Vec<u8>>(),
        r#"\{ ?"schema":-?0?1,"(height|amount|kind|other)":("0?7"|7|1e3|null|"a\\"\\u00e9"|\[\]),?\}"#.prop_map(String::into_bytes),
    ]) {
        let records = vec![(key, Bytes::from(value))];
        prop_assert_eq!(TestArchive::of(outputs(), std::slice::from_ref(&records), 1).read(HeightRange::single(0), "*").unwrap().0, records);
    }
}

#[test]
fn a_filter_finds_what_a_scan_does_however_the_index_is_merged() {
    let blocks = many_outputs(1_500, 4);
    let mut case = TestArchive::of(outputs(), &blocks, 30);
    let check = |case: &TestArchive| {
        for filter in [
            "*.*.*.*.*.owner0.*",
            "*.*.*.*.*.owner0.asset1",
            "*.*.tx4001.*.*.*.*",
            "*.*.*.*.coin.owner7.*",
            "*.*.*.*.*.nobody.*",
            "*.3.*.*.*.*.*",
            "*.*.tx7,tx4001,tx5999.*.*.*.*",
            "*.*.*.*.*.owner0,owner7,nobody.asset1,asset2",
            "*.*.*.*.*..*",
            "7,999,1000,1400,x.*.*.*.*.owner0.*",
        ] {
            for heights in [HeightRange::new(0, 1_499), HeightRange::new(999, 1_001)] {
                let mut expected = blocks[heights.from as usize..=heights.to as usize].concat();
                expected.retain(|(key, _)| Pattern::from(filter).matches(key));
                assert_eq!(
                    case.read(heights, filter).unwrap().0,
                    expected,
                    "{filter} in {heights}"
                );
                let (order, enough) = (Order::NewestFirst, Some(700));
                let down =
                    ArchiveQuery { order, enough, ..ArchiveQuery::new(heights, filter.into()) };
                assert_eq!(case.search(&down).unwrap().0, expected, "{filter} down {heights}");
                expected.iter_mut().for_each(|(_, value)| value.clear());
                let keys = case.search(&ArchiveQuery { only_keys: true, ..down }).unwrap().0;
                assert_eq!(keys, expected, "the keys of {filter} in {heights}");
            }
        }
    };
    check(&case);
    while let Some(segments) = next_merge(&case.catalog.index) {
        case.catalog.index.retain(|segment| !segments.contains(segment));
        case.catalog.index.extend(block_on(case.archive.merge_segments(&segments)).unwrap().0);
    }
    assert!(case.catalog.index.len() < 8, "{}", case.catalog.index.len());
    check(&case);
    let path = case.catalog.index_parts().next().unwrap().path.clone();
    case.change(&path, |bytes| bytes.iter_mut().step_by(1_000).for_each(|byte| *byte ^= 1));
    check(&case);
    assert!(case.archive.suspects().contains(&path));
    case.catalog.drop_segment_of(&path);
    check(&case);
}

#[test]
fn a_large_set_is_found_by_index_or_by_scan_and_a_correction_outdates_what_was_remembered() {
    let mut blocks = many_outputs(2_000, 4);
    let mut case = TestArchive::of(outputs(), &blocks, 10);
    case.archive.caches = crate::archive::cache::Caches::for_process(false)();
    let all = HeightRange::new(0, 1_999);
    let pages_for = |case: &TestArchive, blocks: &[KeyValues], present: &[u32]| {
        let owners = (10_000..10_300).chain(present.iter().copied()).map(|it| format!("owner{it}"));
        let filter = Pattern::from(format!("*.*.*.*.coin.{}.*", Vec::from_iter(owners).join(",")));
        let mut expected = blocks.concat();
        expected.retain(|(key, _)| filter.matches(key));
        [Order::NewestFirst, Order::OldestFirst].map(|order| {
            let query = ArchiveQuery { order, ..ArchiveQuery::new(all, filter.clone()) };
            let (found, pages) = case.search(&query.with_large_sets_hashed()).unwrap();
            assert_eq!(found, expected);
            pages
        })[1]
    };
    while let Some(segments) = next_merge(&case.catalog.index) {
        case.catalog.index.retain(|segment| !segments.contains(segment));
        case.catalog.index.extend(block_on(case.archive.merge_segments(&segments)).unwrap().0);
    }
    assert!(pages_for(&case, &blocks, &[0, 7]) > 6);
    assert!(pages_for(&case, &blocks, &[7, 4_001]) <= 2);

    blocks[500][1].0 = "500.1.tx0.0.coin.owner7.asset0".into();
    let mut file = FileBuilder::new(&outputs(), 500).unwrap();
    blocks[500..510].iter().for_each(|records| file.add_block(None, records, true).unwrap());
    let (new, old) = (block_on(file.store(&case.archive)).unwrap(), case.catalog.files[50].clone());
    case.catalog.index.extend(new.segment);
    assert!(case.catalog.replace(&[old], new.file));
    pages_for(&case, &blocks, &[7, 4_001]);
}

#[test]
fn a_lookup_reads_only_the_file_that_has_it() {
    let case = TestArchive::of(outputs(), &many_outputs(400, 2), 4);
    for file in case.catalog.files.iter().filter(|file| !file.heights().contains(333)) {
        block_on(case.archive.delete(&file.path)).unwrap();
    }
    let (found, pages) = case.read(HeightRange::new(0, 399), "*.*.tx667.*.*.*.*").unwrap();
    assert_eq!((found.len(), pages), (1, 1));
}

#[test]
fn no_changed_byte_and_no_cut_gives_a_wrong_record() {
    let blocks = many_outputs(2, 2);
    let length = TestArchive::of(outputs(), &blocks, 2).catalog.files[0].directory.offset as usize;
    let mut refused = 0;
    for at in (0..length + 40).step_by(7) {
        for cuts in [false, true] {
            let case = TestArchive::of(outputs(), &blocks, 2);
            case.change(&case.catalog.files[0].path, |bytes| {
                if cuts { bytes.truncate(at) } else { bytes[at] ^= 4 }
            });
            match case.read(HeightRange::new(0, 1), "*") {
                Ok((records, _)) => assert_eq!(records, blocks.concat()),
                Err(error) => {
                    refused += usize::from(matches!(
                        error,
                        NoPage::Damaged { .. } | NoPage::Unavailable { .. }
                    ))
                }
            }
        }
    }
    assert!(refused > length / 7);
}

#[test]
fn a_row_group_comes_packed_only_if_all_of_it_is_wanted_in_its_own_revision() {
    let mut chain = SimChain::new(CHAIN_ID, 1);
    chain.grow(8, Traffic::EveryKind);
    let blocks = blocks_of(&outputs(), &chain);
    let (case, revision) = (TestArchive::of(outputs(), &blocks, 3), outputs().revision);
    let search = |filter: &str, revision| {
        let query = ArchiveQuery::new(HeightRange::new(2, 6), filter.into());
        case.search(&ArchiveQuery { packed_revision: Some(revision), ..query }).unwrap().0
    };
    let mut found = search("*", revision);
    let group = PackedGroup::in_value(&found.remove(blocks[2].len()).1).unwrap();
    assert_eq!(found, [&blocks[2][..], &blocks[6]].concat());
    for height in 3..=5 {
        let rows =
            group.records::<records::Output>(height).map(|it| serde_json::to_vec(&it).unwrap());
        assert!(rows.eq(blocks[height as usize].iter().map(|(_, value)| value.to_vec())));
    }
    assert_eq!(search("*", revision + 1), blocks[2..=6].concat());
    assert!(search("*.*.*.*.coin.*.*", revision).iter().all(|(key, _)| key.contains(".coin.")));
}

fn packed(records: &[(String, Bytes)]) -> Bytes {
    let mut file = FileBuilder::new(&outputs(), 1).unwrap();
    file.add_block(None, records, true).unwrap();
    file.into_packed().unwrap()
}

#[test]
fn a_packed_group_that_is_larger_than_it_claims_has_no_records() {
    // One value is stored, and each row names it.
    let records = vec![("1.a".to_owned(), Bytes::from(format!("\"{}\"", "x".repeat(19_995)))); 100];
    let honest = packed(&records);
    let count = |value| PackedGroup::in_value(&value).map(|it| it.records::<String>(1).count());
    let claiming = |bytes: &str| {
        let at = memchr::memmem::find(&honest, b"2000000").unwrap();
        Bytes::from([&honest[..at], bytes.as_bytes(), &honest[at + 7..]].concat())
    };
    assert_eq!(count(honest.clone()), Some(100));
    assert_eq!(["100000", "6399", "9000000"].map(claiming).map(count), [Some(0), None, None]);
}

#[test]
fn no_changed_byte_and_no_cut_of_a_packed_group_panics_or_adds_a_record() {
    let mut chain = SimChain::new(CHAIN_ID, 1);
    chain.grow(1, Traffic::Transfers(2));
    let records = blocks_of(&outputs(), &chain).remove(1);
    let (whole, mut refused) = (packed(&records), 0);
    for at in 0..whole.len() {
        let changed =
            |bits: u8| [&whole[..at], &[whole[at] ^ bits], &whole[at + 1..]].concat().into();
        for value in [changed(1), changed(0xc4), whole.slice(..at)] {
            let group = PackedGroup::in_value(&value);
            let count = group.map_or(0, |it| it.records::<records::Output>(1).count());
            assert!(count <= records.len());
            refused += usize::from(count == 0);
        }
    }
    assert!(refused > whole.len());
}
