use std::time::Duration;

use bytes::Bytes;
use jetjobs_core::Result;
use jetjobs_core::topology::{Delivery, Pull, Puller};

use super::batch::{Raw, split};
use crate::store::Reject;

/// One pull is one transaction, so this also bounds the memory that ingest takes.
pub(super) const PULL: Pull = Pull { messages: 1024, bytes: 2 << 20, wait: Duration::from_secs(1) };
/// A commit costs as much as this many events. After a larger one, a collector that is not behind rests
/// for as long as it took, so that the next is larger still.
pub(super) const BUSY_EVENTS: usize = 64;
const SHORT_JOB: Duration = Duration::from_millis(2);

/// What goes into one transaction.
#[derive(Default)]
pub(super) struct Pulled {
    pub(super) deliveries: Vec<Delivery>,
    pub(super) events: Vec<Raw>,
    pub(super) rejects: Vec<Reject>,
    /// The sequence and the time of the last batch.
    pub(super) last: (u64, i64),
}

impl Pulled {
    pub(super) async fn fill(&mut self, puller: &mut Puller) -> Result<()> {
        puller.pull(PULL, |delivery| self.add_delivery(delivery)).await?;
        // A short job ends a moment after it is accepted. Its end would wait for this commit, and write its row again.
        if (1..BUSY_EVENTS).contains(&self.events.len()) && self.events.iter().all(Raw::is_queued) {
            puller.pull(Pull { wait: SHORT_JOB, ..PULL }, |delivery| self.add_delivery(delivery)).await?;
        }
        Ok(())
    }

    pub(super) fn add(&mut self, batch: &Bytes, sequence: u64, stored_at: i64) {
        match split(batch, sequence, stored_at) {
            Ok(events) => self.events.extend(events),
            Err(reject) => self.rejects.push(reject),
        }
        self.last = (sequence, stored_at);
    }

    fn add_delivery(&mut self, delivery: Delivery) {
        self.add(&delivery.payload, delivery.sequence, delivery.stored_at);
        self.deliveries.push(delivery);
    }
}
