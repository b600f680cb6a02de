//! `fuelcast mirror` from the archive, beside the database's fastest bulk load of the same rows with the same indexes.

use std::time::{Duration, Instant};

use futures::TryStreamExt;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, SqliteConnection};

use crate::chains::{OPENING, Shape};
use crate::filling::Filling;
use crate::report::{Samples, Target, row, runs};
use crate::stage::Stage;
use crate::support::postgres::Postgres;
use crate::support::sql::Sql;

const BLOCKS: u32 = 1_000;

async fn mirror(stage: &Stage, url: &str, to: u32) -> (Duration, f64) {
    stage.measure(&["mirror", url, "outputs", "--to", &to.to_string()], &[]).await
}

/// One `COPY FREEZE` of the mirror's rows, which are in memory in binary form, and then each of its indexes.
async fn load_postgres(mirrored: &Sql) -> Duration {
    let mut connection = PgConnection::connect(&mirrored.0).await.unwrap();
    let rows = connection.copy_out_raw("COPY outputs TO STDOUT (FORMAT binary)").await.unwrap();
    let rows = rows.try_collect::<Vec<_>>().await.unwrap().concat();
    let indexes = mirrored.indexes("outputs").await.join(";").replace(" ON public.", " ON bulk.");
    connection.execute("CHECKPOINT").await.unwrap();

    let started = Instant::now();
    let create = "BEGIN; CREATE SCHEMA bulk; CREATE TABLE bulk.outputs (LIKE outputs)";
    connection.execute(create).await.unwrap();
    let statement = "COPY bulk.outputs FROM STDIN (FORMAT binary, FREEZE)";
    let mut copy = connection.copy_in_raw(statement).await.unwrap();
    for piece in rows.chunks(256 << 10) {
        copy.send(piece).await.unwrap();
    }
    copy.finish().await.unwrap();
    connection.execute(AssertSqlSafe(format!("{indexes}; COMMIT"))).await.unwrap();
    let time = started.elapsed();
    connection.execute("CHECKPOINT").await.unwrap();
    time
}

/// One statement copies the mirror's rows from a table in memory into a file with no journal, and then come its indexes.
async fn load_sqlite(mirrored: &Sql) -> Duration {
    let table = mirrored.query("SELECT sql FROM sqlite_master WHERE name = 'outputs'").await;
    let columns = r#"SELECT group_concat('"' || name || '"') FROM pragma_table_info('outputs')"#;
    let (table, columns) = (table.concat(), mirrored.query(columns).await.concat());
    let indexes = mirrored.indexes("outputs").await.join(";");
    let page_size = "SELECT CAST(page_size AS TEXT) FROM pragma_page_size";
    let prepare = format!(
        "PRAGMA page_size = {}; PRAGMA journal_mode = OFF; PRAGMA cache_size = -262144; PRAGMA threads = 4;
         ATTACH '{}' AS mirrored; ATTACH ':memory:' AS ready;
         CREATE TABLE ready.rows AS SELECT {columns} FROM mirrored.outputs; DETACH mirrored",
        mirrored.query(page_size).await.concat(),
        mirrored.0.trim_start_matches("sqlite://"),
    );
    let url = format!("{}-bulk?mode=rwc", mirrored.0);
    let mut connection = SqliteConnection::connect(&url).await.unwrap();
    connection.execute(AssertSqlSafe(prepare)).await.unwrap();

    let started = Instant::now();
    let load = format!(
        "BEGIN; {table}; INSERT INTO outputs ({columns}) SELECT * FROM ready.rows; {indexes}; COMMIT"
    );
    connection.execute(AssertSqlSafe(load)).await.unwrap();
    started.elapsed()
}

pub async fn all() {
    let node = Stage::new(1).await;
    node.swap(&mut Shape::Mainnet.chain(BLOCKS));
    let filling = Filling::start(&node, &[("STREAMS", "outputs")]).await;
    filling.filled(&["outputs"]).await;
    filling.publisher.at_rest().await;
    let stage = &filling.stage;
    for (engine, postgres) in [("SQLite", None), ("PostgreSQL", Some(Postgres::start().await))] {
        let database = async |name: String| match &postgres {
            Some(postgres) => postgres.database(&name).await,
            None => format!("sqlite://{}/{name}.db", stage.folder.path().display()),
        };
        let [mut own, mut bulk, mut long, mut short] = std::array::from_fn(|_| Samples::default());
        for run in 0..runs() {
            let sql = Sql(database(format!("long{run}")).await);
            let (time, peak) = mirror(stage, &sql.0, OPENING + BLOCKS).await;
            let count = sql.query("SELECT CAST(count(*) AS TEXT) FROM outputs").await;
            let count = count.concat().parse().unwrap();
            own.add_rate(count, time);
            long.add(peak);
            let time = match postgres {
                Some(_) => load_postgres(&sql).await,
                None => load_sqlite(&sql).await,
            };
            bulk.add_rate(count, time);
            short.add(mirror(stage, &database(format!("short{run}")).await, BLOCKS / 5).await.1);
        }
        row(
            &format!("mirroring to {engine}, beside its fastest bulk load"),
            own.shown("/s"),
            bulk.shown("/s"),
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
