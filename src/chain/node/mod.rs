//! The client for fuel-core's GraphQL, with failover between several nodes.

mod chain_ids;
pub mod check;
mod endpoint;
mod known_signers;
mod mismatches;
mod pace;
pub mod query;
mod secrets;
pub mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};
use url::Url;

use self::chain_ids::ChainIds;
use self::endpoint::{Endpoint, RequestError, RequestKind};
pub use self::known_signers::{KnownSigners, SignerMemory};
use self::mismatches::{Mismatches, Verdict};
use super::checks::{self, Check, KNOWN_EXECUTOR_VERSION, Level, Mismatch, Signers};
use super::{ChainInfo, Need, Node, NodeError, Page};
use crate::util::Failure;
use crate::values::{Height, Id};

/// The most that a reply with one block may hold. Gas allows about 64 MiB of logs, 128 MiB as hex.
pub const MAX_BLOCK_REPLY_BYTES: usize = 512 << 20;
/// Beyond this, a page is asked for one block at a time, so that memory follows the largest block.
const MAX_PAGE_REPLY_BYTES: usize = 32 << 20;

/// How long a node's pages may stand still before the next node is tried. It doubles while all are as slow.
const FIRST_PATIENCE: Duration = Duration::from_secs(8);
const MAX_PATIENCE: Duration = Duration::from_secs(600);
/// How long the node in use may take to say where its chain ends, before the next one is asked as well.
const INFO_PATIENCE: Duration = Duration::from_secs(5);
/// How long a node whose pages stood still is not turned to for being ahead, nor one that failed for being quicker.
const FAULT_MEMORY: Duration = Duration::from_secs(120);
/// Under a rate limit, one request in this many asks for the tip.
const REQUESTS_PER_INFO: u32 = 40;
const MAX_INFO_PAUSE: Duration = Duration::from_secs(10);
/// How often the nodes that are not in use are compared with the one that is.
const COMPARE_INTERVAL: Duration = Duration::from_secs(3);
/// How long a lowered page size holds, before a larger one is tried again.
const PAGE_LIMIT_MEMORY: Duration = Duration::from_secs(300);

type SmallReply = wire::Data<wire::BlockRef>;

/// A page, and each of its blocks that fails a check.
type CheckedPage = (Page, Vec<Mismatch>);

/// What is remembered of one of several nodes.
#[derive(Default)]
struct Standing {
    /// When its pages last stood still.
    stalled_at: Option<Instant>,
    failed_at: Option<Instant>,
    /// A question for its tip that was not answered in time for the last comparison.
    probe: Option<AbortOnDropHandle<Result<SmallReply, RequestError>>>,
}

fn is_recent(fault: Option<Instant>) -> bool {
    fault.is_some_and(|at| at.elapsed() < FAULT_MEMORY)
}

/// The nodes in `FUEL_NODE_URL`, as one. It asks one at a time, and moves on when that fails or falls behind.
pub struct HttpNode {
    endpoints: Vec<Arc<Endpoint>>,
    in_use: AtomicUsize,
    switched: Notify,
    chain_ids: ChainIds,
    level: Level,
    signers: KnownSigners,
    mismatches: Mismatches,
    /// The newest executor version that this build knows, or has warned of.
    executor_version: AtomicU32,
    /// As of the last `info`.
    tip: AtomicU32,
    patience: Mutex<Duration>,
    /// By endpoint.
    standings: Mutex<Vec<Standing>>,
    base_asset: Mutex<Option<Id>>,
    wanted_page_blocks: u32,
    page_blocks: AtomicU32,
    page_lowered_at: Mutex<Instant>,
    /// When the nodes were last compared, and the tip that the one in use had then.
    last_comparison: Mutex<Option<(Instant, Height)>>,
}

impl HttpNode {
    pub fn new(urls: &[Url], headers: &HeaderMap, page_blocks: u32) -> Result<Self, NodeError> {
        if urls.is_empty() {
            return Err(NodeError::failed("FUEL_NODE_URL is not set"));
        }
        let endpoints = urls
            .iter()
            .map(|url| Endpoint::new(url.clone(), headers).map(Arc::new))
            .collect::<Result<_, _>>();
        Ok(Self {
            endpoints: endpoints.map_err(|error| NodeError::failed(Failure::of(error)))?,
            tip: AtomicU32::new(0),
            patience: Mutex::new(FIRST_PATIENCE),
            standings: Mutex::new(urls.iter().map(|_| Standing::default()).collect()),
            base_asset: Mutex::new(None),
            in_use: AtomicUsize::new(0),
            switched: Notify::new(),
            chain_ids: ChainIds::default(),
            level: Level::default(),
            signers: KnownSigners::default(),
            mismatches: Mismatches::default(),
            executor_version: AtomicU32::new(KNOWN_EXECUTOR_VERSION),
            wanted_page_blocks: page_blocks,
            page_blocks: AtomicU32::new(page_blocks),
            page_lowered_at: Mutex::new(Instant::now()),
            last_comparison: Mutex::new(None),
        })
    }

