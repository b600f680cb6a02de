//! One seed: a spell of trouble, then calm, after which the buckets must hold exactly the chain.

mod archive;
mod both_tiers;
mod dapps;
mod directed;
mod keeping;
mod losses;
mod node;
mod other_sources;
mod outcome;
mod planner;
mod two_streams;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fuelcast::internals::{
    Activity, CancelRequest, Kind, Purpose, RepublishSettings, Scope, Window, follow_virtual_time,
    request_cancel, request_repair, stored,
};
use fuelcast::{HeightRange, Strategy};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::info;

use self::archive::ArchiveHazard;
use self::node::NodeHazard;
use super::asker::Asker;
use super::chain::{FIRST, MemoryNode, STREAM, key};
use super::consumer::Consumer;
use super::disk::{Disk, MemoryFiles};
use super::instance::{Instance, Keeping, LEASE};
use super::list_consumer::ListConsumer;
use super::promise::{Promise, STRANGER};
use super::question::{Question, Stream};
use super::store::{Bucket, Log, MemoryStore, Server};
use crate::support::number_in;

const STEPS: u32 = 30;
const MAX_REORG_DEPTH: u32 = 6;

struct World {
    rng: fastrand::Rng,
    server: Arc<Mutex<Server>>,
    node: MemoryNode,
    promise: Arc<Mutex<Promise>>,
    instances: Vec<Instance>,
    started: u32,
    /// Every set of settings so far, since an instance may be started with old ones.
    settings: Vec<RepublishSettings>,
    /// The one bucket that this seed may lose.
    fragile: Option<Bucket>,
    backup: Option<Log>,
    ends_before_losses: Vec<u64>,
    has_stranger: bool,
    keeping: Keeping,
    archive_hazard: Option<ArchiveHazard>,
    node_hazard: Option<NodeHazard>,
    /// A stream that begins on a node without the old blocks may start as high as this.
    highest_node_start: u32,
    /// No request to the store ever fails.
    is_reliable: bool,
    /// Asks for all of the stream.
    question: Question,
    consumer: Consumer,
    /// Shares the service's followers with `consumer`.
    second_consumer: Option<Consumer>,
    list_consumer: Option<ListConsumer>,
    followers: JoinSet<()>,
    asker: Option<Asker>,
}

/// What a seed may do to its stream.
#[derive(Default)]
struct Hazards {
    fault_rate: f32,
    fragile: Option<Bucket>,
    has_stranger: bool,
    window: Window,
    /// With any, the stream has an archive.
    archive: Option<ArchiveHazard>,
    node: Option<NodeHazard>,
}

pub async fn run(seed: u64) -> Result<u64, String> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let buckets =
        [Bucket::Data, Bucket::Data, Bucket::Checkpoints, Bucket::Changelog, Bucket::Objects];
    if seed % 10 == 9 {
        return two_streams::run(rng).await;
    }
    let has_archive = rng.u32(..3) == 0 && number_in("SIMULATION_ARCHIVE") != Some(0);
    let window = match rng.u32(..if has_archive { 3 } else { 9 }) {
        0 | 1 => Window { blocks: Some(rng.u32(1..16)), records: None },
        2 => Window { blocks: None, records: Some(rng.u64(1..24)) },
        _ => Window::default(),
    };
    let hazards = Hazards {
        fault_rate: [0.0, 0.003, 0.02][rng.usize(..3)],
        fragile: buckets.get(rng.usize(..10)).copied(),
        has_stranger: rng.bool(),
        window,
        archive: has_archive.then(|| ArchiveHazard::ALL[rng.usize(..ArchiveHazard::ALL.len())]),
        node: NodeHazard::at_random(&mut rng),
    };
    let mut world = World::new(rng, hazards);
    world.start_dapps(world.question.clone());
    for _ in 0..STEPS {
        world.step().await;
        // Mostly short, so that the next blow lands in the middle of what the last one set off.
        let longest_ms = [10, 60, 300, 1_200][world.rng.usize(..4)];
        sleep(Duration::from_millis(world.rng.u64(..longest_ms))).await;
        world.unbroken()?;
    }
    world.calm_down().await?;
    world.check_outcome().await?;
    let digest = std::hash::Hasher::finish(&world.promise.lock().digest);
    Ok(digest)
}

