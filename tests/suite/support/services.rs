//! Runs the client's and the mirror's tests through a service's URL, if `OVER_URL` is set.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::PATIENCE;
use super::process::{Env, Process};
use super::rig::Rig;

pub fn is_over_url() -> bool {
    std::env::var_os("OVER_URL").is_some()
}

/// A `fuelcast serve` for each API version and bucket prefix, from its first use on.
#[derive(Default)]
pub struct Services(Mutex<BTreeMap<[String; 2], (Process, String)>>);

impl Services {
    pub fn url_for(&self, rig: &Rig, env: Env) -> String {
        let variables = rig.variables(env);
        let [version, prefix] = ["API_VERSION", "BUCKET_PREFIX"]
            .map(|name| variables.get(name).cloned().unwrap_or_default());
        let mut all = self.0.lock().unwrap();
        let start = || {
            // As a client of NATS does, it leaves the archive to whoever answers for that.
            let env = [("API_VERSION", &*version), ("BUCKET_PREFIX", &prefix), ("ARCHIVE_URL", "")];
            let (process, began) = (rig.start(&["serve"], &env), Instant::now());
            loop {
                if let Some(url) = url_once_ready(&process) {
                    return (process, url);
                }
                assert!(began.elapsed() < PATIENCE, "the service has not started");
                std::thread::sleep(Duration::from_millis(20));
            }
        };
        all.entry([version.clone(), prefix.clone()]).or_insert_with(start).1.clone()
    }
}

fn url_once_ready(service: &Process) -> Option<String> {
    let url = service.log().split_once("DApps at ")?.1.split_once("/\n")?.0.to_owned();
    let (mut socket, mut answer) =
        (std::net::TcpStream::connect(url.split('/').nth(2)?).ok()?, [0; 12]);
    socket.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").ok()?;
    socket.read_exact(&mut answer).ok()?;
    answer.ends_with(b"200").then_some(url)
}
