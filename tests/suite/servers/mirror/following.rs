//! The tables follow the streams through whatever happens to either.

use fuelcast::internals::Traffic;
use fuelcast::records::Block;
use serde_json::{Value, json};
use sqlx::{Connection, Executor, SqliteConnection};

use super::{Engine, mirror};
use crate::servers::client::withdraw;
use crate::servers::versions::releases::{OVERSIZED, Release, Second, Third, memo};
use crate::support::nats::Nats;
use crate::support::rig::{Rig, all_streams};
use crate::support::{node, until_true};

pub async fn every_field_of_every_record_has_its_column(engine: Engine) {
    let mut chain = node::chain(1, 12);
    chain.grow(1, Traffic::Log(600 << 10));
    let rig = Rig::with(vec![Nats::start().await], chain, &all_streams()).await;
    let _publisher = rig.running(&[]).await;
    let sql = engine.mirrored("whole", &rig, &[]).await;

    for stream in all_streams() {
        let (mut rows, records) = (sql.rows(stream).await, rig.buckets.contents(stream).await);
        assert!(rows.keys().eq(records.keys()), "{stream}");
        for (key, value) in records {
            let mut record: Value = serde_json::from_str(&value).unwrap();
            if let Some(object) = record["overflow"]["object"].as_str() {
                record =
                    serde_json::from_slice(&rig.buckets.object(object).await.unwrap()).unwrap();
            }
            record["key"] = key.clone().into();
            let mut row = rows.remove(&key).unwrap();
            // In SQLite, these have every digit of a large number.
            let columns = row.as_object_mut().unwrap();
            for name in
                Vec::from_iter(columns.keys().filter(|name| name.ends_with("_text")).cloned())
            {
                let digits = columns.remove(&name).unwrap();
                columns[name.trim_end_matches("_text")] = digits;
            }
            for name in record.as_object().unwrap().keys().chain(row.as_object().unwrap().keys()) {
                let cell = match (&record[name], &row[name]) {
                    (Value::String(_), text) | (_, text @ Value::Null) => text.clone(),
                    (_, json) => serde_json::from_str(json.as_str().unwrap()).unwrap(),
                };
                assert!(cell == record[name], "{stream} {key} {name}");
            }
        }
    }
    let digits = if sql.is_postgres() { "log_id::text" } else { "log_id_text" };
    let largest = format!("SELECT {digits} FROM logs WHERE log_id = '{}'", u64::MAX);
    assert_eq!(sql.query(&largest).await[0], u64::MAX.to_string());
    let types = match sql.is_postgres() {
        true => "pg_typeof(height) || ' ' || pg_typeof(amount)",
        false => "typeof(height) || ' ' || typeof(amount)",
    };
    let types = sql.query(&format!("SELECT {types} FROM outputs WHERE amount < 1e9")).await;
    assert_eq!(types[0], if sql.is_postgres() { "bigint numeric" } else { "integer integer" });

    let part = engine
        .mirrored(
            "part",
            &rig,
            &["blocks", "outputs", "--from", "5", "--filter", "outputs.kind=coin"],
        )
        .await;
    let mut coins = sql.rows("outputs").await;
    coins.retain(|key, row| row["kind"] == "coin" && crate::support::buckets::height(key) >= 5);
    assert!(!coins.is_empty() && part.rows("outputs").await == coins);
    assert_eq!(part.rows("blocks").await.len(), 9);
}

