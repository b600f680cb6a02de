//! `fuelcast status`, `/status`, the page, the metrics and the log.

use serde_json::{Value, json};

use crate::servers::archive::Archived;
use crate::servers::client::withdraw;
use crate::support::node::Fault;
use crate::support::process::Process;
use crate::support::rig::Rig;
use crate::support::{until, until_true};

async fn status_where(rig: &Rig, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    until(what, async || {
        Some(rig.json(&["status"]).await).filter(|status| holds(&status["streams"][0]))
    })
    .await
}

#[tokio::test]
async fn it_shows_lag_a_jobs_progress_and_an_owner_that_died() {
    let rig = Rig::new(59, &["blocks"]).await;
    rig.command(&["status"]).await.assert_refused(&["nothing is published"]);
    let fail_from = |height| {
        rig.node.misbehave(move |asked| {
            asked
                .page
                .is_some_and(|(from, _)| (height..60).contains(&from))
                .then_some(Fault::Status(500, ""))
        })
    };
    fail_from(20);
    let publisher = rig.run(&[]);
    rig.buckets.checkpoint_where("blocks", "at 19", |at| at["block_number"] == 19).await;
    let behind = status_where(&rig, "the lag", |stream| stream["lag_blocks"] == 40).await;
    assert_eq!(
        (&behind["status"], &behind["streams"][0]["lag_seconds"]),
        (&json!("syncing"), &json!(40))
    );
    publisher.metric_reaches("lag_blocks", &[r#"stream="blocks",version="0.1""#], 40.0).await;
    assert_eq!(publisher.metric("lag_seconds", &[]).await, Some(40.0));
    assert!(publisher.metric("errors_total", &[r#"cause="node""#]).await > Some(0.0));

    rig.node.behave();
    rig.caught_up().await;
    rig.buckets.version_becomes("0_1", "live").await;
    let live = status_where(&rig, "live", |stream| stream["state"] == "live").await;
    assert_eq!(serde_json::from_str::<Value>(&publisher.get("/status").await.1).unwrap(), live);
    let watch = rig.start(&["status", "--watch"], &[]);

    fail_from(30);
    rig.write_env_file("BLOCKS_REPUBLISH_COUNT=1\nBLOCKS_REPUBLISH_STRATEGY=put");
    let job = status_where(&rig, "half a job", |stream| {
        stream["job"]["percent"] == 50 && !stream["job"]["seconds_left"].is_null()
    })
    .await;
    assert_eq!(job["streams"][0]["counters"], json!({ "all": 0, "stream": 0 }));
    publisher.metric_reaches("job_progress_ratio", &[], 0.5).await;
    until_true("the watch", async || {
        watch.output().contains("job: republish by put over 0 to 59: publishing, 50%, about")
    })
    .await;
    watch.stop().await;

    publisher.kill();
    let dead =
        status_where(&rig, "no owner", |stream| stream["state"] == "stopped").await["streams"][0]
            .take();
    assert_eq!(
        (&dead["owner"], &dead["block_number"], &dead["job"]["percent"]),
        (&json!(null), &json!(59), &json!(50))
    );
}

#[tokio::test]
async fn the_metrics_count_what_happened() {
    let rig = Rig::new(20, &["blocks"]).await;
    let publisher = rig.running(&[("AUDIT_BLOCKS_PER_MINUTE", "1200")]).await;
    let bytes: usize = rig.expected("blocks", 0).values().map(String::len).sum();
    assert_eq!(publisher.metric("records_written_total", &[]).await, Some(21.0));
    assert_eq!(publisher.metric("bytes_written_total", &[]).await, Some(bytes as f64));

    rig.node.fork(19, 3);
    publisher.metric_reaches("jobs_total", &[r#"cause="reorg""#], 1.0).await;
    assert_eq!(
        [
            publisher.metric("reorgs_total", &[]).await,
            publisher.metric("records_removed_total", &[]).await
        ],
        [Some(1.0), Some(2.0)]
    );
    assert!(publisher.metric("publish_latency_seconds_count", &[]).await > Some(0.0));

    rig.buckets.kv("blocks").await.put("5", "{}".into()).await.unwrap();
    until_true("a finding", async || publisher.metric("audit_faults_total", &[]).await > Some(0.0))
        .await;
    assert!(publisher.metric("errors_total", &[r#"cause="conflict""#]).await > Some(0.0));
    status_where(&rig, "the finding", |stream| stream["audit"]["last_faults"]["from"] == 5).await;

    for (settings, state) in [
        ("ALLOW_REPUBLISHING=false\nBLOCKS_REPUBLISH_COUNT=1", "refused"),
        ("BLOCKS_REPUBLISH_MIN_RELEASE=99\nBLOCKS_REPUBLISH_COUNT=1", "pending"),
    ] {
        rig.write_env_file(settings);
        publisher.metric_reaches("counters_held", &[state], 1.0).await;
    }
    rig.write_env_file("BLOCKS_REPUBLISH_COUNT=1");
    rig.buckets.finished("blocks", 2).await;
    status_where(&rig, "no finding", |stream| stream["audit"]["last_faults"].is_null()).await;
    rig.write_env_file("");
    publisher.metric_reaches("counters_held", &["lowered"], 1.0).await;
    rig.write_env_file("not a setting");
    publisher.metric_reaches("env_file_usable", &[], 0.0).await;
    rig.buckets.status_says(rig.streams[0], "ENV_FILE is broken").await;
}

#[tokio::test]
async fn a_reason_stays_text_on_the_page() {
    let rig = Rig::new(20, &["blocks"]).await;
    let publisher = rig
        .running(&[("BLOCKS_REPUBLISH_REASON", "<img src=x onerror=alert(1)> & \u{1b}[2J")])
        .await;
    withdraw(&rig, "blocks", 10, 19).await;
    let (code, page) = publisher.get("/").await;
    assert_eq!(code, 200);
    assert!(
        page.contains("&lt;img src=x onerror=alert(1)&gt; &amp; \\u{1b}[2J")
            && page.contains("<progress"),
        "{page}"
    );
    assert_eq!(publisher.get("/nothing").await.0, 404);
}

#[tokio::test]
async fn json_logs_are_an_object_a_line_even_for_a_refusal() {
    let rig = Rig::new(3, &["blocks"]).await;
    rig.write_env_file("LOG_FORMAT=JSON");
    let log = rig.running(&[]).await.stop().await;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let start =
        lines.iter().find(|line| line["message"] == "starting at block 0 of chain 7357").unwrap();
    assert_eq!((&start["level"], &start["span"]["stream"]), (&json!("INFO"), &json!("blocks")));

    let refused = rig.run(&[("LOG_FORMAT", "json"), ("START_BLOCK", "soon")]).ended().await;
    refused.assert_refused(&["START_BLOCK=soon"]);
    assert_eq!(serde_json::from_str::<Value>(&refused.stderr).unwrap()["level"], "ERROR");
}

#[tokio::test]
async fn every_command_has_an_example_and_a_completion() {
    let help = async |args: &[&str]| Process::start(args, &[]).ended().await.stdout;
    let (overview, completions) = (help(&["--help"]).await, help(&["completions", "bash"]).await);
    let listed =
        overview.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    let commands: Vec<&str> = listed
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "help")
        .collect();
    assert!(commands.len() > 10);
    for command in commands {
        assert!(
            help(&[command, "--help"]).await.contains("Example") && completions.contains(command),
            "{command}"
        );
    }
    assert_eq!(help(&["--version"]).await.trim(), concat!("fuelcast ", env!("CARGO_PKG_VERSION")));
}

#[tokio::test]
async fn it_shows_where_each_stream_starts() {
    let rig = Rig::new(30, &["logs"]).await;
    rig.running(&[("START_BLOCK", "18")]).await.stop().await;
    let mut rig = Archived::over(rig, &[("RETENTION_BLOCKS", "10")]);
    rig.streams = vec!["blocks"];
    let _publisher = rig.archiving_with(&[("START_BLOCK", "5")]).await;

    let args = ["status", "blocks", "logs"];
    let status = rig.json(&args).await;
    assert_eq!([0, 1].map(|at| &status["streams"][at]["start"]), [5, 18]);
    let text = rig.command(&args).await.stdout;
    let third_cell =
        |name| text.lines().find(|line| line.starts_with(name))?.split_whitespace().nth(2);
    assert_eq!(
        ["STREAM", "blocks", "logs"].map(third_cell),
        ["START", "5", "18"].map(Some),
        "{text}"
    );
}

#[tokio::test]
async fn a_job_over_both_tiers_has_one_progress_and_is_finished_only_once() {
    let rig = Archived::new(199, &["logs"]).await;
    let publisher = rig.archiving().await;
    let first_block = rig.buckets.checkpoint("logs").await["first_block"].as_u64().unwrap();
    rig.node.withhold(50..=99);
    rig.write_env_file("LOGS_REPUBLISH_COUNT=1\nLOGS_REPUBLISH_STRATEGY=put");
    // The archive has read up to 49, and committed none of it.
    let left = first_block - 49;
    let mut status = status_where(&rig, "a quarter of the archive", |stream| {
        stream["job"]["archive_blocks_left"] == left && stream["job"]["seconds_left"].is_u64()
    })
    .await;
    let (stream, percent) = (status["streams"][0].take(), (200 - left) / 2);
    assert_eq!(stream["job"]["percent"], percent);
    let span = |from, to, place, in_job| json!({ "from": from, "to": to, "place": place, "in_job": in_job });
    let line = [
        span(0, 48, "archive", false),
        span(49, first_block - 1, "archive", true),
        span(first_block, 199, "window", false),
    ];
    assert_eq!(stream["heights"], json!(line));
    let text = rig.command(&["status"]).await.stdout;
    assert!(
        text.contains(&format!("over 0 to 199: publishing, {percent}%, about "))
            && text.contains(&format!("({left} of 200 blocks to go)"))
            && text.matches("about ").count() == 1
            && text.contains("logs  ==============+++"),
        "{text}"
    );
    publisher.logs("job 1 goes on with the archive's 0 to").await;
    assert!(!publisher.log().contains("is finished"), "{}", publisher.log());
    assert!(publisher.get("/").await.1.contains("goes on in the archive"));

    rig.node.behave();
    publisher.logs("is finished").await;
    status_where(&rig, "no job", |stream| stream["job"].is_null()).await;
}

#[tokio::test]
async fn a_problem_comes_first_and_once_and_the_heading_is_not_live() {
    let rig = Archived::new(30, &["blocks", "logs"]).await;
    let _publisher = rig.archiving().await;
    rig.buckets.version_becomes("0_1", "live").await;
    rig.node.go_down();
    let is_of_both =
        async || rig.json(&["status"]).await["problems"][0]["streams"] == json!(["blocks", "logs"]);
    until_true("both streams to wait", is_of_both).await;
    let text = rig.command(&["status"]).await.stdout;
    assert!(
        text.starts_with("API version 0.1, 1 problem\nPROBLEM in all streams: the node at")
            && text.matches("HTTP 503").count() == 1,
        "{text}"
    );
}

#[tokio::test]
async fn catching_up_shows_its_time_left() {
    let rig = Rig::new(59, &["blocks"]).await;
    let hold_from = |height| {
        let hang = Fault::Slow(std::time::Duration::from_secs(600));
        rig.node.misbehave(move |asked| {
            asked.page.filter(|(from, _)| (height..50).contains(from)).map(|_| hang.clone())
        });
    };
    hold_from(10);
    let publisher = rig.run(&[]);
    rig.buckets.checkpoint_where("blocks", "at 9", |at| at["block_number"] == 9).await;
    publisher.stop().await;
    hold_from(30);
    let _publisher = rig.run(&[]);
    status_where(&rig, "an estimate", |stream| stream["seconds_to_tip"].is_u64()).await;
    let text = rig.command(&["status"]).await.stdout;
    assert!(text.contains("catching up: about ") && text.contains("#-"), "{text}");
}
