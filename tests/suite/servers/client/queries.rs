//! Sets of values, several streams under one cursor, and the transactions that a filter brings along.

use fuelcast::records::*;
use fuelcast::{Cursor, Event, Filter, Query, Start};
use futures::{StreamExt, TryStreamExt};
use serde_json::Value;

use super::{connect, truth, up_to, withdraw};
use crate::servers::archive::Archived;
use crate::support::rig::Rig;
use crate::support::sql::Sql;

const STREAMS: [&str; 3] = ["transactions", "inputs", "outputs"];

/// Two of the chain's wallets.
pub fn wallets(rig: &Rig) -> [Id; 2] {
    let mut owners: Vec<Id> = truth::<Input>(rig, 1..=10)
        .iter()
        .filter(|input| input.kind == InputKind::Coin)
        .map(|input| input.owner)
        .collect();
    owners.sort();
    owners.dedup();
    [owners[0], owners[1]]
}

/// The owners' outputs and inputs, and then their transactions, block by block.
pub fn owned(rig: &Rig, owners: &[Id]) -> Vec<AnyRecord> {
    let mut records = Vec::new();
    for height in 0..=rig.node.tip() {
        let (mut outputs, mut inputs) =
            (truth::<Output>(rig, height..=height), truth::<Input>(rig, height..=height));
        outputs.retain(|output| owners.contains(&output.owner));
        inputs.retain(|input| owners.contains(&input.owner));
        let ids: Vec<Id> = outputs
            .iter()
            .map(|output| output.tx_id)
            .chain(inputs.iter().map(|input| input.tx_id))
            .collect();
        let touched = truth::<Transaction>(rig, height..=height)
            .into_iter()
            .filter(|tx| ids.contains(&tx.tx_id));
        records.extend(
            outputs
                .into_iter()
                .map(AnyRecord::Output)
                .chain(inputs.into_iter().map(AnyRecord::Input))
                .chain(touched.map(AnyRecord::Transaction)),
        );
    }
    records
}

pub fn of_owners(owners: &[Id]) -> Query {
    Query::new()
        .stream(Filter::<Output>::all().owner_in(owners.to_vec()))
        .stream(Filter::<Input>::all().owner_in(owners.to_vec()))
        .with_transactions()
}

pub fn strangers(count: u32) -> impl Iterator<Item = Id> {
    (1..=count).map(|number| format!("{number:064x}").parse().unwrap())
}

#[tokio::test]
async fn a_set_of_any_size_spans_the_archive_and_the_window_with_one_consumer() {
    let rig = Archived::new(80, &["outputs"]).await;
    let _publisher = rig.archiving().await;
    let (client, owners) = (connect(&rig).await, wallets(&rig));
    for others in [0, 200, 10_000] {
        let filter = Filter::<Output>::all().owner_in(strangers(others).chain(owners));
        let mut events =
            client.subscribe(filter.kind(OutputKind::Change), Start::First).await.unwrap();
        rig.node.grow(5);
        let mut expected = truth::<Output>(&rig, 0..=rig.node.tip());
        expected
            .retain(|output| owners.contains(&output.owner) && output.kind == OutputKind::Change);
        assert_eq!(up_to(&mut events, rig.node.tip()).await, (expected, vec![]));
        assert!(serde_json::to_string(events.cursor()).unwrap().len() < 1_000);
    }
    let consumers =
        rig.buckets.kv("outputs").await.stream.get_info().await.unwrap().state.consumer_count;
    assert!(consumers < 10, "{consumers}");
    assert_eq!(client.read(Filter::<Output>::all().owner_in([]), ..).await.unwrap(), []);
    let too_many =
        client.subscribe(Filter::<Output>::all().owner_in(strangers(100_001)), Start::Tip);
    assert!(too_many.await.unwrap_err().to_string().contains("at most 100000 values"));
}

#[tokio::test]
async fn several_streams_go_on_from_a_cursor_after_any_event() {
    let rig = Archived::new(40, &STREAMS).await;
    let _publisher = rig.archiving().await;
    let (client, owners) = (connect(&rig).await, wallets(&rig));
    let (query, mut start, mut records) =
        (of_owners(&owners).heights(..=40), Start::First, Vec::new());
    loop {
        let mut events = client.follow(&query, start).await.unwrap();
        let some: Vec<_> = events.by_ref().take(2).try_collect().await.unwrap();
        if some.is_empty() {
            break;
        }
        records.extend(some.into_iter().filter_map(|event| {
            if let Event::Record(record) = event { Some(record) } else { None }
        }));
        start = serde_json::from_str::<Cursor>(&serde_json::to_string(events.cursor()).unwrap())
            .unwrap()
            .into();
    }
    assert_eq!(records, owned(&rig, &owners));
}

