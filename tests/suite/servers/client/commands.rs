//! `fuelcast tail`, `get` and `changelog`, and the Rust example.

use fuelcast::records::{Output, Record, Utxo, UtxoEvent, UtxoKind};
use serde_json::{Value, json};

use super::truth;
use crate::support::process::Ended;
use crate::support::rig::Rig;
use crate::support::until_true;

async fn command(rig: &Rig, args: &[&str]) -> Ended {
    rig.start(args, &[("FUEL_NODE_URL", "")]).ended().await
}

fn lines(output: &str) -> Vec<Value> {
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn record_lines(outputs: impl IntoIterator<Item = Output>) -> Vec<Value> {
    outputs
        .into_iter()
        .map(|output| json!({ "event": "record", "key": output.key(), "value": output }))
        .collect()
}

#[tokio::test]
async fn tail_filters_exits_after_to_and_goes_on_from_its_cursor_file() {
    let rig = Rig::new(20, &["outputs"]).await;
    let _publisher = rig.running(&[]).await;
    let owner = truth::<Output>(&rig, 1..=1)[0].owner;
    let owned = |heights| {
        record_lines(
            truth::<Output>(&rig, heights).into_iter().filter(|output| output.owner == owner),
        )
    };
    let (filter, cursor) = (
        format!("owner={}", owner.to_string()[2..].to_uppercase()),
        rig.folder.path().join("place.json"),
    );
    let args = |to| {
        [
            "tail",
            "outputs",
            "--from",
            "1",
            "--to",
            to,
            "--filter",
            &filter,
            "--cursor",
            cursor.to_str().unwrap(),
            "--json",
        ]
    };

    let first = command(&rig, &args("10")).await;
    assert_eq!(
        (first.code, lines(&first.stdout)),
        (0, [owned(1..=10), vec![json!({ "event": "progress", "height": 10 })]].concat())
    );

    rig.write_env_file(
        "ALL_REPUBLISH_COUNT=1\nALL_REPUBLISH_END_BLOCK=2\nALL_REPUBLISH_REASON=why",
    );
    rig.buckets.finished("outputs", 1).await;
    let correction =
        json!({ "event": "correction", "from": 1, "to": 2, "reason": "republish: why" });
    let mut second = lines(&command(&rig, &args("20")).await.stdout);
    second.retain(|line| line["event"] != "progress");
    assert_eq!(second, [vec![correction], owned(1..=2), owned(11..=20)].concat());
    assert_eq!(command(&rig, &args("20")).await.stdout, "");
}

#[tokio::test]
async fn tail_follows_the_tip_readably_until_it_is_stopped() {
    let rig = Rig::new(5, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    let cursor = rig.folder.path().join("place.json");
    let tail = rig.start(&["tail", "blocks", "--cursor", cursor.to_str().unwrap()], &[]);
    until_true("it to start", async || cursor.exists()).await;
    rig.node.grow(1);
    until_true("block 6", async || tail.output().contains("-- all is delivered up to 6")).await;
    rig.write_env_file("ALL_REPUBLISH_COUNT=1\nALL_REPUBLISH_REASON=\"a\\nb\u{1b}[2J\"");
    until_true("the correction", async || tail.output().matches("block_id=0x").count() == 2).await;

    let output = tail.output();
    assert!(
        output.starts_with("6         block_id=0x")
            && output.contains("!! drop 6 to 6")
            && output.contains("a\\nb\\u{1b}[2J"),
        "{output}"
    );
    tail.stop().await;
}

#[tokio::test]
async fn mistakes_are_refused_with_what_is_allowed() {
    let rig = Rig::new(10, &["outputs"]).await;
    let _publisher = rig.running(&[("START_BLOCK", "3")]).await;
    let env_file = rig.env_file();
    rig.write_env_file("# not a cursor");
    let cases: [(&[&str], &str); 10] = [
        (&["tail", "outputs", "--from", "2"], "its lowest height is 3"),
        (&["tail", "outputs", "--to", "2"], "its lowest height is 3"),
        (&["tail", "outputs", "--filter", "owner=0x12"], "64 hex digits"),
        (&["tail", "outputs", "--filter", "kind=coins"], "coin, change, variable"),
        (
            &["tail", "outputs", "--filter", "status=success"],
            "Allowed: tx_index, tx_id, index, kind, owner, asset_id",
        ),
        (&["tail", "outputs", "--cursor", &env_file], "holds no cursor"),
        (&["tail", "outputs", "--cursor", "/nowhere/place.json"], "cannot save the cursor"),
        (&["tail", "logs"], "nothing is published in fuel_logs_0_1"),
        (&["get", "outputs", "5"], "height.tx_index.tx_id.index.kind.owner.asset_id"),
        (&["changelog", "logs"], "nothing is published"),
    ];
    for (args, says) in cases {
        command(&rig, args).await.assert_refused(&[says]);
    }
    assert_eq!(std::fs::read_to_string(&env_file).unwrap(), "# not a cursor");
    rig.start(&["get", "blocks", "5"], &[("API_VERSION", "0.2")])
        .ended()
        .await
        .assert_refused(&["fuel_blocks_0_2"]);
}

#[tokio::test]
async fn get_prints_a_record_and_never_a_marker() {
    let rig = Rig::new(5, &["outputs"]).await;
    let _publisher = rig.running(&[]).await;
    let (key, value) = rig.expected("outputs", 0).pop_first().unwrap();
    let as_typed = key.replace("0x", "").to_uppercase();
    assert_eq!(
        command(&rig, &["get", "outputs", &as_typed, "--json"]).await.stdout,
        format!("{value}\n")
    );
    assert_eq!(
        command(&rig, &["get", "outputs", &key]).await.json(),
        serde_json::from_str::<Value>(&value).unwrap()
    );
    rig.buckets.kv("outputs").await.delete(&key).await.unwrap();
    command(&rig, &["get", "outputs", &key]).await.assert_refused(&["has no record"]);
}

#[tokio::test]
async fn changelog_keeps_a_reason_as_text_in_each_form() {
    let rig = Rig::new(5, &["blocks", "logs"]).await;
    let _publisher = rig.running(&[]).await;
    assert_eq!(command(&rig, &["changelog"]).await.stdout, "No stream has been corrected.\n");
    rig.write_env_file(
        "BLOCKS_REPUBLISH_COUNT=1\nBLOCKS_REPUBLISH_REASON=\"<b>a|b</b>\\n[x](y) \u{1b}\"",
    );
    let entry = rig.buckets.finished("blocks", 1).await;

    assert_eq!(command(&rig, &["changelog", "--json"]).await.json(), json!([entry]));
    let readable = command(&rig, &["changelog"]).await.stdout;
    assert!(
        readable.contains(
            "changed: 0 to 5 (6 written, 6 removed)\n  reason: <b>a|b</b>\\n[x](y) \\u{1b}\n"
        ),
        "{readable}"
    );
    let markdown = command(&rig, &["changelog", "blocks", "--markdown"]).await.stdout;
    assert!(
        markdown.ends_with(
            " UTC | blocks | republish | 0 to 5 | \\<b\\>a\\|b\\</b\\> \\[x\\](y) \\\\u{1b} |\n"
        ),
        "{markdown}"
    );
}

#[tokio::test]
#[ignore = "needs the example built: scripts/test --all"]
async fn the_transfers_example_ends_with_the_true_total_after_a_reorg() {
    let rig = Rig::new(30, &["utxos"]).await;
    let _publisher = rig.running(&[]).await;
    let Utxo { owner, asset_id, .. } = truth::<Utxo>(&rig, 1..=1)[0];
    let example = crate::support::process::Process::example(
        "transfers",
        &[&owner.to_string(), "40"],
        &[("NATS_URL", &rig.servers[0].url())],
    );
    until_true("its totals", async || example.output().contains("at block 30")).await;
    rig.node.fork(15, 26);
    let output = example.ended().await.stdout;

    let coins = truth::<Utxo>(&rig, 0..=40)
        .into_iter()
        .filter(|utxo| (utxo.kind, utxo.owner, utxo.asset_id) == (UtxoKind::Coin, owner, asset_id));
    let total: i128 = coins
        .map(|coin| {
            i128::from(coin.amount.unwrap().0) * if coin.event == UtxoEvent::Spent { -1 } else { 1 }
        })
        .sum();
    let last_total = output
        .lines()
        .rfind(|line| line.starts_with("total") && line.contains(&asset_id.unwrap().to_string()))
        .unwrap();
    assert!(
        output.contains("dropping 15 to 30")
            && last_total.starts_with(&format!("total {total:+} ")),
        "{output}"
    );
}

#[tokio::test]
async fn on_a_slow_link_no_request_times_out_behind_a_prefetch() {
    let mut chain = crate::support::node::chain(1, 0);
    chain.grow(150, fuelcast::internals::Traffic::Transfers(40));
    let rig = Rig::with(vec![crate::support::nats::Nats::start().await], chain, &["outputs"]).await;
    let _publisher = rig.running(&[]).await;
    let link = crate::support::proxy::Proxy::to(&rig.servers[0].url(), 400_000).await;
    let tail = rig
        .start(&["tail", "outputs", "--to", "35", "--json"], &[("NATS_URL", &link.url)])
        .ended()
        .await;
    assert_eq!(tail.stdout.matches(r#""event":"record""#).count(), 35 * 80);
    assert!(!tail.stderr.contains("waits"), "{}", tail.stderr);
}
