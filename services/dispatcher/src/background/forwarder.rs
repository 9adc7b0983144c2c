//! Takes what the server's schedules have fired, and sends it on to its queue.
//!
//! The broker drops a repeated forward only for two minutes, and not across its own restart. So a job
//! that may have been forwarded before is looked for first, in the streams and then in the store.

use std::sync::Arc;

use futures_util::future::join_all;
use jetjobs_core::flow::{Copies, Hop, Intake, Mover, ScheduleStream, decode_envelope};
use jetjobs_core::lifecycle::{is_spent, next};
use jetjobs_core::model::time;
use jetjobs_core::model::wire::{Event, Job, State};
use jetjobs_core::query::SpentCheck;
use jetjobs_core::queues::{Cancellations, Queues};
use jetjobs_core::retry::Condition;
use jetjobs_core::topology::{Connection, Consumer, Delivery, Link, Streams};
use jetjobs_core::trace::{self, Tracer};
use jetjobs_core::{Error, Result};

use crate::cron::Chain;

pub(crate) struct Forwarder {
    pub(super) consumer: Consumer,
    pub(super) schedule: ScheduleStream,
    pub(super) streams: Streams,
    pub(super) chain: Arc<Chain>,
    pub(super) intake: Intake,
    pub(super) mover: Mover,
    pub(super) copies: Copies,
    pub(super) link: Link,
    cancellations: Cancellations,
    spent: SpentCheck,
    tracer: Tracer,
    pub(crate) condition: Condition,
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
            schedule: ScheduleStream::new(connection),
            streams: connection.streams().clone(),
            chain: Arc::new(Chain::new(connection, queues, mover)),
            link: connection.link(),
            intake: Intake::new(connection, queues, cancellations),
            mover: mover.clone(),
            cancellations: cancellations.clone(),
            spent: SpentCheck::new(connection),
            copies: Copies::new(connection),
            tracer: Tracer::global(),
            condition: Condition::unknown("forwarding jobs that are due"),
        }
    }

    /// What fails is not acked, and comes again.
    pub(super) async fn forward(&self, due: &[Delivery], may_be_repeats: bool) -> Result<()> {
        let decoded = Vec::from_iter(due.iter().map(|delivery| (delivery, decode_envelope(delivery))));
        let doubtful = decoded.iter().filter(|_| may_be_repeats);
        let (times, jobs): (Vec<_>, Vec<_>) =
            doubtful.filter_map(|(delivery, job)| Some((delivery.stored_at, job.as_ref().ok()?))).unzip();
        let followed = match times.into_iter().min() {
            Some(since) => self.copies.with_successor(&jobs, since).await?,
            None => Vec::new(),
        };
        let settled = decoded.into_iter().map(|(delivery, job)| async {
            match &job {
                // A copy leaves the streams only after its run is reported, so the store is asked second.
                Ok(job)
                    if may_be_repeats
                        && (followed.contains(job) || is_spent(&self.spent.ask(job).await, job)) =>
                {
                    Ok(delivery.receipt.ack().await?)
                }
                _ => self.settle(job, delivery).await,
            }
        });
        join_all(Vec::from_iter(settled)).await.into_iter().collect()
    }

    async fn settle(&self, decoded: Result<Job>, delivery: &Delivery) -> Result<()> {
        let mut hop = match decoded {
            _ if self.schedule.is_alarm(delivery) => {
                self.chain.on_alarm(&delivery.payload);
                Hop::default()
            }
            Err(error) => return self.reject(delivery, &error).await,
            Ok(job) if self.cancellations.covers(&job) => Hop::end(Event::new(job, State::Cancelled)),
            Ok(job) => {
                self.tracer.waited("delay", &job, &trace::of(&job), job.made_at());
                let next = next::due(&job, time::now());
                Hop::to(next.clone(), Event::new(next, State::Queued))
            }
        };
        self.mover.hop(&mut hop, &delivery.receipt).await
    }

    pub(super) async fn reject(&self, delivery: &Delivery, reason: &Error) -> Result<()> {
        self.mover.hop(&mut self.intake.reject(delivery, reason).await?, &delivery.receipt).await
    }
}
