//! Reading `job-held` in its order.
//!
//! Its consumer hands out one batch at a time, which only says whose turn it is. That collector then reads from the
//! stream's oldest message on. So even two that overlap admit the jobs in order, since each is admitted once.

use std::time::Duration;

use jetjobs_core::Result;
use jetjobs_core::topology::{Connection, Delivery, Pull, Puller, Stream};

use super::pulled::{PULL, Pulled};

/// A commit takes no further batch once it has this many jobs, so that the results of others never wait long.
const ENOUGH: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Arrivals {
    stream: Stream,
    subject: String,
}

impl Arrivals {
    pub(super) fn new(connection: &Connection) -> Self {
        Self { stream: connection.held(), subject: connection.names().arrivals() }
    }

    pub(super) async fn fill(&self, pulled: &mut Pulled, puller: &mut Puller) -> Result<()> {
        puller.pull(Pull { messages: 1, ..PULL }, |turn| pulled.deliveries.push(turn)).await?;
        let Some(turn) = pulled.deliveries.first() else { return Ok(()) };
        let limit = (PULL.bytes / 8 / turn.payload.len().max(1)).clamp(1, ENOUGH);
        for batch in self.stream.scan_to_end(&self.subject, 1, limit).await? {
            if pulled.events.len() < ENOUGH {
                pulled.add(&batch.payload, batch.sequence, batch.stored_at());
            }
        }
        Ok(())
    }

    /// Removes the batches up to the `last` that has been committed, if any was, and ends the `turn`.
    pub(super) async fn remove(&self, turn: &Delivery, last: (u64, i64)) -> Result<()> {
        let (sequence, stored_at) = last;
        // A stream that has gone back gives these sequences to new jobs, of which nobody else knows.
        let is_same = async || {
            Result::<_>::Ok(
                self.stream.message(sequence).await?.is_some_and(|it| it.stored_at() == stored_at),
            )
        };
        if sequence == 0 || (!turn.receipt.is_fresh() && !is_same().await?) {
            return Ok(turn.receipt.answer("-NAK".into(), PATIENCE).await?);
        }
        self.stream.purge_below(&self.subject, sequence + 1).await?;
        if sequence < turn.sequence {
            turn.receipt.answer("-NAK".into(), PATIENCE).await?;
        }
        Ok(())
    }
}
