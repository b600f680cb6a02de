//! A cursor goes on under a filter whose values have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use fuelcast::internals::Traffic;
use fuelcast::records::{Id, Output};
use fuelcast::{Cursor, Filter, Start};
use futures::{FutureExt, StreamExt};
use serde_json::Value;

use super::{connect, truth, up_to};
use crate::servers::archive::Archived;
use crate::support::api::Served;
use crate::support::buckets::height;
use crate::support::nats::Nats;
use crate::support::process::Process;
use crate::support::proxy::Proxy;
use crate::support::rig::Rig;
use crate::support::{node, until_true};

/// A file of addresses. It has too many for a cursor to name, and most of them match nothing.
pub struct Wallets {
    path: PathBuf,
    /// `--filter`'s value.
    pub filter: String,
}

pub fn absent(count: u32) -> impl Iterator<Item = Id> {
    (0..count).map(|number| format!("0x{:032x}{number:032x}", 7).parse().unwrap())
}

impl Wallets {
    pub fn of(rig: &Rig, owners: &[Id]) -> Self {
        let path = rig.folder.path().join("wallets.txt");
        let wallets = Self { filter: format!("owner=@{}", path.display()), path };
        wallets.set(owners);
        wallets
    }

    pub fn set(&self, owners: &[Id]) {
        let all = absent(300).chain(owners.iter().copied());
        self.write(&all.map(|owner| format!("{owner}\n")).collect::<String>());
    }

    pub fn write(&self, text: &str) {
        std::fs::write(&self.path, text).unwrap();
    }
}

/// The owners with the most outputs.
pub fn owners<const N: usize>(rig: &Rig) -> [Id; N] {
    let mut counts = BTreeMap::<Id, usize>::new();
    let outputs = truth::<Output>(rig, 2..=rig.node.tip());
    outputs
        .iter()
        .filter(|it| it.amount.is_some())
        .for_each(|it| *counts.entry(it.owner).or_default() += 1);
    let mut owners: Vec<Id> = counts.keys().copied().collect();
    owners.sort_by_key(|owner| std::cmp::Reverse(counts[owner]));
    std::array::from_fn(|place| owners[place])
}

/// The chain's outputs of each owner up to its height, by key.
pub fn outputs_of(rig: &Rig, owners: &[(Id, u32)]) -> BTreeMap<String, Value> {
    let is_wanted = |key: &str| {
        owners.iter().any(|(owner, to)| key.contains(&owner.to_string()) && height(key) <= *to)
    };
    let wanted = rig.expected("outputs", 0).into_iter().filter(|(key, _)| is_wanted(key));
    wanted.map(|(key, value)| (key, serde_json::from_str(&value).unwrap())).collect()
}

/// Gives the owner's newest output a wrong amount, and returns its height.
pub async fn spoil(rig: &Rig, owner: Id) -> u32 {
    let own = outputs_of(rig, &[(owner, u32::MAX)]);
    let (key, mut value) = own.into_iter().max_by_key(|(key, _)| height(key)).unwrap();
    value["amount"] = "999999999".into();
    rig.buckets.kv("outputs").await.put(&key, value.to_string().into()).await.unwrap();
    height(&key)
}

/// What a consumer has of these events.
pub fn obeyed(lines: &str) -> BTreeMap<String, Value> {
    let mut held = BTreeMap::new();
    for mut event in events_in(lines) {
        let wrong = event["from"].as_u64()..=event["to"].as_u64();
        held.retain(|key: &String, _| !wrong.contains(&Some(height(key).into())));
        if let Some(key) = event["key"].as_str().map(str::to_owned) {
            assert!(held.insert(key, event["value"].take()).is_none(), "{event} comes twice");
        }
    }
    held
}

fn events_in(lines: &str) -> impl Iterator<Item = Value> {
    let whole = lines.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).unwrap())
}

fn corrected(lines: &str) -> BTreeSet<u32> {
    let ranges = events_in(lines).filter_map(|it| Some(it["from"].as_u64()?..=it["to"].as_u64()?));
    ranges.flatten().map(|height| height as u32).collect()
}

