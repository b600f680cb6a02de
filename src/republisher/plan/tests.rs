//! The planner, with its actions carried out on a stream that holds blocks 10 to 50.

use std::time::Duration;

use proptest::prelude::*;
use semver::Version;

use super::{Action, Facts, Notice, Plan, plan};
use crate::chain::Offered;
use crate::layout::Strategy::{Delete, Put};
use crate::layout::{
    CancelRequest, Cause, Counters, IdPage, Phase, Queue, ShortId, Strategy as How, Work,
};
use crate::republisher::fork::Fork;
use crate::republisher::{Policy, RepublishSettings, Scope, StartBlock};
use crate::state::{Rewind, StreamState, Transition};
use crate::util::property_config;
use crate::values::{Height, HeightRange};

const KEPT: HeightRange = HeightRange { from: 10, to: 50 };
const EVERYTHING: Option<HeightRange> = Some(HeightRange { from: 0, to: 100 });

#[derive(Clone, Debug)]
struct Case {
    policy: Policy,
    settings: RepublishSettings,
    state: StreamState,
    fork: Option<Fork>,
    node: Option<HeightRange>,
    elsewhere: Offered,
    proved: Option<HeightRange>,
    cancel: Option<CancelRequest>,
    /// The work of each changelog entry, as it was begun or last widened.
    jobs: Vec<Work>,
}

impl Case {
    /// Raises are allowed, and the node serves everything.
    fn new() -> Self {
        Self {
            policy: Policy {
                owner: String::new(),
                release: Version::new(0, 2, 0),
                start_block: None,
                window: Default::default(),
                max_reorg_depth: 5,
                lease_lifetime: Duration::ZERO,
                is_publisher: true,
            },
            settings: RepublishSettings { allow: true, scopes: Default::default() },
            state: StreamState::example(KEPT),
            fork: None,
            node: EVERYTHING,
            elsewhere: Offered { is_complete: true, ..Offered::default() },
            proved: EVERYTHING,
            cancel: None,
            jobs: Vec::new(),
        }
    }

    fn plan(&self) -> Plan {
        let Self { policy, settings, fork, node, elsewhere, proved, .. } = self;
        let (published, cancel) = (self.state.published(), self.cancel.as_ref());
        let (fork, node, proved) = (*fork, *node, *proved);
        plan(Facts {
            stream: "logs",
            policy,
            settings,
            published,
            node,
            elsewhere,
            next_lack: None,
            proved,
            fork,
            archive: Default::default(),
            repair: None,
            cancel,
        })
    }

    fn rewind(&mut self, fork: Option<Fork>) -> Option<Rewind> {
        self.fork.take_if(|_| fork.is_some());
        fork.map(|fork| Rewind { ids: IdPage::empty_at(fork.height), node_tip: fork.node_tip })
    }

    /// Carries out actions until one needs blocks, and returns that plan.
    fn follow(&mut self) -> Plan {
        loop {
            let (plan, entry) = (self.plan(), self.state.example_entry());
            let transition = match plan.action.clone() {
                Action::CarryOn | Action::Prove(_) | Action::Halt => return plan,
                Action::Apply { transition, .. } => transition,
                Action::BeginJob { work, takes_waiting, fork, .. } => {
                    self.jobs.push(work.clone());
                    Transition::BeginJob { work, takes_waiting, rewind: self.rewind(fork), entry }
                }
                Action::WidenJob { work, fork } => {
                    *self.jobs.last_mut().unwrap() = work.clone();
                    Transition::WidenJob { work, rewind: self.rewind(Some(fork)) }
                }
                Action::ResumeJob => {
                    self.jobs.push(self.state.published().queue.paused.clone().unwrap().work);
                    Transition::ResumeJob(entry)
                }
                Action::PauseJob => Transition::PauseJob { now: 0 },
                Action::FinishJob => Transition::FinishJob { now: 0 },
                Action::CloseJob => Transition::CloseJob,
                Action::ChangeArchive(change) => Transition::Archive { change, entry },
            };
            self.state.apply(transition).unwrap();
        }
    }

    /// Lets the jobs pass up to this many blocks.
    fn work(&mut self, blocks: u32) -> &mut Self {
        for _ in 0..blocks {
            let action = self.follow().action;
            let Some(job) =
                self.state.published().republish.clone().filter(|_| action == Action::CarryOn)
            else {
                break;
            };
            if job.phase == Phase::Withdrawing {
                self.state.apply(Transition::EndWithdrawal).unwrap();
            }
            let height = job.work.next_block;
            assert!(
                self.fork.is_none_or(|fork| height < fork.height),
                "the job is stuck at the fork"
            );
            self.state.note_id(height, ShortId([0; 8]));
            self.state.apply(Transition::PassJobBlock { height, time: 0 }).unwrap();
        }
        self.follow();
        self
    }

