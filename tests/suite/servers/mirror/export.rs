//! `fuelcast export`, which writes the mirror's tables as Parquet.

use std::path::{Path, PathBuf};

use fuelcast::internals::{EXCHANGE, log_id};
use fuelcast::records::{Block, Id, Output, Record, Status};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use serde_json::Value;

use super::Engine;
use crate::servers::client::{truth, withdraw};
use crate::servers::events::{ABI, exchange, swaps};
use crate::support::rig::Rig;
use crate::support::until_true;

const EVERY_TYPE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/abis/every-type.json");

/// In the file's order, with every value as text but for null.
fn rows(folder: &Path, table: &str) -> Vec<Value> {
    let file = std::fs::File::open(folder.join(format!("{table}.parquet"))).unwrap();
    let text = |field: &Field| match field {
        Field::Null => Value::Null,
        Field::Str(text) => text.clone().into(),
        Field::Decimal(number) => {
            u128::from_be_bytes(number.data().try_into().unwrap()).to_string().into()
        }
        Field::Double(number) => format!("{number:.3e}").into(),
        other => other.to_string().into(),
    };
    let row = |row: parquet::record::Row| {
        Value::from_iter(row.get_column_iter().map(|(name, field)| (name.clone(), text(field))))
    };
    let reader = SerializedFileReader::new(file).unwrap();
    reader.get_row_iter(None).unwrap().map(|it| row(it.unwrap())).collect()
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

async fn exported(rig: &Rig, args: &[&str]) -> PathBuf {
    let folder = rig.folder.path().join("export");
    rig.json(&[&["export", folder.to_str().unwrap()], args].concat()).await;
    folder
}

fn keys(rows: &[Value]) -> Vec<&str> {
    rows.iter().map(|row| row["key"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn the_files_have_the_mirrors_tables_and_columns_in_chain_order() {
    let (rig, engine) = (exchange(&["logs", "outputs", "transactions"]).await, Engine::new(None));
    let _publisher = rig.running(&[]).await;
    let args =
        ["outputs", "--with-transactions", "--abi", ABI, "--contract", &EXCHANGE.to_string()];
    let (folder, sql) = (exported(&rig, &args).await, engine.mirrored("same", &rig, &args).await);
    let tables =
        ["outputs", "price_event", "swap_error", "swap_event", "transactions", "undecoded_logs"];
    assert_eq!(names_in(&folder), tables.map(|table| format!("{table}.parquet")));

    for table in tables {
        let (own, mirrored) = (rows(&folder, table), sql.rows(table).await);
        assert_eq!(own.len(), mirrored.len(), "{table}");
        for row in own {
            let mut expected = mirrored[row["key"].as_str().unwrap()].as_object().unwrap().clone();
            for name in
                Vec::from_iter(expected.keys().filter(|name| name.ends_with("_text")).cloned())
            {
                let is_double = row.get(&name).is_some();
                let digits = if is_double {
                    expected[&name].clone()
                } else {
                    expected.remove(&name).unwrap()
                };
                let double =
                    || format!("{:.3e}", digits.as_str().unwrap().parse::<f64>().unwrap()).into();
                expected[name.trim_end_matches("_text")] =
                    if is_double { double() } else { digits };
            }
            assert_eq!(row, Value::Object(expected), "{table}");
        }
    }
    let outputs = truth::<Output>(&rig, 0..=31);
    assert_eq!(keys(&rows(&folder, "outputs")), Vec::from_iter(outputs.iter().map(Record::key)));
}

#[tokio::test]
async fn a_period_is_found_in_any_stream_and_one_before_the_stream_needs_a_start() {
    let rig = Rig::new(30, &["outputs"]).await;
    let _publisher = rig.running(&[("START_BLOCK", "5")]).await;
    let blocks = truth::<Block>(&rig, 0..=30);
    let [early, since, until] = [2, 12, 20].map(|height: usize| {
        let time = time::OffsetDateTime::from_unix_timestamp(blocks[height].time).unwrap();
        format!("{} {:02}:{:02}:{:02}", time.date(), time.hour(), time.minute(), time.second())
    });
    let folder = exported(&rig, &["--since", &since, "--until", &until]).await;
    let expected = Vec::from_iter(truth::<Output>(&rig, 12..=20).iter().map(Record::key));
    assert_eq!(keys(&rows(&folder, "outputs")), expected);

    let refused = async |args: &[&str], words: &str| {
        let ended = rig.command(&[&["export", folder.to_str().unwrap()], args].concat()).await;
        ended.assert_refused(&[words]);
    };
    refused(&[], "lowest height of outputs is 5").await;
    refused(&["--since", &early], "lowest height of outputs is 5").await;
    refused(&["--until", &early], "no record of these streams is from those times").await;
    refused(&["--since", "2999-01-01"], "no record of these streams is from those times").await;
    refused(&["--since", &until, "--until", &since], "--since is after --until").await;
    assert_eq!(rows(&folder, "outputs").len(), expected.len(), "the earlier file stays");
}

#[tokio::test]
async fn no_file_has_a_part_of_its_range_or_a_row_that_was_corrected() {
    let rig = Rig::new(30, &["blocks", "outputs"]).await;
    let (_publisher, folder) = (rig.running(&[]).await, rig.folder.path().join("export"));
    let kv = rig.buckets.kv("blocks").await;
    let mut wrong: Value = serde_json::from_str(&rig.expected("blocks", 0)["3"]).unwrap();
    wrong["version"] = "wrong".into();
    kv.put("3", wrong.to_string().into()).await.unwrap();
    withdraw(&rig, "outputs", 10, 19).await;
    // `blocks` is written first, and then the export waits for the withdrawn outputs.
    let waiting = async || {
        let export = rig.start(&["export", folder.to_str().unwrap()], &[]);
        until_true("the second file", async || {
            folder.join(".fuelcast-export/outputs.partial").exists()
        })
        .await;
        export
    };
    let stopped = waiting().await;
    rig.command(&["export", folder.to_str().unwrap()]).await.assert_refused(&["another export"]);
    stopped.signal(nix::sys::signal::SIGINT);
    stopped.ended().await.assert_refused(&["has written no file"]);
    assert!(names_in(&folder).is_empty());

    let export = waiting().await;
    assert_eq!(rig.verify(&["blocks", "--to", "5", "--repair"]).await.code, 0);
    rig.node.behave();
    let ended = export.ended().await;
    assert!(
        ended.code == 0 && ended.stderr.contains("blocks was corrected meanwhile"),
        "{}",
        ended.stderr
    );
    assert_eq!(rows(&folder, "blocks")[3]["version"], "V1");
    assert_eq!(rows(&folder, "outputs").len(), rig.expected("outputs", 0).len());
}

#[tokio::test]
async fn files_are_of_one_fork_though_one_stream_is_late_to_follow_it() {
    let mut rig = Rig::new(20, &["blocks", "outputs"]).await;
    let [_blocks, outputs] = ["blocks", "outputs"].map(|stream| rig.run(&[("STREAMS", stream)]));
    rig.caught_up().await;
    outputs.stop().await;
    rig.node.fork(15, 7);
    rig.buckets.finished("blocks", 1).await;

    let folder = rig.folder.path().join("export");
    let export = rig.start(&["export", folder.to_str().unwrap(), "--to", "18"], &[]);
    export.logs("until all streams have the same block 18").await;
    rig.streams = vec!["outputs"];
    let _outputs = rig.running(&[]).await;
    assert_eq!(export.ended().await.code, 0);
    let newest = |table| rows(&folder, table).pop().unwrap()["block_id"].take();
    assert_eq!(newest("outputs"), newest("blocks"));
}

#[tokio::test]
#[ignore = "needs DuckDB, pandas and Polars: scripts/test --all"]
async fn three_engines_sum_amounts_with_no_conversion() {
    let (rig, other) = (exchange(&["logs"]).await, Id([9; 32]));
    let greatest = (log_id("struct all::Numbers"), [vec![1], vec![0xff; 63]].concat());
    rig.node.sim.with_chain(|chain| chain.grow_with_logs(other, &[greatest.clone(), greatest]));
    let _publisher = rig.running(&[]).await;
    exported(&rig, &["--abi", ABI, "--contract", &EXCHANGE.to_string()]).await;
    let folder = exported(&rig, &["--abi", EVERY_TYPE, "--any-contract"]).await;

    let script = "import duckdb, pandas, polars\n\
        for engine in pandas, polars:\n  \
            swaps, numbers = map(engine.read_parquet, ['swap_event.parquet', 'numbers.parquet'])\n  \
            print(swaps['sold_amount'].sum(), numbers['long'].sum(), numbers['huge'].sum())\n\
        print(*duckdb.sql(\"SELECT sum(sold_amount) FROM 'swap_event.parquet'\").fetchall()[0])\n\
        print(*duckdb.sql(\"SELECT sum(long), sum(huge), max(wide_text), bool_and(flag) FROM 'numbers.parquet'\").fetchall()[0])";
    let python =
        std::env::var("ENGINES_PYTHON").expect("no ENGINES_PYTHON: use scripts/test --all");
    let ran = std::process::Command::new(python)
        .args(["-c", script])
        .current_dir(folder)
        .output()
        .unwrap();
    let sold: u64 = swaps(&rig, Status::Success).iter().map(|(_, sold)| sold).sum();
    let sums = format!("{} 2.315841784746324e+77", 2 * u128::from(u64::MAX));
    let expected = format!("{sold} {sums}\n{sold} {sums}\n{sold}\n{sums} {} True\n", u128::MAX);
    assert_eq!(
        String::from_utf8_lossy(&ran.stdout),
        expected,
        "{}",
        String::from_utf8_lossy(&ran.stderr)
    );
}
