use proptest::prelude::*;

use super::*;

/// A stream with one record in each block, a subscription of it, and its table. Each maps a height to a version.
struct Model {
    stream: BTreeMap<Height, u32>,
    cursor: Cursor,
    table: BTreeMap<Height, u32>,
    stored: Cursor,
}

fn start() -> Cursor {
    Cursor { next: 0, ..Cursor::for_test(0, 0) }
}

impl Model {
    fn new() -> Self {
        Self { stream: BTreeMap::new(), cursor: start(), table: BTreeMap::new(), stored: start() }
    }

    fn read(&mut self, backlog: &mut Backlog, blocks: u32) {
        let corrections = self.cursor.owed.drain(..).collect();
        let wanted = self.cursor.wanted();
        let heights = (wanted.from..=wanted.to).take(blocks as usize);
        let blocks = heights.map(|height| {
            self.cursor.reach(height + 1);
            let version = self.stream.entry(height).or_default().to_string();
            (height, vec![RawRecord::new(height.to_string(), version)])
        });
        let blocks = blocks.collect();
        backlog.add(Arrivals { corrections, blocks }, &self.cursor);
    }

    fn correct(&mut self, heights: HeightRange) {
        self.stream.range_mut(heights.from..=heights.to).for_each(|(_, version)| *version += 1);
        self.cursor.correct(heights, "wrong");
    }

    fn write(&mut self, Portion { corrections, records, cursor, .. }: Portion) {
        for Correction { from, to, .. } in corrections {
            self.table.retain(|height, _| !(from..=to).contains(height));
        }
        for (height, record) in records {
            assert_eq!(self.table.insert(height, record.parse().unwrap()), None, "{height} twice");
        }
        let claimed = cursor.delivered().into_iter().flat_map(|range| range.from..=range.to);
        assert!(claimed.eq(self.table.keys().copied()), "{cursor:?} beside {:?}", self.table);
        self.stored = cursor;
    }
}

fn commit(models: &mut [Model], backlogs: &mut [Backlog]) {
    let highest = |models: &[Model]| models.iter().map(|model| model.stored.next).max();
    let (before, level) = (highest(models), Level::of(backlogs));
    for (model, backlog) in models.iter_mut().zip(backlogs) {
        backlog.take(level).into_iter().for_each(|portion| model.write(portion));
    }
    if highest(models) > before {
        assert!(models.iter().all(|model| Some(model.stored.next) == highest(models)));
    }
}

proptest! {
    #![proptest_config(crate::util::property_config())]

    #[test]
    fn new_blocks_are_written_together_and_each_cursor_tells_the_truth(
        steps in prop::collection::vec((0..3usize, 0..6u8, 0..40u32, 0..12u32), 0..80),
    ) {
        let mut models = [(); 3].map(|()| Model::new());
        let mut backlogs = [(); 3].map(|()| Backlog::new(&start()));
        for (place, action, from, count) in steps {
            match action {
                0 => models[place].correct(HeightRange::new(from, from + count)),
                1 | 2 => commit(&mut models, &mut backlogs),
                _ => models[place].read(&mut backlogs[place], count),
            }
        }
        for (model, backlog) in models.iter_mut().zip(&mut backlogs) {
            while model.cursor.wanted().from < 1_000 {
                model.read(backlog, 1_000 - model.cursor.wanted().from);
            }
        }
        commit(&mut models, &mut backlogs);
        for model in models {
            prop_assert!(model.table == model.stream && model.stored.height() == Some(999));
        }
    }
}

/// Blocks `from` to `to`, whose ids are all made of `fork`.
fn arrive(backlog: &mut Backlog, corrected: bool, [from, to]: [Height; 2], fork: u8) {
    let value = format!(r#"{{"block_id":"{}"}}"#, Id([fork; 32]));
    let blocks = (from..=to).map(|height| (height, vec![RawRecord::new("", value.clone())]));
    let corrections = Vec::from_iter(corrected.then(|| Correction::new(from, to, "reorg")));
    backlog.add(Arrivals { corrections, blocks: blocks.collect() }, &Cursor::for_test(0, to));
}

#[test]
fn a_block_waits_while_two_streams_are_on_different_forks() {
    let mut all = [(); 2].map(|()| Backlog::new(&start()));
    let commit = |all: &mut [Backlog; 2]| {
        let level = Level::of(all);
        (level.disputed_by, all.each_mut().map(|it| Some(it.take(level)?.cursor.next)))
    };
    all.iter_mut().for_each(|backlog| arrive(backlog, false, [0, 9], 1));
    assert_eq!(commit(&mut all), (None, [Some(10); 2]));

    arrive(&mut all[0], true, [7, 12], 2);
    arrive(&mut all[1], false, [10, 11], 1);
    assert_eq!(commit(&mut all), (Some(1), [Some(7), None]));
    assert!(all.iter().all(|backlog| backlog.is_held_at(Level::of(&all))));

    arrive(&mut all[1], true, [7, 11], 2);
    assert_eq!(commit(&mut all), (None, [Some(12); 2]));
}

#[test]
fn a_full_backlog_has_room_for_the_refill_of_a_gap_in_it() {
    let (mut backlog, mut cursor) = (Backlog::new(&start()), Cursor::for_test(0, 9));
    let blocks = vec![(9, vec![RawRecord::new("9", vec![0; MAX_BYTES])])];
    backlog.add(Arrivals { blocks, ..Arrivals::default() }, &cursor);
    assert!(!backlog.has_room());

    cursor.correct(HeightRange::new(3, 4), "wrong");
    let corrections = cursor.owed.drain(..).collect();
    backlog.add(Arrivals { corrections, ..Arrivals::default() }, &cursor);
    assert!(backlog.has_room() && backlog.reach() == 3);
}