impl World {
    fn new(rng: fastrand::Rng, hazards: Hazards) -> Self {
        Self::beside(None, rng, hazards)
    }

    /// With another world, it publishes that one's chain.
    fn beside(other: Option<&Self>, mut rng: fastrand::Rng, hazards: Hazards) -> Self {
        let Hazards { fault_rate, fragile, has_stranger, window, archive, node: node_hazard } =
            hazards;
        // The product's own clock and jitter.
        follow_virtual_time();
        fastrand::seed(rng.u64(..));
        let (server, node) = (Server::new(rng.fork()), MemoryNode::new(rng.fork()));
        let node = other.map_or(node, |other| other.node.clone());
        let promise = Arc::new(Mutex::new(Promise::new(node.chain.clone())));
        let observer = promise.clone();
        server.lock().observer = Box::new(move |buckets, writer, bucket, write| {
            observer.lock().observe(buckets, writer, bucket, write)
        });
        server.lock().fault_rate = fault_rate;
        let disk = archive.map(|_| Disk::new(rng.fork()));
        disk.iter().for_each(|disk| disk.lock().fault_rate = fault_rate);
        server.lock().archive = disk.as_ref().map(MemoryFiles::never_frozen);
        promise.lock().disk.clone_from(&disk);
        node.change(|chain| chain.grow(rng.u32(0..12)));
        let settings = vec![RepublishSettings { allow: true, scopes: Default::default() }];
        let question = Question {
            streams: vec![Stream {
                store: MemoryStore::new(&server, "consumer"),
                promise: promise.clone(),
                broadcast: None,
            }],
            chain: node.chain.clone(),
            filter: "*.*.*.*".into(),
            with_transactions: false,
            blocks_expire: (window != Window::default() && disk.is_none())
                || node_hazard.is_some_and(|hazard| hazard != NodeHazard::Slow),
        };
        let consumer = Consumer::start(question.clone(), false, rng.fork());
        let is_reliable = fault_rate == 0.0;
        let mut world = Self {
            is_reliable,
            question,
            consumer,
            second_consumer: None,
            list_consumer: None,
            followers: JoinSet::new(),
            asker: None,
            rng,
            server,
            node,
            promise,
            instances: Vec::new(),
            started: 0,
            settings,
            fragile,
            backup: None,
            ends_before_losses: Vec::new(),
            has_stranger,
            keeping: Keeping { window, disk, never_adopts: false },
            archive_hazard: archive,
            node_hazard,
            highest_node_start: FIRST,
        };
        if node_hazard == Some(NodeHazard::PrunesBesideSources) {
            world.mend_sources();
            let purposes = [Purpose::Deriving, Purpose::CorrectingPart];
            world.node.chain.lock().purpose_of_jobs = purposes[world.rng.usize(..2)];
        }
        world.start_instance(0, 1);
        world
    }

    fn store(&self, client: &str) -> MemoryStore {
        MemoryStore::new(&self.server, client)
    }

    fn latest_settings(&self) -> RepublishSettings {
        self.settings.last().unwrap().clone()
    }

    fn start_instance(&mut self, settings: usize, release: u64) {
        self.started += 1;
        let store = self.store(&format!("p{}", self.started));
        self.instances.push(Instance::start(
            STREAM,
            store,
            self.node.clone(),
            self.settings[settings].clone(),
            release,
            MAX_REORG_DEPTH,
            &self.keeping,
        ));
    }

    fn height(&mut self) -> u32 {
        self.rng.u32(FIRST..=self.node.chain.lock().tip() + 2)
    }

