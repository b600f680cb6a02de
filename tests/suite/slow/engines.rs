//! DuckDB and Spark read the archive in place, by the recipes in the manual.

use std::process::Command;

use fuelcast::records::{Id, Output};

use crate::servers::archive::Archived;
use crate::servers::client::truth;

/// The manual's code block that starts with this line.
fn recipe(first_line: &str) -> &'static str {
    let manual = include_str!("../../../docs/archive.md");
    manual[manual.find(first_line).unwrap()..].split("```").next().unwrap()
}

#[tokio::test]
#[ignore = "needs DuckDB and Spark: scripts/test --all"]
async fn both_count_a_replaced_file_once_and_keep_every_digit() {
    let rig = Archived::new(60, &["outputs"]).await;
    let _publisher = rig.archiving().await;
    rig.write_env_file("ALL_REPUBLISH_COUNT=1\nALL_REPUBLISH_STRATEGY=delete");
    rig.carried_out(1).await;
    crate::support::until_true("the manifest", async || {
        rig.manifest("outputs").last().is_some_and(|last| last["to"] == 50)
    })
    .await;
    assert!(
        std::fs::read_dir(rig.folder_of("outputs").join("data")).unwrap().count()
            > rig.manifest("outputs").len()
    );

    let mut outputs = truth::<Output>(&rig, 0..=50);
    let owner = outputs[0].owner;
    outputs.retain(|output| output.owner == owner);
    let total: u128 =
        outputs.iter().filter_map(|output| output.amount).map(|amount| u128::from(amount.0)).sum();
    assert!(total > u128::from(u64::MAX));

    assert_both_print(&rig, owner, &format!("{} {total}", outputs.len()));
}

#[tokio::test]
#[ignore = "needs DuckDB and Spark: scripts/test --all"]
async fn both_count_nothing_in_an_archive_that_has_no_file_yet() {
    let rig = Archived::new(5, &["outputs"]).await;
    let _publisher = rig.archiving().await;
    crate::support::until_true("the manifest", async || !rig.manifest("outputs").is_empty()).await;
    assert_both_print(&rig, Id::ZERO, "0 None");
}

fn assert_both_print(rig: &Archived, owner: Id, expected: &str) {
    let duckdb =
        format!("import duckdb\nprint(*duckdb.execute({:?}).fetchone())", recipe("-- DuckDB"));
    let spark = format!("{}\nprint(*result.first())", recipe("# Spark"));
    for script in [duckdb, spark] {
        let script =
            script.replace("/var/lib/fuelcast", &rig.env[0].1).replace("0x…", &owner.to_string());
        let python =
            std::env::var("ENGINES_PYTHON").expect("no ENGINES_PYTHON: use scripts/test --all");
        let local = [
            ("SPARK_LOCAL_IP", "127.0.0.1"),
            (
                "PYSPARK_SUBMIT_ARGS",
                "--master local[1] --conf spark.ui.enabled=false pyspark-shell",
            ),
        ];
        let ran = Command::new(&python)
            .args(["-c", &script])
            .envs(local)
            .env("PYSPARK_PYTHON", &python)
            .current_dir(&rig.folder)
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&ran.stdout);
        assert_eq!(
            printed.lines().last(),
            Some(expected),
            "{}",
            String::from_utf8_lossy(&ran.stderr)
        );
    }
}
