//! The pure function that decides what a stream does next.

use fuelcast::internals::config::{RepublishSettings, Scope};
use fuelcast::internals::layout::{
    Cause, Counters, HeightRange, Job, LastPublished, Phase, Strategy as How, Work,
};
use fuelcast::internals::republisher::plan::{Action, Facts, Fork, Notice, Plan, merge, plan};
use fuelcast::internals::store::CancelRequest;
use proptest::prelude::*;
use semver::Version;

use crate::support::property_config;

const KEPT: HeightRange = HeightRange { from: 10, to: 50 };
const EVERYTHING: Option<HeightRange> = Some(HeightRange { from: 0, to: 100 });

#[derive(Clone, Debug)]
struct Case {
    settings: RepublishSettings,
    published: LastPublished,
    release: Version,
    fork: Option<Fork>,
    node: Option<HeightRange>,
    proved: Option<HeightRange>,
    cancel: Option<CancelRequest>,
}

impl Case {
    /// The plan once the raises are accepted.
    fn plan(&self) -> Plan {
        let mut case = self.clone();
        if let Action::Accept { work, .. } = self.first_plan().action {
            case.published.accepted = Some(work);
        }
        case.first_plan()
    }

    fn first_plan(&self) -> Plan {
        let Self { settings, published, release, fork, node, proved, .. } = self;
        let (fork, node, proved) = (*fork, *node, *proved);
        plan(Facts {
            stream: "logs",
            release,
            max_reorg_depth: 5,
            settings,
            obeys_counters: true,
            published,
            node,
            proved,
            fork,
            repair: None,
            cancel: self.cancel.as_ref(),
        })
    }

    fn started(&self) -> Option<Work> {
        match self.plan().action {
            Action::Start { work, .. } => Some(work),
            _ => None,
        }
    }

    /// Carries out whatever is decided, until nothing is. Returns the number of jobs.
    fn settle(&mut self) -> usize {
        for jobs in 0..10 {
            while let Action::Adopt(counters) = self.plan().action {
                self.published.counters = counters;
            }
            let work = self.started().or(self.published.republish.clone().map(|job| job.work));
            let Some(work) = work else { return jobs };
            self.published.republish = Some(job(work, &self.release));
            // A job in hand asks for nothing that it holds already.
            self.fork = None;
            if self.started().is_none() {
                let finished = self.published.republish.take().unwrap();
                self.published.counters = self.published.counters.highest(finished.work.counters);
            }
        }
        panic!("it never settles");
    }
}

fn job(work: Work, release: &Version) -> Job {
    let (id, release, changed) = (String::new(), release.to_string(), Default::default());
    Job {
        work,
        phase: Phase::Publishing,
        pass: 1,
        id,
        release,
        started_at: 0,
        finished_at: None,
        first_sequence: 1,
        written: 0,
        removed: 0,
        changed,
        withdrawn_to: None,
    }
}

fn how() -> impl Strategy<Value = How> {
    prop_oneof![Just(How::Put), Just(How::Delete)]
}

fn counters() -> impl Strategy<Value = Counters> {
    (0..3u64, 0..3u64).prop_map(|(all, stream)| Counters { all, stream })
}

fn work() -> impl Strategy<Value = Work> {
    (10..30u32, 0..10u32, 0..10u32, how(), any::<bool>(), counters()).prop_map(
        |(from, done, left, strategy, open_ended, counters)| Work {
            cause: Cause::Republish,
            strategy,
            from,
            to: from + done + left,
            next_block: from + done,
            open_ended,
            reason: None,
            counters,
            min_release: None,
            repair: None,
            is_required: false,
            is_cancelled: false,
        },
    )
}

fn scope() -> impl Strategy<Value = Scope> {
    let (start, end) = (prop::option::of(0..30u32), prop::option::of(30..70u32));
    (0..4u64, start, end, prop::option::of(how())).prop_map(
        |(count, start_block, end_block, strategy)| Scope {
            count,
            start_block,
            end_block,
            strategy,
            ..Scope::default()
        },
    )
}

