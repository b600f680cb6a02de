//! A real S3 server on loopback, from `SEAWEEDFS_BIN`.

use std::process::{Child, Command, Stdio};

use nix::sys::signal::Signal;
use serde_json::json;
use tempfile::TempDir;

use super::nats::free_port;
use super::{http_client, until_true};

const KEY: &str = "fuelcast";
const SECRET: &str = "s3-secret";

pub struct SeaweedFs {
    /// HTTP and gRPC of the master, the volume server, the filer and S3.
    ports: [u16; 8],
    folder: TempDir,
    server: Option<Child>,
}

impl SeaweedFs {
    /// With the bucket `chain`.
    pub async fn start() -> Self {
        let mut s3 = Self {
            ports: [(); 8].map(|()| free_port()),
            folder: TempDir::new().unwrap(),
            server: None,
        };
        let user = json!({ "name": KEY, "credentials": [{ "accessKey": KEY, "secretKey": SECRET }], "actions": ["Admin"] });
        std::fs::write(
            s3.folder.path().join("s3.json"),
            json!({ "identities": [user] }).to_string(),
        )
        .unwrap();
        s3.resume().await;
        s3
    }

    pub fn env(&self) -> [(&'static str, String); 4] {
        [
            ("ARCHIVE_URL", "s3://chain/fuel main".into()),
            ("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", self.ports[6])),
            ("AWS_ACCESS_KEY_ID", KEY.into()),
            ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
        ]
    }

    pub async fn resume(&mut self) {
        let program =
            std::env::var("SEAWEEDFS_BIN").expect("no SEAWEEDFS_BIN: use scripts/test --all");
        let names = ["master", "volume", "filer", "s3"]
            .into_iter()
            .flat_map(|part| ["port", "port.grpc"].map(|port| format!("{part}.{port}")));
        let folder = self.folder.path().display();
        let mut command = Command::new(program);
        command
            .args([
                "server",
                "-s3",
                "-ip=127.0.0.1",
                "-ip.bind=127.0.0.1",
                "-s3.port.iceberg=0",
                "-master.telemetry=false",
            ])
            .args(["-master.volumeSizeLimitMB=64", "-volume.max=100"])
            .args(names.zip(self.ports).map(|(name, port)| format!("-{name}={port}")))
            .args([format!("-dir={folder}"), format!("-s3.config={folder}/s3.json")])
            .args([
                format!("-s3.localSocket={folder}/s3.sock"),
                format!("-filer.localSocket={folder}/filer.sock"),
            ])
            .current_dir(&self.folder)
            .env_clear()
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        self.server = Some(command.spawn().unwrap());
        let http = http_client();
        until_true("SeaweedFS to start", async || {
            // A folder there is a bucket.
            let bucket = http
                .post(format!("http://127.0.0.1:{}/buckets/chain/", self.ports[4]))
                .send()
                .await;
            bucket.is_ok() && http.get(&self.env()[1].1).send().await.is_ok()
        })
        .await;
    }

    pub fn signal(&self, signal: Signal) {
        super::process::signal(self.server.as_ref().unwrap(), signal);
    }

    pub fn kill(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }
}

impl Drop for SeaweedFs {
    fn drop(&mut self) {
        self.kill();
    }
}
