//! Sources that lie, behind the real feed. The node has pruned all but its last blocks.

use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytes::Bytes;
use futures::stream;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::*;
use crate::archive::FileBuilder;
use crate::chain::node::check;
use crate::chain::{BlockSources, ChainInfo, Feed, Lack, LackCause, Need, Page};
use crate::layout::Signer;
use crate::simulator::{CHAIN_ID, SimChain, Traffic};
use crate::streams::{self, Encoded};
use crate::values::Ranges;

/// Blocks as a node's replies hold them.
#[derive(Clone)]
struct Chain {
    chain_id: u64,
    signer: Id,
    start: Height,
    blocks: Arc<Vec<String>>,
}

impl Chain {
    fn of(chain: &SimChain) -> Self {
        let blocks = (0..=chain.tip()).map(|height| chain.block_json(height).into_owned());
        Self {
            chain_id: CHAIN_ID,
            signer: SimChain::producer(),
            start: 0,
            blocks: Arc::new(blocks.collect()),
        }
    }

    fn tip(&self) -> Height {
        self.start + self.blocks.len() as Height - 1
    }

    fn block(&self, height: Height) -> Block {
        let sent = serde_json::from_str(&self.blocks[(height - self.start) as usize]).unwrap();
        check::block(sent, self.chain_id, None).unwrap()
    }
}

fn simulated(seed: u64, blocks: u32) -> SimChain {
    let mut chain = SimChain::new(CHAIN_ID, seed);
    chain.grow(1, Traffic::EveryKind);
    chain.grow(blocks - 1, Traffic::Mixed);
    chain
}

/// The same first 30 blocks, and 10 others that the same key has signed.
fn forked() -> Chain {
    let mut chain = simulated(1, 40);
    chain.cut_from(31);
    chain.grow(10, Traffic::Mixed);
    Chain::of(&chain)
}

/// It has the chain's last two blocks.
struct PrunedNode(Chain);

#[async_trait]
impl Node for PrunedNode {
    async fn info(&self) -> Result<ChainInfo, NodeError> {
        let (chain_id, tip) = (self.0.chain_id, self.0.tip());
        let first = (tip - 1).max(self.0.start);
        Ok(ChainInfo { chain_id, first, tip, tip_id: self.0.block(tip).id, tip_time: None })
    }

    async fn id_at(&self, height: Height) -> Result<Option<Id>, NodeError> {
        Ok(self.page(height, 1, Need::Now).await.ok().map(|page| page.blocks[0].id))
    }

    async fn page(&self, from: Height, _: u32, _: Need) -> Result<Page, NodeError> {
        let ChainInfo { first, tip, .. } = self.info().await?;
        let page =
            (first..=tip).contains(&from).then(|| Page { blocks: vec![self.0.block(from)], tip });
        page.ok_or_else(|| NodeError::failed("pruned"))
    }

    async fn signers(&self) -> Result<Signers, NodeError> {
        Ok(Signers::Only(vec![Signer { address: self.0.signer, from: 0 }]))
    }

    fn page_blocks(&self) -> u32 {
        1
    }
}

/// Changes the values that a source is about to send. It is told the height, and how many reads there have been.
type Lie = Arc<dyn Fn(Height, u32, &mut Values) + Send + Sync>;

#[derive(Clone)]
struct Stranger {
    chain: Chain,
    /// The lowest height that it offers.
    start: Height,
    lie: Lie,
    /// It sends row groups of three blocks, and not records.
    packs: bool,
    pause_per_block: Duration,
    pause_per_id: Duration,
    reads: Arc<AtomicU32>,
}

impl Stranger {
    fn honest(chain: &Chain) -> Self {
        let (lie, reads): (Lie, _) = (Arc::new(|_, _, _| {}), Arc::default());
        Self {
            chain: chain.clone(),
            start: chain.start,
            lie,
            packs: false,
            pause_per_block: Duration::ZERO,
            pause_per_id: Duration::ZERO,
            reads,
        }
    }

    fn lying(
        chain: &Chain,
        lie: impl Fn(Height, u32, &mut Values) + Send + Sync + 'static,
    ) -> Self {
        Self { lie: Arc::new(lie), ..Self::honest(chain) }
    }

    fn values(&self, streams: &[StreamDef], height: Height, reads: u32) -> Values {
        let mut values = values_of(&self.chain.block(height), streams);
        (self.lie)(height, reads, &mut values);
        values
    }

