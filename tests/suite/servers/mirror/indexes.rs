//! A table gets its indexes once it is loaded, and one of an earlier release gets today's while it is in use.

use fuelcast::internals::log_id;
use fuelcast::records::Id;
use sqlx::{Connection, Executor, PgConnection};

use super::events::EVERY_TYPE;
use super::{Engine, Postgres, mirror};
use crate::servers::client::withdraw;
use crate::support::rig::Rig;
use crate::support::sql::Sql;
use crate::support::until_true;

async fn state(sql: &Sql) -> String {
    sql.query("SELECT state FROM fuelcast_positions").await.concat()
}

async fn assert_equal(sql: &Sql, fresh: &Sql) {
    assert!(sql.rows("outputs").await == fresh.rows("outputs").await);
    assert_eq!(sql.indexes("outputs").await, fresh.indexes("outputs").await);
}

async fn primary_key(sql: &Sql) -> String {
    let select =
        "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'outputs'::regclass";
    sql.query(select).await.concat()
}

/// A session whose transaction stays open after these statements.
async fn holding(sql: &Sql, statements: &'static str) -> PgConnection {
    let mut connection = PgConnection::connect(&sql.0).await.unwrap();
    connection.execute(statements).await.unwrap();
    connection
}

/// Returns once a statement with these words waits for a lock.
async fn waits(sql: &Sql, words: &str) {
    let select = format!(
        "SELECT query FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%{words}%'"
    );
    until_true(words, async || !sql.query(&select).await.is_empty()).await;
}

/// A mirror of `outputs` with the primary key and the indexes that release 0.1.1 made.
async fn as_released(engine: &Engine, name: &str, rig: &Rig) -> Sql {
    let sql = engine.mirrored(name, rig, &[]).await;
    sql.query("DROP INDEX fuelcast_outputs_key, fuelcast_outputs_kind").await;
    sql.query(
        "ALTER TABLE outputs DROP CONSTRAINT outputs_pkey, ADD CONSTRAINT outputs_pkey PRIMARY KEY (key)",
    )
    .await;
    for column in ["height", "tx_index", "index"] {
        sql.query(&format!("ALTER TABLE outputs ALTER {column} DROP NOT NULL")).await;
    }
    for column in ["height", "tx_index", "index", "kind"] {
        sql.query(&format!("CREATE INDEX outputs_{column} ON outputs ({column})")).await;
    }
    sql
}

pub async fn indexes_come_last_also_after_a_kill_and_a_reorg(engine: Engine) {
    let rig = Rig::new(40, &["outputs"]).await;
    let (_publisher, sql) = (rig.running(&[]).await, engine.database("loaded").await);
    withdraw(&rig, "outputs", 20, 24).await;
    let loading = mirror(&rig, &sql);
    sql.reaches("outputs", 19).await;
    loading.kill();
    let indexes = sql.indexes("outputs").await;
    assert!(indexes.len() == 1 && indexes[0].contains("height"), "{indexes:?}");
    assert_eq!(state(&sql).await, "filling");

    rig.node.behave();
    rig.node.fork(15, 30);
    rig.assert_exact().await;
    let _mirror = mirror(&rig, &sql);
    let fresh = engine.mirrored("fresh", &rig, &[]).await;
    sql.reaches("outputs", rig.node.tip()).await;
    assert_equal(&sql, &fresh).await;
    assert_eq!(state(&sql).await, "following");
}