    /// The strategy, and the first and last height to pass, of every job so far and to come.
    fn finish(&mut self) -> Vec<(How, Height, Height)> {
        self.work(10_000)
            .jobs
            .iter()
            .map(|work| (work.strategy, work.next_block, work.to))
            .collect()
    }

    fn set(&mut self, name: &str, scope: Scope) -> &mut Self {
        self.settings.scopes.insert(name.into(), scope);
        self
    }

    fn raise(&mut self, strategy: How, from: Height, to: Height) -> &mut Self {
        let (count, strategy) = (self.settings.scope("LOGS").count + 1, Some(strategy));
        self.set(
            "LOGS",
            Scope {
                count,
                strategy,
                start_block: Some(from),
                end_block: Some(to),
                ..Scope::default()
            },
        )
        .work(0)
    }

    fn forks_at(&mut self, height: Height) -> &mut Self {
        self.fork =
            Some(Fork { height, lowest: height, depth: KEPT.to + 1 - height, node_tip: 60 });
        self
    }

    fn cancel(&mut self) -> &mut Self {
        self.cancel = Some(CancelRequest::of(self.state.published()));
        self
    }
}

#[test]
fn a_reorg_goes_before_the_rest_of_a_put_which_stays_a_put() {
    let mut case = Case::new();
    case.raise(Put, 10, 30).work(5).forks_at(50).work(0);
    assert_eq!(case.clone().finish(), [(Put, 10, 30), (Delete, 50, 50), (Put, 15, 30)]);
    assert_eq!(case.cancel().work(1).state.published().republish, None);
    assert_eq!(case.state.published().counters.stream, 1);
}

#[test]
fn a_put_that_a_crash_caught_makes_its_batch_whole_and_then_makes_way() {
    let mut case = Case::new();
    case.raise(Put, 10, 30).state.apply(Transition::Announce(vec![12])).unwrap();
    assert_eq!(case.forks_at(50).finish(), [(Put, 10, 30), (Delete, 50, 50), (Put, 13, 30)]);

    let mut at_the_fork = Case::new();
    at_the_fork.raise(Put, 10, 50).work(37).state.apply(Transition::Announce(vec![50])).unwrap();
    assert_eq!(at_the_fork.forks_at(49).finish(), [(Put, 49, 50)]);
}

#[test]
fn a_put_that_another_release_starts_over_does_not_hold_up_a_reorg() {
    let mut case = Case::new();
    case.raise(Put, 10, 45).work(30).state.apply(Transition::Announce(vec![41])).unwrap();
    case.policy.release = Version::new(0, 3, 0);
    assert_eq!(case.forks_at(50).work(2).jobs.last().unwrap().cause, Cause::Reorg);
    assert_eq!(case.finish()[2], (Put, 10, 45));
}

#[test]
fn a_raise_that_was_accepted_before_a_deep_fork_does_not_let_it_through() {
    let mut case = Case::new();
    case.raise(Put, 10, 45).raise(Put, 12, 13).forks_at(20);
    assert_eq!(case.follow().action, Action::Halt);
    assert_eq!(case.raise(Delete, 20, 20).jobs.last().unwrap().cause, Cause::Reorg);
}

#[test]
fn a_cancel_stays_open_while_a_fork_has_widened_its_refill() {
    let mut case = Case::new();
    case.raise(Delete, 10, 50).work(1).cancel().work(0).forks_at(49).work(0);
    let request = case.cancel.clone().unwrap();
    assert!(request.is_open(case.state.published()));
    assert!(!request.is_open(case.work(100).state.published()));
}

#[test]
fn a_delete_takes_in_a_fork_only_if_it_reaches_it() {
    assert_eq!(
        Case::new().raise(Delete, 10, 30).work(5).forks_at(48).finish(),
        [(Delete, 10, 30), (Delete, 48, 50)]
    );
    assert_eq!(Case::new().raise(Delete, 10, 48).work(5).forks_at(48).finish(), [(Delete, 15, 50)]);
}

#[test]
fn raises_over_separate_ranges_are_separate_jobs_in_their_order() {
    let mut case = Case::new();
    case.raise(Put, 40, 45).work(1).raise(Delete, 12, 13).raise(Put, 20, 21);
    assert_eq!(case.clone().finish(), [(Put, 40, 45), (Delete, 12, 13), (Put, 20, 21)]);
    // A cancel ends all that it saw, and nothing that is raised later.
    assert_eq!(case.cancel().work(0).raise(Put, 30, 31).finish(), [(Put, 40, 45), (Put, 30, 31)]);
}

