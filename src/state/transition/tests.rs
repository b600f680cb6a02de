//! Each transition on a stream that holds blocks 0 to 99.

use super::Transition::*;
use super::{NewEntry, Rewind, Transition};
use crate::layout::Strategy::{Delete, Put};
use crate::layout::{ChangelogEntry, Counters, IdPage, Job, ShortId, Work};
use crate::state::StreamState;
use crate::values::{Height, HeightRange};

impl StreamState {
    /// A stream that holds these blocks.
    pub fn example(blocks: HeightRange) -> Self {
        let (mut state, counters, generation) =
            (Self::default(), Counters::default(), String::new());
        state
            .apply(Start {
                first_block: blocks.from,
                chain_id: 0,
                counters,
                generation,
                copied_from: None,
            })
            .unwrap();
        (blocks.from..=blocks.to).for_each(|height| state.add_example_block(height));
        state
    }

    pub fn add_example_block(&mut self, height: Height) {
        self.note_id(height, ShortId([0; 8]));
        self.apply(AddBlock { height, time: None }).unwrap();
    }

    pub fn example_entry(&self) -> NewEntry {
        let number = self.published.changelog + 1;
        NewEntry {
            number,
            id: format!("job {number}"),
            release: "0.2.0".into(),
            now: 0,
            first_sequence: 1,
        }
    }

    fn after(mut self, transitions: impl IntoIterator<Item = Transition>) -> Self {
        transitions.into_iter().for_each(|transition| self.apply(transition).unwrap());
        self
    }

    fn job(&self) -> &Job {
        self.published.republish.as_ref().unwrap()
    }

    fn refusal(&self, transition: Transition) -> &'static str {
        self.clone().apply(transition).unwrap_err().0
    }
}

const RAISED: Counters = Counters { all: 0, stream: 1 };

fn running(work: Work) -> StreamState {
    let state = StreamState::example(HeightRange::new(0, 99));
    let (work, entry) = (Work { counters: RAISED, ..work }, state.example_entry());
    state.after([BeginJob { work, takes_waiting: false, rewind: None, entry }])
}

fn pass(heights: std::ops::Range<Height>) -> impl Iterator<Item = Transition> {
    heights.map(|height| PassJobBlock { height, time: 0 })
}

#[test]
fn a_raise_counts_as_carried_out_only_when_its_last_part_is_closed() {
    let paused = running(Work::example(Put, 10, 19))
        .after([Announce(vec![10])])
        .after(pass(10..15))
        .after([PauseJob { now: 1 }]);
    let first = ChangelogEntry::of("logs", &paused.published).unwrap();
    assert_eq!((first.paused, &first.changed[..]), (true, &[HeightRange::single(10)][..]));

    let closed = paused.after([CloseJob]);
    assert_eq!(
        (closed.published.counters, closed.published.counters_reached()),
        (Counters::default(), RAISED)
    );
    let entry = closed.example_entry();
    let resumed = closed.after([ResumeJob(entry)]);
    let second = ChangelogEntry::of("logs", &resumed.published).unwrap();
    assert_eq!(
        (second.number, second.id, second.changed, resumed.job().work.next_block),
        (2, first.id, vec![], 15)
    );
    assert_eq!(
        resumed.after(pass(15..20)).after([FinishJob { now: 2 }, CloseJob]).published.counters,
        RAISED
    );
}

