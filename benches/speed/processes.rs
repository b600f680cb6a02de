//! What Linux says of a process, and which cores it runs on.

use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

use crate::support::process::Process;

/// A line of a process's `/proc` status, such as `VmHWM`, in MiB. `None` once it has ended.
pub fn memory_mib(process: u32, line: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kib = status
        .lines()
        .find_map(|found| found.strip_prefix(line))?
        .trim_matches(|character: char| !character.is_ascii_digit());
    Some(kib.parse::<f64>().ok()? / 1024.0)
}

/// In user and kernel mode, over all its threads.
pub fn cpu_seconds(process: u32) -> f64 {
    let clock = clock_getcpuclockid(Pid::from_raw(process as i32)).unwrap();
    Duration::from(clock.now().unwrap()).as_secs_f64()
}

/// The same for this process, with its children that have ended.
pub fn own_cpu_seconds() -> f64 {
    let children = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    let microseconds = (children.user_time() + children.system_time()).num_microseconds();
    cpu_seconds(std::process::id()) + microseconds as f64 / 1e6
}

impl Process {
    /// Waits until it uses next to no CPU. A publisher goes on merging files after its backfill.
    pub async fn at_rest(&self) {
        let mut used = 0.0;
        while let now = cpu_seconds(self.id())
            && now - used > 0.1
        {
            used = now;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Waits for its end. Linux keeps its figures until somebody has asked for its exit code.
    pub async fn cpu_seconds_at_end(&self) -> f64 {
        while memory_mib(self.id(), "VmRSS").is_some() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        cpu_seconds(self.id())
    }
}

/// This process's cores. It has all of them again when this is dropped.
pub struct Cores(Vec<usize>);

impl Cores {
    pub fn allowed() -> Self {
        let allowed = sched_getaffinity(Pid::this()).unwrap();
        Self((0..CpuSet::count()).filter(|core| allowed.is_set(*core).unwrap()).collect())
    }

    /// Keeps this process, and those that it starts from now on, to the first or the second half.
    pub fn keep_to_half(&self, half: usize) {
        keep_to(self.0.chunks(self.0.len().div_ceil(2)).nth(half).unwrap_or(&self.0));
    }
}

impl Drop for Cores {
    fn drop(&mut self) {
        keep_to(&self.0);
    }
}

fn keep_to(cores: &[usize]) {
    let mut set = CpuSet::new();
    cores.iter().for_each(|core| set.set(*core).unwrap());
    for thread in std::fs::read_dir("/proc/self/task").unwrap() {
        let id = thread.unwrap().file_name().to_str().unwrap().parse().unwrap();
        // The thread may have ended.
        let _ = sched_setaffinity(Pid::from_raw(id), &set);
    }
}
