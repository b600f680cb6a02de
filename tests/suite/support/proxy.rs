//! A TCP link that a test can slow down or freeze.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub struct Proxy {
    /// The server's URL, with the proxy's port.
    pub url: String,
    /// What the server may send; 0 holds it back.
    pub bytes_per_second: watch::Sender<u32>,
    carried: Arc<AtomicUsize>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn to(url: &str, bytes_per_second: u32) -> Self {
        let (mut url, listener) =
            (url.parse::<url::Url>().unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (port, (bytes_per_second, rate)) =
            (url.port().unwrap(), watch::channel(bytes_per_second));
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let carried = Arc::<AtomicUsize>::default();
        let counted = carried.clone();
        let task = tokio::spawn(async move {
            let mut links = tokio::task::JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                links.spawn(link(client, port, rate.clone(), counted.clone()));
            }
        });
        Self { url: url.into(), bytes_per_second, carried, _task: AbortOnDropHandle::new(task) }
    }

    /// What it has carried so far, both ways.
    pub fn bytes(&self) -> usize {
        self.carried.load(Relaxed)
    }
}

async fn link(
    mut client: TcpStream,
    port: u16,
    mut rate: watch::Receiver<u32>,
    carried: Arc<AtomicUsize>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let replies = async {
        let mut chunk = vec![0; 16 << 10];
        while let length @ 1.. = from_server.read(&mut chunk).await? {
            let rate = *rate.wait_for(|rate| *rate > 0).await.map_err(std::io::Error::other)?;
            tokio::time::sleep(Duration::from_secs(length as u64) / rate).await;
            carried.fetch_add(length, Relaxed);
            to_client.write_all(&chunk[..length]).await?;
        }
        Ok(())
    };
    let requests = async {
        let mut chunk = vec![0; 16 << 10];
        while let length @ 1.. = from_client.read(&mut chunk).await? {
            carried.fetch_add(length, Relaxed);
            to_server.write_all(&chunk[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        sent = requests => sent,
        answered = replies => answered,
    }
}
