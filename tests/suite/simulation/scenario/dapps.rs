//! The DApps that read a seed's streams while it troubles them.

use std::time::Duration;

use fuelcast::internals::{RawSubscription, Window};
use fuelcast::{Event, Order, Query, Start};
use futures::StreamExt;
use futures::future::try_join_all;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::{ArchiveHazard, Hazards, World};
use crate::simulation::asker::Asker;
use crate::simulation::chain::{FIRST, records};
use crate::simulation::consumer::Consumer;
use crate::simulation::list_consumer::{Habits, ListConsumer};
use crate::simulation::question::Question;
use crate::simulation::store::Bucket;

impl World {
    /// Gives the world an asker, and consumers of random kinds in place of its plain one.
    pub(super) fn start_dapps(&mut self, question: Question) {
        self.asker = Some(Asker::start(question.clone(), self.rng.fork()));
        let is_served = self.rng.u32(..3) == 0;
        let question = if is_served { question.served(&mut self.followers) } else { question };
        let mut start = || {
            let (asked, rewinds) =
                (question.with_random_filter(&mut self.rng), self.rng.u32(..3) == 0);
            info!(
                is_served,
                rewinds, asked.with_transactions, "a consumer asks for {}", asked.filter
            );
            Consumer::start(asked, rewinds, self.rng.fork())
        };
        (self.consumer, self.second_consumer) = (start(), is_served.then(start));
        if self.rng.bool() {
            let habits =
                Habits { keeps_list: self.rng.u32(..4) > 0, rewinds: self.rng.u32(..4) == 0 };
            let asked = question.with_random_filter(&mut self.rng);
            info!(?habits, asked.with_transactions, "a consumer's list changes");
            self.list_consumer = Some(ListConsumer::start(asked, habits, self.rng.fork()));
        }
    }

    pub(super) fn consumers(&self) -> impl Iterator<Item = &Consumer> {
        [&self.consumer].into_iter().chain(&self.second_consumer)
    }

    /// The streams must be right by now.
    pub(super) async fn check_dapps(&mut self) -> Result<(), String> {
        try_join_all(self.consumers().map(Consumer::check_has_chain)).await?;
        if let Some(consumer) = self.list_consumer.take() {
            consumer.check_has_chain().await?;
        }
        if let Some(asker) = self.asker.take() {
            asker.finish().await?;
        }
        self.unbroken()
    }
}

/// The backfill's commits add no block to the window, so the service's follower has nothing to send for them.
#[tokio::test(start_paused = true)]
async fn a_subscriber_of_the_service_gets_past_the_backfill_while_the_chain_is_idle() {
    let window = Window { blocks: Some(5), records: None };
    let hazards = Hazards { window, archive: Some(ArchiveHazard::None), ..Hazards::default() };
    let mut world = World::new(fastrand::Rng::with_seed(1), hazards);
    world.server.lock().push_refusal_rate = 0.0;
    world.node.change(|chain| {
        chain.grow(60);
        chain.withholds_below = FIRST + 20;
    });
    let served = world.question.served(&mut world.followers);
    sleep(Duration::from_secs(5)).await;
    let mut events = RawSubscription::open(served.sources(), Start::Height(FIRST)).await.unwrap();
    timeout(Duration::from_secs(5), events.next()).await.unwrap_err();
    assert!(world.checkpoint().archive_gaps().contains(FIRST));

    world.node.change(|chain| chain.withholds_below = 0);
    let tip = world.node.chain.lock().tip();
    let reaches_tip =
        events.any(async |event| matches!(event, Ok(Event::Progress(at)) if at == tip));
    assert_eq!(timeout(Duration::from_secs(60), reaches_tip).await, Ok(true));
}

#[tokio::test(start_paused = true)]
async fn pages_from_the_newest_block_down_name_the_heights_that_a_shorter_chain_makes_them_skip() {
    let mut world = World::settled(None).await;
    world.node.change(|chain| chain.fork_with_other_records(0, 1));
    world.settle().await.unwrap();
    let (sources, tip) = (world.question.sources(), world.node.chain.lock().tip());
    let query = Query::new().order(Order::NewestFirst).limit(1);
    let next = sources.page(&query).await.unwrap().next.unwrap();
    world.node.change(|chain| chain.fork(5, 1));
    world.settle().await.unwrap();

    let page = sources.page(&query.page(&next)).await.unwrap();
    let corrected = Vec::from_iter(page.corrected.iter().map(|it| (it.from, it.to)));
    assert_eq!(corrected, [(tip, tip), (tip - 3, tip - 1)]);
    assert_eq!(page.searched.unwrap().to, tip - 4);
}

