//! A table for each of a contract's events.

use fuelcast::internals::{EXCHANGE, Traffic, log_id};
use fuelcast::records::{Id, Status};
use serde_json::{Value, json};

use super::Engine;
use crate::servers::archive::Archived;
use crate::servers::events::{ABI, exchange, swaps};
use crate::support::rig::Rig;
use crate::support::sql::Sql;

pub const EVERY_TYPE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/abis/every-type.json");
const ODD_TYPES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/abis/odd-types.json");
const OTHER: Id = Id([9; 32]);

async fn volume(sql: &Sql) -> String {
    let select =
        "SELECT count(*) || ' ' || sum(sold_amount) FROM swap_event WHERE sold_amount > 50000";
    sql.query(select).await.remove(0)
}

fn expected_volume(rig: &Rig) -> String {
    let sold: Vec<u64> =
        swaps(rig, Status::Success).iter().map(|it| it.1).filter(|it| *it > 50_000).collect();
    format!("{} {}", sold.len(), sold.iter().sum::<u64>())
}

pub async fn events_span_the_archive_and_are_right_after_a_reorg(engine: Engine) {
    let rig = Archived::over(exchange(&["logs"]).await, &[("RETENTION_BLOCKS", "10")]);
    let (_publisher, sql) = (rig.archiving().await, engine.database("dex").await);
    let decoding = ["--abi", ABI, "--contract", &EXCHANGE.to_string()];
    let _mirror = rig.start(&[&["mirror", &sql.0], &decoding[..]].concat(), &[]);
    sql.reaches("events", 31).await;
    assert_eq!(volume(&sql).await, expected_volume(&rig));
    let undecoded = sql.query("SELECT data || ' ' || error FROM undecoded_logs").await;
    assert!(
        undecoded.len() == 1 && undecoded[0].starts_with("0xffffffffffffffffff it is no SwapEvent")
    );

    rig.node.sim.with_chain(|chain| {
        chain.cut_from(27);
        chain.grow(8, Traffic::Exchange);
    });
    sql.reaches("events", 34).await;
    assert_eq!(volume(&sql).await, expected_volume(&rig));
    assert!(sql.rows("undecoded_logs").await.is_empty() && sql.rows("swap_error").await.is_empty());
}

pub async fn no_digit_is_lost_and_any_name_is_a_name(engine: Engine) {
    let rig = Rig::new(0, &["logs"]).await;
    let text = |text: &str| [&(text.len() as u64).to_be_bytes(), text.as_bytes()].concat();
    let logs = [
        (log_id("struct all::Numbers"), [vec![1], vec![0xff; 63]].concat()),
        (log_id("struct all::Numbers"), [vec![0; 63], vec![7]].concat()),
        (
            log_id("struct all::Logs"),
            [[0, 0, 0, 5], [0; 4], [0, 0, 0, 6], [7, 1, 8, 9]]
                .concat()
                .into_iter()
                .chain([10])
                .collect(),
        ),
        (log_id("str"), text("'); DROP TABLE str; --\0")),
        (log_id("enum all::Failure"), [1u64, 9].map(u64::to_be_bytes).concat()),
    ];
    rig.node.sim.with_chain(|chain| chain.grow_with_logs(OTHER, &logs));
    let _publisher = rig.running(&[]).await;
    let sql = engine
        .mirrored("every", &rig, &["logs", "--abi", EVERY_TYPE, "--contract", &OTHER.to_string()])
        .await;

    let end = if sql.is_postgres() { "" } else { "_text" };
    let select = &format!(
        "SELECT long{end} || ' ' || wide{end} || ' ' || huge{end} FROM numbers ORDER BY log_index"
    );
    let greatest = "115792089237316195423570985008687907853269984665640564039457584007913129639935";
    assert_eq!(
        sql.query(select).await,
        [format!("{} {} {greatest}", u64::MAX, u128::MAX), "0 0 7".into()]
    );
    assert_eq!(sql.query("SELECT key FROM numbers WHERE huge > 6").await.len(), 2);
    assert_eq!(
        sql.query("SELECT key FROM numbers WHERE huge > 1e77 AND wide < 1e39").await.len(),
        1
    );
    assert_eq!(sql.query("SELECT value FROM str").await, ["'); DROP TABLE str; --\u{fffd}"]);
    let failure = sql.query("SELECT CAST(value AS TEXT) FROM failure").await.remove(0);
    assert_eq!(serde_json::from_str::<Value>(&failure).unwrap(), json!({ "TooLow": "9" }));
    let (row, long) = (
        sql.rows("event_logs").await.pop_first().unwrap().1,
        "a_very_long_name_that_goes_on_and_on_until_post",
    );
    let cells =
        ["height", "event_height", "order", "order_num_2", "order_2", long, &format!("{long}_2")];
    assert_eq!(json!(cells.map(|name| &row[name])), json!(["1", "5", "6", "7", "8", "9", "10"]));
    assert_eq!(sql.rows("logs").await.len(), logs.len());
}

