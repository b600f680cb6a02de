//! How long streams wait for each other, so that the node is asked for each block once. No IO.
//!
//! Waiting is worth the more, the longer the node takes to send blocks a second time.

use std::time::Duration;

use tokio::time::Instant;

/// The foremost streams wait for a slower one that reads [`PACE_BYTES`] in this time, however fast the node is.
const MIN_WAIT: Duration = Duration::from_millis(900);
const PACE_BYTES: usize = 1 << 20;
/// The longest that a stream goes without a block for another's sake. Beyond it, the stream would seem stuck.
pub const MAX_WAIT: Duration = Duration::from_secs(20);
/// They wait this many times as long as the node takes to fill the buffer.
const BUFFERS_TO_WAIT: f64 = 10.0;
/// They also wait for a stream that reads at this share of the node's speed.
const SHARE_OF_NODES_SPEED: f64 = 0.25;

/// Groups may wait this long for those behind them to catch up, which covers what a restart scatters them by.
const MAX_CATCH_UP_TIME: Duration = Duration::from_secs(300);
/// That time is earned back at this share, so a stream that always falls behind again costs the others no more.
const CATCH_UP_SHARE: f64 = 0.1;

const REBUILT_BYTES_PER_MAX_WAIT: f64 = 100e6;

/// Each page leaves this much weight to the earlier ones.
const DECAY: f64 = 0.875;

/// The foremost streams wait for a slower one as long as it reads `bytes` in `time`.
#[derive(Clone, Copy)]
pub struct Pace {
    pub bytes: usize,
    pub time: Duration,
}

#[derive(Default)]
pub struct Patience {
    /// Of the last pages.
    bytes: f64,
    seconds: f64,
    /// How much of [`MAX_CATCH_UP_TIME`] was used up, and when.
    used: Option<(Duration, Instant)>,
    barred_until: Option<Instant>,
}

impl Patience {
    /// `time` is the page's share of the node's time.
    pub fn note_page(&mut self, bytes: usize, time: Duration) {
        self.bytes = self.bytes * DECAY + bytes as f64;
        self.seconds = self.seconds * DECAY + time.as_secs_f64();
    }

    /// Another source's blocks would have to be sent and rebuilt a second time, so it counts as a slow node.
    pub fn note_rebuilt(&mut self, bytes: usize) {
        self.note_page(bytes, MAX_WAIT.mul_f64(bytes as f64 / REBUILT_BYTES_PER_MAX_WAIT));
    }

    pub fn pace(&self, buffer_bytes: usize) -> Pace {
        let nodes_speed = self.bytes.max(1.0) / self.seconds.max(f64::EPSILON);
        let seconds = (BUFFERS_TO_WAIT * buffer_bytes as f64 / nodes_speed)
            .clamp(MIN_WAIT.as_secs_f64(), MAX_WAIT.as_secs_f64());
        let speed =
            (PACE_BYTES as f64 / MIN_WAIT.as_secs_f64()).min(nodes_speed * SHARE_OF_NODES_SPEED);
        Pace { bytes: (speed * seconds) as usize, time: Duration::from_secs_f64(seconds) }
    }

    /// Whether a group may wait up to `time` for one behind it. Groups that wait together use that time once.
    pub fn allows_catching_up(&mut self, buffer_bytes: usize, time: Duration) -> bool {
        let now = Instant::now();
        if self.pace(buffer_bytes).time <= MIN_WAIT || self.barred_until.is_some_and(|it| it > now)
        {
            return false;
        }
        let (used, since) =
            self.used.map_or((Duration::ZERO, time), |(used, at)| (used, at.elapsed()));
        let used = used.saturating_sub(since.mul_f64(CATCH_UP_SHARE)) + since.min(time);
        self.used = Some((used, now));
        // Many short waits would merge no groups, so all of the time is earned back first.
        self.barred_until = (used >= MAX_CATCH_UP_TIME).then(|| now + used.div_f64(CATCH_UP_SHARE));
        true
    }
}