    #[must_use]
    pub fn with_checks(self, level: Level, signers: KnownSigners) -> Self {
        Self { level, signers, ..self }
    }

    /// Refuses replies from any other chain. Only the first call counts.
    pub fn expect_chain(&self, chain_id: u64) {
        self.chain_ids.hold(chain_id);
    }

    /// Where no chain is expected, takes this id if the node's chain has ever had it.
    pub fn prefer_chain(&self, chain_id: u64) {
        self.chain_ids.preferred.get_or_init(|| chain_id);
    }

    /// Returns the id that the deployment knows the chain by.
    async fn check_chain(&self, at: usize, found: u64) -> Result<u64, NodeError> {
        let node = &self.endpoints[at];
        match self.chain_ids.compare(node, found).await.map_err(|it| self.error(at, it))? {
            (held, true) => Ok(held),
            (expected, _) => {
                Err(NodeError::WrongChain { node: node.name.clone(), expected, found })
            }
        }
    }

    fn judge_mismatch(&self, at: usize, mismatch: Mismatch) -> Result<(), NodeError> {
        let verdict = self.mismatches.judge(self.level, at, &mismatch);
        let cure = match mismatch.check {
            // Turning the checks off would let a forger in, where naming a new key does not.
            Check::Signer => "Use a node that has it right",
            _ => "Use a node that has it right, or go on with BLOCK_CHECKS=warn",
        };
        let problem = format!("the node at {}: {mismatch}. {cure}", self.endpoints[at].name);
        let error = NodeError::failed(Failure::caused_by(problem, mismatch));
        match verdict {
            Verdict::Publish => return Ok(()),
            Verdict::AskAgain => {}
            Verdict::AskNextNode => self.fail_over(at, &error),
        }
        Err(error)
    }

    fn warn_of_executor(&self, version: u32) {
        if self.executor_version.fetch_max(version, Relaxed) < version {
            warn!(
                "the chain's executor has version {version}, and this fuelcast knows up to {KNOWN_EXECUTOR_VERSION}. \
                 A block that it cannot read stops the streams that need it, so look for a newer release"
            );
        }
    }

    fn error(&self, at: usize, failure: RequestError) -> NodeError {
        let retry_after = match failure {
            // With another node to turn to, there is no need to wait.
            RequestError::Busy(pause) if self.endpoints.len() == 1 => Some(pause),
            RequestError::Busy(_) | RequestError::RateLimited => Some(Duration::ZERO),
            _ => None,
        };
        let reason = format!("the node at {}: {failure}", self.endpoints[at].name);
        NodeError::Failed { failure: Failure::caused_by(reason, failure), retry_after }
    }

    /// Moves from one node to another, unless a parallel request has moved on already.
    fn switch(&self, from: usize, to: usize, why: &dyn std::fmt::Display) {
        if from != to && self.in_use.compare_exchange(from, to, Relaxed, Relaxed).is_ok() {
            warn!("switching to the node at {}, because {why}", self.endpoints[to].name);
            self.switched.notify_waiters();
        }
    }

    fn fail_over(&self, from: usize, error: &NodeError) {
        self.standings.lock()[from].failed_at = Some(Instant::now());
        self.switch(from, (from + 1) % self.endpoints.len(), error);
    }

    async fn small_query(
        &self,
        at: usize,
        query: &serde_json::Value,
    ) -> Result<SmallReply, RequestError> {
        self.endpoints[at].ask(query, RequestKind::Small, |data| data).await
    }

    async fn info_of(&self, at: usize) -> Result<ChainInfo, NodeError> {
        let data = self.small_query(at, &query::info()).await.map_err(|it| self.error(at, it))?;
        self.info_in(at, data).await
    }