    fn unbroken(&self) -> Result<(), String> {
        let panicked = |instance: &Instance| {
            instance.status.get().problem.is_some_and(|problem| problem.contains("panicked"))
        };
        let died = |instance: &Instance| instance.has_ended() && !instance.stop.is_cancelled();
        if self.instances.iter().any(|instance| panicked(instance) || died(instance)) {
            return Err("an instance panicked or gave up".into());
        }
        let complaint = self.consumers().find_map(Consumer::complaint);
        let complaint = complaint.or_else(|| self.list_consumer.as_ref()?.complaint());
        self.promise.lock().broken.clone().or(complaint).map_or(Ok(()), Err)
    }

    async fn step(&mut self) {
        self.instances.retain(|instance| !instance.has_ended());
        self.pass_on_damage();
        let one_in = if self.node_hazard == Some(NodeHazard::PrunesBesideSources) { 4 } else { 10 };
        if let Some(hazard) = self.node_hazard.filter(|_| self.rng.u32(..one_in) == 0) {
            return self.trouble_node(hazard);
        }
        let (rng, count) = (&mut self.rng, self.instances.len());
        match rng.u32(..if self.archive_hazard.is_some() { 27 } else { 22 }) {
            _ if count == 0 => self.start_instance(self.settings.len() - 1, 1),
            0..5 => self.node.change(|chain| chain.grow(rng.u32(1..5))),
            5..7 => {
                let (depth, blocks) =
                    (if rng.u32(..8) == 0 { 10 } else { rng.u32(1..4) }, rng.u32(0..6));
                info!("the chain forks {depth} deep, and grows by {blocks}");
                self.node.change(|chain| chain.fork(depth, blocks));
            }
            7..9 => self.raise_at_random(),
            9..11 if count < 3 => {
                let (settings, release) =
                    (rng.usize(..self.settings.len()), 1 + u64::from(rng.u32(..4) == 0));
                self.start_instance(settings, release);
            }
            11 => drop(self.instances.remove(rng.usize(..count))),
            12 => self.instances[rng.usize(..count)].stop.cancel(),
            13 => self.instances[rng.usize(..count)].freeze(LEASE.mul_f32(rng.f32() * 3.0)),
            14 => self.node.change(|chain| {
                (chain.lag, chain.failure_rate) =
                    [(0, 0.0), (0, 0.0), (rng.u32(1..20), 0.0), (0, 0.3), (0, 1.0)][rng.usize(..5)];
            }),
            15 | 16 if self.has_stranger => self.tamper(),
            17 => {
                let (from, store) = (self.height(), self.store("verify"));
                let _ = request_repair(&store, HeightRange { from, to: from + self.rng.u32(..5) })
                    .await;
            }
            18 | 19 => self.lose(),
            20 => self.cancel().await,
            21 => self.clear_markers(),
            22..25 => self.node.change(|chain| chain.grow(rng.u32(1..9))),
            25.. => self.trouble_archive(),
            _ => {}
        }
    }

    async fn cancel(&self) {
        let Some(request) = self.promise.lock().checkpoint.as_ref().map(CancelRequest::of) else {
            return;
        };
        info!("an operator cancels {request:?}");
        self.promise.lock().jobs.note_cancel(&request);
        let _ = request_cancel(&self.store("cancel"), &request).await;
    }

    fn raise_at_random(&mut self) {
        let start_block = self.rng.bool().then(|| self.height());
        let end_block = self.rng.bool().then(|| self.height().max(start_block.unwrap_or(0)));
        let strategy = Some([Strategy::Put, Strategy::Delete][self.rng.usize(..2)]);
        let min_release = (self.rng.u32(..6) == 0).then(|| semver::Version::new(0, 2, 0));
        let name = ["ALL", "TEST"][self.rng.usize(..2)];
        self.raise(
            name,
            Scope { start_block, end_block, strategy, min_release, ..Scope::default() },
        );
    }

