//! `tail --cursor` skips no record when its output or its file fails.

use std::process::Stdio;

use fuelcast::internals::Traffic;

use crate::support::nats::Nats;
use crate::support::node;
use crate::support::rig::Rig;

#[tokio::test]
async fn a_failed_output_leaves_the_cursor_before_what_was_not_printed() {
    let mut chain = node::chain(1, 0);
    chain.grow(2, Traffic::Log(20 << 10));
    let rig = Rig::with(vec![Nats::start().await], chain, &["logs"]).await;
    let _publisher = rig.running(&[]).await;
    let cursor = rig.folder.path().join("place.json");
    let args = [
        "tail",
        "logs",
        "--from",
        "1",
        "--to",
        "2",
        "--json",
        "--cursor",
        cursor.to_str().unwrap(),
    ];

    let closed_pipe = Stdio::from(std::io::pipe().unwrap().1);
    let read_only = Stdio::from(std::fs::File::open(rig.env_file()).unwrap());
    let full_disk =
        std::fs::File::options().write(true).open("/dev/full").ok().map(|full| (full.into(), 2));
    for (output, code) in [(closed_pipe, 0), (read_only, 2)].into_iter().chain(full_disk) {
        let mut tail = tokio::process::Command::new(env!("CARGO_BIN_EXE_fuelcast"));
        tail.args(args).env_clear().envs(rig.variables(&[])).stdout(output).stderr(Stdio::null());
        assert_eq!(tail.status().await.unwrap().code(), Some(code));
    }
    let printed = rig.command(&args).await.stdout;
    assert_eq!(printed.matches(r#""event":"record""#).count(), rig.expected("logs", 0).len());
}

#[tokio::test]
async fn a_damaged_file_is_refused() {
    let rig = Rig::new(20, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    let cursor = rig.folder.path().join("place.json");
    let tail = async |to| {
        rig.command(&["tail", "blocks", "--to", to, "--cursor", cursor.to_str().unwrap()]).await
    };
    tail("10").await;
    let saved = std::fs::read_to_string(&cursor).unwrap();
    for damaged in [&saved[..40], "null", "\0\0\0", "", "\r\n"] {
        std::fs::write(&cursor, damaged).unwrap();
        tail("20").await.assert_refused(&["holds no cursor"]);
    }
    let laid_out =
        format!("\u{feff}{:#}\r\n", serde_json::from_str::<serde_json::Value>(&saved).unwrap());
    std::fs::write(&cursor, laid_out).unwrap();
    let resumed = tail("20").await;
    assert!(
        resumed.stdout.starts_with("11 ") && !resumed.stderr.contains("place.json"),
        "{}",
        resumed.stderr
    );

    std::fs::write(&cursor, saved.replace("\"next\":11", "\"next\":15")).unwrap();
    tail("20").await.assert_refused(&["could be skipped", "remove its field sha256"]);
}

#[tokio::test]
async fn a_tail_that_fails_or_is_killed_leaves_no_empty_file() {
    let rig = Rig::new(5, &["blocks"]).await;
    let cursor = rig.folder.path().join("place.json");
    let args = ["tail", "blocks", "--cursor", cursor.to_str().unwrap()];
    rig.command(&args).await.assert_refused(&["nothing is published"]);
    assert!(!cursor.exists());

    let _publisher = rig.running(&[]).await;
    let tail = rig.start(&args, &[]);
    crate::support::until_true("the cursor's file", async || cursor.exists()).await;
    tail.kill();
    rig.node.grow(2);
    let resumed = rig.command(&[&args[..], &["--to", "7"]].concat()).await;
    assert!(resumed.stdout.starts_with("6 "), "{}{}", resumed.stdout, resumed.stderr);
}

#[tokio::test]
async fn first_and_latest_are_the_streams_ends_when_it_starts() {
    let rig = Rig::new(9, &["blocks"]).await;
    let _publisher = rig.running(&[("START_BLOCK", "7")]).await;
    let cursor = rig.folder.path().join("place.json");
    let heights = async || {
        let ends = ["--from", "first", "--to", "latest", "--cursor", cursor.to_str().unwrap()];
        let printed = rig.command(&[&["tail", "blocks"], &ends[..]].concat()).await.stdout;
        Vec::from_iter(printed.lines().filter_map(|it| it.split(' ').next()?.parse::<u32>().ok()))
    };
    assert_eq!(heights().await, [7, 8, 9]);
    assert!(heights().await.is_empty());
    rig.node.grow(2);
    rig.caught_up().await;
    assert_eq!(heights().await, [10, 11]);

    let above_the_tip = ["tail", "blocks", "--from", "12", "--to", "latest"];
    rig.command(&above_the_tip).await.assert_refused(&["12", "11"]);
}