#[tokio::test]
async fn a_correction_of_one_stream_is_one_of_all_and_a_reorg_is_corrected_once() {
    let rig = Rig::new(30, &STREAMS).await;
    let _publisher = rig.running(&[]).await;
    let (client, owners) = (connect(&rig).await, wallets(&rig));
    let mut events = client.follow(&of_owners(&owners), Start::First).await.unwrap();
    let within = |heights: std::ops::RangeInclusive<u32>| {
        let height = |record: &AnyRecord| match record {
            AnyRecord::Input(input) => input.height,
            AnyRecord::Output(output) => output.height,
            AnyRecord::Transaction(tx) => tx.height,
            other => panic!("{other:?}"),
        };
        owned(&rig, &owners)
            .into_iter()
            .filter(|record| heights.contains(&height(record)))
            .collect::<Vec<_>>()
    };
    assert_eq!(up_to(&mut events, 30).await, (within(0..=30), vec![]));

    withdraw(&rig, "inputs", 10, 19).await;
    rig.node.behave();
    assert_eq!(up_to(&mut events, 30).await, (within(10..=19), vec![(10, 19)]));

    rig.node.fork(28, 5);
    assert_eq!(up_to(&mut events, 32).await, (within(28..=32), vec![(28, 30)]));
}

#[tokio::test]
async fn the_commands_take_sets_files_and_several_streams() {
    let rig = Rig::new(30, &STREAMS).await;
    let _publisher = rig.running(&[]).await;
    let owners = wallets(&rig);
    let expected = owned(&rig, &owners);
    let transactions: Vec<&Transaction> = expected
        .iter()
        .filter_map(|record| if let AnyRecord::Transaction(tx) = record { Some(tx) } else { None })
        .collect();
    let file = rig.folder.path().join("wallets.txt");
    std::fs::write(&file, format!("\u{feff}# ours\r\n{}\r\n\r\n{}\r\n", owners[0], owners[1]))
        .unwrap();
    let export = rig.folder.path().join("wallets.csv");
    let rows = format!("Name;Address\r\n\"Doe; J.\";\"{}\"\r\nShop;{}\r\n", owners[0], owners[1]);
    std::fs::write(&export, format!("{rows}Lost;0x12\r\n")).unwrap();
    let from_export = format!("owner=@{}", export.display());
    let refused = rig.command(&["tail", "outputs", "--filter", &from_export]).await;
    refused.assert_refused(&["wallets.csv", "line 4: owner=0x12 is not valid"]);
    std::fs::write(&export, [rows.as_bytes(), b"Caf\xe9;\r\n"].concat()).unwrap();
    let [one, other] = owners.map(|owner| format!("owner={owner}"));
    for filters in [
        vec![from_export],
        vec![format!("{one},{}", owners[1])],
        vec![one.clone(), other],
        vec![format!("owner=@{}", file.display())],
    ] {
        let mut args =
            vec!["tail", "outputs,inputs", "--with-transactions", "--to", "30", "--json"];
        args.extend(filters.iter().flat_map(|filter| ["--filter", filter]));
        let record = |line: &str| {
            let line: Value = serde_json::from_str(line).unwrap();
            let value = line["value"].clone();
            Some(match line["stream"].as_str()? {
                "outputs" => AnyRecord::Output(serde_json::from_value(value).unwrap()),
                "inputs" => AnyRecord::Input(serde_json::from_value(value).unwrap()),
                _ => AnyRecord::Transaction(serde_json::from_value(value).unwrap()),
            })
        };
        assert_eq!(
            rig.command(&args).await.stdout.lines().filter_map(record).collect::<Vec<_>>(),
            expected
        );
    }
    rig.command(&["tail", "inputs,inputs"]).await.assert_refused(&["inputs twice"]);
    rig.command(&["tail", "transactions", "--with-transactions"])
        .await
        .assert_refused(&["needs a stream"]);
    rig.command(&["tail", "inputs", "--filter", "logs.status=success"])
        .await
        .assert_refused(&["names no stream"]);

    let (database, filter) = (
        format!("sqlite://{}", rig.folder.path().join("fuel.db").display()),
        format!("{one},{}", owners[1]),
    );
    let args = [
        "mirror",
        &database,
        "inputs",
        "outputs",
        "--filter",
        &filter,
        "--with-transactions",
        "--to",
        "30",
    ];
    assert_eq!(rig.command(&args).await.code, 0);
    assert_eq!(Sql(database.clone()).rows("transactions").await.len(), transactions.len());

    let got = rig.command(&["get", "transactions", &Id::ZERO.to_string()]).await;
    got.assert_refused(&["no transaction", "blocks 0 to 30"]);
}

#[tokio::test]
async fn get_takes_a_transactions_id() {
    let rig = Archived::new(40, &["transactions", "inputs", "outputs", "receipts"]).await;
    let _publisher = rig.archiving().await;
    let tx = truth::<Transaction>(&rig, 1..=1).remove(1);
    let got = rig.command(&["get", "transactions", &tx.tx_id.to_string()]).await.json();
    assert_eq!(got["transaction"], serde_json::to_value(&tx).unwrap());
    let counts =
        ["inputs", "outputs", "receipts"].map(|part| got[part].as_array().unwrap().len() as u32);
    assert_eq!(counts, [tx.inputs_count, tx.outputs_count, tx.receipts_count]);
}
