//! Finds the page size and the number of requests at once that bring blocks fastest. No IO.
//!
//! Nodes differ. One that is far away wants many large pages, one that works through a page block by block wants
//! dense blocks one to a request, and an overloaded one wants fewer requests. So the tuner measures the shape in use,
//! tries a neighbouring one, and keeps the better. It tries nothing while the readers set the pace, and not the node.

use std::time::Duration;

/// The shape in use is measured for at least this long, so a short read is never experimented on.
const MIN_USUAL_TIME: Duration = Duration::from_secs(5);
const MIN_TRIAL_TIME: Duration = Duration::from_secs(2);
/// A measurement also takes this many pages, and two for each request at once.
const MIN_PAGES: usize = 8;
/// Once no neighbour is better, each trial is followed by a rest that is this many times as long.
const REST_PER_TRIAL: u32 = 20;

/// A shape that makes more requests must be this much faster. One that makes fewer may be a little slower.
const GAIN_FOR_MORE_REQUESTS: f64 = 1.08;
const GAIN_FOR_FEWER_REQUESTS: f64 = 0.98;
/// A trial that is this much slower ends early.
const CLEAR_LOSS: f64 = 0.7;

/// How the node is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub page_blocks: u32,
    pub requests: usize,
}

const NEIGHBOURS: [fn(Shape) -> Shape; 5] = [
    |it| Shape { page_blocks: it.page_blocks.div_ceil(4), requests: it.requests * 4 },
    |it| Shape { page_blocks: it.page_blocks.div_ceil(4), ..it },
    |it| Shape { requests: it.requests * 2, ..it },
    |it| Shape { page_blocks: it.page_blocks.saturating_mul(4), ..it },
    |it| Shape { requests: it.requests.div_ceil(2), ..it },
];

/// What the settings, the node and memory allow.
#[derive(Clone, Copy)]
pub struct Limits {
    pub largest: Shape,
    /// How many blocks may be on their way at once. A single page may have more.
    pub blocks: usize,
}

impl Limits {
    pub fn fit(self, shape: Shape) -> Shape {
        let page_blocks = shape.page_blocks.min(self.largest.page_blocks).max(1);
        let most = self.largest.requests.min(self.blocks / page_blocks as usize);
        Shape { page_blocks, requests: shape.requests.min(most).max(1) }
    }
}

/// One page that has come.
pub struct Sample {
    pub bytes: usize,
    /// From its request until the feed took it.
    pub time: Duration,
    /// How many requests were open, this one included.
    pub requests: usize,
    /// How long the feed waited for its readers before it took this page.
    pub wait_for_readers: Duration,
}

#[derive(Clone, Default)]
struct Measurement {
    /// The first pages are left out, since they were asked for in the earlier shape, or beside such pages.
    skipped: usize,
    skipped_time: Duration,
    pages: usize,
    bytes: usize,
    /// Each page's time is divided by the requests that shared it, so pages that come in bursts count rightly.
    time: Duration,
    wait_for_readers: Duration,
}

impl Measurement {
    fn rate(&self) -> f64 {
        self.bytes as f64 / self.time.as_secs_f64().max(f64::EPSILON)
    }
}

#[derive(Clone)]
struct Trial {
    shape: Shape,
    /// The bytes a second from which on it is kept.
    needed_rate: f64,
}

#[derive(Clone)]
pub struct Tuner {
    usual: Shape,
    trial: Option<Trial>,
    measured: Measurement,
    /// How many pages the measurement leaves out, beyond one for each request at once.
    earlier_requests: usize,
    next_neighbour: usize,
    /// How many neighbours in a row were no better, or could not be tried.
    failures: usize,
    /// How much of the usual shape is measured before the next trial.
    rest: Duration,
}

impl Default for Tuner {
    /// Starts with the largest shape that is allowed.
    fn default() -> Self {
        Self {
            usual: Shape { page_blocks: u32::MAX, requests: usize::MAX },
            trial: None,
            measured: Measurement::default(),
            earlier_requests: 0,
            next_neighbour: 0,
            failures: 0,
            rest: Duration::ZERO,
        }
    }
}

impl Tuner {
    pub fn shape(&self, limits: Limits) -> Shape {
        limits.fit(self.trial.as_ref().map_or(self.usual, |trial| trial.shape))
    }

    /// Ends any trial and measures anew, because the next pages cannot be compared with the last.
    pub fn interrupt(&mut self) {
        (self.trial, self.measured) = (None, Measurement::default());
    }

    pub fn note(&mut self, sample: &Sample, limits: Limits) {
        let (requests, measured) = (self.shape(limits).requests, &mut self.measured);
        if measured.pages == 0 && measured.skipped < self.earlier_requests + requests {
            measured.skipped += 1;
            measured.skipped_time += sample.time / sample.requests as u32;
            return;
        }
        measured.pages += 1;
        measured.bytes += sample.bytes;
        measured.time += sample.time / sample.requests as u32;
        measured.wait_for_readers += sample.wait_for_readers;
        let is_long_enough = match &self.trial {
            None => measured.time >= MIN_USUAL_TIME,
            Some(trial) => {
                measured.time >= MIN_TRIAL_TIME || measured.rate() < trial.needed_rate * CLEAR_LOSS
            }
        };
        if !is_long_enough || measured.pages < MIN_PAGES.max(2 * requests) {
            return;
        }
        let measured = std::mem::take(measured);
        self.earlier_requests = requests;
        match self.trial.take() {
            Some(trial) if measured.rate() >= trial.needed_rate => {
                (self.usual, self.failures) = (trial.shape, 0);
                tracing::debug!("the node is now asked with {:?}", self.shape(limits));
            }
            Some(_) => {
                self.pass_over_neighbour();
                if self.failures >= NEIGHBOURS.len() {
                    self.rest = (measured.skipped_time + measured.time) * REST_PER_TRIAL;
                }
            }
            None if self.rest > measured.time => {
                self.rest = self.rest.saturating_sub(measured.skipped_time + measured.time);
            }
            None if measured.wait_for_readers > measured.time / 4 => {}
            None => self.begin_trial(measured.rate(), limits),
        }
    }

    fn begin_trial(&mut self, usual_rate: f64, limits: Limits) {
        let usual = limits.fit(self.usual);
        for _ in 0..NEIGHBOURS.len() {
            let shape = NEIGHBOURS[self.next_neighbour](usual);
            let fitted = limits.fit(shape);
            if fitted != usual {
                let asks_more =
                    fitted.page_blocks < usual.page_blocks || fitted.requests > usual.requests;
                let gain = if asks_more { GAIN_FOR_MORE_REQUESTS } else { GAIN_FOR_FEWER_REQUESTS };
                self.trial = Some(Trial { shape, needed_rate: usual_rate * gain });
                return;
            }
            self.pass_over_neighbour();
        }
    }

    fn pass_over_neighbour(&mut self) {
        self.next_neighbour = (self.next_neighbour + 1) % NEIGHBOURS.len();
        self.failures += 1;
    }
}