impl World {
    /// The newest block has several records, and one of them is oversized.
    async fn with_an_object_at_the_tip() -> Self {
        let mut world = Self::settled(None).await;
        world.node.change(|chain| {
            chain.grow(1);
            while let block = records(chain.tip(), chain.id(chain.tip()))
                && (block.len() < 2 || block.iter().all(|it| it.object.is_none()))
            {
                chain.fork(1, 1);
            }
        });
        world.settle().await.unwrap();
        world
    }

    /// A job that mends a loss takes in a fork as a `put`, which settles the lost heights only after the tip has
    /// fallen. The node holds the job up in between.
    async fn fork_during_a_repair(&mut self) {
        let tip = self.checkpoint().block_number;
        self.node.change(|chain| chain.withholds_below = u32::MAX);
        self.damage(Bucket::Objects, |log| log.purge(|_| true));
        self.wait_until("the repair begins", |world| world.checkpoint().republish.is_some()).await;
        self.node.change(|chain| chain.fork(3, 1));
        self.wait_until("the tip falls", |world| world.checkpoint().block_number < tip).await;
        sleep(Duration::from_secs(2)).await;
        assert!(self.checkpoint().republish.is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_of_the_service_is_corrected_for_heights_that_a_fork_takes_during_a_repair() {
    let mut world = World::with_an_object_at_the_tip().await;
    let (served, tip) =
        (world.question.served(&mut world.followers), world.node.chain.lock().tip());
    let mut events = RawSubscription::open(served.sources(), Start::Height(tip)).await.unwrap();
    let reader = tokio::spawn(async move {
        while !matches!(events.next().await, Some(Ok(Event::Correction(wrong))) if wrong.to == tip)
        {
        }
    });
    sleep(Duration::from_secs(2)).await;

    world.fork_during_a_repair().await;
    assert!(!reader.is_finished());
    world.node.change(|chain| chain.withholds_below = 0);
    timeout(Duration::from_secs(30), reader).await.expect("no correction comes").unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_last_page_corrects_a_begun_block_that_a_fork_takes_during_a_repair() {
    let mut world = World::with_an_object_at_the_tip().await;
    let (sources, tip) = (world.question.sources(), world.node.chain.lock().tip());
    let query = Query::new().heights(tip..).limit(1);
    let next = sources.page(&query).await.unwrap().next.unwrap();
    world.fork_during_a_repair().await;

    let page = sources.page(&query.page(&next)).await.unwrap();
    let corrected = Vec::from_iter(page.corrected.iter().map(|it| (it.from, it.to)));
    assert_eq!((corrected, page.next), (vec![(tip, tip)], None));
}

#[tokio::test(start_paused = true)]
async fn pages_keep_their_start_when_a_lost_stream_begins_anew_at_an_older_block() {
    let mut world = World::new(fastrand::Rng::with_seed(1), Hazards::default());
    world.node.change(|chain| {
        chain.grow(30);
        chain.prune_below(FIRST + 6);
    });
    world.settle().await.unwrap();
    let (sources, query) = (world.question.sources(), Query::new().limit(5));
    let first = sources.page(&query).await.unwrap();
    let given = first.searched.unwrap();
    assert_eq!(given.from, FIRST + 6);
    world.instances.clear();
    sleep(Duration::from_secs(1)).await;
    world.lose_nats();
    world.node.change(|chain| chain.first = FIRST);
    world.start_instance(0, 1);
    world.settle().await.unwrap();

    assert_eq!(sources.page(&query).await.unwrap().searched.unwrap().from, FIRST);
    let second = sources.page(&query.page(first.next.unwrap())).await.unwrap();
    let corrected = Vec::from_iter(second.corrected.iter().map(|it| (it.from, it.to)));
    assert_eq!(corrected, [(given.from, given.to)]);
    assert!(second.searched.unwrap().from >= given.to);
}
