//! The periodic look for what no event will announce.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jetjobs_core::Result;
use jetjobs_core::queues::Queues;
use jetjobs_core::retry::Condition;
use jetjobs_core::topology::{Bucket, Connection, Streams};

use super::backstop::Backstop;
use super::cancellations::remove_needless;
use super::forwarder::Forwarder;
use super::overdue;

const EVERY: Duration = Duration::from_secs(5);

pub(crate) struct Sweeper {
    forwarder: Arc<Forwarder>,
    backstop: Backstop,
    streams: Streams,
    queues: Queues,
    cancels: Bucket,
}

impl Sweeper {
    pub(crate) fn new(connection: &Connection, queues: &Queues, forwarder: &Arc<Forwarder>) -> Self {
        Self {
            forwarder: Arc::clone(forwarder),
            backstop: Backstop::new(connection, queues, forwarder),
            streams: connection.streams().clone(),
            queues: queues.clone(),
            cancels: connection.cancels(),
        }
    }

    pub(crate) async fn run(mut self) {
        let mut conditions = HashMap::new();
        let mut note = |step: &'static str, result: Result<()>| {
            conditions
                .entry(step)
                .or_insert_with(|| Condition::sound(format!("sweeping {step}")))
                .note(result);
        };
        let (forwarder, mut schedule_cursor, mut cancel_cursor) = (&self.forwarder, 0, 0);
        loop {
            if forwarder.link.is_connected() {
                note("streams", self.streams.reconcile().await);
                note("subjects without a consumer", self.backstop.cover_subjects().await);
                note("consumers", self.reconcile_consumers().await);
                note("advisories", self.backstop.follow_advisories().await);
                note("exhausted messages", self.backstop.search().await);
                note("overdue schedules", overdue::forward(forwarder, &mut schedule_cursor).await);
                note("cron schedules", forwarder.chain.mend().await);
                let removed = remove_needless(&self.cancels, &forwarder.copies, &mut cancel_cursor).await;
                note("cancellations", removed);
            }
            tokio::time::sleep(EVERY).await;
        }
    }

    async fn reconcile_consumers(&self) -> Result<()> {
        let mut outcome = self.forwarder.consumer.reconcile().await;
        for queue in self.queues.names() {
            outcome = outcome.and(self.queues.reconcile(&queue).await);
        }
        outcome
    }
}