#[test]
fn a_transition_that_would_make_the_state_false_is_refused() {
    let put = running(Work::example(Put, 10, 19));
    let begin = BeginJob {
        work: Work::example(Put, 1, 2),
        takes_waiting: false,
        rewind: None,
        entry: put.example_entry(),
    };
    let widen = |work, rewind| WidenJob { work: Work { is_required: true, ..work }, rewind };
    let fork = Some(Rewind { ids: IdPage::empty_at(90), node_tip: 99 });
    let raised = Work { counters: RAISED, ..Work::example(Put, 10, 19) };
    for (transition, rule) in [
        (AddBlock { height: 101, time: None }, "blocks are added in order"),
        (AddBlock { height: 100, time: None }, "a block's id is noted before it"),
        (begin, "one job runs at a time"),
        (widen(Work::example(Delete, 10, 99), None), "a `put` never becomes a `delete`"),
        (widen(Work::example(Put, 11, 99), None), "a job keeps all that it had left to do"),
        (widen(Work::example(Put, 10, 99), None), "no accepted raise is forgotten"),
        (widen(raised, fork), "a job covers all that a fork takes back"),
        (PassJobBlock { height: 11, time: 0 }, "a job passes its blocks in order"),
        (FinishJob { now: 1 }, "a job finishes only when its range is right"),
        (CloseJob, "only a finished job is closed"),
        (ClearBeyondChain(HeightRange::new(99, 200)), "no published height is cleared"),
    ] {
        assert_eq!(put.refusal(transition), rule);
    }
    let half_written = put.after([Announce(vec![12])]);
    assert_eq!(
        half_written.refusal(PauseJob { now: 1 }),
        "only a job whose blocks are all whole is paused"
    );
    assert_eq!(
        running(Work::mend(HeightRange::new(1, 2), "")).refusal(CutJobShort),
        "a job that has to finish is not cancelled"
    );
}

#[test]
fn a_cancelled_delete_reports_and_refills_only_what_it_withdrew() {
    let mut state = running(Work::example(Delete, 10, 90));
    state.note_write(17, 1_000, true);
    let state = state.after([CutJobShort]);
    assert_eq!(state.job().changed.as_slice(), [HeightRange::new(10, 17)]);
    assert_eq!(state.absent(), Some(HeightRange::new(10, 17)));

    let untouched = running(Work::example(Delete, 10, 90)).after([CutJobShort]);
    assert!(untouched.job().changed.as_slice().is_empty() && untouched.published.is_job_done());
}

#[test]
fn a_cancelled_put_ends_where_it_stands_whatever_was_announced_above_its_range() {
    let state = running(Work::example(Put, 10, 90))
        .after(pass(10..15))
        .after([Announce(vec![100]), CutJobShort]);
    assert_eq!(
        (state.job().work.to, state.job().changed.as_slice()),
        (14, &[HeightRange::single(100)][..])
    );
}

#[test]
fn a_release_that_is_too_old_finishes_a_job_and_hands_its_raise_back() {
    let gated = running(Work { min_release: Some("0.2.0".into()), ..Work::example(Put, 10, 19) })
        .after(pass(10..15));
    let start_over =
        |is_too_old| gated.clone().after([StartJobOver { release: "0.1.9".into(), is_too_old }]);
    assert_eq!(start_over(false).job().work, Work { next_block: 10, ..gated.job().work.clone() });
    assert_eq!(start_over(true).published.counters_reached(), Counters::default());
}

/// No fork can be looked for below `first_block`, so a block that had to link to such an id would wait for ever.
#[test]
fn a_restored_state_drops_ids_that_end_just_below_the_checkpoints_first_block() {
    let mut restored = StreamState::example(HeightRange::new(0, 9));
    restored.catch_up_with(&StreamState::example(HeightRange::new(10, 19)).published);
    assert_eq!(restored.ids(), &IdPage::empty_at(10));
}

#[test]
fn a_remembered_checkpoint_drops_the_ids_of_a_stream_that_was_begun_anew_above_it() {
    let remembered = StreamState::example(HeightRange::new(0, 99));
    // It has committed its start, and no block.
    let mut begun_anew = StreamState::example(HeightRange::new(500, 499));
    begun_anew.catch_up_with(remembered.published());
    assert_eq!(begun_anew.ids(), &IdPage::empty_at(0));
}

#[test]
fn heights_that_had_left_the_window_since_a_restored_backup_are_corrected() {
    let mut restored = StreamState::example(HeightRange::new(0, 99));
    restored.published.archive = Some(Default::default());
    let mut checkpoint = restored.published.clone();
    checkpoint.first_block = 40;
    restored.catch_up_with(&checkpoint);
    restored.apply(NoteLoss { generation: "new".into(), from: 90, oldest_sequence: 1 }).unwrap();
    let archive = restored.published.archive.unwrap();
    let changed = archive.changed_since("", 1, "new").unwrap();
    assert_eq!(changed.reduce(HeightRange::hull), Some(HeightRange::new(0, Height::MAX)));
}