    fn raise(&mut self, name: &str, scope: Scope) {
        let mut settings = self.latest_settings();
        let named = |scope| self.promise.lock().jobs.named(scope);
        let scope = named(Scope { count: settings.scope(name).count + 1, ..scope });
        info!("{name} is raised: {scope:?}");
        // A stream's raise inherits from ALL, which could leave its start above its end.
        settings
            .scopes
            .values_mut()
            .for_each(|other| *other = named(Scope { count: other.count, ..Scope::default() }));
        settings.scopes.insert(name.to_owned(), scope);
        for instance in &self.instances {
            if self.instances.len() == 1 || self.rng.u32(..4) > 0 {
                instance.settings.send_replace(settings.clone());
            }
        }
        self.settings.push(settings);
    }

    fn tamper(&mut self) {
        let height = self.height();
        let key = match self.rng.u32(..10) {
            0 => "junk".to_owned(),
            1 => key(5_000, 0, 0),
            _ => key(height, self.rng.u8(..3), self.rng.u8(..2)),
        };
        let kind = [Kind::Record, Kind::Marker][self.rng.usize(..2)];
        let mut server = self.server.lock();
        // Strangers that write exactly as many messages as were just lost hide that, which is a stated limit.
        if server
            .buckets
            .get(&Bucket::Data)
            .is_some_and(|log| !self.ends_before_losses.contains(&(log.last + 1)))
        {
            server.write(STRANGER, Bucket::Data, kind, &key, "wrong".into()).unwrap();
        }
    }

    /// As `nats kv compact` does, which leaves recent ones. It must never pass for a loss.
    fn clear_markers(&self) {
        if let Some(log) = self.server.lock().buckets.get_mut(&Bucket::Data) {
            let committed = log.control("state").map_or(0, |state| state.sequence);
            info!("markers below {committed} are cleared");
            log.purge(|message| message.kind == Kind::Marker && message.sequence < committed);
        }
    }

    fn lose(&mut self) {
        let mut server = self.server.lock();
        let Some((bucket, log)) =
            self.fragile.and_then(|bucket| Some((bucket, server.buckets.get_mut(&bucket)?)))
        else {
            return;
        };
        let (how, state) = (self.rng.u32(..7), log.control("state").cloned());
        // The owner expects the end of its own writes, after which a stranger may have written. Before its first commit,
        // it expects whichever end it saw when it opened the bucket.
        let ends = state.as_ref().map_or(0, |state| state.sequence)..=log.last;
        // A backup of an earlier history that ends at the very same sequence passes the fence, which is a stated limit.
        let is_noticed =
            |backup: &Log| backup.last != log.last || backup.control("state") == state.as_ref();
        match (how, self.backup.clone().filter(is_noticed)) {
            (0 | 1, Some(backup)) => {
                self.promise.lock().note_restore(log, &backup);
                log.restore(backup);
            }
            (2, _) => log.lose_tail(self.rng.u64(1..12)),
            (3, _) => log.purge(|_| true),
            (4, _) => drop(server.buckets.remove(&bucket)),
            // As `nats stream purge --seq` does. The state is spared, so only it can tell.
            (5, _) if state.is_some() => {
                let anchor = log.state().unwrap()["anchor"].as_u64().unwrap();
                let kept_from = self.rng.u64(anchor + 1..=state.unwrap().sequence);
                log.purge(|message| message.sequence < kept_from);
            }
            _ => return self.backup = Some(log.clone()),
        }
        self.ends_before_losses.extend(ends);
        info!("{bucket:?} loses data, in way {how}");
        // A loss that is exactly undone within one of a client's reads leaves no trace, and is not guarded against.
        self.backup.take_if(|_| [2, 3, 5].contains(&how));
        server.restarts += 1;
        self.promise.lock().note_loss(bucket);
    }

