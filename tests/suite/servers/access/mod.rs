//! Being let into NATS and the node, and what a DApp's role allows.

mod logins;
mod node;
mod roles;

use fuelcast::internals::Traffic;
use fuelcast::records::Log;
use fuelcast::{Filter, Options, Start};

use super::client::{truth, up_to};
use crate::support::nats::Nats;
use crate::support::node::chain;
use crate::support::process::Env;
use crate::support::rig::Rig;

const TIP: u32 = 11;

/// Its last block has an oversized value, so that the object store is used too.
async fn rig() -> Rig {
    let mut chain = chain(1, TIP - 1);
    chain.grow(1, Traffic::Log(600 << 10));
    Rig::with(vec![Nats::start().await], chain, &["logs"]).await
}

/// Publishes, repairs and reads through `url`. Returns all that the publisher and the commands said.
async fn publish_and_read(rig: &Rig, url: &str, env: Env<'_>, options: Options) -> String {
    let env = [&[("NATS_URL", url), ("RUST_LOG", "fuelcast=debug")], env].concat();
    let publisher = rig.run(&env);
    publisher.logs("API version 0.1 is live").await;

    let client = options.connect(url).await.unwrap();
    let mut events = client.subscribe(Filter::<Log>::all(), Start::First).await.unwrap();
    assert_eq!(up_to(&mut events, TIP).await.0, truth::<Log>(rig, 0..=TIP));
    rig.write_env_file("LOGS_REPUBLISH_COUNT=1");
    publisher.logs("job 1 is finished").await;

    let mut said = format!("{client:?}");
    for command in [&["verify"][..], &["status"], &["plan"], &["versions", "list"]] {
        let ended = rig.start(command, &env).ended().await;
        assert_eq!(ended.code, 0, "{command:?}: {}{}", ended.stdout, ended.stderr);
        said += &(ended.stdout + &ended.stderr);
    }
    for path in ["/", "/status", "/metrics", "/readyz"] {
        said += &publisher.get(path).await.1;
    }
    said + &publisher.stop().await
}
