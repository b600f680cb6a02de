//! Frozen mirrors go on from their cursors, and end equal to fresh ones.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::{LATER, SURREAL_SCRIPT, Thawed, mirrored};
use crate::servers::archive::whole;
use crate::support::postgres::Postgres;
use crate::support::sql::Sql;

const EVENT_TABLES: [&str; 4] = ["swap_event", "price_event", "numbers", "undecoded_logs"];

impl Thawed {
    /// The release's SQLite file.
    pub fn sqlite(&self) -> Sql {
        Sql(format!("sqlite://{}", self.path("mirror.db")))
    }

    /// The release's PostgreSQL tables, in a new database of `postgres`.
    pub async fn postgres(&self, postgres: &Postgres) -> Sql {
        let url = postgres.database("thawed").await;
        let mut connection = PgConnection::connect(&url).await.unwrap();
        let statements = sqlx::raw_sql(AssertSqlSafe(self.text("mirror.sql")));
        statements.execute(&mut connection).await.unwrap();
        Sql(url)
    }

    /// Runs today's `mirror` with all the frozen tables up to the node's tip, and returns its report.
    pub async fn mirror(&self, sql: &Sql) -> Value {
        let (to, tables) = (self.node.tip().to_string(), mirrored(self, self.format));
        let args = ["mirror", &sql.0, "--to", &to].into_iter();
        self.json(&args.chain(tables.iter().map(String::as_str)).collect::<Vec<_>>()).await
    }
}

/// A table's rows, with only these columns. It fails if the table has lost one of them.
async fn cells(sql: &Sql, table: &str, columns: &[String]) -> Vec<Vec<Value>> {
    let cells =
        |row: Value| columns.iter().map(|name| row.get(name).expect(name).clone()).collect();
    sql.rows(table).await.into_values().map(cells).collect()
}

fn rows_written(report: &Value) -> u64 {
    let tables = report["tables"].as_array().unwrap();
    tables.iter().map(|table| table["rows_written"].as_u64().unwrap()).sum()
}

/// The tables are compared by the columns that the release documented. Today's may have more.
async fn it_goes_on(thawed: &Thawed, kept: Sql, fresh: Sql) {
    let events = if thawed.format > 1 { &EVENT_TABLES[..] } else { &[] };
    let mut columns: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for table in thawed.streams.iter().chain(events) {
        let row = kept.rows(table).await.pop_first().expect(table).1;
        columns.insert(table, row.as_object().unwrap().keys().cloned().collect());
    }

    let _publisher = thawed.finish_jobs().await;
    thawed.go_on().await;
    let (added, all) = (thawed.mirror(&kept).await, thawed.mirror(&fresh).await);
    assert!(rows_written(&added) < rows_written(&all) / 2, "it started over: {added} of {all}");

    for (table, columns) in &columns {
        assert!(
            cells(&kept, table, columns).await == cells(&fresh, table, columns).await,
            "{table}"
        );
        assert!(kept.rows(table).await == fresh.rows(table).await, "the new columns of {table}");
        assert_eq!(kept.indexes(table).await, fresh.indexes(table).await);
    }
    for stream in &thawed.streams {
        assert!(kept.rows(stream).await.keys().eq(whole(thawed, stream).keys()), "{stream}");
        assert_eq!(kept.complete_height(stream).await, Some(*LATER.end()), "{stream}");
    }
    // Without the largest amounts, whose sum SQLite cannot hold.
    let amount_of = |value: &String| {
        let output: Value = serde_json::from_str(value).unwrap();
        output["amount"]
            .as_str()?
            .parse::<u64>()
            .ok()
            .filter(|amount| (500..=1 << 40).contains(amount))
    };
    let total: u64 = whole(thawed, "outputs").values().filter_map(amount_of).sum();
    let amount = if kept.is_postgres() { "amount" } else { "amount_num" };
    let select = format!(
        "SELECT CAST(sum({amount}) AS TEXT) FROM outputs WHERE {amount} BETWEEN 500 AND {}",
        1_u64 << 40
    );
    assert_eq!(kept.query(&select).await, [total.to_string()]);
}

async fn in_sqlite(format: u32) {
    let thawed = Thawed::open(format).await;
    let fresh = Sql(format!("sqlite://{}", thawed.path("fresh.db")));
    it_goes_on(&thawed, thawed.sqlite(), fresh).await;
}

#[tokio::test]
async fn a_sqlite_mirror_of_format_1_goes_on() {
    in_sqlite(1).await;
}

#[tokio::test]
async fn a_sqlite_mirror_of_format_2_goes_on() {
    in_sqlite(2).await;
}

async fn in_postgres(format: u32) {
    let (thawed, postgres) = (Thawed::open(format).await, Postgres::start().await);
    it_goes_on(&thawed, thawed.postgres(&postgres).await, Sql(postgres.database("fresh").await))
        .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: scripts/test --all"]
async fn a_postgres_mirror_of_format_1_goes_on() {
    in_postgres(1).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: scripts/test --all"]
async fn a_postgres_mirror_of_format_2_goes_on() {
    in_postgres(2).await;
}

#[tokio::test]
#[ignore = "needs the built npm package: scripts/test --all"]
async fn a_surrealdb_mirror_of_format_2_goes_on() {
    let thawed = Thawed::open(2).await;
    let _publisher = thawed.finish_jobs().await;
    thawed.go_on().await;
    let package = concat!(env!("CARGO_MANIFEST_DIR"), "/clients/typescript");
    let (to, abi) = (LATER.end().to_string(), thawed.path("exchange-abi.json"));
    let tables_in = async |url: &str| {
        let args = [url, &to, &thawed.text("exchange-id"), &abi];
        let ended = thawed.start_script(package.as_ref(), SURREAL_SCRIPT, &args).ended().await;
        assert_eq!(ended.code, 0, "{}", ended.stderr);
        ended.json()
    };
    let kept = tables_in(&format!("surrealkv://{}", thawed.path("surrealdb"))).await;
    assert_eq!(kept["heights"], json!([[0, LATER.end()], [0, LATER.end()]]));
    assert_eq!(kept["outputs"].as_array().unwrap().len(), whole(&thawed, "outputs").len());
    assert!(kept == tables_in("mem://").await);
}