pub async fn a_new_event_or_contract_is_filled_in_and_decoded_rows_are_never_dropped(
    engine: Engine,
) {
    let rig = exchange(&["logs"]).await;
    rig.node.sim.with_chain(|chain| chain.grow_with_logs(OTHER, &[(log_id("u64"), vec![1; 8])]));
    let (_publisher, sql) = (rig.running(&[]).await, engine.database("dex").await);
    let (folder, abi) = (rig.folder.path(), std::fs::read_to_string(ABI).unwrap());
    let price = log_id("struct exchange::PriceEvent").to_string();
    let without_price = abi.lines().filter(|line| !line.contains(&price)).collect::<String>();
    std::fs::write(folder.join("old.json"), without_price).unwrap();
    std::fs::write(folder.join("other.json"), abi.replace(r#""sold""#, r#""paid""#)).unwrap();
    let file = folder.join("contracts.toml").display().to_string();
    let mirror = async |entries: &[(Id, &str, u32)]| {
        let entry = |(id, abi, from): &(Id, &str, u32)| {
            format!("[[contract]]\nid = '{id}'\nabi = '{abi}'\nfrom = {from}\n")
        };
        std::fs::write(&file, entries.iter().map(entry).collect::<String>()).unwrap();
        rig.command(&["mirror", &sql.0, "--contracts", &file, "--to", "32", "--json"]).await
    };
    let written = async |entries: &[(Id, &str, u32)]| {
        mirror(entries).await.json()["tables"][0]["rows_written"].clone()
    };
    let count = |from| swaps(&rig, Status::Success).iter().filter(|it| it.0 >= from).count();

    std::fs::write(
        folder.join("stale.json"),
        abi.replace(r#""u64""#, r#""u32""#).replace("u256", "u8"),
    )
    .unwrap();
    assert!(mirror(&[(EXCHANGE, "stale.json", 10)]).await.stderr.contains("does not decode"));
    assert_eq!(written(&[(EXCHANGE, "old.json", 10)]).await, 2 * count(10) + 1);
    assert_eq!(sql.rows("undecoded_logs").await.len(), count(10) + 1);
    assert_eq!(written(&[(EXCHANGE, ABI, 10)]).await, count(10));
    assert_eq!(
        (sql.rows("price_event").await.len(), sql.rows("undecoded_logs").await.len()),
        (count(10), 1)
    );
    let all = [(EXCHANGE, ABI, 0), (OTHER, EVERY_TYPE, 0)];
    assert_eq!(written(&all).await, 2 * (count(0) - count(10)) + 1);

    mirror(&all[1..]).await.assert_refused(&["no longer wanted"]);
    mirror(&[(EXCHANGE, "other.json", 0), all[1]])
        .await
        .assert_refused(&["table swap_event", "differently"]);
    sql.query("DROP TABLE swap_event").await;
    assert_eq!(written(&all).await, count(0));
    let fresh = engine.mirrored("fresh", &rig, &["--contracts", &file]).await;
    for table in ["swap_event", "price_event", "u64", "undecoded_logs"] {
        assert!(sql.rows(table).await == fresh.rows(table).await, "{table}");
    }
}

pub async fn odd_types_and_names_are_mirrored_into_a_database_that_is_replicated(engine: Engine) {
    let rig = Rig::new(1, &["logs"]).await;
    let words = |words: &[u64]| words.iter().flat_map(|it| it.to_be_bytes()).collect::<Vec<_>>();
    let logs = [
        (log_id("struct odd::Paused"), Vec::new()),
        (log_id("enum odd::Change"), words(&[0])),
        (log_id("struct odd::Holder"), words(&[1, 1])),
        (
            log_id("struct odd::Words"),
            [Vec::from_iter(1..=12), words(&[13, 1]), vec![b'x'], words(&[14])].concat(),
        ),
    ];
    // Twice, so that a field such as `rowid` has the same value in two rows.
    rig.node.sim.with_chain(|chain| (0..2).for_each(|_| chain.grow_with_logs(OTHER, &logs)));
    let (_publisher, sql) = (rig.running(&[]).await, engine.database("odd").await);
    if sql.is_postgres() {
        sql.query("CREATE PUBLICATION everything FOR ALL TABLES").await;
    }
    let out = rig.folder.path().join("out");
    std::fs::create_dir_all(out.join("release")).unwrap();
    std::fs::copy(ODD_TYPES, out.join("release/odd-abi.json")).unwrap();
    let args = ["mirror", &sql.0, "--abi", out.to_str().unwrap(), "--contract", &OTHER.to_string()];
    rig.json(&[&args[..], &["--from", "3", "--to", "3"]].concat()).await;
    let _mirror = rig.start(&[&args[..], &["--from", "0"]].concat(), &[]);
    crate::support::until_true("the fill", async || sql.rows("words").await.len() == 2).await;
    rig.node.fork(3, 2);
    sql.reaches("events", 4).await;

    assert!(sql.rows("undecoded_logs").await.is_empty());
    assert_eq!(sql.rows("paused").await.len(), 1);
    let change = sql.query("SELECT CAST(value AS TEXT) FROM change").await.concat();
    assert_eq!(serde_json::from_str::<Value>(&change).unwrap(), json!({ "Paused": {} }));
    let holder = sql.rows("holder").await.pop_first().unwrap().1;
    assert_eq!(
        json!([holder["empty"], holder["maybe"], holder["many"]]),
        json!(["{}", "{}", "[{}]"])
    );
    let rows = Vec::from_iter(sql.rows("words").await.into_values());
    let prefix = if sql.is_postgres() { "" } else { "event_" };
    let names = format!(
        "proto constructor {prefix}rowid {prefix}oid event_ctid event_tableoid user current_time \
         select null excluded c1 amount event_key"
    );
    assert!(
        names
            .split(' ')
            .zip(1..)
            .all(|(name, it): (_, u8)| rows[0][name] == it.to_string().as_str()),
        "{rows:?}"
    );
    assert!(rows.len() == 1 && rows[0]["amount_text"] == "x");
    assert!(sql.is_postgres() || rows[0]["amount_text_2"] == "13");
}

pub async fn an_abis_events_are_taken_from_any_contract_on_request(engine: Engine) {
    let rig = exchange(&["logs"]).await;
    let logs = [(log_id("enum exchange::SwapError"), vec![0; 8]), (log_id("u64"), vec![0; 8])];
    rig.node.sim.with_chain(|chain| chain.grow_with_logs(OTHER, &logs));
    let _publisher = rig.running(&[]).await;
    let named = ["--abi", ABI, "--contract", &EXCHANGE.to_string()];
    let sql = engine.mirrored("widened", &rig, &named).await;
    assert!(sql.rows("swap_error").await.is_empty());

    let any = ["--abi", ABI, "--any-contract"];
    rig.json(&[&["mirror", &sql.0, "--to", "latest"], &any[..]].concat()).await;
    assert_eq!(sql.query("SELECT contract_id FROM swap_error").await, [OTHER.to_string()]);
    assert_eq!(sql.rows("undecoded_logs").await.len(), 1, "logs of other types are not wanted");
    let fresh = engine.mirrored("fresh", &rig, &any).await;
    for table in ["swap_event", "swap_error", "undecoded_logs"] {
        assert!(sql.rows(table).await == fresh.rows(table).await, "{table}");
    }
    let narrower = rig.command(&[&["mirror", &sql.0], &named[..]].concat()).await;
    narrower.assert_refused(&[&OTHER.to_string(), "no longer wanted"]);
}
