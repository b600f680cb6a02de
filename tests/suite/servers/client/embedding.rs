//! The client inside another program: its connection, its status page and its unit tests.

use fuelcast::{Cause, Correction, Cursor, Error, HeightRange, Mirror, Options, RawRecord};

use super::{connect, withdraw};
use crate::support::process::Process;
use crate::support::rig::Rig;
use crate::support::until;

#[tokio::test]
async fn it_reads_over_a_connection_of_the_callers() {
    let rig = Rig::new(5, &["blocks"]).await;
    let _publisher = rig.running(&[]).await;
    let connection = fuelcast::async_nats::connect(rig.servers[0].url()).await.unwrap();
    let sent = || connection.statistics().out_messages.load(std::sync::atomic::Ordering::Relaxed);
    let client = Options::default().connect_over(connection.clone()).await.unwrap();
    let before = sent();
    assert_eq!(client.block(5).await.unwrap().unwrap().height, 5);
    assert!(sent() > before);
}

/// It runs itself again, since a test cannot set its own process's variables.
#[tokio::test]
async fn options_without_the_environment_send_no_login_of_the_hosts() {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
    if std::env::var("NATS_TOKEN").as_deref() != Ok("the-hosts-own") {
        let name = std::thread::current().name().unwrap().to_owned();
        let env = [("NATS_TOKEN", "the-hosts-own")];
        let ended =
            Process::of(&std::env::current_exe().unwrap(), &["--exact", &name], &env).ended().await;
        return assert!(ended.stdout.contains("1 passed"), "{}", ended.stdout);
    }
    let greeting_of = async |options: Options| {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("nats://{}", listener.local_addr().unwrap());
        let overhear = async {
            let mut socket = listener.accept().await.unwrap().0;
            socket.write_all(b"INFO {\"auth_required\":true}\r\n").await.unwrap();
            tokio::io::BufReader::new(socket).lines().next_line().await.unwrap().unwrap()
        };
        tokio::join!(overhear, options.connect(&url)).0
    };
    assert!(greeting_of(Options::default()).await.contains("the-hosts-own"));
    let greeting = greeting_of(Options::without_environment()).await;
    assert!(greeting.starts_with("CONNECT") && !greeting.contains("the-hosts-own"), "{greeting}");
}

#[tokio::test]
async fn status_tells_the_heights_the_job_and_whether_a_publisher_runs() {
    let rig = Rig::new(40, &["blocks"]).await;
    let publisher = rig.running(&[]).await;
    let client = connect(&rig).await;
    assert!(matches!(client.status("logs").await, Err(Error::NotPublished { .. })));

    withdraw(&rig, "blocks", 10, 19).await;
    let status = until("a problem", async || {
        client.status("blocks").await.ok().filter(|status| status.problem.is_some())
    })
    .await;
    assert_eq!(
        (status.first_block, status.block_number, status.lag_blocks(), status.has_publisher),
        (0, 40, Some(0), true)
    );
    assert_eq!(status.correcting, Some((HeightRange { from: 10, to: 19 }, Cause::Republish)));

    publisher.stop().await;
    let status = client.status("blocks").await.unwrap();
    assert_eq!((status.block_number, status.lag_blocks(), status.has_publisher), (40, None, false));
}

#[derive(Default)]
struct Keys {
    by_height: Vec<(u32, String)>,
    complete: Option<u32>,
}

impl Mirror<RawRecord> for Keys {
    type Error = Error;

    async fn apply(&mut self, height: u32, records: Vec<RawRecord>) -> Result<(), Error> {
        self.by_height.extend(records.into_iter().map(|record| (height, record.key)));
        Ok(())
    }

    async fn undo(&mut self, wrong: &Correction) -> Result<(), Error> {
        self.by_height.retain(|(height, _)| !(wrong.from..=wrong.to).contains(height));
        Ok(())
    }

    async fn commit(&mut self, cursor: &Cursor) -> Result<(), Error> {
        self.complete = cursor.height();
        Ok(())
    }
}

#[tokio::test]
async fn a_mirror_can_be_tested_with_no_server() {
    let mut keys = Keys::default();
    for height in [1, 2] {
        keys.apply(height, vec![RawRecord::new(height.to_string(), "{}")]).await.unwrap();
    }
    keys.undo(&Correction::new(2, 2, "reorg")).await.unwrap();
    keys.commit(&Cursor::for_test(0, 1)).await.unwrap();
    assert_eq!((keys.by_height, keys.complete), (vec![(1, "1".into())], Some(1)));
}