    fn row_groups(&self, streams: &[StreamDef], heights: HeightRange, reads: u32) -> Values {
        let mut files: Vec<_> =
            streams.iter().map(|it| FileBuilder::new(it, heights.from).unwrap()).collect();
        for height in heights.from..=heights.to {
            let mut values = self.values(streams, height, reads);
            for (file, stream) in files.iter_mut().zip(streams) {
                let keys = (stream.encode)(&self.chain.block(height)).unwrap().into_iter();
                let keys = keys.map(|it| it.into_whole().0).chain([format!("{height}.added")]);
                let records: Vec<_> = keys.zip(values.remove(stream.name).unwrap()).collect();
                file.add_block(None, &records, true).unwrap();
            }
        }
        let packed = files.into_iter().map(|file| Vec::from_iter(file.into_packed()));
        streams.iter().map(|stream| stream.name).zip(packed).collect()
    }
}

fn values_of(block: &Block, streams: &[StreamDef]) -> Values {
    let values = |stream: &StreamDef| {
        (stream.encode)(block).unwrap().into_iter().map(|it| it.into_whole().1)
    };
    streams.iter().map(|stream| (stream.name, values(stream).collect())).collect()
}

#[async_trait]
impl Records for Stranger {
    async fn offer(&self) -> Result<Option<Offer>, Failure> {
        let heights = Ranges::of(HeightRange::new(self.start, self.chain.tip()));
        Ok(Some(Offer { start: self.start, heights }))
    }

    async fn read(
        &self,
        streams: &'static [StreamDef],
        heights: HeightRange,
    ) -> Result<BoxStream<'static, Result<RecordBatch, SourceError>>, SourceError> {
        if heights.from < self.start {
            return Err(SourceError::at(HeightRange::new(0, self.start - 1), "it starts later"));
        }
        let (source, reads) = (self.clone(), self.reads.fetch_add(1, Relaxed));
        let batch = move |height: Height| {
            let group = HeightRange::new(height, heights.to.min(height + 2));
            let values = match (source.packs, (height - heights.from) % 3) {
                (false, _) => source.values(streams, height, reads),
                (true, 0) => source.row_groups(streams, group, reads),
                (true, _) => Values::new(),
            };
            async move {
                let is_whole = streams.len() > 1;
                sleep(if is_whole { source.pause_per_block } else { source.pause_per_id }).await;
                Ok(RecordBatch {
                    heights: HeightRange::single(height),
                    blocks: vec![(height, values)],
                    is_of_newer_view: false,
                })
            }
        };
        Ok(stream::iter(heights.from..=heights.to).then(batch).boxed())
    }
}

async fn feed_over(chain: &Chain, strangers: &[Stranger]) -> Feed {
    let node: Arc<dyn Node> = Arc::new(PrunedNode(chain.clone()));
    let source = |(number, stranger): (usize, &Stranger)| -> Arc<dyn BlockSource> {
        Arc::new(Rebuilder::history(
            format!("number {number}"),
            Arc::new(stranger.clone()),
            None,
            node.clone(),
        ))
    };
    let sources = BlockSources::new(strangers.iter().enumerate().map(source));
    let feed = Feed::new(node, 2, sources).beside(Purpose::Backfill);
    feed.fresh_info().await.unwrap();
    feed
}

fn published(block: &Block) -> Vec<Vec<Encoded>> {
    streams::ALL.iter().map(|stream| (stream.encode)(block).unwrap()).collect()
}

/// Reads up to the tip, and asserts of each block that all eight streams get the node's own bytes from it.
async fn read_all(feed: &Feed, chain: &Chain, from: Height) -> Result<(), Lack> {
    let (mut reader, mut parent) = (feed.read(from, chain.tip()), None);
    for height in from..=chain.tip() {
        let block = reader.next_or_lack().await?.unwrap();
        assert!(published(&block) == published(&chain.block(height)), "block {height} differs");
        let expected = parent.replace(block.id).filter(|_| block.origin == Origin::History);
        assert!(expected.is_none() || block.parent_id == expected);
    }
    Ok(())
}

/// Alone, the liar gives no block from `first_lacking` on. Beside an honest source, all are right.
async fn assert_passed_over(
    chain: &Chain,
    liar: impl Fn() -> Stranger,
    first_lacking: Height,
    words: &str,
) {
    for packs in [false, true] {
        let liar = || Stranger { packs, ..liar() };
        let lack = read_all(&feed_over(chain, &[liar()]).await, chain, 0).await.unwrap_err();
        assert_eq!(lack.heights.from, first_lacking, "{lack}");
        assert!(
            lack.to_string().contains("the source number 0") && lack.to_string().contains(words),
            "{lack}"
        );
        let feed = feed_over(chain, &[liar(), Stranger { packs, ..Stranger::honest(chain) }]).await;
        read_all(&feed, chain, 0).await.unwrap();
    }
}

fn edit(value: &mut Bytes, change: impl FnOnce(&mut Value)) {
    let mut record = serde_json::from_slice(value).unwrap();
    change(&mut record);
    *value = record.to_string().into();
}