#[test]
fn a_raise_beyond_a_full_queue_stays_pending_and_is_not_forgotten() {
    let mut case = Case::new();
    let raises = Queue::MAX_WAITING as u32 + 2;
    (0..raises).for_each(|at| _ = case.raise(Put, 10 + 2 * at, 10 + 2 * at));
    assert!(case.plan().notices[0].to_string().contains("fewer than 16 jobs"));
    assert_eq!(case.finish().len(), raises as usize);
}

#[test]
fn blocks_are_given_up_only_for_a_start_block_that_is_set_during_the_wait() {
    let mut case = Case::new();
    case.policy.start_block = Some(StartBlock::At(40));
    case.raise(Put, 10, 45).work(2).node = Some(HeightRange::new(40, 100));
    assert_eq!(case.work(0).state.published().first_block, 10);

    let mut served_again = Case { node: EVERYTHING, ..case.clone() };
    assert_eq!(served_again.work(0).state.published().unserved, None);
    case.policy.start_block = Some(StartBlock::At(41));
    let published = case.work(0).state.published();
    assert_eq!((published.first_block, published.lowest_needed()), (41, Some(41)));
}

#[test]
fn a_lowered_start_block_is_told_of_and_a_reason_keeps_its_accents() {
    let mut case = Case::new();
    case.policy.start_block = Some(StartBlock::At(3));
    let plan = case
        .set("ALL", Scope { count: 1, reason: Some("cafe\u{301}".into()), ..Scope::default() })
        .plan();
    assert!(
        plan.notices[0]
            .to_string()
            .starts_with("START_BLOCK=3 changes nothing: the stream starts at block 10")
    );
    assert!(
        matches!(plan.action, Action::Apply { why: Some(why), .. } if why.contains("\"cafe\u{301}\""))
    );
}

#[test]
fn a_range_with_no_block_is_used_up_with_a_notice() {
    let mut case = Case::new();
    case.set("ALL", Scope { count: 7, start_block: Some(51), ..Scope::default() });
    assert!(
        case.plan().notices[0]
            .to_string()
            .contains("asks for no block that the stream has (10 to 50)")
    );
    assert_eq!((case.finish(), case.state.published().counters.all), (vec![], 7));
}

#[test]
fn a_rollback_forgets_neither_of_two_raises_for_a_fixed_release() {
    let mut case = Case::new();
    case.raise(Put, 40, 40);
    for (count, from, to) in [(1, 10, 20), (2, 15, 30)] {
        let (start_block, end_block, min_release) =
            (Some(from), Some(to), Some(Version::new(0, 2, 0)));
        case.set("ALL", Scope { count, start_block, end_block, min_release, ..Scope::default() })
            .work(0);
    }
    case.work(2).policy.release = Version::new(0, 1, 5);
    case.work(100).policy.release = Version::new(0, 2, 0);
    assert_eq!(case.finish()[2..], [(Delete, 10, 20), (Delete, 15, 30)]);
}

#[test]
fn another_release_starts_over_and_one_too_old_does_not_use_up_the_raise() {
    for (minor, carried_out) in [(3, 1), (1, 0)] {
        let mut case = Case::new();
        case.set(
            "ALL",
            Scope { count: 1, min_release: Some(Version::new(0, 2, 0)), ..Scope::default() },
        )
        .work(5);
        case.policy.release = Version::new(0, minor, 0);
        assert_eq!(case.work(0).state.published().lowest_needed(), Some(10));
        assert_eq!(case.work(100).state.published().counters.all, carried_out);
    }
}

fn scope() -> impl Strategy<Value = Scope> {
    let (start, end) = (prop::option::of(0..30u32), prop::option::of(30..70u32));
    (0..4u64, start, end, prop::option::of(prop_oneof![Just(Put), Just(Delete)])).prop_map(
        |(count, start_block, end_block, strategy)| Scope {
            count,
            start_block,
            end_block,
            strategy,
            ..Scope::default()
        },
    )
}

/// No job has begun yet.
fn case() -> impl Strategy<Value = Case> {
    (scope(), scope(), 0..3u64, 0..3u64).prop_map(|(all, own, all_done, own_done)| {
        let mut case = Case::new();
        case.state
            .apply(Transition::AdoptCounters(Counters { all: all_done, stream: own_done }))
            .unwrap();
        case.set("ALL", all).set("LOGS", own).clone()
    })
}

