//! Prints results as the rows of a Markdown table.

use std::time::Duration;

use crate::support::{nats, number_in};

/// How often each measurement is repeated, in turns with its baseline.
pub fn runs() -> u64 {
    number_in("BENCH_RUNS").unwrap_or(3).max(1)
}

pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

#[derive(Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn add(&mut self, value: f64) {
        self.0.insert(self.0.partition_point(|earlier| *earlier < value), value);
    }

    pub fn add_rate(&mut self, records: usize, time: Duration) {
        self.add(records as f64 / time.as_secs_f64());
    }

    pub fn quantile(&self, share: f64) -> f64 {
        self.0[((self.0.len() as f64 * share).ceil() as usize).max(1) - 1]
    }

    /// The median, and in words with the lowest and highest.
    pub fn shown(&self, unit: &str) -> (f64, String) {
        let [low, median, high] = [0.0, 0.5, 1.0].map(|share| number(self.quantile(share)));
        let spread = if low == high { String::new() } else { format!(" ({low}–{high})") };
        (self.quantile(0.5), format!("{median}{unit}{spread}"))
    }
}

/// With about three digits.
pub fn number(value: f64) -> String {
    match value {
        10_000.0.. => format!("{:.0}k", value / 1e3),
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}

pub fn head() {
    let cores = std::thread::available_parallelism().unwrap();
    println!(
        "nats-server {}, {cores} cores, median (lowest–highest) of {} runs\n",
        nats::version(),
        runs()
    );
    println!("| work | fuelcast | baseline | ratio | target |\n|---|---|---|---|---|");
}

pub fn row(work: &str, own: (f64, String), baseline: (f64, String), target: Target) {
    let ratio = own.0 / baseline.0;
    let verdict = |is_met| if is_met { "met" } else { "**missed**" };
    let target = match target {
        Target::AtLeast(limit) => format!("≥ {limit}, {}", verdict(ratio >= limit)),
        Target::AtMost(limit) => format!("≤ {limit}, {}", verdict(ratio <= limit)),
        Target::None => String::new(),
    };
    println!("| {work} | {} | {} | {ratio:.2} | {target} |", own.1, baseline.1);
}

pub fn fact(what: &str, value: impl std::fmt::Display) {
    println!("| {what} | {value} | | | |");
}
