//! From the broker to the store: pull, commit, announce, ack.

mod arrivals;
mod batch;
mod fold;
mod pulled;
mod storing;
mod workflows;

use std::convert::Infallible;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use arrivals::Arrivals;
pub use batch::{Raw, split};
pub use fold::fold;
use futures_util::future::join_all;
use jetjobs_core::retry::{Condition, Pause};
use jetjobs_core::topology::{Connection, Consumer, Delivery};
use jetjobs_core::trace::Tracer;
use jetjobs_core::{Error, crash};
use pulled::{BUSY_EVENTS, Pulled};
use storing::Storing;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::retention::Retention;
use crate::shared::Shared;

const RENEW_EVERY: Duration = Duration::from_millis(1500);
const LONGEST_REST: Duration = Duration::from_millis(25);
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(3);

/// Stores the events of one stream.
pub struct Ingest {
    consumer: Consumer,
    /// Set if that is `job-held`.
    arrivals: Option<Arrivals>,
    storing: Storing,
}

impl Ingest {
    /// For `job-results`, and for `job-held`.
    pub fn both(connection: &Connection, shared: &Arc<Shared>, retention: &Arc<Retention>) -> [Self; 2] {
        let streams = connection.streams();
        let sources = [
            (Consumer::collector(streams), None),
            (Consumer::gate(streams), Some(Arrivals::new(connection))),
        ];
        sources.map(|(consumer, arrivals)| {
            let (shared, retention) = (Arc::clone(shared), Arc::clone(retention));
            let storing =
                Storing { tracer: Tracer::global(), shared, retention, must_last: arrivals.is_some() };
            Self { consumer, arrivals, storing }
        })
    }

    /// Stores events until `shutdown`. Fails only if the consumer cannot be made to suit.
    pub async fn run(&self, shutdown: &CancellationToken) -> anyhow::Result<()> {
        let (mut puller, mut pause) = (self.consumer.puller(), Pause::default());
        let (reading, writes) = (self.reading(), &self.storing.shared.monitor.writes);
        // A collector that has paired again still has its conditions from before.
        let mut is_first = true;
        while !shutdown.is_cancelled() {
            let ready = self.get_ready(mem::take(&mut is_first));
            let Some(ready) = shutdown.run_until_cancelled(ready).await else { break };
            let mut pulled = Pulled::default();
            if ready? {
                let filled = match &self.arrivals {
                    Some(arrivals) => arrivals.fill(&mut pulled, &mut puller).await,
                    None => pulled.fill(&mut puller).await,
                };
                // Another collector has taken the batches, so no commit will clear this.
                if reading.note(filled).is_some() && pulled.deliveries.is_empty() && self.arrivals.is_none() {
                    writes.clear();
                }
            }
            if !pulled.deliveries.is_empty() {
                tokio::select! {
                    () = self.settle(&pulled) => {}
                    () = async { shutdown.cancelled().await; sleep(SHUTDOWN_PATIENCE).await } => {}
                    never = keep_leases(&pulled.deliveries) => match never {},
                }
            }
            if reading.is_sound() && writes.is_sound() { pause.reset() } else { pause.wait().await }
        }
        Ok(())
    }

    fn reading(&self) -> &Condition {
        let monitor = &self.storing.shared.monitor;
        if self.arrivals.is_some() { &monitor.arrivals } else { &monitor.consumer }
    }

    /// Says whether to pull. Batches are left to other collectors while this one cannot write.
    async fn get_ready(&self, is_first: bool) -> Result<bool, Error> {
        let (reading, Shared { monitor, store, .. }) = (self.reading(), &*self.storing.shared);
        if is_first || !reading.is_sound() {
            match self.prepare().await {
                Err(error @ Error::Misconfigured(_)) => return Err(error),
                prepared => reading.note(prepared),
            };
        }
        let writes = &monitor.writes;
        let can_write =
            writes.is_sound() || store.try_writing().await.inspect_err(|it| writes.fail(it)).is_ok();
        Ok(can_write && reading.is_sound())
    }

    async fn prepare(&self) -> Result<(), Error> {
        self.consumer.reconcile().await?;
        // A store that has gone back may learn only from `job-results` of a job that holds its key, so new jobs come after those.
        if self.arrivals.is_some() {
            self.storing.shared.read_past_gap().await?;
        }
        Ok(())
    }

    async fn settle(&self, Pulled { deliveries, events, rejects, last }: &Pulled) {
        let (began, writes) = (Instant::now(), &self.storing.shared.monitor.writes);
        if writes.note(self.storing.store(events, rejects.clone()).await).is_none() {
            join_all(deliveries.iter().map(|it| it.receipt.answer("-NAK".into(), RENEW_EVERY))).await;
            return;
        }
        crash::point("collector-before-ack");
        for delivery in deliveries {
            // A lost ack shows as a redelivery, which changes nothing.
            let _ = match &self.arrivals {
                Some(arrivals) => arrivals.remove(delivery, *last).await,
                None => delivery.receipt.ack().await.map_err(Error::from),
            };
        }
        if events.len() >= BUSY_EVENTS && deliveries.last().is_some_and(|last| last.pending == 0) {
            sleep(began.elapsed().min(LONGEST_REST)).await;
        }
    }
}

async fn keep_leases(deliveries: &[Delivery]) -> Infallible {
    loop {
        sleep(RENEW_EVERY).await;
        join_all(deliveries.iter().map(|delivery| delivery.receipt.renew(RENEW_EVERY))).await;
    }
}
