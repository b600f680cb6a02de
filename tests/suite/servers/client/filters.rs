//! A filtered read costs what its range does, and never has the server search far.

use fuelcast::internals::Traffic;
use fuelcast::records::{Output, OutputKind};
use fuelcast::{Filter, Start};
use futures::StreamExt;

use super::{connect, truth, up_to};
use crate::support::nats::Nats;
use crate::support::node;
use crate::support::rig::Rig;

#[tokio::test]
async fn far_from_the_end_it_finds_all_matches_without_a_filter_on_the_server() {
    let mut chain = node::chain(1, 20);
    chain.grow(60, Traffic::Transfers(60));
    chain.grow(20, Traffic::Mixed);
    let rig = Rig::with(vec![Nats::start().await], chain, &["outputs"]).await;
    let _publisher = rig.running(&[]).await;
    // Over a URL, `connect` starts the service, which reads the keys before it is ready.
    let mut requests = rig.buckets.client.subscribe("$JS.API.>").await.unwrap();
    rig.buckets.client.flush().await.unwrap();
    let (client, all) = (connect(&rig).await, truth::<Output>(&rig, 0..=100));
    assert!(all.len() > 6_000, "{}", all.len());

    // Many matches, a few, and one.
    for kind in [OutputKind::Coin, OutputKind::ContractCreated] {
        let mut outputs =
            client.subscribe(Filter::<Output>::all().kind(kind), Start::First).await.unwrap();
        let expected: Vec<_> = all.iter().filter(|output| output.kind == kind).cloned().collect();
        assert_eq!(up_to(&mut outputs, 100).await.0, expected);
    }
    let tx_id = all[all.len() / 2].tx_id;
    let expected: Vec<_> = all.iter().filter(|output| output.tx_id == tx_id).cloned().collect();
    assert_eq!(client.read(Filter::<Output>::all().tx_id(tx_id), ..).await.unwrap(), expected);
    assert_eq!(client.read(Filter::<Output>::all().tx_id(tx_id), 0..=5).await.unwrap(), []);

    requests.drain().await.unwrap();
    let requests: Vec<_> = requests
        .map(|request| String::from_utf8_lossy(&request.payload).into_owned())
        .collect()
        .await;
    assert!(requests.iter().any(|request| request.contains("\"headers_only\":true")));
    assert_eq!(requests.iter().find(|request| request.contains("$KV.fuel_outputs_0_1.*")), None);
}
