//! A TCP link to a server that is some way off. It counts the bytes that cross it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

/// At most this many reads of 16 KiB are on their way, which is less than Linux lets a TCP window grow to.
const WINDOW: usize = 128;

pub struct Distance {
    /// The server's URL, with the link's port.
    pub url: String,
    bytes: Arc<AtomicU64>,
    _task: AbortOnDropHandle<()>,
}

impl Distance {
    pub async fn to(url: &str, round_trip: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (mut url, bytes) = (url.parse::<url::Url>().unwrap(), Arc::<AtomicU64>::default());
        let (port, counted) = (url.port().unwrap(), bytes.clone());
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let task = tokio::spawn(async move {
            let mut links = tokio::task::JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                links.spawn(link(client, port, round_trip, counted.clone()));
            }
        });
        Self { url: url.into(), bytes, _task: AbortOnDropHandle::new(task) }
    }

    /// In both directions, since the last call.
    pub fn take_bytes(&self) -> u64 {
        self.bytes.swap(0, Relaxed)
    }
}

async fn link(
    mut client: TcpStream,
    port: u16,
    round_trip: Duration,
    bytes: Arc<AtomicU64>,
) -> std::io::Result<()> {
    // The handshake.
    sleep(round_trip).await;
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::select! {
        sent = carry(from_client, to_server, round_trip / 2, &bytes) => sent,
        answered = carry(from_server, to_client, round_trip / 2, &bytes) => answered,
    }
}

async fn carry(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    delay: Duration,
    bytes: &AtomicU64,
) -> std::io::Result<()> {
    let (sender, mut on_their_way) = mpsc::channel(WINDOW);
    let read = async move {
        let mut chunk = vec![0; 16 << 10];
        while let length @ 1.. = from.read(&mut chunk).await? {
            bytes.fetch_add(length as u64, Relaxed);
            let sent = sender.send((Instant::now() + delay, chunk[..length].to_vec())).await;
            sent.map_err(std::io::Error::other)?;
        }
        Ok(())
    };
    let write = async {
        while let Some((due, chunk)) = on_their_way.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            to.write_all(&chunk).await?;
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}