#[tokio::test]
async fn a_bare_cursor_is_corrected_from_its_start_in_rust_and_over_http() {
    let rig = Rig::new(30, &["outputs"]).await;
    let (_publisher, client) = (rig.running(&[]).await, connect(&rig).await);
    let [old, new] = owners(&rig);
    let filter =
        |owners: &[Id]| Filter::<Output>::all().owner_in(absent(300).chain(owners.to_vec()));
    let mut events = client.subscribe(filter(&[old]), Start::Height(3)).await.unwrap();
    up_to(&mut events, 30).await;
    let saved: Cursor = serde_json::from_value(serde_json::json!(events.cursor())).unwrap();

    let mut events = client.subscribe(filter(&[old, new]), saved.clone().into()).await.unwrap();
    let mut both = truth::<Output>(&rig, 3..=30);
    both.retain(|output| [old, new].contains(&output.owner));
    assert_eq!(up_to(&mut events, 30).await, (both.clone(), vec![(3, 30)]));
    let mut again =
        client.subscribe(filter(&[old, new]), events.cursor().clone().into()).await.unwrap();
    rig.node.grow(1);
    assert_eq!(up_to(&mut again, 31).await.1, []);
    let unfiltered = client.subscribe(Filter::<Output>::all(), saved.into()).await;
    assert!(unfiltered.unwrap_err().to_string().ends_with("start again at height 3"));

    let served = Served::of(rig.start(&["serve"], &[])).await;
    let query = |owners: String| format!("streams=outputs&from_block=3&to_block=30&owner={owners}");
    let mut first = served.subscribe(&query(old.to_string()), "").await;
    first.up_to(30).await;
    let events =
        served.subscribe(&query(format!("{old},{new}")), &first.last_id).await.up_to(30).await;
    assert_eq!((&events[0]["from"], &events[0]["to"]), (&3.into(), &30.into()));
    assert_eq!(events.len(), 1 + both.len());
}

