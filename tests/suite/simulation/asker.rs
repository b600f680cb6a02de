//! A DApp that asks and does not subscribe: for one key, for a few heights, and for pages.

use std::sync::Arc;
use std::time::Duration;

use fuelcast::internals::height_of;
use fuelcast::{Error, HeightRange};
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::chain::{FIRST, key};
use super::pages::Walk;
use super::question::{Digest, Question};

const MAX_WALKS_LEFT: usize = 3;

pub struct Asker {
    question: Question,
    rng: fastrand::Rng,
    /// Walks that it has left half done, to go on with them once the trouble has passed.
    walks_left: Arc<Mutex<Vec<Walk>>>,
    task: AbortOnDropHandle<String>,
}

impl Asker {
    pub fn start(question: Question, mut rng: fastrand::Rng) -> Self {
        let walks_left = Arc::<Mutex<Vec<Walk>>>::default();
        let (asked, mut own_rng, walks) = (question.clone(), rng.fork(), walks_left.clone());
        let task = tokio::spawn(async move {
            loop {
                if let Err(complaint) = ask(&asked, &mut own_rng, &walks).await {
                    tracing::info!("the asker gives up");
                    return complaint;
                }
            }
        });
        Self { question, rng, walks_left, task: AbortOnDropHandle::new(task) }
    }

    /// Fails if any answer was wrong. The streams must be right by now, so that the last answers are exact.
    pub async fn finish(mut self) -> Result<(), String> {
        self.task.abort();
        match (&mut self.task).await {
            Ok(complaint) => return Err(format!("the asker: {complaint}")),
            Err(ended) => assert!(ended.is_cancelled(), "the asker panicked"),
        }
        let mut walks = std::mem::take(&mut *self.walks_left.lock());
        walks.push(Walk::at_random(&self.question, &mut self.rng));
        for walk in walks {
            walk.finish().await?;
        }
        Ok(())
    }
}

async fn ask(
    question: &Question,
    rng: &mut fastrand::Rng,
    walks_left: &Mutex<Vec<Walk>>,
) -> Result<(), String> {
    let allowed = |answer: Result<(), Error>| match answer {
        Err(error) if !question.may_fail_with(&error) => Err(format!("a read fails: {error}")),
        _ => Ok(()),
    };
    let pause = |rng: &mut fastrand::Rng| {
        let longest_ms = [10, 100, 1_500][rng.usize(..3)];
        sleep(Duration::from_millis(rng.u64(1..longest_ms)))
    };
    pause(rng).await;
    if rng.u32(..3) > 0 {
        return allowed(read(question, rng).await?);
    }
    let mut walk = Walk::at_random(question, rng);
    for _ in 0..rng.u32(1..6) {
        allowed(walk.turn_page(rng.usize(1..8)).await?)?;
        if walk.has_ended {
            return Ok(());
        }
        pause(rng).await;
    }
    if walks_left.lock().len() < MAX_WALKS_LEFT {
        walks_left.lock().push(walk);
    }
    Ok(())
}

/// Reads one key or a few heights of the first stream. The inner error is the client's.
async fn read(question: &Question, rng: &mut fastrand::Rng) -> Result<Result<(), Error>, String> {
    let from = rng.u32(FIRST..=question.chain.lock().tip() + 1);
    let key = rng.bool().then(|| key(from, rng.u8(..2), rng.u8(..2)));
    let question = Question { streams: question.streams[..1].to_vec(), ..question.clone() };
    let (mut question, mut heights) =
        (question.with_random_filter(rng), HeightRange { from, to: from });
    let promise = question.streams[0].promise.clone();
    let published_before = promise.lock().surely_published();
    let answer = match &key {
        Some(key) => {
            let answer = question.source(0).get(key).await;
            question.filter = key.as_str().into();
            answer.map(Vec::from_iter)
        }
        None => {
            heights.to += rng.u32(..8);
            question.source(0).read_whole(from..=heights.to).await
        }
    };
    let records = match answer {
        Ok(records) => records,
        Err(error) => return Ok(Err(error)),
    };
    let given: Vec<u32> = records.iter().map(|record| height_of(&record.key)).collect();
    tracing::debug!("a read of {} in {heights} has {given:?}", question.filter);
    if !given.is_sorted() || !given.iter().all(|height| (from..=heights.to).contains(height)) {
        return Err(format!("a read of {heights} has the heights {given:?}"));
    }
    let published = published_before.min(promise.lock().surely_published());
    for height in heights.from..=heights.to {
        let digest = Digest::of(records.iter().filter(|record| height_of(&record.key) == height));
        let may_be_absent = Some(height) > published || question.chain.lock().has_forked_at(height);
        if !(question.could_be_whole(height, digest) || may_be_absent && !given.contains(&height)) {
            return Err(format!("a read of {} has only a part of {height}", question.filter));
        }
    }
    Ok(Ok(()))
}
