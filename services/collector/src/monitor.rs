//! Whether the collector can do its work.

use std::time::Duration;

use jetjobs_core::retry::Condition;
use jetjobs_core::topology::Link;
use tokio::time::sleep;

use crate::backlog::Backlogs;
use crate::metrics::{Levels, Metrics};
use crate::store::Store;

const LOOK_EVERY: Duration = Duration::from_secs(2);
const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// The conditions on which readiness rests.
pub struct Monitor {
    link: Link,
    pub pairing: Condition,
    pub consumer: Condition,
    pub arrivals: Condition,
    pub reads: Condition,
    pub writes: Condition,
}

impl Monitor {
    pub fn new(link: Link) -> Self {
        Self {
            link,
            pairing: Condition::unknown("pairing the store with the broker"),
            consumer: Condition::unknown("the consumer of job-results"),
            arrivals: Condition::unknown("the consumer of job-held"),
            reads: Condition::sound("reading the database"),
            writes: Condition::sound("writing to the database"),
        }
    }

    pub fn readiness(&self) -> Result<(), String> {
        if !self.link.is_connected() {
            return Err("not connected to NATS".into());
        }
        [&self.pairing, &self.consumer, &self.arrivals, &self.reads, &self.writes]
            .into_iter()
            .try_for_each(Condition::check)
    }

    /// Keeps the gauges current, and notices an outage of the database while no events come.
    pub async fn run(&self, store: &Store, backlog: &Backlogs, metrics: &Metrics) {
        loop {
            let (lag, stats) = tokio::join!(backlog.lag(), store.stats());
            let stats = self.reads.note(store.check_file().and(stats));
            metrics.observe(Levels { lag: lag.ok(), stats });
            sleep(if self.reads.is_sound() { LOOK_EVERY } else { LOOK_AGAIN }).await;
        }
    }
}