#[tokio::test(start_paused = true)]
async fn the_blocks_of_every_real_executor_give_the_same_bytes_in_all_streams() {
    let Ok(files) = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/executors"))
    else {
        return writeln!(std::io::stderr(), "SKIPPED: ../shared/executors is not here").unwrap();
    };
    let (files, mut count) = (files.map(|file| file.unwrap().path()), 0);
    for path in files.filter(|path| path.extension().is_some_and(|it| it == "gz")) {
        let file = flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap());
        let recorded: Value = serde_json::from_reader(std::io::BufReader::new(file)).unwrap();
        let number = |value: &Value| value.to_string().trim_matches('"').parse::<u64>().unwrap();
        let chain = Chain {
            chain_id: number(&recorded["chainId"]),
            signer: recorded["signer"].as_str().unwrap().parse().unwrap(),
            start: number(&recorded["blocks"][0]["height"]) as Height,
            blocks: Arc::new(
                recorded["blocks"].as_array().unwrap().iter().map(Value::to_string).collect(),
            ),
        };
        for packs in [false, true] {
            let feed = feed_over(&chain, &[Stranger { packs, ..Stranger::honest(&chain) }]).await;
            read_all(&feed, &chain, chain.start).await.unwrap();
            assert_eq!(feed.source_problems(), [""; 0]);
        }
        count += chain.blocks.len();
    }
    assert!(count > 60, "{count}");
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_changed_added_or_left_out_is_not_published() {
    let chain = Chain::of(&simulated(1, 8));
    for (stream, field) in
        [("transactions", "tx_id"), ("inputs", "owner"), ("outputs", "owner"), ("receipts", "from")]
    {
        let lies: [fn(&mut Vec<Bytes>, &str); 3] = [
            |values, field| edit(&mut values[0], |record| record[field] = json!(Id([7; 32]))),
            |values, _| {
                values.push(values[0].clone());
                edit(&mut values[0], |record| {
                    let place = if record["index"].is_null() { "tx_index" } else { "index" };
                    record[place] = 200.into();
                });
            },
            |values, _| drop(values.remove(0)),
        ];
        for lie in lies {
            let at_block_one = move |height, _, values: &mut Values| {
                values
                    .get_mut(stream)
                    .filter(|_| height == 1)
                    .into_iter()
                    .for_each(|it| lie(it, field));
            };
            assert_passed_over(
                &chain,
                || Stranger::lying(&chain, at_block_one),
                1,
                "block 1 fails",
            )
            .await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_huge_text_in_a_field_that_no_hash_covers_is_not_published() {
    let chain = Chain::of(&simulated(1, 8));
    for (stream, field) in [("transactions", "reason"), ("blocks", "version")] {
        let lie = move |height, _, values: &mut Values| {
            if let Some(records) = values.get_mut(stream).filter(|_| height == 3) {
                edit(&mut records[0], |record| record[field] = "x".repeat(5_000).into());
            }
        };
        assert_passed_over(&chain, || Stranger::lying(&chain, lie), 3, "over 4096 bytes").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_header_under_another_signature_is_not_published() {
    let chain = Chain::of(&simulated(1, 8));
    let other = values_of(&chain.block(4), HEADERS)["blocks"][0].clone();
    let other: Value = serde_json::from_slice(&other).unwrap();
    let lie = move |height, _, values: &mut Values| {
        if height == 3 {
            edit(&mut values.get_mut("blocks").unwrap()[0], |it| {
                it["signature"] = other["signature"].clone()
            });
        }
    };
    assert_passed_over(&chain, || Stranger::lying(&chain, lie.clone()), 3, "the check signer")
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_fork_that_has_lost_and_another_chain_are_refused_whole() {
    let chain = Chain::of(&simulated(1, 40));
    for other in [forked(), Chain::of(&simulated(2, 40))] {
        assert_passed_over(&chain, || Stranger::honest(&other), 0, "is not the node's").await;
    }
}

/// Its newest block is the chain's, and every block has a valid signature.
#[tokio::test(start_paused = true)]
async fn a_signed_block_of_a_fork_among_the_right_ones_is_not_published() {
    let chain = Chain::of(&simulated(1, 40));
    let swapped = |height: Height, from_read: u32| {
        let dead = forked();
        Stranger::lying(&chain, move |at, reads, values: &mut Values| {
            if at == height && reads >= from_read {
                *values = values_of(&dead.block(at), &PARTS[..values.len()]);
            }
        })
    };
    assert_passed_over(&chain, || swapped(31, 0), 0, "cannot be tied").await;
    // It sends the true ids for the tie, and the fork only afterwards: in a full chunk of ids, and after the last.
    assert_passed_over(&chain, || swapped(31, 2), 16, "has sent before").await;
    assert_passed_over(&chain, || swapped(35, 2), 35, "not the one that the chain has").await;
}

#[tokio::test(start_paused = true)]
async fn a_source_without_the_first_blocks_cannot_be_tied() {
    let chain = Chain::of(&simulated(1, 20));
    let feed = feed_over(&chain, &[Stranger { start: 5, ..Stranger::honest(&chain) }]).await;
    let lack = read_all(&feed, &chain, 5).await.unwrap_err();
    assert!(lack.to_string().contains("it has none below 5"), "{lack}");
}

#[tokio::test(start_paused = true)]
async fn a_source_that_stops_or_drips_is_passed_over() {
    let chain = Chain::of(&simulated(1, 20));
    for seconds in [4, 100_000] {
        let slow =
            Stranger { pause_per_block: Duration::from_secs(seconds), ..Stranger::honest(&chain) };
        let (feed, started) = (
            feed_over(&chain, &[slow, Stranger::honest(&chain)]).await,
            tokio::time::Instant::now(),
        );
        read_all(&feed, &chain, 0).await.unwrap();
        assert!(
            feed.source_problems()[0]
                .contains("number 0 is passed over: it has sent next to nothing")
        );
        // On the virtual clock. All twenty blocks from the first source would take 80 s.
        assert!(started.elapsed() < Duration::from_secs(40), "{:?}", started.elapsed());
    }
}

/// At this pace, mainnet's ids would take five weeks, and the next source would wait for all that time.
#[tokio::test(start_paused = true)]
async fn a_source_that_drips_its_ids_is_passed_over() {
    let mut chain = SimChain::new(CHAIN_ID, 1);
    chain.grow(400, Traffic::Transfers(0));
    let chain = Chain::of(&chain);
    let slow = Stranger { pause_per_id: Duration::from_millis(50), ..Stranger::honest(&chain) };
    let feed = feed_over(&chain, &[slow, Stranger::honest(&chain)]).await;
    assert_eq!(feed.read(0, 0).next().await.unwrap().id, chain.block(0).id);
    assert!(feed.source_problems()[0].contains("number 0 is passed over: it has sent next to"));
}

#[tokio::test(start_paused = true)]
async fn a_slow_source_is_better_than_none() {
    let chain = Chain::of(&simulated(1, 6));
    let slow = Stranger { pause_per_block: Duration::from_secs(40), ..Stranger::honest(&chain) };
    let feed = feed_over(&chain, &[slow]).await;
    let mut reader = feed.read(0, 3);
    for height in 0..=3 {
        assert_eq!(reader.next().await.unwrap().height, height);
    }
}

#[tokio::test(start_paused = true)]
async fn blocks_below_a_regenesis_are_tied_by_the_tree_that_goes_on() {
    let mut chain = simulated(1, 10);
    chain.regenesis();
    chain.grow(10, Traffic::Mixed);
    let chain = Chain::of(&chain);
    read_all(&feed_over(&chain, &[Stranger::honest(&chain)]).await, &chain, 0).await.unwrap();
}

/// A genesis has no signature, so only its own `prevRoot` can vouch for the blocks below a new tree.
#[tokio::test(start_paused = true)]
async fn blocks_below_a_new_tree_are_tied_only_if_its_genesis_vouches_for_them() {
    for vouches in [true, false] {
        let mut chain = simulated(1, 10);
        if !vouches {
            chain.forget_earlier_ids();
        }
        chain.regenesis_with_new_tree();
        chain.grow(10, Traffic::Mixed);
        let chain = Chain::of(&chain);
        let feed = feed_over(&chain, &[Stranger::honest(&chain)]).await;
        let below = read_all(&feed, &chain, 0).await.map_err(|lack| (lack.heights, lack.cause));
        let refused = (HeightRange::new(0, 10), LackCause::Wrong(Origin::History));
        assert_eq!(below, if vouches { Ok(()) } else { Err(refused) });
        read_all(&feed, &chain, 11).await.unwrap();
    }
}

#[tokio::test]
async fn values_count_before_a_row_group_and_a_newer_view_ends_it() {
    let source = Stranger::honest(&Chain::of(&simulated(1, 8)));
    let batch = |height, values, is_of_newer_view| {
        let (heights, blocks) = (HeightRange::single(height), vec![(height, values)]);
        Ok(RecordBatch { heights, blocks, is_of_newer_view })
    };
    let batches = [
        batch(1, source.row_groups(PARTS, HeightRange::new(1, 4), 0), false),
        batch(2, source.values(PARTS, 2, 0), false),
        batch(3, Values::new(), false),
        batch(4, Values::new(), true),
    ];
    let all = stretches(stream::iter(batches)).collect::<Vec<_>>().await.into_iter();
    let stored: Vec<_> = all.flat_map(|stretch| stretch.unwrap().into_blocks()).collect();
    let headers = stored.iter().map(|it| it.records::<records::Block>().count());
    assert_eq!(Vec::from_iter(headers), [1, 1, 1, 0]);
    assert!(stored[..3].iter().all(|it| block(it).is_ok()));
}