    /// The info of a node that is not in use, if it comes within a second. A slow answer serves a later call.
    async fn probe(&self, at: usize) -> Option<ChainInfo> {
        let (node, earlier) = (self.endpoints[at].clone(), self.standings.lock()[at].probe.take());
        let ask = async move { node.ask(&query::info(), RequestKind::Small, |data| data).await };
        let mut probe = earlier.unwrap_or_else(|| AbortOnDropHandle::new(tokio::spawn(ask)));
        let Ok(answer) = timeout(Duration::from_secs(1), &mut probe).await else {
            self.standings.lock()[at].probe = Some(probe);
            return None;
        };
        timeout(INFO_PATIENCE, self.info_in(at, answer.ok()?.ok()?)).await.ok()?.ok()
    }

    async fn info_in(&self, at: usize, data: SmallReply) -> Result<ChainInfo, NodeError> {
        let chain_id = self.check_chain(at, data.chain.consensus_parameters.chain_id.0).await?;
        *self.base_asset.lock() = data.chain.consensus_parameters.base_asset_id;
        let first = data.blocks.and_then(|blocks| blocks.nodes.first().copied());
        let first = first.ok_or_else(|| self.error(at, RequestError::other("it has no block")))?;
        let tip = data.chain.latest_block;
        tip.header.inspect(|it| self.warn_of_executor(it.state_transition_bytecode_version));
        Ok(ChainInfo {
            chain_id,
            first: first.height,
            tip: tip.height,
            tip_id: tip.id,
            tip_time: tip.header.map(|header| check::unix_time(header.time)),
        })
    }

    async fn id_of(&self, at: usize, height: Height) -> Result<Option<Id>, NodeError> {
        let data = match self.small_query(at, &query::id_at(height)).await {
            Err(RequestError::Pruned) => return Ok(None),
            data => data.map_err(|failure| self.error(at, failure))?,
        };
        self.check_chain(at, data.chain.consensus_parameters.chain_id.0).await?;
        Ok(data.block.filter(|block| block.height == height).map(|block| block.id))
    }

    /// Now and then, leaves a node that answers but has fallen behind another.
    async fn compare_nodes(&self, at: usize, info: ChainInfo) -> ChainInfo {
        let stood_still = {
            let mut last = self.last_comparison.lock();
            if last.is_some_and(|(when, _)| when.elapsed() < COMPARE_INTERVAL) {
                return info;
            }
            last.replace((Instant::now(), info.tip)).is_none_or(|(_, tip)| tip == info.tip)
        };
        let is_well = |other: usize| !is_recent(self.standings.lock()[other].stalled_at);
        let others = (0..self.endpoints.len())
            .filter(|other| *other != at && is_well(*other))
            .map(|other| async move { Some((other, self.probe(other).await?)) });
        // Healthy nodes differ by a block or two, which is no reason to move.
        let slack = if stood_still { 0 } else { 3 };
        match join_all(others).await.into_iter().flatten().max_by_key(|(_, other)| other.tip) {
            Some((best, ahead)) if ahead.tip > info.tip.saturating_add(slack) => {
                self.switch(at, best, &format_args!("it is at {} and not {}", ahead.tip, info.tip));
                ahead
            }
            _ => info,
        }
    }

    /// Returns once a page that should come does not. A node can go on answering small queries meanwhile.
    async fn stall(&self, at: usize, from: Height, need: Need) {
        if need != Need::WhenMade && self.endpoints.len() == 1 {
            // With nowhere to turn, slow is better than never.
            return std::future::pending().await;
        }
        while need == Need::WhenMade && self.tip.load(Relaxed) < from {
            sleep(Duration::from_secs(1)).await;
        }
        let patience = *self.patience.lock();
        self.endpoints[at].stall(patience).await;
        *self.patience.lock() = (2 * patience).min(MAX_PATIENCE);
        self.standings.lock()[at].stalled_at = Some(Instant::now());
    }