#[tokio::test]
async fn a_cursor_file_is_corrected_where_an_added_value_matches_and_loses_no_older_correction() {
    let rig = Archived::new(60, &["outputs"]).await;
    let _publisher = rig.archiving().await;
    let [kept, removed, added, late] = owners(&rig);
    let (wallets, file) =
        (Wallets::of(&rig, &[kept, removed]), rig.folder.path().join("place.json"));
    let tail = async |to: &str| {
        let args = ["--cursor", file.to_str().unwrap(), "--filter", &wallets.filter, "--to", to];
        let ended = rig.command(&[&["tail", "outputs", "--json"], &args[..]].concat()).await;
        assert_eq!(ended.code, 0, "{}", ended.stderr);
        ended.stdout
    };
    let spoiled = [spoil(&rig, kept).await, spoil(&rig, removed).await];
    let mut lines = tail("60").await;
    assert_eq!(lines.matches(r#""999999999""#).count(), 2);
    assert_eq!(rig.verify(&["--repair"]).await.code, 0);

    wallets.set(&[kept, added]);
    rig.node.grow(10);
    // It is stopped in the middle of the change.
    let changing = tail("20").await + &tail("70").await;
    let matching = outputs_of(&rig, &[(added, 60)]).into_keys().map(|key| height(&key));
    assert_eq!(corrected(&changing), matching.chain(spoiled).collect());
    assert!(corrected(&changing).len() < 50);
    lines += &changing;
    assert_eq!(obeyed(&lines), outputs_of(&rig, &[(kept, 70), (removed, 60), (added, 70)]));

    // Release 0.1.1 stored no list. Its file goes on as it is, and is corrected from its start after a change.
    let mut bare: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    bare.as_object_mut().unwrap().retain(|name, _| name != "list" && name != "sha256");
    std::fs::write(&file, bare.to_string()).unwrap();
    assert_eq!(tail("70").await, "");
    wallets.set(&[kept, added, late]);
    assert!(corrected(&tail("70").await).len() < 60);
    std::fs::write(&file, bare.to_string()).unwrap();
    lines += &tail("70").await;
    assert_eq!(obeyed(&lines), outputs_of(&rig, &[(kept, 70), (added, 70), (late, 70)]));
}

#[tokio::test]
async fn a_correction_that_may_have_been_printed_is_made_good_after_the_list_is_changed_back() {
    let rig = Rig::new(30, &["outputs"]).await;
    let _publisher = rig.running(&[]).await;
    let [kept, mistaken] = owners(&rig);
    let (wallets, file) = (Wallets::of(&rig, &[kept]), rig.folder.path().join("place.json"));
    let args = [
        "tail",
        "outputs",
        "--json",
        "--to",
        "30",
        "--cursor",
        file.to_str().unwrap(),
        "--filter",
        &wallets.filter,
    ];
    let first = rig.command(&args).await.stdout;

    wallets.set(&[kept, mistaken]);
    let mut cut_off = tokio::process::Command::new(env!("CARGO_BIN_EXE_fuelcast"));
    cut_off.args(args).env_clear().envs(rig.variables(&[])).stdout(std::io::pipe().unwrap().1);
    assert!(cut_off.status().await.unwrap().success());
    wallets.set(&[kept]);
    let again = rig.command(&args).await.stdout;
    assert!(!corrected(&again).is_empty());
    assert_eq!(obeyed(&(first + &again)), outputs_of(&rig, &[(kept, 30), (mistaken, 30)]));
}

#[tokio::test]
async fn a_running_tail_follows_its_file_and_keeps_the_last_good_list() {
    let rig = Rig::new(30, &["outputs"]).await;
    let _publisher = rig.running(&[]).await;
    let [first, second] = owners(&rig);
    let wallets = Wallets::of(&rig, &[first]);
    let tail =
        rig.start(&["tail", "outputs", "--json", "--from", "0", "--filter", &wallets.filter], &[]);
    let has = async |tail: &Process, owners: &[(Id, u32)]| {
        let (expected, progress) =
            (outputs_of(&rig, owners), format!("\"height\":{}}}\n", rig.node.tip()));
        let is_right =
            async || tail.output().ends_with(&progress) && obeyed(&tail.output()) == expected;
        until_true("the right records", is_right).await;
    };
    has(&tail, &[(first, 30)]).await;
    wallets.write("");
    tail.logs("Its last list stays in force").await;
    rig.node.grow(10);
    has(&tail, &[(first, 40)]).await;
    wallets.set(&[second]);
    has(&tail, &[(first, 40), (second, 40)]).await;
    // It waits at the tip for heights at which the removed value is still wanted.
    rig.node.fork(25, 2);
    has(&tail, &[(first, 40), (second, 26)]).await;
    rig.node.grow(1);
    has(&tail, &[(first, 40), (second, 27)]).await;
    rig.node.grow(27);
    has(&tail, &[(first, 40), (second, 54)]).await;
}

#[tokio::test]
async fn a_large_set_that_matches_little_does_not_download_the_archive() {
    let mut chain = node::chain(1, 1);
    chain.grow(60, Traffic::Transfers(80));
    chain.grow(15, Traffic::Transfers(0));
    let rig = Rig::with(vec![Nats::start().await], chain, &["outputs"]).await;
    let rig = Archived::over(rig, &[("RETENTION_BLOCKS", "10")]);
    let _publisher = rig.archiving().await;
    let stream: usize =
        rig.expected("outputs", 0).iter().map(|(key, it)| key.len() + it.len()).sum();
    let rare = truth::<Output>(&rig, 1..=1).into_iter().map(|it| it.owner);
    let rare = rare.min_by_key(|owner| outputs_of(&rig, &[(*owner, 61)]).len()).unwrap();
    let mut expected = truth::<Output>(&rig, 0..=61);
    expected.retain(|output| output.owner == rare);
    let mut requests = rig.buckets.client.subscribe("fuelcast.archive.*").await.unwrap();
    // The largest set takes 360 KB a request.
    for count in [257, 99_999] {
        let link = Proxy::to(&rig.servers[0].url(), u32::MAX).await;
        let client = fuelcast::Client::connect(&link.url).await.unwrap();
        let filter = Filter::<Output>::all().owner_in(absent(count).chain([rare]));
        assert_eq!(client.read(filter, 0..=61).await.unwrap(), expected);
        // A busy machine can keep the archive's service silent for seconds, and the client then asks again.
        rig.buckets.client.request("$JS.API.INFO", "".into()).await.unwrap();
        let (mut bytes, mut asked) = (link.bytes(), BTreeSet::new());
        while let Some(Some(request)) = requests.next().now_or_never() {
            bytes -= asked.replace(request.payload).map_or(0, |repeated| repeated.len());
        }
        assert!(bytes < stream / 10, "{bytes} of {stream} for {count}");
    }
}
