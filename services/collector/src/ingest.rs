//! From `job-results` to the store: pull, commit, announce, write the dead letters, ack.

use std::{convert::Infallible, sync::atomic::Ordering, time::Duration};

use futures_util::future::join_all;
use jetjobs_core::{
    Error,
    broker::{Delivery, Pause, Pull, Puller},
    crash, names,
    pipeline::ConsumerPlan,
    time, trace,
};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    Collector,
    batch::{self, Raw, Reject},
    store::{self, Committed},
};

const LEASE: Duration = Duration::from_secs(5);
const RENEW_EVERY: Duration = Duration::from_millis(1500);
/// One pull is one transaction, so this also bounds the memory that ingest takes.
const PULL: Pull = Pull { messages: 1024, bytes: 2 << 20, wait: Duration::from_secs(1) };
/// A commit costs as much as this many events. After a larger one, a collector that is not behind rests
/// for as long as it took, so that the next is larger still.
const BUSY_EVENTS: usize = 64;
const LONGEST_REST: Duration = Duration::from_millis(25);
/// After failing for this long, the batches are left to a collector that may reach the database.
const HOLD: Duration = Duration::from_secs(15);
/// Acks wait no longer for dead letters, which are then written in the background.
const LETTER_PATIENCE: Duration = Duration::from_secs(2);
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(3);
const LOGGED_REJECTS: usize = 10;

impl Collector {
    /// Stores events until `shutdown`. Fails only if the consumer cannot be made to suit.
    pub async fn ingest(&self, shutdown: &CancellationToken) -> anyhow::Result<()> {
        let mut puller =
            Puller::new(self.pipeline.broker(), &self.pipeline.names().results, names::COLLECTOR);
        let mut pause = Pause::default();
        while !shutdown.is_cancelled() {
            if !self.consumer.is_sound() {
                match shutdown.run_until_cancelled(self.pipeline.reconcile_consumer(&self.plan())).await {
                    None => break,
                    Some(Err(error @ Error::Misconfigured(_))) => return Err(error.into()),
                    Some(reconciled) => self.consumer.note(reconciled),
                };
            }
            let mut deliveries = Vec::new();
            if self.can_pull() {
                self.consumer.note(puller.pull(PULL, |delivery| deliveries.push(delivery)).await);
            }
            if !deliveries.is_empty() {
                let (began, (events, rejects)) = (Instant::now(), batch::split(&deliveries));
                tokio::select! {
                    () = self.settle(&deliveries, &events, rejects) => {}
                    () = async { shutdown.cancelled().await; sleep(SHUTDOWN_PATIENCE).await } => {}
                    never = self.keep_leases(&deliveries) => match never {},
                }
                if events.len() >= BUSY_EVENTS && deliveries.last().is_some_and(|last| last.pending == 0) {
                    sleep(began.elapsed().min(LONGEST_REST)).await;
                }
            }
            if self.can_pull() { pause.reset() } else { pause.wait().await }
        }
        Ok(())
    }

    /// Batches are left to other collectors while the database is out of this one's reach.
    fn can_pull(&self) -> bool {
        self.consumer.is_sound() && (self.writes.is_sound() || self.reads.is_sound())
    }

    fn plan(&self) -> ConsumerPlan {
        ConsumerPlan {
            stream: self.pipeline.names().results.clone(),
            name: names::COLLECTOR.to_owned(),
            filter: self.pipeline.names().events(),
            lease: LEASE,
            concurrency: None,
            paused: false,
            paced: false,
        }
    }

    async fn keep_leases(&self, deliveries: &[Delivery]) -> Infallible {
        loop {
            sleep(RENEW_EVERY).await;
            let broker = self.pipeline.broker();
            join_all(deliveries.iter().map(|delivery| broker.renew(&delivery.receipt, RENEW_EVERY))).await;
        }
    }

    async fn settle(&self, deliveries: &[Delivery], events: &[Raw], mut rejects: Vec<Reject>) {
        let mut parts = vec![events];
        while let Some(part) = parts.pop() {
            match self.commit(part).await {
                Ok(committed) => rejects.extend(self.follow_up(committed).await),
                Err(store::Error::Rejected(reason)) => match part.split_at(part.len() / 2) {
                    // Halving finds the events that the database will not take, and keeps the order.
                    ([], alone) => rejects.extend(alone.iter().map(|raw| raw.reject(reason.clone()))),
                    (first, second) => parts.extend([second, first]),
                },
                Err(_) => return,
            }
        }
        if !rejects.is_empty() && self.set_aside(&rejects).await.is_none() {
            return;
        }
        crash::point("collector-after-dead-letters");
        for delivery in deliveries {
            // A lost ack shows as a redelivery, which changes nothing.
            let _ = self.pipeline.broker().ack(&delivery.receipt).await;
        }
    }

    async fn commit(&self, events: &[Raw]) -> store::Result<Committed> {
        let (began, mut pause) = (Instant::now(), Pause::default());
        loop {
            let tried = Instant::now();
            match self.store.ingest(events, self.rules.grace).await {
                Ok(committed) => {
                    self.writes.clear();
                    self.metrics.committed(&committed, events.len(), tried.elapsed());
                    self.ingested.fetch_add(events.len(), Ordering::Relaxed);
                    return Ok(committed);
                }
                Err(error @ store::Error::Rejected(_)) => return Err(error),
                Err(error) => {
                    self.writes.fail(&error);
                    if began.elapsed() > HOLD {
                        return Err(error);
                    }
                }
            }
            pause.wait().await;
        }
    }

    /// Does what must wait for a commit. Gives the events that it left out.
    async fn follow_up(&self, committed: Committed) -> Vec<Reject> {
        crash::point("collector-after-commit");
        for job in &committed.traced {
            let span = trace::consumer("store").with_start_time(time::system(committed.began_at));
            self.pipeline.tracer().start(span, job, &trace::of(job));
        }
        self.pipeline.announce_ended(&committed.ended).await;
        if !committed.chores.is_empty() {
            // Chores are stored, so acking without them is safe. On a full disk, only acks make room.
            let _ = timeout(LETTER_PATIENCE, self.do_chores(&committed.chores)).await;
        }
        committed.rejects
    }

    async fn set_aside(&self, rejects: &[Reject]) -> Option<()> {
        let new = self.writes.note(self.store.set_aside(rejects).await)?;
        self.metrics.set_aside.add(new, &[]);
        for Reject { raw, reason } in rejects.iter().take(LOGGED_REJECTS) {
            tracing::error!(batch = raw.batch, event = raw.position, ?reason, "set an event aside");
        }
        if let more @ 1.. = rejects.len().saturating_sub(LOGGED_REJECTS) {
            tracing::error!("set {more} more events aside");
        }
        Some(())
    }
}
