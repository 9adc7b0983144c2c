//! From `job-results` to the store: pull, commit, announce, write the dead letters, ack.

mod batch;
mod fold;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use jetjobs_core::model::time;
use jetjobs_core::query::Announcer;
use jetjobs_core::retry::Pause;
use jetjobs_core::topology::{Connection, Consumer, Delivery, Pull};
use jetjobs_core::trace::{self, Tracer};
use jetjobs_core::{Error, crash};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::batch::Raw;
use self::fold::Committed;
use crate::monitor::Monitor;
use crate::retention::Retention;
use crate::shared::Shared;
use crate::store::{self, Reject};

const RENEW_EVERY: Duration = Duration::from_millis(1500);
/// One pull is one transaction, so this also bounds the memory that ingest takes.
const PULL: Pull = Pull { messages: 1024, bytes: 2 << 20, wait: Duration::from_secs(1) };
/// A commit costs as much as this many events. After a larger one, a collector that is not behind rests
/// for as long as it took, so that the next is larger still.
const BUSY_EVENTS: usize = 64;
const LONGEST_REST: Duration = Duration::from_millis(25);
/// After failing for this long, the batches are left to a collector that may reach the database.
const PERSEVERE: Duration = Duration::from_secs(15);
/// Acks wait no longer for dead letters, which are then written in the background.
const LETTER_PATIENCE: Duration = Duration::from_secs(2);
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(3);
const LOGGED_REJECTS: usize = 10;

pub struct Ingest {
    consumer: Consumer,
    announcer: Announcer,
    tracer: Tracer,
    shared: Arc<Shared>,
    retention: Arc<Retention>,
}

impl Ingest {
    pub fn new(connection: &Connection, shared: &Arc<Shared>, retention: &Arc<Retention>) -> Self {
        Self {
            consumer: Consumer::collector(connection.streams()),
            announcer: Announcer::new(connection),
            tracer: Tracer::global(),
            shared: Arc::clone(shared),
            retention: Arc::clone(retention),
        }
    }

    /// Stores events until `shutdown`. Fails only if the consumer cannot be made to suit.
    pub async fn run(&self, shutdown: &CancellationToken) -> anyhow::Result<()> {
        let (mut puller, mut pause) = (self.consumer.puller(), Pause::default());
        let condition = &self.shared.monitor.consumer;
        while !shutdown.is_cancelled() {
            if !condition.is_sound() {
                match shutdown.run_until_cancelled(self.consumer.reconcile()).await {
                    None => break,
                    Some(Err(error @ Error::Misconfigured(_))) => return Err(error.into()),
                    Some(reconciled) => condition.note(reconciled),
                };
            }
            let mut deliveries = Vec::new();
            if self.can_pull() {
                condition.note(puller.pull(PULL, |delivery| deliveries.push(delivery)).await);
            }
            if !deliveries.is_empty() {
                let (began, (events, rejects)) = (Instant::now(), batch::split(&deliveries));
                tokio::select! {
                    () = self.settle(&deliveries, &events, rejects) => {}
                    () = async { shutdown.cancelled().await; sleep(SHUTDOWN_PATIENCE).await } => {}
                    never = keep_leases(&deliveries) => match never {},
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
        let Monitor { consumer, reads, writes, .. } = &self.shared.monitor;
        consumer.is_sound() && (writes.is_sound() || reads.is_sound())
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
            let _ = delivery.receipt.ack().await;
        }
    }

    async fn commit(&self, events: &[Raw]) -> store::Result<Committed> {
        let (began, mut pause) = (Instant::now(), Pause::default());
        loop {
            let tried = Instant::now();
            match fold::fold(&self.shared.store, events, self.retention.grace).await {
                Ok(committed) => {
                    self.shared.monitor.writes.clear();
                    self.shared.metrics.committed(&committed.tally, events.len(), tried.elapsed());
                    self.retention.ingested.fetch_add(events.len(), Ordering::Relaxed);
                    return Ok(committed);
                }
                Err(error @ store::Error::Rejected(_)) => return Err(error),
                Err(error) => {
                    self.shared.monitor.writes.fail(&error);
                    if began.elapsed() > PERSEVERE {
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
            self.tracer.start(span, job, &trace::of(job));
        }
        self.announcer.announce(&committed.ended).await;
        if !committed.chores.is_empty() {
            // Chores are stored, so acking without them is safe. On a full disk, only acks make room.
            let _ = timeout(LETTER_PATIENCE, self.shared.effects.do_chores(&committed.chores)).await;
        }
        committed.rejects
    }

    async fn set_aside(&self, rejects: &[Reject]) -> Option<()> {
        let new = self.shared.monitor.writes.note(self.shared.store.set_aside(rejects).await)?;
        self.shared.metrics.set_aside.add(new, &[]);
        for Reject { batch, position, reason, .. } in rejects.iter().take(LOGGED_REJECTS) {
            tracing::error!(batch, event = position, ?reason, "set an event aside");
        }
        if let more @ 1.. = rejects.len().saturating_sub(LOGGED_REJECTS) {
            tracing::error!("set {more} more events aside");
        }
        Some(())
    }
}

async fn keep_leases(deliveries: &[Delivery]) -> Infallible {
    loop {
        sleep(RENEW_EVERY).await;
        join_all(deliveries.iter().map(|delivery| delivery.receipt.renew(RENEW_EVERY))).await;
    }
}