proptest! {
    #![proptest_config(property_config())]

    #[test]
    fn jobs_run_exactly_for_counters_above_what_was_reached_and_never_again(mut case in case()) {
        let (reached, set) = (case.state.published().counters, case.settings.counters("logs"));
        let raises = usize::from(set.all > reached.all) + usize::from(set.stream > reached.stream);
        prop_assert!((raises.min(1)..=raises).contains(&case.finish().len()));
        prop_assert_eq!(case.state.published().counters, reached.highest(set));
        let Plan { action, notices } = case.plan();
        let lowered = usize::from(set.all < reached.all) + usize::from(set.stream < reached.stream);
        prop_assert_eq!((action, notices.len()), (Action::CarryOn, lowered));
        prop_assert!(case.jobs.iter().all(|work| KEPT.covers(work.range())), "a job leaves what is kept");
    }

    #[test]
    fn a_height_is_withdrawn_or_compared_exactly_if_that_was_asked(
        raises in prop::collection::vec((any::<bool>(), 10..=50u32, 0..8u32, 0..6u32), 1..6),
        fork in prop::option::of(46..=50u32),
    ) {
        let (mut case, mut asked) = (Case::new(), Vec::new());
        for (deletes, from, more, blocks) in raises {
            let (strategy, to) = (if deletes { Delete } else { Put }, (from + more).min(KEPT.to));
            case.raise(strategy, from, to).work(blocks);
            asked.push((strategy, HeightRange::new(from, to)));
        }
        fork.inspect(|fork| _ = case.forks_at(*fork));
        asked.extend(fork.map(|fork| (Delete, HeightRange::new(fork, KEPT.to))));
        case.finish();
        let ran: Vec<_> = case.jobs.iter().map(|work| (work.strategy, work.range())).collect();
        for height in KEPT.from..=KEPT.to {
            let most = |jobs: &[(How, HeightRange)]| jobs.iter().filter(|job| job.1.contains(height)).map(|job| job.0).max();
            prop_assert_eq!(most(&ran), most(&asked), "at {}", height);
        }
    }

    #[test]
    fn an_accepted_raise_outlasts_any_later_settings(mut case in case(), all in scope(), own in scope()) {
        let expected = case.work(0).clone().finish();
        case.set("ALL", Scope { count: 0, ..all }).set("LOGS", Scope { count: 0, ..own });
        prop_assert_eq!(case.finish(), expected);
    }

    #[test]
    fn a_raise_of_all_ignores_the_streams_own_settings(mut case in case(), other in scope()) {
        let expected = case.clone().set("LOGS", Scope::default()).finish();
        prop_assert_eq!(case.set("LOGS", Scope { count: 0, ..other }).finish(), expected);
    }

    #[test]
    fn a_streams_raise_takes_from_all_what_it_leaves_unset(all in scope(), own in scope()) {
        let from = own.start_block.or(all.start_block).unwrap_or(0).max(KEPT.from);
        let to = own.end_block.or(all.end_block).unwrap_or(99).min(KEPT.to);
        let strategy = own.strategy.or(all.strategy).unwrap_or(Delete);
        let jobs = Case::new().set("ALL", Scope { count: 0, ..all }).set("LOGS", Scope { count: 1, ..own }).finish();
        prop_assert_eq!(jobs, [(strategy, from, to)]);
    }

    #[test]
    fn a_hindered_raise_stays_pending_and_says_so(mut case in case(), hindrance in 0..4) {
        let is_raised = !case.clone().finish().is_empty();
        match hindrance {
            0 => case.settings.allow = false,
            1 => case.settings.scopes.get_mut("ALL").unwrap().min_release = Some(Version::new(0, 2, 1)),
            2 => case.node = None,
            _ => case.node = Some(HeightRange::new(40, 100)),
        }
        let Plan { action, notices } = case.plan();
        prop_assert_eq!(action, Action::CarryOn);
        prop_assert_eq!(notices.iter().any(|notice| !matches!(notice, Notice::Lowered { .. })), is_raised);
    }

    #[test]
    fn delete_never_starts_on_heights_that_the_node_has_not_served(mut case in case(), from in 0..40u32, to in 30..60u32) {
        if let Some(wanted) = case.clone().work(0).jobs.first().cloned() {
            case.proved = Some(HeightRange::new(from, to));
            let is_safe = wanted.strategy == Put || (from <= wanted.from && wanted.to <= to);
            let expected = if is_safe { Action::CarryOn } else { Action::Prove(wanted.range()) };
            prop_assert_eq!((case.follow().action, case.jobs.len()), (expected, is_safe.into()));
        }
    }

    #[test]
    fn a_shallow_fork_is_followed_first_whatever_the_settings(mut case in case(), height in 46..=50u32, allow in any::<bool>()) {
        case.settings.allow = allow;
        let first = &case.forks_at(height).work(0).jobs[0];
        prop_assert_eq!((first.cause, first.strategy, first.from, first.to), (Cause::Reorg, Delete, height, KEPT.to));
    }

    #[test]
    fn a_deep_fork_is_followed_only_for_a_raise_that_starts_at_or_below_it(mut case in case(), height in 11..46u32) {
        let is_allowed = case.clone().finish().iter().any(|(_, from, _)| *from <= height);
        prop_assert_eq!(case.forks_at(height).follow().action == Action::Halt, !is_allowed);
    }
}