pub async fn keys_ids_heights_and_rare_kinds_are_found_by_an_index(engine: Engine) {
    let rig = Rig::new(40, &["blocks", "outputs", "receipts"]).await;
    let _publisher = rig.running(&[]).await;
    let sql = engine.mirrored("found", &rig, &[]).await;
    let by_place = |postgres, sqlite| if sql.is_postgres() { postgres } else { sqlite };
    for (table, condition, index) in [
        ("blocks", "key = '7'", by_place("fuelcast_blocks_key", "autoindex")),
        ("outputs", "key = '7.0'", by_place("fuelcast_outputs_key", "autoindex")),
        ("outputs", "height BETWEEN 7 AND 8", by_place("outputs_pkey", "outputs_height")),
        ("outputs", "height = 7 AND tx_index = 1", by_place("outputs_pkey", "outputs_height")),
        ("outputs", "tx_id = '0x1'", "outputs_tx_id"),
        ("outputs", "owner = '0x1' AND kind = 'coin'", "outputs_owner"),
        ("outputs", "asset_id = '0x1'", "outputs_asset_id"),
        ("outputs", "kind = 'contract_created'", "fuelcast_outputs_kind"),
        ("receipts", "status = 'failure'", "fuelcast_receipts_status"),
        ("receipts", "kind = 'burn'", "fuelcast_receipts_kind"),
        ("receipts", r#""to" = '0x1'"#, "receipts_to"),
    ] {
        let plan = sql.plan_of(&format!("SELECT * FROM {table} WHERE {condition}")).await;
        assert!(plan.contains(index), "{condition}: {plan}");
    }
}

pub async fn a_stray_key_in_a_records_place_stops_nothing(engine: Engine) {
    let rig = Rig::new(40, &["outputs"]).await;
    let (_publisher, kv) = (rig.running(&[]).await, rig.buckets.kv("outputs").await);
    let records = rig.buckets.contents("outputs").await;
    let (key, value) = records.iter().find(|(key, _)| key.contains(".0.change.")).unwrap();
    for stray in [".0.stray.", ".77.change."] {
        kv.put(key.replace(".0.change.", stray), value.clone().into()).await.unwrap();
    }
    let sql = engine.database("strays").await;
    let running = mirror(&rig, &sql);
    sql.reaches("outputs", 40).await;
    running.logs("its index is not its key's").await;
    if sql.is_postgres() {
        running.logs("another has the same height, tx_index, index").await;
    }
    assert_eq!(sql.rows("outputs").await.len(), records.len() + usize::from(!sql.is_postgres()));

    assert_eq!(rig.verify(&["--repair"]).await.code, 0);
    sql.becomes("outputs", &engine.mirrored("fresh", &rig, &[]).await).await;
    assert!(sql.rows("outputs").await.keys().eq(records.keys()));
}

#[tokio::test]
#[ignore = "needs PostgreSQL: scripts/test --all"]
async fn a_kill_in_the_middle_of_an_index_lets_the_next_mirror_in_also_through_pgbouncer() {
    let (rig, postgres) = (Rig::new(40, &["outputs"]).await, Postgres::start().await);
    let (_publisher, sql) = (rig.running(&[]).await, Sql(postgres.database("loaded").await));
    let (_pool, pooled) = postgres.pooled("loaded");
    withdraw(&rig, "outputs", 20, 24).await;
    let mut running = mirror(&rig, &sql);
    sql.reaches("outputs", 19).await;
    // It lets rows in, but no index.
    let lock = holding(&sql, "BEGIN; LOCK outputs IN ROW EXCLUSIVE MODE").await;
    rig.node.behave();
    for url in [&pooled, &sql.0] {
        waits(&sql, "CREATE%INDEX").await;
        assert!(sql.complete_height("outputs").await < Some(40) && state(&sql).await == "filling");
        running.kill();
        running = mirror(&rig, &Sql(url.clone()));
        running.logs("building its indexes").await;
    }
    drop(lock);
    sql.reaches("outputs", 40).await;
    assert_equal(
        &sql,
        &Engine::new(Some(Postgres::start().await)).mirrored("fresh", &rig, &[]).await,
    )
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: scripts/test --all"]
async fn an_earlier_releases_table_is_written_and_read_all_through_its_upgrade() {
    let (rig, engine) =
        (Rig::new(20, &["outputs"]).await, Engine::new(Some(Postgres::start().await)));
    let _publisher = rig.running(&[]).await;
    let sql = as_released(&engine, "old", &rig).await;
    let file = "SELECT pg_relation_filenode('outputs')::text";
    let file_before = sql.query(file).await;

    // An old snapshot keeps the first new index from being finished, as if the table were huge.
    let snapshot = holding(&sql, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
    let running = mirror(&rig, &sql);
    waits(&sql, "INDEX CONCURRENTLY").await;
    rig.node.fork(18, 8);
    sql.reaches("outputs", 25).await;
    running.kill();
    let invalid = "SELECT indexrelid::text FROM pg_index WHERE NOT indisvalid";
    assert_eq!(sql.query(invalid).await.len(), 1);
    let others = "SELECT query FROM pg_stat_activity WHERE query LIKE 'CREATE%'";
    until_true("the build to end", async || sql.query(others).await.is_empty()).await;
    drop(snapshot);

    let running = mirror(&rig, &sql);
    running.logs("its indexes are replaced").await;
    assert!(!running.stop().await.contains("WARN"));
    let fresh = engine.mirrored("fresh", &rig, &[]).await;
    assert_equal(&sql, &fresh).await;
    assert_eq!(primary_key(&sql).await, "PRIMARY KEY (height, tx_index, index)");
    assert_eq!(sql.query(file).await, file_before, "no row is rewritten");

    // As after a kill just before the primary key changes, which then has to wait for a long query.
    sql.query(
        "ALTER TABLE outputs DROP CONSTRAINT outputs_pkey, ADD CONSTRAINT outputs_pkey PRIMARY KEY (key)",
    )
    .await;
    sql.query("CREATE INDEX outputs_height ON outputs (height)").await;
    sql.query(
        r#"CREATE UNIQUE INDEX "fuelcast_outputs_new pkey" ON outputs (height, tx_index, index)"#,
    )
    .await;
    let reader = holding(&sql, "BEGIN; SELECT count(*) FROM outputs").await;
    let running = mirror(&rig, &sql);
    waits(&sql, "ALTER TABLE").await;
    rig.node.grow(1);
    sql.reaches("outputs", 26).await;
    assert_eq!(sql.rows("outputs").await.len(), rig.expected("outputs", 0).len());
    assert_eq!(primary_key(&sql).await, "PRIMARY KEY (key)");
    drop(reader);
    running.logs("its indexes are replaced").await;
    assert_eq!(sql.indexes("outputs").await, fresh.indexes("outputs").await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: scripts/test --all"]
async fn neither_a_long_upgrade_nor_an_index_with_no_room_keeps_a_run_from_ending() {
    let (rig, engine) =
        (Rig::new(10, &["outputs"]).await, Engine::new(Some(Postgres::start().await)));
    let _publisher = rig.running(&[]).await;
    let (old, new) = (as_released(&engine, "old", &rig).await, engine.database("new").await);
    let snapshot = holding(&old, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
    new.query(
        "CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
         IF current_query() LIKE '%outputs_owner%' THEN RAISE configuration_limit_exceeded; END IF; END $$",
    )
    .await;
    new.query("CREATE EVENT TRIGGER no_room ON ddl_command_start EXECUTE FUNCTION refuse()").await;
    rig.node.grow(1);
    rig.assert_exact().await;
    for (sql, words) in [(&old, "a run with no --to"), (&new, "more room to sort")] {
        let ended = rig.command(&["mirror", &sql.0, "--to", "11"]).await;
        assert!(ended.code == 0 && ended.stderr.contains(words), "{}", ended.stderr);
        assert_eq!(sql.complete_height("outputs").await, Some(11));
    }

    drop(snapshot);
    new.query("DROP EVENT TRIGGER no_room").await;
    let fresh = engine.mirrored("fresh", &rig, &[]).await;
    for sql in [&old, &new] {
        rig.json(&["mirror", &sql.0, "--to", "11"]).await;
        assert_equal(sql, &fresh).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: scripts/test --all"]
async fn an_earlier_releases_table_keeps_a_primary_key_that_cannot_change() {
    let (rig, engine) =
        (Rig::new(10, &["outputs"]).await, Engine::new(Some(Postgres::start().await)));
    let _publisher = rig.running(&[]).await;
    let stray = "INSERT INTO outputs (key, height, tx_index, index) \
                 SELECT 'stray', height, tx_index, index FROM outputs ORDER BY height LIMIT 1";
    for (name, statement) in [
        ("referred", "CREATE TABLE notes (key TEXT REFERENCES outputs ON DELETE CASCADE)"),
        ("grouped", "CREATE VIEW mine AS SELECT key, amount FROM outputs GROUP BY key"),
        ("published", "CREATE PUBLICATION everything FOR ALL TABLES"),
        ("damaged", stray),
    ] {
        let sql = as_released(&engine, name, &rig).await;
        sql.query(statement).await;
        rig.node.fork(rig.node.tip(), 2);
        rig.assert_exact().await;
        let ended = rig.command(&["mirror", &sql.0, "--to", "latest"]).await;
        let has_failed = ended.stderr.contains("keeps indexes of an earlier release");
        assert!(ended.code == 0 && has_failed == (name == "damaged"), "{}", ended.stderr);
        assert_eq!(primary_key(&sql).await, "PRIMARY KEY (key)", "{name}");
        let indexes = sql.indexes("outputs").await.concat();
        assert!(indexes.contains("outputs_height") && !indexes.contains("new pkey"), "{indexes}");
        let mut rows = sql.rows("outputs").await;
        rows.remove("stray");
        assert!(rows.keys().eq(rig.expected("outputs", 0).keys()), "{name}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: scripts/test --all"]
async fn copy_stores_what_insert_does_and_is_not_used_where_it_would_not() {
    const CONTRACT: Id = Id([9; 32]);
    let (rig, engine) = (Rig::new(0, &["logs"]).await, Engine::new(Some(Postgres::start().await)));
    // Numbers of every length, with and without zeros at their end.
    let of_length = |digits: u32| {
        let number = 10u128.pow(digits / 2) - u128::from(digits % 2);
        let bytes = [&[0xff; 16][..], &number.to_be_bytes()].concat();
        let (flag, small) = ([(digits % 2) as u8], [digits as u8; 7]);
        let text = format!("\t\\N é\0\n{digits}");
        [
            (
                log_id("struct all::Numbers"),
                [&flag, &small[..], &bytes[24..], &bytes[16..], &bytes].concat(),
            ),
            (log_id("str"), [&(text.len() as u64).to_be_bytes(), text.as_bytes()].concat()),
            (log_id("enum all::Failure"), [1, digits.into()].map(u64::to_be_bytes).concat()),
        ]
    };
    let logs: Vec<_> = (0..77).flat_map(of_length).collect();
    let _publisher = rig.running(&[]).await;
    let args = ["--abi", EVERY_TYPE, "--contract", &CONTRACT.to_string()];
    let copied = engine.mirrored("copied", &rig, &args).await;
    let inserted = engine.mirrored("inserted", &rig, &args).await;
    inserted.query("CREATE TABLE seen AS SELECT key FROM numbers").await;
    inserted
        .query("CREATE RULE noting AS ON INSERT TO str DO ALSO INSERT INTO seen VALUES (new.key)")
        .await;
    inserted.query("ALTER TABLE numbers ALTER time TYPE double precision").await;
    inserted.query("ALTER TABLE failure ALTER time TYPE numeric").await;

    rig.node.sim.with_chain(|chain| chain.grow_with_logs(CONTRACT, &logs));
    for sql in [&copied, &inserted] {
        rig.json(&[&["mirror", &sql.0, "--to", "1"], &args[..]].concat()).await;
    }
    for table in ["numbers", "str", "failure"] {
        let rows = copied.rows(table).await;
        assert_eq!(rows.len(), 77);
        assert_eq!(rows, inserted.rows(table).await);
    }
    assert_eq!(inserted.rows("seen").await.len(), 77);
}
