//! The roles of `config/nats.conf`.

use async_nats::{ConnectOptions, Event, HeaderMap};
use fuelcast::records::Log;
use fuelcast::{Filter, Options, Start};
use futures::StreamExt;

use super::{TIP, publish_and_read, rig};
use crate::servers::client::{truth, up_to};
use crate::servers::serve::over_nats::ask;
use crate::servers::serve::{apply, rows, serve};
use crate::support::nats::{Nats, free_port};

async fn server() -> Nats {
    server_with_websocket(free_port()).await
}

async fn server_with_websocket(port: u16) -> Nats {
    let shipped = include_str!("../../../../config/nats.conf")
        .replace("0.0.0.0:9222", &format!("127.0.0.1:{port}"))
        .replace("#{ user: serve", "{ user: serve");
    let shipped = shipped.lines().filter(|line| !line.starts_with("jetstream"));
    let passwords =
        ["PUBLISHER_PASSWORD = writes", "DAPP_PASSWORD = reads", "SERVE_PASSWORD = answers"];
    Nats::with_config(&passwords.into_iter().chain(shipped).collect::<Vec<_>>().join("\n")).await
}

const PUBLISHER: [(&str, &str); 2] = [("NATS_USER", "publisher"), ("NATS_PASSWORD", "writes")];

fn dapp() -> Options {
    Options::default().user_and_password("dapp", "reads")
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

    let plain = ConnectOptions::with_user_and_password("dapp".into(), "reads".into())
        .connect(nats.url())
        .await
        .unwrap();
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
async fn the_service_needs_only_to_read_and_a_dapp_may_ask_it() {
    let (rig, nats) = (rig().await, server().await);
    let (url, folder) = (nats.url(), rig.folder.path().join("archive"));
    let both = [("NATS_URL", &*url), ("ARCHIVE_URL", folder.to_str().unwrap())];
    let window = [("RETENTION_BLOCKS", "1"), ("ARCHIVE_SERVE", "false")];
    let publisher = rig.run(&[PUBLISHER, both, window].concat());
    publisher.logs("API version 0.1 is live").await;
    let login = [("NATS_USER", "serve"), ("NATS_PASSWORD", "answers")];
    let served = serve(&rig, &[login, both].concat()).await;
    let dapp = ConnectOptions::with_user_and_password("dapp".into(), "reads".into());
    let (dapp, expected) = (dapp.connect(&url).await.unwrap(), rows(&rig, "logs", 0..=TIP));
    let (status, parts, page) = ask(&dapp, "/logs?limit=1000").await;
    assert!((status, parts) == (200, 2) && page["records"] == serde_json::json!(expected));
    let events = served.subscribe("streams=logs&from_block=0", "").await.up_to(TIP).await;
    assert!(apply(Vec::new(), events) == expected);
    assert!(!served.process.stop().await.to_lowercase().contains("permissions"));
}

#[tokio::test]
async fn a_dapp_cannot_write_purge_or_delete() {
    let (rig, nats) = (rig().await, server().await);
    let url = nats.url();
    let env = [PUBLISHER[0], PUBLISHER[1], ("NATS_URL", &url)];
    let publisher = rig.run(&env);
    publisher.logs("API version 0.1 is live").await;
    publisher.stop().await;

    let (refused, mut refusals) = tokio::sync::mpsc::unbounded_channel();
    let dapp = ConnectOptions::with_user_and_password("dapp".into(), "reads".into())
        .event_callback(move |event| {
            if let Event::ServerError(error) = event {
                refused.send(error.to_string()).unwrap();
            }
            async {}
        });
    let dapp = dapp.connect(&url).await.unwrap();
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
        dapp.publish_with_reply_and_headers(subject, dapp.new_inbox(), HeaderMap::new(), "".into())
            .await
            .unwrap();
        let refusal = crate::support::until(subject, async || refusals.try_recv().ok()).await;
        assert!(refusal.to_lowercase().contains("permissions violation"), "{subject}: {refusal}");
    }
    // NATS does not check a reply subject, so within one account this answer would be stored.
    dapp.publish_with_reply("$JS.API.INFO", "$KV.fuel_logs_0_1.1", "".into()).await.unwrap();
    dapp.request("$JS.API.INFO", "".into()).await.unwrap();
    assert_eq!(rig.start(&["verify"], &env).ended().await.code, 0);
}

#[tokio::test]
async fn over_websocket_and_with_its_own_inbox_prefix_the_publisher_is_not_overheard() {
    let (rig, port) = (rig().await, free_port());
    let nats = server_with_websocket(port).await;
    let listener = ConnectOptions::with_user_and_password("dapp".into(), "reads".into());
    let listener = listener.connect(nats.url()).await.unwrap();
    let mut overheard = listener.subscribe(">").await.unwrap();
    let env = [PUBLISHER[0], PUBLISHER[1], ("NATS_INBOX_PREFIX", "_PUBLISHER")];
    publish_and_read(
        &rig,
        &format!("ws://127.0.0.1:{port}"),
        &env,
        dapp().inbox_prefix("_INBOX.wallet"),
    )
    .await;

    overheard.drain().await.unwrap();
    let subjects: Vec<_> = overheard.map(|message| message.subject).collect().await;
    assert!(subjects.iter().any(|subject| subject.starts_with("_INBOX.wallet.")));
    let is_the_dapps = |subject: &&async_nats::Subject| {
        ["_INBOX.wallet.", "$JS.API.", "fuelcast.committed."]
            .iter()
            .any(|start| subject.starts_with(start))
    };
    assert_eq!(
        subjects.iter().find(|subject| !is_the_dapps(subject)
            && !subject.starts_with("$KV.fuel_logs")
            && !subject.starts_with("fuelcast.fuel_logs")),
        None
    );
}
