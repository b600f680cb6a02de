//! The real `fuelcast` binary.

use std::process::{Child, Command, Stdio};

use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{http_client, until, until_true};

pub type Env<'a> = &'a [(&'a str, &'a str)];

pub fn signal(child: &Child, signal: Signal) {
    signal::kill(Pid::from_raw(child.id() as i32), signal).unwrap();
}

/// Killed when dropped. Its log is shown if the test failed.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

pub struct Ended {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("no JSON in {:?} {:?}", self.stdout, self.stderr))
    }

    #[track_caller]
    pub fn assert_refused(&self, words: &[&str]) {
        assert_eq!(self.code, 2, "{}{}", self.stdout, self.stderr);
        for word in words {
            assert!(self.stderr.contains(word), "{word:?} is not in {}", self.stderr);
        }
    }
}

impl Process {
    /// With nothing of the test's own environment. A later entry of `env` wins.
    pub fn start(args: &[&str], env: Env) -> Self {
        Self::of(env!("CARGO_BIN_EXE_fuelcast").as_ref(), args, env)
    }

    /// One of `examples/`, which must have been built.
    pub fn example(name: &str, args: &[&str], env: Env) -> Self {
        let folder =
            std::path::Path::new(env!("CARGO_BIN_EXE_fuelcast")).with_file_name("examples");
        Self::of(&folder.join(name), args, env)
    }

    pub fn of(program: &std::path::Path, args: &[&str], env: Env) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let child = Command::new(program)
            .args(args)
            .env_clear()
            .envs(env.iter().copied())
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap();
        Self { child, stdout, stderr }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub fn output(&self) -> String {
        std::fs::read_to_string(&self.stdout).unwrap()
    }

    pub async fn logs(&self, text: &str) {
        until_true(&format!("{text:?} in the log"), async || self.log().contains(text)).await;
    }

    /// The status and body of one of its endpoints at `HTTP_ADDR`.
    pub async fn get(&self, path: &str) -> (u16, String) {
        let address = || {
            let log = self.log();
            let after = ["its status is at ", "metrics are at "]
                .iter()
                .find_map(|words| log.split_once(words));
            Some(after?.1.split_once("/\n")?.0.to_owned())
        };
        let url = until("the HTTP address", async || address()).await + path;
        let response = http_client().get(url).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// The value of the one series that has this name and these labels, if there is one.
    pub async fn metric(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let (_, text) = self.get("/metrics").await;
        let is_it = |line: &&str| {
            line.starts_with(&format!("fuelcast_{name}{{"))
                && labels.iter().all(|label| line.contains(label))
        };
        let values: Vec<f64> = text
            .lines()
            .filter(is_it)
            .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
            .collect();
        assert!(values.len() < 2, "{name} {labels:?} in {text}");
        values.first().copied()
    }

    pub async fn metric_reaches(&self, name: &str, labels: &[&str], value: f64) {
        until_true(&format!("{name} {labels:?} at {value}"), async || {
            self.metric(name, labels).await == Some(value)
        })
        .await;
    }

    pub fn signal(&self, which: Signal) {
        signal(&self.child, which);
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub async fn ended(mut self) -> Ended {
        let status = until("fuelcast to exit", async || self.child.try_wait().unwrap()).await;
        Ended {
            code: status.code().expect("ended by a signal"),
            stdout: self.output(),
            stderr: self.log(),
        }
    }

    /// SIGTERM, which must end it cleanly.
    pub async fn stop(self) -> String {
        self.signal(Signal::SIGTERM);
        let ended = self.ended().await;
        assert_eq!(ended.code, 0, "{}", ended.stderr);
        ended.stderr
    }

    /// `kill -9`.
    pub fn kill(self) {}
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let last: Vec<&str> = log.lines().rev().take(60).collect();
            eprintln!(
                "--- fuelcast {}\n{}",
                self.child.id(),
                last.into_iter().rev().collect::<Vec<_>>().join("\n")
            );
            super::GAVE_UP.with_borrow(|what| eprintln!("--- {what}"));
        }
    }
}