pub async fn after_kills_republishes_and_a_reorg_it_equals_a_fresh_mirror(engine: Engine) {
    let rig = Rig::busy(vec![Nats::start().await], &["blocks", "outputs", "utxos"]).await;
    let _publisher = rig.running(&[]).await;
    rig.plant("outputs", [3, 20, 40]).await;
    let sql = engine.database("followed").await;
    let mut heights = Vec::new();
    while heights.len() < 3 && heights.last() != Some(&Some(61)) {
        let (killed, before) = (mirror(&rig, &sql), heights.last().copied().flatten());
        until_true("a commit", async || sql.complete_height("utxos").await > before).await;
        killed.kill();
        // One statement, since PostgreSQL may still be finishing the last commit.
        let standing = "SELECT complete_height || ' ' || (SELECT count(*) FROM utxos) FROM fuelcast_positions WHERE stream = 'utxos'";
        let standing = sql.query(standing).await.remove(0);
        let height: u32 = standing.split(' ').next().unwrap().parse().unwrap();
        let whole = rig.expected("utxos", 0).len() - rig.expected("utxos", height + 1).len();
        assert_eq!(standing, format!("{height} {whole}"), "whole blocks, and all of them");
        heights.push(Some(height));
    }

    let running = mirror(&rig, &sql);
    sql.reaches("outputs", 61).await;
    assert_eq!(sql.rows("outputs").await.len() + 2, rig.expected("outputs", 0).len());
    rig.write_env_file("ALL_REPUBLISH_COUNT=1\nALL_REPUBLISH_STRATEGY=put");
    running.logs("outputs: replacing 3 to 3").await;
    rig.buckets.finished("utxos", 1).await;
    rig.write_env_file(
        "ALL_REPUBLISH_COUNT=2\nALL_REPUBLISH_START_BLOCK=10\nALL_REPUBLISH_END_BLOCK=50",
    );
    running.logs("utxos: replacing 10 to 50").await;
    running.kill();
    rig.buckets.finished("utxos", 2).await;

    let running = mirror(&rig, &sql);
    sql.reaches("utxos", 61).await;
    rig.node.fork(55, 4);
    rig.assert_exact().await;
    let fresh = engine.mirrored("fresh", &rig, &[]).await;
    for stream in &rig.streams {
        sql.becomes(stream, &fresh).await;
        assert!(sql.rows(stream).await.keys().eq(rig.expected(stream, 0).keys()));
    }
    assert!(!running.stop().await.contains("WARN"));
}

pub async fn a_withdrawn_range_is_not_complete(engine: Engine) {
    let rig = Rig::new(40, &["blocks"]).await;
    let (_publisher, sql) = (rig.running(&[]).await, engine.database("followed").await);
    let _mirror = mirror(&rig, &sql);
    sql.reaches("blocks", 40).await;
    withdraw(&rig, "blocks", 10, 19).await;
    sql.reaches("blocks", 9).await;
    assert_eq!(sql.rows("blocks").await.len(), 31);
    rig.node.behave();
    sql.reaches("blocks", 40).await;
    assert_eq!(sql.rows("blocks").await.len(), 41);
}

pub async fn a_new_revision_alters_the_table_while_it_runs(engine: Engine) {
    let (rig, sql) = (Rig::new(10, &["blocks"]).await, engine.database("followed").await);
    Release::publish::<Block>(&rig, 0).await;
    let running = mirror(&rig, &sql);
    sql.reaches("blocks", 10).await;
    assert!(sql.rows("blocks").await["1"].get("weight").is_none());

    Release::publish::<Second>(&rig, 5).await;
    sql.reaches("blocks", 15).await;
    Release::publish::<Third>(&rig, 5).await;
    Release::publish::<Block>(&rig, 1).await;
    sql.becomes("blocks", &engine.mirrored("fresh", &rig, &[]).await).await;
    let rows = sql.rows("blocks").await;
    let added = |height: u32| {
        json!(["schema", "memo", "weight", "tags"].map(|name| &rows[&height.to_string()][name]))
    };
    assert_eq!(added(1), json!(["1", null, "7", "[]"]));
    assert!(added(OVERSIZED) == json!(["2", memo(OVERSIZED), "113", "[]"]));
    assert_eq!(added(20), json!(["3", null, "120", "[20]"]));
    assert_eq!(added(21), added(1));
    running.logs("blocks gets the column weight").await;
}

