//! A real PostgreSQL of a test's own, from the folder of programs in `POSTGRES_BIN`.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use fuelcast::internals::Database;
use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::nats::free_port;
use super::process::Process;
use super::until_true;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

pub struct Postgres {
    pub port: u16,
    folder: TempDir,
    server: Option<Child>,
}

impl Postgres {
    pub async fn start() -> Self {
        let mut postgres =
            Self { port: free_port(), folder: TempDir::new().unwrap(), server: None };
        let folder = postgres.folder.path();
        std::fs::write(folder.join("password"), "right-secret").unwrap();
        if folder.metadata().unwrap().uid() == 0 {
            std::os::unix::fs::chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let arguments = [
            "--username=fuel",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--no-sync",
            "--encoding=UTF8",
            "--no-locale",
        ];
        let made = postgres.command("initdb").args(arguments).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        postgres.resume().await;
        postgres
    }

    fn command(&self, program: &str) -> Command {
        let programs = std::env::var("POSTGRES_BIN")
            .expect("no PostgreSQL: use scripts/test --all, or set POSTGRES_BIN");
        let mut command = Command::new(Path::new(&programs).join(program));
        command.current_dir(self.folder.path()).env("PGDATA", "data").stdin(Stdio::null());
        if self.folder.path().metadata().unwrap().uid() == NOBODY {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub async fn resume(&mut self) {
        let mut command = self.command("postgres");
        command
            .args(["-h", "127.0.0.1", "-p", &self.port.to_string(), "-k", ""])
            .stderr(Stdio::null());
        self.server = Some(command.spawn().unwrap());
        let location = self.url("postgres").parse().unwrap();
        until_true("PostgreSQL to start", async || Database::open(&location).await.is_ok()).await;
    }

    /// As in a crash: it recovers from its log at the next start.
    pub fn kill(&mut self) {
        if let Some(mut server) = self.server.take() {
            super::process::signal(&server, Signal::SIGQUIT);
            server.wait().unwrap();
        }
    }

    /// A stock PgBouncer in session mode before it, and the URL of a database through that.
    pub fn pooled(&self, database: &str) -> (Process, String) {
        let (folder, port) = (self.folder.path(), free_port());
        let (users, config) = (folder.join("users.txt"), folder.join("pgbouncer.ini"));
        std::fs::write(&users, r#""fuel" "right-secret""#).unwrap();
        let user = if folder.metadata().unwrap().uid() == NOBODY { "user = nobody" } else { "" };
        let settings = format!(
            "[databases]\n{database} = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = {}\n{user}\n",
            self.port,
            users.display()
        );
        std::fs::write(&config, settings).unwrap();
        let program = std::env::var("PGBOUNCER_BIN")
            .expect("no PgBouncer: use scripts/test --all, or set PGBOUNCER_BIN");
        (
            Process::of(program.as_ref(), &[config.to_str().unwrap()], &[]),
            format!("postgres://fuel:right-secret@127.0.0.1:{port}/{database}"),
        )
    }

    fn url(&self, database: &str) -> String {
        format!("postgres://fuel:right-secret@127.0.0.1:{}/{database}", self.port)
    }

    /// The statements that make a database's tables and rows again.
    pub fn dump(&self, database: &str) -> String {
        let arguments = ["--inserts", "--no-owner", &self.url(database)];
        let dumped = self.command("pg_dump").args(arguments).output().unwrap();
        assert!(dumped.status.success(), "{}", String::from_utf8_lossy(&dumped.stderr));
        // Only psql knows the commands that start with a backslash.
        let text = String::from_utf8(dumped.stdout).unwrap();
        text.split_inclusive('\n').filter(|line| !line.starts_with('\\')).collect()
    }

    /// Makes an empty database, and returns its URL.
    pub async fn database(&self, name: &str) -> String {
        let mut admin = Database::open(&self.url("postgres").parse().unwrap()).await.unwrap();
        admin.execute(&format!("CREATE DATABASE {name}"), []).await.unwrap();
        self.url(name)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
    }
}
