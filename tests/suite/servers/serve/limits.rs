//! What the public cannot make the service do.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::serve;
use crate::support::rig::Rig;
use crate::support::{PATIENCE, until_true};

async fn all_of(mut socket: TcpStream) -> String {
    let mut answer = String::new();
    tokio::time::timeout(PATIENCE, socket.read_to_string(&mut answer)).await.unwrap().unwrap();
    answer
}

#[tokio::test]
async fn past_its_connections_it_refuses_and_those_that_hang_are_closed() {
    let rig = Rig::new(3, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    let served =
        serve(&rig, &[("SERVE_MAX_CONNECTIONS", "10"), ("SERVE_MAX_PER_CLIENT", "10")]).await;
    let mut subscribers = Vec::new();
    for _ in 0..9 {
        subscribers.push(served.subscribe("streams=blocks", "").await);
    }
    let (status, problem) = served.get("/subscribe?streams=blocks").await;
    assert!(status == 429 && problem["message"].to_string().contains("subscriptions"), "{problem}");
    served.ok("/blocks/1").await;

    // The connection of those two requests is idle, and takes the last place.
    let mut extra = TcpStream::connect(served.address()).await.unwrap();
    extra.write_all(b"GET /v0.1/blocks/1 HTTP/1.1\r\n\r\n").await.unwrap();
    let answer = all_of(extra).await;
    assert!(answer.starts_with("HTTP/1.1 429") && answer.contains("retry-after: 1"), "{answer}");
    let mut browser = TcpStream::connect(served.address()).await.unwrap();
    browser.write_all(b"GET /v0.1/subscribe HTTP/1.1\r\nLast-Event-ID: x\r\n\r\n").await.unwrap();
    let answer = all_of(browser).await;
    assert!(answer.starts_with("HTTP/1.1 200") && answer.contains(r#""code":"busy""#), "{answer}");

    subscribers.truncate(1);
    let connections = async || served.process.metric("serve_connections", &[]).await;
    until_true("room", async || connections().await <= Some(2.0)).await;
    let mut hanging = Vec::new();
    for sent in
        ["", "GET /v0.1/blo", "POST /v0.1/blocks HTTP/1.1\r\nContent-Length: 9\r\n\r\nlimit"]
    {
        hanging.push(TcpStream::connect(served.address()).await.unwrap());
        hanging.last_mut().unwrap().write_all(sent.as_bytes()).await.unwrap();
    }
    let answers = futures::future::join_all(hanging.into_iter().map(all_of)).await;
    assert!(answers[2].contains("came too slowly"), "{answers:?}");
    rig.node.grow(1);
    assert_eq!(subscribers[0].up_to(4).await.len(), 1);

    let mut large = TcpStream::connect(served.address()).await.unwrap();
    large
        .write_all(b"POST /v0.1/blocks HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n")
        .await
        .unwrap();
    assert!(all_of(large).await.contains("at most 2 MiB"));
}

#[tokio::test]
async fn bodies_that_are_only_announced_take_no_room() {
    let rig = Rig::new(100, &["outputs"]).await;
    let _publisher = rig.running(&[]).await;
    let (served, mut stalled) = (serve(&rig, &[]).await, Vec::new());
    for _ in 0..140 {
        stalled.push(TcpStream::connect(served.address()).await.unwrap());
        let head = b"POST /v0.1/outputs HTTP/1.1\r\nContent-Length: 2097152\r\n\r\n";
        stalled.last_mut().unwrap().write_all(head).await.unwrap();
    }
    let large = served.http.post(format!("{}/outputs", served.url)).body("page=&".repeat(10_000));
    assert!(
        large.send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap().len()
            > 40_000
    );
}
