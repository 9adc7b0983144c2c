//! The periodic look for what no event will announce.

use std::{collections::HashMap, time::Duration};

use jetjobs_core::{
    Error, Result,
    broker::Delivery,
    names::{Names, check_name},
};

use super::{backstop::Backstop, cancellations, cron, forwarder::Forwarder, overdue};

const EVERY: Duration = Duration::from_secs(5);
/// One step of a sweep moves at most this many messages, so that the other steps get their turn.
pub(super) const MOVES_PER_SWEEP: usize = 2000;

pub(super) struct Sweeper<'a> {
    forwarder: &'a Forwarder,
    /// The latest failure of each step, so that a lasting one is logged once.
    failures: HashMap<&'static str, Error>,
}

impl<'a> Sweeper<'a> {
    pub(super) fn new(forwarder: &'a Forwarder) -> Self {
        Self { forwarder, failures: HashMap::new() }
    }

    pub(super) async fn run(mut self) {
        let forwarder = self.forwarder;
        let pipeline = &forwarder.pipeline;
        let mut backstop = Backstop::new(forwarder);
        let (mut schedule_cursor, mut cancels_cursor) = (0, 0);
        loop {
            if pipeline.broker().is_connected() {
                self.note("streams", pipeline.reconcile().await);
                self.note("subjects without a consumer", self.cover_subjects().await);
                self.note("consumers", self.reconcile_consumers().await);
                self.note("advisories", backstop.follow_advisories().await);
                self.note("exhausted messages", backstop.search().await);
                self.note("overdue schedules", overdue::forward(forwarder, &mut schedule_cursor).await);
                self.note("cron schedules", cron::mend_chains(pipeline).await);
                self.note(
                    "spent cancellations",
                    cancellations::remove_spent(pipeline, &mut cancels_cursor).await,
                );
            }
            tokio::time::sleep(EVERY).await;
        }
    }

    fn note(&mut self, step: &'static str, result: Result<()>) {
        match result {
            Ok(()) => drop(self.failures.remove(step)),
            Err(error) if self.failures.get(step) == Some(&error) => {}
            Err(error) => {
                tracing::warn!(%error, "cannot sweep {step}");
                self.failures.insert(step, error);
            }
        }
    }

    /// The server confirms a publish to any queue's subject, whether or not a consumer reads it.
    async fn cover_subjects(&self) -> Result<()> {
        let pipeline = &self.forwarder.pipeline;
        let names = pipeline.names();
        for subject in pipeline.broker().subjects(&names.inbox, &names.queue("*")).await?.keys() {
            let queue = Names::queue_of(subject);
            let reason = match check_name("queue", queue).and_then(|()| pipeline.check_room_for(queue)) {
                Ok(()) => {
                    pipeline.ensure_queue(queue).await?;
                    continue;
                }
                Err(reason) => reason,
            };
            let mut sequence = 1;
            for _ in 0..MOVES_PER_SWEEP {
                let Some(stray) = pipeline.broker().next_message(&names.inbox, subject, sequence).await?
                else {
                    break;
                };
                sequence = stray.sequence + 1;
                // A stray's subject can itself be a wildcard, and then matches its healthy neighbours.
                if stray.subject == *subject {
                    pipeline.set_aside(&Delivery::from_stored(&names.inbox, stray), &reason).await?;
                }
            }
        }
        Ok(())
    }

    async fn reconcile_consumers(&self) -> Result<()> {
        let pipeline = &self.forwarder.pipeline;
        let mut outcome = pipeline.reconcile_consumer(&self.forwarder.consumer()).await;
        for queue in pipeline.queue_names() {
            outcome = outcome.and(pipeline.reconcile_queue(&queue).await);
        }
        outcome
    }
}
