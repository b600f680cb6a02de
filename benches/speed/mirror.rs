//! `fuelcast mirror`, beside inserting the same rows into the same table with nothing to read or parse.

use std::time::{Duration, Instant};

use fuelcast::internals::{Database, RecordColumns, SqlRow, height_of};
use fuelcast::{Client, Event, Start};
use futures::TryStreamExt;

use crate::chains::{OPENING, Shape};
use crate::report::{Samples, Target, row, runs};
use crate::stage::Stage;
use crate::support::postgres::Postgres;

const BLOCKS: u32 = 500;

async fn mirror(stage: &Stage, url: &str, to: u32) -> (Duration, f64) {
    stage.measure(&["mirror", url, "outputs", "--to", &to.to_string()], &[]).await
}

/// In the batches that the mirror commits.
async fn rows(stage: &Stage) -> (RecordColumns, Vec<Vec<SqlRow>>) {
    let client = Client::connect(&stage.servers[0].url()).await.unwrap();
    let columns = RecordColumns::of(&client.schemas("outputs").await.unwrap()).unwrap();
    let mut events = client
        .subscribe_raw("outputs", "*.*.*.*.*.*.*", Start::First)
        .await
        .unwrap()
        .until(OPENING + BLOCKS);
    let (mut batches, mut batch) = (Vec::new(), Vec::new());
    while let Some(event) = events.try_next().await.unwrap() {
        match event {
            Event::Record(record) => {
                batch.push(columns.row(height_of(&record.key), &record).unwrap().1)
            }
            _ => batches.push(std::mem::take(&mut batch)),
        }
    }
    (columns, batches)
}

async fn insert(url: &str, columns: &RecordColumns, batches: Vec<Vec<SqlRow>>) -> Duration {
    let mut database = Database::open(&url.parse().unwrap()).await.unwrap();
    database.tune().await.unwrap();
    let started = Instant::now();
    for batch in batches {
        database.begin().await.unwrap();
        database.insert("outputs", &columns.all, batch, false).await.unwrap();
        database.commit().await.unwrap();
    }
    database.close().await.unwrap();
    started.elapsed()
}

pub async fn all() {
    let stage = Stage::new(1).await;
    let _publisher = stage.publisher(&[("STREAMS", "outputs")]).await;
    stage.catch_up(1, &mut Shape::Mainnet.chain(BLOCKS)).await;
    let (columns, batches) = rows(&stage).await;
    let count = batches.iter().map(Vec::len).sum();
    for (engine, postgres) in [("SQLite", None), ("PostgreSQL", Some(Postgres::start().await))] {
        let database = async |name: String| match &postgres {
            Some(postgres) => postgres.database(&name).await,
            None => format!("sqlite://{}/{name}.db", stage.folder.path().display()),
        };
        let [mut own, mut bare, mut long, mut short] = std::array::from_fn(|_| Samples::default());
        for run in 0..runs() {
            let (time, peak) =
                mirror(&stage, &database(format!("long{run}")).await, OPENING + BLOCKS).await;
            own.add_rate(count, time);
            long.add(peak);
            // The genesis block has no output, so this only makes the table.
            let url = database(format!("bare{run}")).await;
            mirror(&stage, &url, 0).await;
            bare.add_rate(count, insert(&url, &columns, batches.clone()).await);
            short.add(mirror(&stage, &database(format!("short{run}")).await, BLOCKS / 5).await.1);
        }
        row(
            &format!("mirroring to {engine}, beside a bare batched insert"),
            own.shown("/s"),
            bare.shown("/s"),
            Target::AtLeast(0.7),
        );
        row(
            "its peak memory, beside a fifth of the chain",
            long.shown(" MiB"),
            short.shown(" MiB"),
            Target::None,
        );
    }
}
