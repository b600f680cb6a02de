//! Honest nodes as they really are: slow, behind a redirect, or with another chain config.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{StatusCode, Uri};
use fuelcast::internals::{HttpNode, Node, Traffic};
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_util::task::AbortOnDropHandle;

use super::archive::Archived;
use crate::support::nats::Nats;
use crate::support::node::{self, Fault, TestNode};
use crate::support::rig::Rig;
use crate::support::until;

const SLOW: Duration = Duration::from_secs(6);

/// Six seconds are so near a page's limit that a busy machine would take it past, so pages take half as long.
async fn slow_node(blocks: u32) -> TestNode {
    let node = TestNode::serve(node::chain(1, blocks)).await;
    node.misbehave(|asked| Some(Fault::Slow(asked.page.map_or(SLOW, |_| SLOW / 2))));
    node
}

#[tokio::test]
async fn a_node_that_takes_six_seconds_for_each_answer_is_used() {
    let alone = async {
        let rig = Rig::new(5, &["blocks"]).await;
        rig.node.misbehave(|_| Some(Fault::Slow(SLOW)));
        let publisher = rig.run(&[]);
        rig.assert_exact().await;
        assert_eq!(publisher.metric("errors_total", &["cause=\"node\""]).await, Some(0.0));
    };
    let by_verify = async {
        let rig = Rig::new(5, &["blocks"]).await;
        rig.running(&[]).await.stop().await;
        let nodes = [slow_node(5).await, slow_node(5).await];
        let urls = format!("{},{}", nodes[0].url, nodes[1].url);
        let ended = rig.start(&["verify"], &[("FUEL_NODE_URL", &urls)]).ended().await;
        assert!(ended.code == 0 && !ended.stderr.contains("switching"), "{}", ended.stderr);
    };
    let beside_one_that_stands_still = async {
        let (standing, slow) = (TestNode::serve(node::chain(1, 5)).await, slow_node(9).await);
        let urls = [&standing, &slow].map(|it| format!("{}/v1/graphql", it.url).parse().unwrap());
        let nodes = HttpNode::new(&urls, &Default::default(), 10).unwrap();
        until("the slow node's tip", async || (nodes.info().await.unwrap().tip == 9).then_some(()))
            .await;
    };
    tokio::join!(alone, by_verify, beside_one_that_stands_still);
}

/// A server, and its address.
type Served = (AbortOnDropHandle<()>, String);

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

/// Passes TLS connections on to the rig's node. Also returns the file of its certificate.
async fn behind_tls(rig: &Rig) -> (Served, String) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let file = rig.folder.path().join("node.pem").display().to_string();
    std::fs::write(&file, made.cert.pem()).unwrap();
    let key = made.signing_key.serialize_der().try_into().unwrap();
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|it| {
            it.with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key)
        });
    let (acceptor, node) =
        (TlsAcceptor::from(Arc::new(config.unwrap())), rig.node.url.replace("http://", ""));
    let (listener, address) = listen().await;
    let serve = async move {
        while let Ok((client, _)) = listener.accept().await {
            let (accepted, node) = (acceptor.accept(client), TcpStream::connect(node.clone()));
            tokio::spawn(async {
                tokio::io::copy_bidirectional(&mut accepted.await?, &mut node.await?).await
            });
        }
    };
    ((AbortOnDropHandle::new(tokio::spawn(serve)), address), file)
}

async fn redirecting(status: u16, origin: String) -> Served {
    let redirect = async move |uri: Uri| {
        (StatusCode::from_u16(status).unwrap(), [("location", format!("{origin}{uri}"))])
    };
    let ((listener, address), router) = (listen().await, axum::Router::new().fallback(redirect));
    let serve = async { axum::serve(listener, router).await.unwrap() };
    (AbortOnDropHandle::new(tokio::spawn(serve)), address)
}

#[tokio::test]
async fn a_redirect_to_https_is_followed_but_not_with_credentials() {
    let rig = Rig::new(5, &["blocks"]).await;
    let ((_tls, secure), certificate) = behind_tls(&rig).await;
    let (secure, trust) = (format!("https://{secure}"), ("SSL_CERT_FILE", &*certificate));
    for status in [301, 302, 307, 308] {
        let (_server, plain) = redirecting(status, secure.clone()).await;
        rig.node.grow(1);
        rig.running(&[("FUEL_NODE_URL", &plain), trust]).await.stop().await;
    }
    rig.assert_exact().await;

    let (asked, (_server, plain)) =
        (rig.node.asked().len(), redirecting(308, secure.clone()).await);
    let with_password = format!("http://user:secret@{plain}");
    for credentials in
        [("FUEL_NODE_HEADER", "X-Api-Key: secret"), ("FUEL_NODE_URL", &with_password)]
    {
        let publisher = rig.run(&[("FUEL_NODE_URL", &plain), trust, credentials]);
        publisher
            .logs(&format!("it redirects to {secure}, where its credentials are not sent"))
            .await;
        assert!(!publisher.stop().await.contains("secret"));
    }
    assert_eq!(rig.node.asked().len(), asked);

    let (_server, circle) = redirecting(308, String::new()).await;
    rig.run(&[("FUEL_NODE_URL", &circle)]).logs("it redirects more than 5 times").await;
}

fn change_genesis(reply: &mut Value, field: &str) {
    let blocks = reply.pointer_mut("/data/blocks/nodes").and_then(Value::as_array_mut);
    for block in blocks.into_iter().flatten() {
        if let Some(hash) = block.pointer_mut(&format!("/consensus/{field}")) {
            *hash = format!("0x{}", "12".repeat(32)).into();
        }
    }
}

#[tokio::test]
async fn another_chain_config_hash_is_no_fault_in_the_window_or_the_archive() {
    let mut chain = node::chain(1, 28);
    chain.regenesis();
    chain.grow(1, Traffic::Mixed);
    let rig = Archived::over(
        Rig::with(vec![Nats::start().await], chain, &["blocks"]).await,
        &[("RETENTION_BLOCKS", "10")],
    );
    let _publisher = rig.archiving().await;
    rig.node.misbehave(|_| Some(Fault::Edit(|reply| change_genesis(reply, "chainConfigHash"))));
    let ended = rig.verify(&[]).await;
    assert_eq!(ended.code, 0, "{}{}", ended.stdout, ended.stderr);

    rig.node.misbehave(|_| Some(Fault::Edit(|reply| change_genesis(reply, "coinsRoot"))));
    let ended = rig.verify(&[]).await;
    assert!(ended.code == 1 && ended.stdout.contains("2 wrong"), "{}", ended.stdout);
}
