//! The roles of `config/nats.conf`.

use async_nats::{ConnectOptions, Event};
use fuelcast::records::Log;
use fuelcast::{Filter, Options, Start};
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc::UnboundedReceiver;

use super::{TIP, publish_and_read, rig};
use crate::servers::client::{truth, up_to};
use crate::servers::serve::over_nats::ask;
use crate::servers::serve::{apply, rows, serve};
use crate::support::nats::{Nats, free_port};
use crate::support::until;

async fn server() -> Nats {
    server_with_websocket(free_port()).await
}

async fn server_with_websocket(port: u16) -> Nats {
    let shipped = include_str!("../../../../config/nats.conf");
    assert!(shipped.contains(r#"websocket { listen: "127.0.0.1:9222""#));
    let shipped = shipped.replace(":9222", &format!(":{port}")).replace("#{ user:", "{ user:");
    let shipped = shipped.lines().filter(|line| !line.starts_with("jetstream"));
    let passwords = [
        "PUBLISHER_PASSWORD = writes",
        "ANSWERER_PASSWORD = answers",
        "SERVE_PASSWORD = reads",
        "DAPP_PASSWORD = reads",
        "WALLET_PASSWORD = reads",
    ];
    Nats::with_config(&passwords.into_iter().chain(shipped).collect::<Vec<_>>().join("\n")).await
}

const PUBLISHER: [(&str, &str); 2] = [("NATS_USER", "publisher"), ("NATS_PASSWORD", "writes")];

fn dapp() -> Options {
    Options::default().user_and_password("dapp", "reads").inbox_prefix("_INBOX.dapp")
}

/// A plain connection of a user that only reads, and all that the server refuses it.
async fn reader(user: &str, url: &str) -> (async_nats::Client, UnboundedReceiver<String>) {
    let (refused, refusals) = tokio::sync::mpsc::unbounded_channel();
    let options = ConnectOptions::with_user_and_password(user.into(), "reads".into())
        .custom_inbox_prefix(format!("_INBOX.{user}"))
        .event_callback(move |event| {
            if let Event::ServerError(error) = event {
                let _ = refused.send(error.to_string());
            }
            async {}
        });
    (options.connect(url).await.unwrap(), refusals)
}

async fn assert_refused(refusals: &mut UnboundedReceiver<String>, subject: &str) {
    let refusal = until(subject, async || refusals.try_recv().ok()).await;
    assert!(refusal.contains("Permissions Violation") && refusal.contains(subject), "{refusal}");
}

#[tokio::test]
async fn both_roles_are_enough_for_their_work() {
    let (rig, nats) = (rig().await, server().await);
    let said = publish_and_read(&rig, &nats.url(), &PUBLISHER, dapp()).await;
    assert!(!said.to_lowercase().contains("permissions"), "{said}");

    let _publisher = rig.run(&[PUBLISHER[0], PUBLISHER[1], ("NATS_URL", &nats.url())]);
    let client = dapp().connect(&nats.url()).await.unwrap();
    let mut events = client.subscribe(Filter::<Log>::all(), Start::Height(TIP)).await.unwrap();
    up_to(&mut events, TIP).await;
    rig.node.fork(TIP, 2);
    assert_eq!(up_to(&mut events, TIP + 1).await, (truth(&rig, TIP..=TIP + 1), vec![(TIP, TIP)]));
    assert_eq!(client.changelog("logs").await.unwrap().len(), 2);

    let (plain, _) = reader("dapp", &nats.url()).await;
    let logs = async_nats::jetstream::new(plain).get_key_value("fuel_logs_0_1").await.unwrap();
    let watched = logs.watch_with_history("1.>").await.unwrap().next().await.unwrap().unwrap();
    assert_eq!(logs.get(&watched.key).await.unwrap(), Some(watched.value));
}

#[tokio::test]
async fn a_dapp_reads_the_archive_with_no_more_than_its_role() {
    let (rig, nats) = (rig().await, server().await);
    let (url, folder) = (nats.url(), rig.folder.path().join("archive"));
    let archive = ("ARCHIVE_URL", folder.to_str().unwrap());
    let publisher = rig.run(&[
        PUBLISHER[0],
        PUBLISHER[1],
        ("NATS_URL", &url),
        archive,
        ("RETENTION_BLOCKS", "1"),
    ]);
    publisher.logs("API version 0.1 is live").await;
    let client = dapp().connect(&url).await.unwrap();
    let mut events = client.subscribe(Filter::<Log>::all(), Start::First).await.unwrap();
    assert_eq!(up_to(&mut events, TIP).await.0, truth(&rig, 0..=TIP));
}

#[tokio::test]
async fn a_private_service_answers_dapps_in_the_place_of_the_publisher() {
    let (rig, nats) = (rig().await, server().await);
    let (url, folder) = (nats.url(), rig.folder.path().join("archive"));
    let both = [("NATS_URL", &*url), ("ARCHIVE_URL", folder.to_str().unwrap())];
    let window = [("RETENTION_BLOCKS", "1"), ("ARCHIVE_SERVE", "false")];
    let publisher = rig.run(&[PUBLISHER, both, window].concat());
    publisher.logs("API version 0.1 is live").await;
    let login = [
        ("NATS_USER", "answerer"),
        ("NATS_PASSWORD", "answers"),
        ("NATS_INBOX_PREFIX", "_ANSWERER"),
    ];
    let served = serve(&rig, &[&login[..], &both].concat()).await;
    let (dapp, expected) = (reader("dapp", &url).await.0, rows(&rig, "logs", 0..=TIP));
    let (status, parts, page) = ask(&dapp, "/logs?limit=1000").await;
    assert!((status, parts) == (200, 2) && page["records"] == serde_json::json!(expected));
    let events = served.subscribe("streams=logs&from_block=0", "").await.up_to(TIP).await;
    assert!(apply(Vec::new(), events) == expected);
    assert!(!served.process.stop().await.to_lowercase().contains("permissions"));
}

#[tokio::test]
async fn the_public_service_has_all_of_history_with_a_readers_login_and_no_other() {
    let (rig, nats) = (rig().await, server().await);
    let (url, folder) = (nats.url(), rig.folder.path().join("archive"));
    let archive = [("ARCHIVE_URL", folder.to_str().unwrap()), ("RETENTION_BLOCKS", "1")];
    let publisher = rig.run(&[&PUBLISHER[..], &archive, &[("NATS_URL", &url)]].concat());
    publisher.logs("API version 0.1 is live").await;
    let login =
        [("NATS_USER", "serve"), ("NATS_PASSWORD", "reads"), ("NATS_INBOX_PREFIX", "_INBOX.serve")];

    let as_publisher = url.replace("://", "://publisher:writes@");
    let mixed = rig.start(&["serve"], &[&login[..], &[("NATS_URL", &as_publisher)]].concat());
    mixed.ended().await.assert_refused(&["NATS_URL holds a login", "NATS_USER"]);

    // First by asking the publisher for archived records, and then from the files.
    for archive in [&[][..], &archive] {
        let served = serve(&rig, &[&login[..], archive, &[("NATS_URL", &url)]].concat()).await;
        let mut events = served.subscribe("streams=logs&from_block=0", "").await;
        let held = apply(Vec::new(), events.up_to(rig.node.tip()).await);
        rig.node.grow(2);
        let tip = rig.node.tip();
        assert!(apply(held, events.up_to(tip).await) == rows(&rig, "logs", 0..=tip));
        let log = served.process.stop().await;
        assert!(!log.contains("Permissions"), "{log}");
    }
}

#[tokio::test]
async fn neither_a_dapp_nor_the_public_service_can_write_purge_or_delete() {
    let (rig, nats) = (rig().await, server().await);
    let url = nats.url();
    let env = [PUBLISHER[0], PUBLISHER[1], ("NATS_URL", &url)];
    let publisher = rig.run(&env);
    publisher.logs("API version 0.1 is live").await;
    publisher.stop().await;

    for user in ["dapp", "serve"] {
        let (client, mut refusals) = reader(user, &url).await;
        for subject in [
            "$KV.fuel_logs_0_1.1",
            "$KV.fuel_checkpoints_0_1.last_published.logs",
            "$KV.fuel_versions.0_1",
            "$O.fuel_overflow_0_1.M.x",
            "fuelcast.fuel_logs_0_1.state",
            "$JS.API.$KV.fuel_logs_0_1.1",
            "$JS.API.STREAM.PURGE.KV_fuel_logs_0_1",
            "$JS.API.STREAM.DELETE.KV_fuel_logs_0_1",
            "$JS.API.STREAM.UPDATE.KV_fuel_logs_0_1",
            "$JS.API.STREAM.MSG.DELETE.KV_fuel_logs_0_1",
            "$JS.API.STREAM.CREATE.other",
        ] {
            client.publish_with_reply(subject, client.new_inbox(), "".into()).await.unwrap();
            assert_refused(&mut refusals, subject).await;
        }
        // NATS does not check a reply subject, so within one account this answer would be stored.
        client.publish_with_reply("$JS.API.INFO", "$KV.fuel_logs_0_1.1", "".into()).await.unwrap();
        client.request("$JS.API.INFO", "".into()).await.unwrap();
    }
    assert_eq!(rig.start(&["verify"], &env).ended().await.code, 0);
}

#[tokio::test]
async fn one_dapp_hears_neither_another_nor_the_publisher_which_works_over_websocket() {
    let (rig, port) = (rig().await, free_port());
    let nats = server_with_websocket(port).await;
    let (wallet, mut refusals) = reader("wallet", &nats.url()).await;
    let mut subscriptions = Vec::new();
    for subject in
        [">", "_INBOX.>", "_INBOX.dapp.>", "$JS.API.>", "fuelcast.query.*", "fuelcast.archive.*"]
    {
        subscriptions.push(wallet.subscribe(subject).await.unwrap());
        assert_refused(&mut refusals, subject).await;
    }
    let mut inbox = wallet.subscribe("_INBOX.wallet.>").await.unwrap();
    subscriptions.push(wallet.subscribe("fuelcast.committed.*").await.unwrap());
    wallet.flush().await.unwrap();

    publish_and_read(&rig, &format!("ws://127.0.0.1:{port}"), &PUBLISHER, dapp()).await;

    // Its own answer comes after all that it could have overheard.
    wallet.publish_with_reply("$JS.API.INFO", "_INBOX.wallet.own", "".into()).await.unwrap();
    assert_eq!(inbox.next().await.unwrap().subject.as_str(), "_INBOX.wallet.own");
    let mut heard = futures::stream::select_all(subscriptions);
    let heard: Vec<_> =
        std::iter::from_fn(|| heard.next().now_or_never()?).map(|it| it.subject).collect();
    assert!(
        !heard.is_empty() && heard.iter().all(|subject| subject.starts_with("fuelcast.committed.")),
        "{heard:?}"
    );
}

#[tokio::test]
async fn a_dapp_without_its_inbox_prefix_is_told_to_set_it() {
    let (rig, nats) = (rig().await, server().await);
    let env = [("NATS_URL", &*nats.url()), ("NATS_USER", "dapp"), ("NATS_PASSWORD", "reads")];
    rig.start(&["tail", "logs"], &env).ended().await.assert_refused(&["NATS_INBOX_PREFIX"]);
}
