//! A node behind a gateway that wants a header or basic auth.

use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use fuelcast::Options;
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;

use super::{publish_and_read, rig};
use crate::support::rig::Rig;

/// Lets through the requests with this header. It repeats a wrong one in its error, as some gateways do.
async fn gateway(
    rig: &Rig,
    name: &'static str,
    value: &'static str,
) -> (String, AbortOnDropHandle<()>) {
    let guard = move |request: Request, next: Next| async move {
        match request.headers().get(name).map(|sent| sent.to_str().unwrap().to_owned()) {
            Some(sent) if sent == value => next.run(request).await,
            Some(sent) => {
                axum::Json(json!({ "errors": [{ "message": format!("{sent} is unknown") }] }))
                    .into_response()
            }
            None => axum::http::StatusCode::UNAUTHORIZED.into_response(),
        }
    };
    let router = rig.node.sim.router().layer(from_fn(guard));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (
        address,
        AbortOnDropHandle::new(tokio::spawn(async {
            axum::serve(listener, router).await.unwrap()
        })),
    )
}

#[tokio::test]
async fn by_header() {
    let rig = rig().await;
    let (address, _gateway) = gateway(&rig, "x-api-key", "right-secret").await;
    let node = ("FUEL_NODE_URL", &*address);
    rig.run(&[node]).logs("Check FUEL_NODE_HEADER").await;

    let wrong = rig.run(&[node, ("FUEL_NODE_HEADER", "X-Api-Key: wrong-secret")]);
    wrong.logs("… is unknown").await;
    let mut said =
        wrong.get("/readyz").await.1 + &wrong.get("/status").await.1 + &wrong.stop().await;
    let malformed = rig.run(&[node, ("FUEL_NODE_HEADER", "lone-secret")]).ended().await;
    malformed.assert_refused(&["FUEL_NODE_HEADER", "Name: value"]);

    let env = [node, ("FUEL_NODE_HEADER", "X-Api-Key: right-secret")];
    said += &publish_and_read(&rig, &rig.servers[0].url(), &env, Options::default()).await;
    assert!(!(said.clone() + &malformed.stderr).contains("secret"), "{said}");
}

#[tokio::test]
async fn by_basic_auth() {
    let rig = rig().await;
    // fuel:p@ss-secret
    let (address, _gateway) =
        gateway(&rig, "authorization", "Basic ZnVlbDpwQHNzLXNlY3JldA==").await;
    let wrong = rig.run(&[("FUEL_NODE_URL", &format!("http://fuel:wrong-secret@{address}"))]);
    wrong.logs("Basic … is unknown").await;
    let mut said = wrong.stop().await;

    let url = format!("http://fuel:p%40ss-secret@{address}");
    said += &publish_and_read(
        &rig,
        &rig.servers[0].url(),
        &[("FUEL_NODE_URL", &url)],
        Options::default(),
    )
    .await;
    assert!(!said.contains("secret") && !said.contains("ZnVlbD"), "{said}");
}