    /// Leaves one healthy instance, and waits until it has nothing left to do.
    async fn calm_down(&mut self) -> Result<(), String> {
        info!("calm");
        self.server.lock().fault_rate = 0.0;
        self.keeping.disk.iter().for_each(|disk| disk.lock().fault_rate = 0.0);
        self.node.change(|chain| {
            (chain.lag, chain.failure_rate) = (0, 0.0);
            // A node on a shorter chain cannot be told from one that is behind, until it has grown.
            let highest = *chain.ever.keys().last().unwrap();
            chain.grow(highest - chain.tip() + 3);
        });
        let has_sources = self.node_hazard == Some(NodeHazard::PrunesBesideSources);
        if has_sources {
            self.mend_sources();
        }
        // Those that were frozen wake up, and what was delayed arrives.
        sleep(LEASE * 3).await;
        self.unbroken()?;
        self.instances.clear();
        self.start_instance(self.settings.len() - 1, 2);
        if self.node_hazard == Some(NodeHazard::Slow) {
            self.finish_a_job_on_a_slow_node().await?;
        }
        self.settle().await?;
        if has_sources || self.node_hazard == Some(NodeHazard::Prunes) {
            // A fork of archived blocks that the node has pruned shows only at the next look with a full node.
            self.node.change(|chain| chain.first = FIRST);
            if self.keeping.disk.is_some() {
                sleep(LEASE * 11).await;
                self.settle().await?;
            }
        }
        Ok(())
    }

    async fn settle(&mut self) -> Result<(), String> {
        // A fork that spans a gap in the archive takes a raise for each side of the gap.
        let (mut has_authorised, mut authorised_in_archive) = (false, BTreeSet::new());
        for round in 0..120 {
            sleep(Duration::from_millis(500)).await;
            self.unbroken()?;
            self.pass_on_damage();
            if round >= 10
                && self.node_hazard.is_some_and(|it| it != NodeHazard::PrunesBesideSources)
            {
                self.bring_old_blocks_if_asked();
            }
            let status = self.instances[0].status.get();
            let archive_problem =
                status.archive.as_ref().and_then(|archive| archive.problem.as_ref());
            let archive_fork = archive_problem
                .filter(|problem| problem.contains("MAX_REORG_DEPTH"))
                .and_then(|problem| problem.split(',').next());
            let is_halted = status.activity == Activity::Halted;
            if (is_halted && !std::mem::replace(&mut has_authorised, true))
                || (!is_halted
                    && archive_fork.is_some_and(|it| authorised_in_archive.insert(it.to_owned())))
            {
                let chain = self.node.chain.clone();
                let start_block = Some(chain.lock().first);
                let start_block = start_block.filter(|first| chain.lock().is_genesis(*first));
                self.raise("TEST", Scope { start_block, ..Scope::default() });
            }
            let (tip, counters) =
                (self.node.chain.lock().tip(), self.latest_settings().counters(STREAM.name));
            let store = self.store("test");
            let (Ok(Some(at)), Ok(repair)) =
                (stored::checkpoint(&store).await, stored::repair_request(&store).await)
            else {
                continue;
            };
            let is_repaired = repair.is_none_or(|repair| at.repaired == Some(repair.id));
            if status.activity == Activity::Live
                && at.block_number == Some(tip)
                && at.works().next().is_none()
                && at.counters == counters
                && is_repaired
                && !at.catching_up
                && match &status.archive {
                    Some(archive) => {
                        archive.problem.is_none()
                            && archive.window_percent < 140
                            && at.archive_gaps().count() == 0
                    }
                    None => {
                        self.keeping.window.blocks.is_none_or(|kept| at.first_block + kept > tip)
                    }
                }
            {
                return Ok(());
            }
        }
        Err(format!(
            "it never settles: {:?} {:?}",
            self.instances[0].status.get(),
            self.promise.lock().checkpoint
        ))
    }
}