    async fn page_of(
        &self,
        at: usize,
        from: Height,
        mut count: u32,
        need: Need,
    ) -> Result<CheckedPage, NodeError> {
        let (started, wait, mut has_parent) = (Instant::now(), need == Need::WhenMade, true);
        loop {
            let limit_bytes = match need {
                Need::Later { max_bytes } => max_bytes,
                _ if count == 1 => MAX_BLOCK_REPLY_BYTES,
                _ => MAX_PAGE_REPLY_BYTES,
            };
            let (level, chain_ids) = (self.level, self.chain_ids.all());
            let known_ids = chain_ids.len().max(1);
            let finish = move |data: wire::Data<wire::Block>| {
                let found = data.chain.consensus_parameters.chain_id.0;
                let page = check::page(from, data);
                (found, page.map(|page| with_mismatches(page, level, found, chain_ids)))
            };
            let query = RequestKind::Page { limit_bytes, need };
            let request = query::page(from, count, wait);
            let request = if has_parent { request } else { query::without_parent(request, from) };
            match self.endpoints[at].ask(&request, query, finish).await {
                Ok((found, page)) => {
                    let held = self.check_chain(at, found).await?;
                    let (mut page, mismatches) = page.map_err(|flaw| {
                        flaw.check().inspect(|check| self.mismatches.count(*check));
                        self.error(at, RequestError::other(Failure::of(flaw)))
                    })?;
                    // They may have been hashed with an id that the chain had before an upgrade.
                    if mismatches.iter().any(|it| it.check == Check::TransactionId) {
                        let learnt = self.chain_ids.learn(&self.endpoints[at], found).await;
                        learnt.map_err(|failure| self.error(at, failure))?;
                        if self.chain_ids.all().len() > known_ids {
                            continue;
                        }
                    }
                    page.blocks.iter_mut().for_each(|block| block.chain_id = held);
                    return Ok((page, mismatches));
                }
                Err(RequestError::Pruned) if has_parent => has_parent = false,
                Err(RequestError::NotReached) => break,
                // A quiet chain: the node's wait races its own HTTP timeout, and any proxy's.
                Err(RequestError::TimedOut)
                    if wait && started.elapsed() > Duration::from_secs(1) =>
                {
                    break;
                }
                Err(RequestError::TooComplex) if count > 1 => {
                    count -= count.div_ceil(4);
                    if self.page_blocks.fetch_min(count, Relaxed) > count {
                        *self.page_lowered_at.lock() = Instant::now();
                        info!("the node refused a page as too complex; asking for {count} blocks");
                    }
                }
                Err(RequestError::TooLarge(_)) if matches!(need, Need::Later { .. }) => break,
                Err(RequestError::TooLarge(_)) if count > 1 => count = 1,
                Err(failure) => return Err(self.error(at, failure)),
            }
        }
        Ok((Page { blocks: Vec::new(), tip: 0 }, Vec::new()))
    }

    async fn check_signers(
        &self,
        (page, mut mismatches): CheckedPage,
    ) -> Result<CheckedPage, NodeError> {
        if self.level != Level::Off {
            let chain_ids = self.chain_ids.all();
            // Nothing from a block that fails another check on is used, unless checks only warn.
            let first_wrong = mismatches.first().map_or(Height::MAX, |wrong| wrong.height);
            let (sound, _) =
                page.blocks.split_at(page.blocks.partition_point(|it| it.height < first_wrong));
            let used = if self.level == Level::Strict { sound } else { &page.blocks };
            let signers = self.signers.learn(used, &chain_ids).await?;
            mismatches.extend(used.iter().filter_map(|it| signers.check(it, &chain_ids).err()));
            mismatches.sort_by_key(|mismatch| mismatch.height);
        }
        Ok((page, mismatches))
    }

    /// The blocks before one that may not be used. The next request starts at that one.
    fn usable(&self, at: usize, (mut page, mismatches): CheckedPage) -> Result<Page, NodeError> {
        for mismatch in mismatches {
            let good = page.blocks.partition_point(|block| block.height < mismatch.height);
            if good > 0 && self.level == Level::Strict {
                page.blocks.truncate(good);
                break;
            }
            self.judge_mismatch(at, mismatch)?;
        }
        Ok(page)
    }
}

/// The signer is checked afterwards, since the first page may be what tells who that is.
fn with_mismatches(page: Page, level: Level, found: u64, mut chain_ids: Vec<u64>) -> CheckedPage {
    // Each that does not fit costs a hash of the payload, and most blocks are of the present one.
    chain_ids.retain(|id| *id != found);
    chain_ids.insert(0, found);
    let checked = page.blocks.iter().filter(|_| level != Level::Off);
    let failed = checked.filter_map(|it| checks::check_block(it, &chain_ids, &Signers::Any).err());
    let mismatches = failed.collect();
    (page, mismatches)
}

