//! Real nats-servers that a test can stop, restart and damage.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;

use super::until_true;

/// From below the range that the system hands out, so that a port stays free while its server restarts.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let offset = std::process::id() * 977 + TAKEN.fetch_add(1, Ordering::Relaxed);
        let port = (12_000 + offset % 20_000) as u16;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

pub fn program() -> String {
    std::env::var("NATS_SERVER_BIN").unwrap_or_else(|_| "nats-server".into())
}

pub fn version() -> semver::Version {
    let output =
        Command::new(program()).arg("-v").output().expect("no nats-server: use scripts/test");
    String::from_utf8(output.stdout).unwrap().trim().rsplit('v').next().unwrap().parse().unwrap()
}

pub struct Nats {
    pub name: String,
    port: u16,
    domain: &'static str,
    folder: TempDir,
    server: Option<Child>,
}

impl Nats {
    pub async fn start() -> Self {
        Self::with_config("").await
    }

    pub async fn with_config(extra: &str) -> Self {
        Self::in_domain("", extra).await
    }

    /// An empty domain is none.
    pub async fn in_domain(domain: &'static str, extra: &str) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let mut nats = Self { name: format!("n{port}"), port, domain, folder, server: None };
        nats.configure(extra);
        nats.resume().await;
        nats
    }

    pub async fn cluster() -> Vec<Self> {
        let ports = [free_port(), free_port(), free_port()];
        let routes = ports.map(|port| format!("nats://127.0.0.1:{port}")).join(", ");
        let mut servers = Vec::new();
        for port in ports {
            let config =
                format!("cluster {{ name: test, listen: 127.0.0.1:{port}, routes: [{routes}] }}");
            servers.push(Self::with_config(&config).await);
        }
        servers
    }

    /// Takes effect at the next start.
    pub fn configure(&self, extra: &str) {
        let (name, port, folder) = (&self.name, self.port, self.folder.path().display());
        // A second block of that name would replace the first.
        let (limits, extra) =
            extra.strip_prefix("jetstream {").map_or(("}", extra), |rest| (rest, ""));
        let config = format!(
            "server_name: {name}\nlisten: 127.0.0.1:{port}\njetstream {{ store_dir: \"{folder}\", domain: {:?}\n{limits}\n{extra}",
            self.domain
        );
        std::fs::write(self.folder.path().join("nats.conf"), config).unwrap();
    }

    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    #[allow(dead_code, reason = "for the benchmarks")]
    pub fn id(&self) -> u32 {
        self.server.as_ref().unwrap().id()
    }

    pub fn folder(&self) -> &std::path::Path {
        self.folder.path()
    }

    pub async fn resume(&mut self) {
        let log = self.folder.path().join("nats.log");
        let _ = std::fs::remove_file(&log);
        let mut command = Command::new(program());
        command
            .arg("-c")
            .arg(self.folder.path().join("nats.conf"))
            .arg("-l")
            .arg(&log)
            .stdin(Stdio::null());
        self.server = Some(
            command.spawn().expect("no nats-server: use scripts/test, or set NATS_SERVER_BIN"),
        );
        let is_ready =
            async || std::fs::read_to_string(&log).is_ok_and(|log| log.contains("Server is ready"));
        until_true("nats-server to start", is_ready).await;
    }

    pub fn kill(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }

    pub fn signal(&self, signal: nix::sys::signal::Signal) {
        super::process::signal(self.server.as_ref().unwrap(), signal);
    }

    /// A clean stop, after which all is on disk.
    pub fn stop(&mut self) {
        self.signal(nix::sys::signal::SIGINT);
        self.server.take().unwrap().wait().unwrap();
    }

    fn stream_folder(&self, stream: &str) -> PathBuf {
        self.folder.path().join("jetstream/$G/streams").join(stream)
    }

    /// Comes back on the same port with nothing stored.
    pub async fn lose_everything(&mut self) {
        self.kill();
        std::fs::remove_dir_all(self.folder.path().join("jetstream")).unwrap();
        self.resume().await;
    }

    /// Copies streams' files, with a restart around it.
    pub async fn back_up(&mut self, streams: &[&str]) -> TempDir {
        let backup = TempDir::new().unwrap();
        self.stop();
        for stream in streams {
            copy(self.stream_folder(stream), backup.path().join(stream));
        }
        self.resume().await;
        backup
    }

    pub async fn restore(&mut self, backup: &TempDir) {
        self.stop();
        for stream in std::fs::read_dir(backup.path()).unwrap().map(Result::unwrap) {
            let folder = self.stream_folder(stream.file_name().to_str().unwrap());
            std::fs::remove_dir_all(&folder).unwrap();
            copy(stream.path(), folder);
        }
        self.resume().await;
    }

    /// Leaves what a kill in the middle of compressing the stream's first file does.
    pub fn die_while_compressing(&mut self, stream: &str) {
        self.kill();
        let files = self.stream_folder(stream).join("msgs");
        assert!(files.join("2.blk").exists(), "only a full file is compressed");
        std::fs::write(files.join("1.blk.tmp"), "").unwrap();
        // With a current index, the server does not look at the files.
        let _ = std::fs::remove_file(files.join("index.db"));
    }

    /// What a power cut does to writes that were not synced: the end of the newest file is gone.
    pub async fn lose_tail(&mut self, stream: &str, bytes: u64) {
        self.stop();
        let files = std::fs::read_dir(self.stream_folder(stream).join("msgs"))
            .unwrap()
            .map(|file| file.unwrap().path());
        let (blocks, indexes): (Vec<_>, Vec<_>) =
            files.partition(|path| path.extension().is_some_and(|end| end == "blk"));
        indexes.iter().for_each(|index| std::fs::remove_file(index).unwrap());
        let number =
            |path: &&PathBuf| path.file_stem().unwrap().to_str().unwrap().parse::<u32>().unwrap();
        let newest = blocks.iter().max_by_key(number).unwrap();

        // Each message starts with its length, whose top bit is a flag.
        let (content, mut end) = (std::fs::read(newest).unwrap(), 0);
        while (end as u64) + bytes < content.len() as u64 {
            end += (u32::from_le_bytes(content[end..end + 4].try_into().unwrap()) & !(1 << 31))
                as usize;
        }
        assert!(0 < end && end < content.len(), "the file should lose a part");
        std::fs::write(newest, &content[..end]).unwrap();
        self.resume().await;
    }
}

fn copy(from: PathBuf, to: PathBuf) {
    assert!(Command::new("cp").arg("-R").arg(from).arg(to).status().unwrap().success());
}

impl Drop for Nats {
    fn drop(&mut self) {
        self.kill();
    }
}
