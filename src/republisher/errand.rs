//! Lets a command have a job run, whether or not a publisher is there to do it.

use super::{Error, Republisher};

impl Republisher {
    /// Stands by, and owns the stream if nobody else does, until `done` ends. `None` if it was stopped first.
    pub async fn run_until<T>(self, done: impl Future<Output = T>) -> Result<Option<T>, Error> {
        let stop = self.stop.clone();
        let watched = async {
            let outcome = stop.run_until_cancelled(done).await;
            stop.cancel();
            outcome
        };
        let ran = async {
            let outcome = self.run().await;
            stop.cancel();
            outcome
        };
        let (ran, watched) = tokio::join!(ran, watched);
        ran.map(|()| watched)
    }
}
