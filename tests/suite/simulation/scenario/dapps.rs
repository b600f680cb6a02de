//! The DApps that read a seed's streams while it troubles them.

use futures::future::try_join_all;
use tracing::info;

use super::World;
use crate::simulation::asker::Asker;
use crate::simulation::consumer::Consumer;
use crate::simulation::question::Question;

impl World {
    /// Gives the world an asker, and consumers of random kinds in place of its plain one.
    pub(super) fn start_dapps(&mut self, question: Question) {
        self.asker = Some(Asker::start(question.clone(), self.rng.fork()));
        let is_served = self.rng.u32(..3) == 0;
        let question = if is_served { question.served(&mut self.followers) } else { question };
        let mut start = || {
            let (asked, rewinds) =
                (question.with_random_filter(&mut self.rng), self.rng.u32(..3) == 0);
            info!(
                is_served,
                rewinds, asked.with_transactions, "a consumer asks for {}", asked.filter
            );
            Consumer::start(asked, rewinds, self.rng.fork())
        };
        (self.consumer, self.second_consumer) = (start(), is_served.then(start));
    }

    pub(super) fn consumers(&self) -> impl Iterator<Item = &Consumer> {
        [&self.consumer].into_iter().chain(&self.second_consumer)
    }

    /// The streams must be right by now.
    pub(super) async fn check_dapps(&mut self) -> Result<(), String> {
        try_join_all(self.consumers().map(Consumer::check_has_chain)).await?;
        if let Some(asker) = self.asker.take() {
            asker.finish().await?;
        }
        self.unbroken()
    }
}