/// Raises are allowed, and the node serves everything.
fn case() -> impl Strategy<Value = Case> {
    (scope(), scope(), counters(), prop::option::of(work())).prop_map(
        |(all, own, counters, work)| {
            let release = Version::new(0, 2, 0);
            let republish = work.map(|work| job(work, &release));
            Case {
                settings: RepublishSettings {
                    allow: true,
                    scopes: [("ALL".into(), all), ("LOGS".into(), own)].into(),
                },
                published: LastPublished {
                    first_block: KEPT.from,
                    block_number: Some(KEPT.to),
                    counters,
                    republish,
                    ..Default::default()
                },
                release,
                fork: None,
                node: EVERYTHING,
                proved: EVERYTHING,
                cancel: None,
            }
        },
    )
}

fn fork(depth: u32) -> Option<Fork> {
    Some(Fork { height: KEPT.to + 1 - depth, depth, node_tip: 60 })
}

proptest! {
    #![proptest_config(property_config())]

    #[test]
    fn a_cancel_ends_only_the_work_that_it_saw(mut case in case(), work in work(), is_required in any::<bool>(), is_raised_since in any::<bool>()) {
        let mut in_hand = job(Work { is_required, ..work }, &case.release);
        in_hand.changed.add(HeightRange { from: in_hand.work.next_block, to: in_hand.work.next_block });
        case.published.republish = Some(in_hand.clone());
        case.cancel = Some(CancelRequest::of(&case.published));
        if is_raised_since {
            case.published.republish.as_mut().unwrap().work.counters.stream = 9;
        }
        match case.first_plan().action {
            Action::CutShort(left) => {
                prop_assert!(!is_required && !is_raised_since && left.is_cancelled && !left.open_ended);
                // A block that was begun is finished, and `delete` has withdrawn them all.
                let to = if left.strategy == How::Put { in_hand.work.next_block } else { in_hand.work.to };
                prop_assert_eq!((left.next_block, left.to, left.counters), (in_hand.work.next_block, to, in_hand.work.counters));
            }
            _ => prop_assert!(is_required || is_raised_since),
        }
    }

    #[test]
    fn a_raise_waits_for_a_cancelled_job(mut case in case(), work in work()) {
        case.published.republish = Some(job(Work { is_cancelled: true, ..work }, &case.release));
        prop_assert_eq!(case.started(), None);
    }

    #[test]
    fn a_job_starts_exactly_when_a_counter_is_above_what_was_reached(case in case()) {
        let (reached, set) = (case.published.counters_reached(), case.settings.counters("logs"));
        prop_assert_eq!(case.started().is_some(), set.all > reached.all || set.stream > reached.stream);
        let lowered = case.plan().notices.iter().filter(|notice| matches!(notice, Notice::Lowered { .. })).count();
        prop_assert_eq!(lowered, usize::from(set.all < reached.all) + usize::from(set.stream < reached.stream));
    }

    #[test]
    fn all_raises_are_carried_out_by_one_job_and_never_again(mut case in case()) {
        let expected = case.published.counters_reached().highest(case.settings.counters("logs"));
        prop_assert!(case.settle() <= 1);
        prop_assert_eq!(case.published.counters, expected);
        prop_assert_eq!(case.plan().action, Action::CarryOn);
    }

    #[test]
    fn a_job_stays_within_what_is_kept_and_keeps_what_the_last_had_left(case in case()) {
        if let Some(work) = case.started() {
            prop_assert!(KEPT.from <= work.from && work.from <= work.next_block && work.to <= KEPT.to);
            if let Some(Job { work: before, .. }) = &case.published.republish {
                prop_assert!(work.next_block <= before.next_block && work.to >= before.to && work.strategy >= before.strategy);
            }
        }
    }

    #[test]
    fn an_accepted_raise_outlasts_any_later_settings(mut case in case(), all in scope(), own in scope()) {
        if let Action::Accept { work: accepted, .. } = case.first_plan().action {
            case.published.accepted = Some(accepted.clone());
            case.settings.scopes = [("ALL".into(), all), ("LOGS".into(), own)].into();
            let work = case.started().unwrap();
            prop_assert!(work.next_block <= accepted.from && work.to >= accepted.to && work.strategy >= accepted.strategy);
        }
    }

    #[test]
    fn a_raise_of_all_ignores_the_streams_own_settings(mut case in case(), other in scope()) {
        case.settings.scopes.get_mut("LOGS").unwrap().count = 0;
        let before = case.started();
        case.settings.scopes.insert("LOGS".into(), Scope { count: 0, ..other });
        prop_assert_eq!(case.started(), before);
    }

    #[test]
    fn a_streams_raise_takes_from_all_what_it_leaves_unset(mut case in case()) {
        case.published.republish = None;
        case.published.counters = Counters { all: 9, stream: 0 };
        case.settings.scopes.get_mut("LOGS").unwrap().count = 1;
        let (all, own, work) = (case.settings.scope("ALL"), case.settings.scope("LOGS"), case.started().unwrap());
        prop_assert_eq!(work.from, own.start_block.or(all.start_block).unwrap_or(0).max(KEPT.from));
        prop_assert_eq!(work.to, own.end_block.or(all.end_block).unwrap_or(99).min(KEPT.to));
        prop_assert_eq!(work.strategy, own.strategy.or(all.strategy).unwrap_or(How::Delete));
    }

    #[test]
    fn a_hindered_raise_stays_pending_and_says_so(mut case in case(), hindrance in 0..4) {
        let is_raised = case.started().is_some();
        match hindrance {
            0 => case.settings.allow = false,
            1 => case.settings.scopes.get_mut("ALL").unwrap().min_release = Some(Version::new(0, 2, 1)),
            2 => case.node = None,
            _ => case.node = Some(HeightRange { from: 40, to: 100 }),
        }
        let Plan { action, notices } = case.plan();
        prop_assert_eq!(action, Action::CarryOn);
        prop_assert_eq!(notices.iter().any(|notice| !matches!(notice, Notice::Lowered { .. })), is_raised);
    }

    #[test]
    fn delete_never_starts_on_heights_that_the_node_has_not_served(mut case in case(), from in 0..40u32, to in 30..60u32) {
        let wanted = case.started();
        case.proved = Some(HeightRange { from, to });
        if let Some(wanted) = wanted {
            let is_safe = wanted.strategy == How::Put || (from <= wanted.next_block && wanted.to <= to);
            let to_prove = Action::Prove(HeightRange { from: wanted.next_block, to: wanted.to });
            prop_assert_eq!(case.plan().action == to_prove, !is_safe);
        }
    }

    #[test]
    fn a_shallow_fork_is_followed_whatever_the_settings(mut case in case(), depth in 1..=5u32, allow in any::<bool>()) {
        (case.fork, case.settings.allow) = (fork(depth), allow);
        let work = case.started().unwrap();
        prop_assert_eq!((work.cause, work.strategy, work.to), (Cause::Reorg, How::Delete, KEPT.to));
        prop_assert!(work.next_block <= KEPT.to + 1 - depth);
    }

    #[test]
    fn a_deep_fork_is_followed_only_for_a_raise_that_starts_at_or_below_it(mut case in case(), depth in 6..40u32) {
        case.published.republish = None;
        let covers = case.started().is_some_and(|raise| raise.from <= KEPT.to + 1 - depth);
        case.fork = fork(depth);
        prop_assert_eq!(case.plan().action == Action::Halt, !covers);
    }

    #[test]
    fn another_release_starts_over_and_one_too_old_does_not_use_up_the_raise(mut case in case(), work in work(), minor in 0..4u64) {
        let work = Work { min_release: Some("0.2.0".into()), ..work };
        case.published.republish = Some(job(work.clone(), &Version::new(0, 9, 0)));
        case.release = Version::new(0, minor, 0);
        let again = case.started().unwrap();
        prop_assert_eq!((again.next_block, again.to), (work.from, work.to));
        prop_assert_eq!(again.counters, if minor < 2 { Counters::default() } else { work.counters });
    }

    #[test]
    fn jobs_that_meet_cover_both_and_no_more(older in work(), newer in work()) {
        let merged = merge(older.clone(), newer.clone());
        prop_assert_eq!((merged.from, merged.to), (older.from.min(newer.from), older.to.max(newer.to)));
        prop_assert_eq!(merged.strategy == How::Delete, older.strategy == How::Delete || newer.strategy == How::Delete);
        prop_assert!(merged.next_block <= older.next_block.min(newer.next_block));
    }

    #[test]
    fn a_range_with_no_block_is_used_up_with_a_notice(mut case in case()) {
        case.settings.scopes = [("ALL".into(), Scope { count: 7, start_block: Some(51), ..Scope::default() })].into();
        let Plan { action, notices } = case.plan();
        prop_assert_eq!(action, Action::Adopt(Counters { all: 7, ..case.published.counters }));
        prop_assert!(notices[0].to_string().contains("asks for no block that the stream has (10 to 50)"));
    }
}