pub async fn a_strangers_values_stay_data(engine: Engine) {
    let rig = Rig::new(5, &["blocks"]).await;
    let (_publisher, kv) = (rig.running(&[]).await, rig.buckets.kv("blocks").await);
    let text = "'); DROP TABLE blocks; -- \"\u{0}";
    for (key, value) in [
        (
            "1",
            json!({ "schema": 1, "height": 1, "version": text, "transaction_ids": [{ text: text }] }),
        ),
        ("2", json!({ "schema": 1, "height": 4 })),
        ("3", json!({ "schema": 1, "height": 3, "da_height": "1e99" })),
        ("4", json!({ "schema": 99, "height": 4 })),
    ] {
        kv.put(key, value.to_string().into()).await.unwrap();
    }
    let sql = engine.database("followed").await;
    let running = mirror(&rig, &sql);
    sql.reaches("blocks", 5).await;
    running.logs("3 in blocks is left out, because it is not a record: its da_height").await;
    let rows = sql.rows("blocks").await;
    assert_eq!(rows.keys().collect::<Vec<_>>(), ["0", "1", "4", "5"]);
    assert_eq!(rows["1"]["version"], text.replace('\0', "\u{fffd}"));

    assert_eq!(rig.verify(&["--repair"]).await.code, 0);
    sql.becomes("blocks", &engine.mirrored("fresh", &rig, &[]).await).await;
    assert_eq!(sql.rows("blocks").await.len(), 6);
}

pub async fn a_database_that_is_away_is_retried(mut engine: Engine) {
    let rig = Rig::new(10, &["blocks", "outputs"]).await;
    let (_publisher, sql) = (rig.running(&[]).await, engine.database("followed").await);
    let running = mirror(&rig, &sql);
    sql.reaches("outputs", 10).await;
    let meanwhile = async {
        rig.node.fork(8, 10);
        running.logs("trying again").await;
    };
    if let Some(postgres) = &mut engine.postgres {
        postgres.kill();
        meanwhile.await;
        postgres.resume().await;
    } else {
        let mut writer = SqliteConnection::connect(&sql.0).await.unwrap();
        writer.execute("BEGIN IMMEDIATE").await.unwrap();
        meanwhile.await;
    }
    sql.becomes("outputs", &engine.mirrored("fresh", &rig, &[]).await).await;
    let log = running.stop().await;
    assert!(log.contains("is in use again") && !log.contains("secret"), "{log}");
}

pub async fn expired_blocks_are_skipped_only_on_request(engine: Engine) {
    let mut rig = Rig::new(10, &["blocks"]).await;
    let _publisher = rig.running(&[("RETENTION_BLOCKS", "15")]).await;
    let sql = engine.mirrored("followed", &rig, &[]).await;
    rig.node.grow(24);
    rig.buckets.checkpoint_where("blocks", "expired", |at| at["first_block"] == 20).await;
    // A service that has followed the stream may still have the expired blocks in memory.
    rig.services = rig.services.take().map(|_| Default::default());
    mirror(&rig, &sql).ended().await.assert_refused(&["has no block 11", "--skip-expired"]);

    rig.command(&["mirror", &sql.0, "--to", "19"]).await.assert_refused(&["--to 19 is below"]);
    let running = rig.start(&["mirror", &sql.0, "--skip-expired", "--to", "99"], &[]);
    sql.reaches("blocks", 34).await;
    assert_eq!(
        sql.query("SELECT CAST(first_height AS TEXT) FROM fuelcast_positions").await,
        ["20"]
    );
    assert_eq!(sql.rows("blocks").await.len(), 11 + 15);
    running.signal(nix::sys::signal::SIGTERM);
    running
        .ended()
        .await
        .assert_refused(&["complete only from 20", "before every table had reached --to"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: scripts/test --all"]
async fn postgres_falls_silent_in_mid_statement() {
    let (rig, engine) =
        (Rig::new(3, &["blocks"]).await, Engine::new(Some(super::Postgres::start().await)));
    let (_publisher, sql) = (rig.running(&[]).await, engine.database("followed").await);
    let link = crate::support::proxy::Proxy::to(&sql.0, u32::MAX).await;
    let running = rig.start(&["mirror", &link.url], &[]);
    sql.reaches("blocks", 3).await;
    link.bytes_per_second.send_replace(0);
    rig.node.grow(1);
    running.logs("it does not answer; trying again").await;
    link.bytes_per_second.send_replace(u32::MAX);
    sql.reaches("blocks", 4).await;
}