#[async_trait]
impl Node for HttpNode {
    /// Tries every node once, and goes on waiting for a slow one while it asks the next. The error is `WrongChain`
    /// only if all of them are on another chain.
    async fn info(&self) -> Result<ChainInfo, NodeError> {
        let (first, count) = (self.in_use.load(Relaxed), self.endpoints.len());
        let mut unasked = (0..count).map(|step| (first + step) % count);
        let (mut asked, mut error, mut first_error) = (FuturesUnordered::new(), None, None);
        loop {
            asked.extend(unasked.next().map(|at| async move { (at, self.info_of(at).await) }));
            match timeout(INFO_PATIENCE, asked.next()).await {
                Err(_) => {}
                Ok(None) => break,
                Ok(Some((at, Ok(info)))) => {
                    let has_failed = is_recent(self.standings.lock()[at].failed_at);
                    match &first_error {
                        Some(error) => self.switch(first, at, error),
                        None if has_failed => {}
                        None => self.switch(first, at, &"it answers sooner"),
                    }
                    let info = self.compare_nodes(at, info).await;
                    self.tip.store(info.tip, Relaxed);
                    return Ok(info);
                }
                Ok(Some((at, Err(newer)))) => {
                    if at == first {
                        first_error = Some(newer.clone());
                    }
                    if !matches!(error, Some(NodeError::Failed { .. })) {
                        error = Some(newer);
                    }
                }
            }
        }
        Err(error.unwrap_or_else(|| NodeError::failed("FUEL_NODE_URL is not set")))
    }

    async fn id_at(&self, height: Height) -> Result<Option<Id>, NodeError> {
        loop {
            let switched = self.switched.notified();
            let at = self.in_use.load(Relaxed);
            tokio::select! {
                id = self.id_of(at, height) => return id.inspect_err(|error| self.fail_over(at, error)),
                () = switched => {}
            }
        }
    }

    async fn page(&self, from: Height, count: u32, need: Need) -> Result<Page, NodeError> {
        loop {
            let switched = self.switched.notified();
            let (at, started) = (self.in_use.load(Relaxed), Instant::now());
            let page = tokio::select! {
                page = self.page_of(at, from, count.min(self.page_blocks()), need) => page,
                () = self.stall(at, from, need) => Err(self.error(at, RequestError::Stalled)),
                // The node that was left may never answer.
                () = switched => continue,
            };
            match &page {
                // A long poll's time says nothing of the node's speed.
                Ok(_) if need == Need::WhenMade => {
                    let mut patience = self.patience.lock();
                    *patience = patience.mul_f64(0.99).max(FIRST_PATIENCE);
                }
                Ok(_) => {
                    let usual = 2 * started.elapsed();
                    *self.patience.lock() = usual.clamp(FIRST_PATIENCE, MAX_PATIENCE);
                }
                Err(error) => self.fail_over(at, error),
            }
            return self.usable(at, self.check_signers(page?).await?);
        }
    }

    fn judge(&self, mismatch: Mismatch) -> Result<(), NodeError> {
        self.judge_mismatch(self.in_use.load(Relaxed), mismatch)
    }

    async fn signers(&self) -> Result<Signers, NodeError> {
        if self.signers.so_far().are_unknown(&self.chain_ids.all()) {
            let ChainInfo { first, tip, .. } = self.info().await?;
            let page = self.page(tip.saturating_sub(2).max(first), 3, Need::Now).await?;
            // With `BLOCK_CHECKS=off`, reading the page has not done this.
            self.signers.learn(&page.blocks, &self.chain_ids.all()).await?;
        }
        Ok(self.signers.so_far().clone())
    }

    fn base_asset(&self) -> Option<Id> {
        *self.base_asset.lock()
    }

    async fn chain_ids(&self) -> Result<(u64, Vec<u64>), NodeError> {
        let (held, at) = (self.info().await?.chain_id, self.in_use.load(Relaxed));
        let learnt = self.chain_ids.learn_all(&self.endpoints[at]).await;
        learnt.map_err(|failure| self.error(at, failure))?;
        Ok((held, self.chain_ids.all()))
    }

    fn failed_checks(&self) -> Vec<(&'static str, u64)> {
        self.mismatches.counts()
    }

    fn min_info_pause(&self) -> Duration {
        (self.endpoints[self.in_use.load(Relaxed)].pace.interval() * REQUESTS_PER_INFO)
            .min(MAX_INFO_PAUSE)
    }

    fn page_blocks(&self) -> u32 {
        let mut lowered_at = self.page_lowered_at.lock();
        if lowered_at.elapsed() > PAGE_LIMIT_MEMORY {
            *lowered_at = Instant::now();
            self.page_blocks.store(self.wanted_page_blocks, Relaxed);
        }
        self.page_blocks.load(Relaxed)
    }
}
