//! Takes what the server's schedules have fired, and sends it on to its queue.
//!
//! The broker drops a repeated forward only for two minutes, and not across its own restart. So a job
//! that may have been forwarded before is looked for first, in the store and then in the streams.

use std::time::Duration;

use futures_util::future::{join, join_all};
use jetjobs_core::{
    Result,
    flow::{Copies, Hop, Intake, Mover, Schedule, decode_envelope},
    lifecycle::{is_spent, next},
    model::{
        time,
        wire::{Event, Job, Record, State},
    },
    query::Queries,
    queues::{Cancellations, Queues},
    retry::Pause,
    topology::{Connection, Consumer, Delivery, Link, Pull},
    trace::{self, Tracer},
};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::cron::Chain;

const PULL: Pull = Pull { messages: 512, bytes: 8 << 20, wait: Duration::from_secs(1) };

pub(crate) struct Forwarder {
    pub(super) consumer: Consumer,
    pub(super) schedule: Schedule,
    pub(super) chain: Chain,
    link: Link,
    intake: Intake,
    mover: Mover,
    cancellations: Cancellations,
    queries: Queries,
    copies: Copies,
    tracer: Tracer,
    status: Mutex<Result<(), String>>,
}

impl Forwarder {
    pub(crate) fn new(
        connection: &Connection,
        queues: &Queues,
        cancellations: &Cancellations,
        mover: &Mover,
    ) -> Self {
        Self {
            consumer: Consumer::forwarder(connection.streams()),
            schedule: Schedule::new(connection),
            chain: Chain::new(connection, queues, mover),
            link: connection.link(),
            intake: Intake::new(connection, queues, cancellations),
            mover: mover.clone(),
            cancellations: cancellations.clone(),
            queries: Queries::new(connection),
            copies: Copies::new(connection),
            tracer: Tracer::global(),
            status: Mutex::new(Err("the forwarder is starting".to_owned())),
        }
    }

    pub(crate) fn readiness(&self) -> Result<(), String> {
        self.status.lock().clone()
    }

    pub(crate) async fn run(&self, shutdown: &CancellationToken) {
        let mut pause = Pause::default();
        while !shutdown.is_cancelled() {
            let Err(error) = self.forward_while_connected(shutdown, &mut pause).await else { continue };
            if pause.is_first() {
                tracing::warn!(%error, "cannot forward jobs that are due; trying again");
            }
            *self.status.lock() = Err(format!("cannot forward jobs that are due: {error}"));
            pause.wait().await;
        }
    }

    async fn forward_while_connected(&self, shutdown: &CancellationToken, pause: &mut Pause) -> Result<()> {
        let session = self.link.session();
        shutdown.run_until_cancelled(self.consumer.reconcile()).await.transpose()?;
        // A broker that was killed before this moment may have forgotten that it delivered these.
        let older = self.consumer.stream().info().await?.state.last_seq;
        *self.status.lock() = Ok(());
        let mut puller = self.consumer.puller();
        while !shutdown.is_cancelled() && !session.is_cancelled() {
            let mut due = Vec::new();
            let pulled = puller.pull(PULL, |delivery| due.push(delivery)).await;
            self.forward(&due, |delivery| delivery.count > 1 || delivery.sequence <= older).await?;
            pulled?;
            pause.reset();
        }
        Ok(())
    }

    /// What fails is not acked, and comes again.
    pub(super) async fn forward(
        &self,
        due: &[Delivery],
        may_be_repeat: impl Fn(&Delivery) -> bool,
    ) -> Result<()> {
        let (mut fresh, mut doubtful) = (Vec::new(), Vec::new());
        for delivery in due {
            match decode_envelope(delivery) {
                Ok(job) if may_be_repeat(delivery) && !self.cancellations.covers(&job) => {
                    doubtful.push((job, delivery))
                }
                decoded => fresh.push(self.forward_once(decoded, delivery)),
            }
        }
        let (fresh, repeated) = join(join_all(fresh), self.forward_again(&doubtful)).await;
        if let Err(error) = repeated {
            tracing::warn!(%error, "{} jobs that are due must wait, since they may have been forwarded", doubtful.len());
        }
        fresh.into_iter().collect()
    }

    async fn forward_once(&self, decoded: Result<Job>, delivery: &Delivery) -> Result<()> {
        let mut hop = match decoded {
            _ if self.schedule.is_alarm(delivery) => {
                self.chain.on_alarm(&delivery.payload).await;
                Hop::default()
            }
            Err(error) => self.intake.reject(delivery, &error).await?,
            Ok(job) if self.cancellations.covers(&job) => Hop::end(Event::new(job, State::Cancelled)),
            Ok(job) => {
                self.tracer.waited("delay", &job, &trace::of(&job), job.made_at());
                let next = next::due(&job, time::now());
                Hop { event: Some(Event::new(next.clone(), State::Queued)), next: Some(next) }
            }
        };
        self.mover.hop(&mut hop, &delivery.receipt).await
    }

    async fn forward_again(&self, due: &[(Job, &Delivery)]) -> Result<()> {
        let Some(since) = due.iter().map(|(_, delivery)| delivery.stored_at).min() else { return Ok(()) };
        // A forward's event is stored before its copy, so a job with no such event has not been forwarded.
        let jobs = Vec::from_iter(due.iter().map(|(job, _)| job));
        let (begun, mut unsent) = self.partition_by_record(jobs, is_spent).await?;
        if !begun.is_empty() {
            // A copy leaves the streams only after its run is reported, so the store is asked second.
            let missing = self.copies.without_successor(begun, since).await?;
            unsent.extend(self.partition_by_record(missing, has_run_since).await?.1);
        }
        let settled = due.iter().map(|(job, delivery)| async {
            match unsent.iter().any(|unsent| std::ptr::eq(*unsent, job)) {
                true => self.forward_once(Ok(job.clone()), delivery).await,
                false => Ok(delivery.receipt.ack().await?),
            }
        });
        join_all(settled.collect::<Vec<_>>()).await.into_iter().collect()
    }

    /// Those of `jobs` whose record passes `test`, and the others, once the store has caught up.
    async fn partition_by_record<'a>(
        &self,
        jobs: Vec<&'a Job>,
        test: fn(&Record, &Job) -> bool,
    ) -> Result<(Vec<&'a Job>, Vec<&'a Job>)> {
        self.queries.catch_up().await?;
        let records =
            join_all(Vec::from_iter(jobs.iter().map(|job| self.queries.find(job.uuid(), false)))).await;
        let (mut passed, mut others) = (Vec::new(), Vec::new());
        for (job, record) in jobs.into_iter().zip(records) {
            if record?.is_some_and(|record| test(&record, job)) { &mut passed } else { &mut others }
                .push(job);
        }
        Ok((passed, others))
    }
}

/// Whether the copy that forwarding `job` makes has run, or has no need to.
fn has_run_since(record: &Record, job: &Job) -> bool {
    is_spent(record, &next::unchanged(job))
        || record.runs.iter().any(|run| (run.replay, run.step) > (job.replay, job.step))
}
