//! Whether the collector can do its work.

use std::time::Duration;

use jetjobs_core::retry::Condition;
use jetjobs_core::topology::Link;
use tokio::time::sleep;

use crate::backlog::Backlog;
use crate::metrics::{Levels, Metrics};
use crate::store::Store;

const LOOK_EVERY: Duration = Duration::from_secs(2);
const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// The conditions on which readiness rests.
pub struct Monitor {
    link: Link,
    pub consumer: Condition,
    pub reads: Condition,
    pub writes: Condition,
}

impl Monitor {
    pub fn new(link: Link) -> Self {
        Self {
            link,
            consumer: Condition::unknown("the consumer of job-results"),
            reads: Condition::sound("reading the database"),
            writes: Condition::sound("writing to the database"),
        }
    }

    pub fn readiness(&self) -> Result<(), String> {
        if !self.link.is_connected() {
            return Err("not connected to NATS".into());
        }
        [&self.consumer, &self.reads, &self.writes].into_iter().try_for_each(Condition::check)
    }

    /// Keeps the gauges current, and notices an outage of the database while no events come.
    pub async fn run(&self, store: &Store, backlog: &Backlog, metrics: &Metrics) {
        loop {
            let (lag, counts) = tokio::join!(backlog.lag(), store.counts());
            let counts = self.reads.note(counts).map(|(counts, _)| counts);
            // Another collector may have taken the batches, so that no write would clear this.
            if !self.writes.is_sound() && lag.as_ref().is_ok_and(|lag| lag.batches == 0) {
                self.writes.clear();
            }
            metrics.observe(Levels { lag: lag.ok(), counts: counts.unwrap_or_default() });
            sleep(if self.reads.is_sound() { LOOK_EVERY } else { LOOK_AGAIN }).await;
        }
    }
}
