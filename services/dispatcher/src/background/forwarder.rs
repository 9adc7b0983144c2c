//! Takes what the server's schedules have fired, and sends it on to its queue.
//!
//! The broker drops a repeated forward only for two minutes, and not across its own restart. So a job
//! that may have been forwarded before is looked for first, in the streams and then in the store.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use jetjobs_core::flow::{Copies, Hop, Intake, Mover, ScheduleStream, decode_envelope};
use jetjobs_core::lifecycle::{is_spent, next};
use jetjobs_core::model::time;
use jetjobs_core::model::wire::{Event, Job, State};
use jetjobs_core::query::SpentCheck;
use jetjobs_core::queues::{Cancellations, Queues};
use jetjobs_core::retry::{Condition, Pause};
use jetjobs_core::topology::{Connection, Consumer, Delivery, Link, Pull};
use jetjobs_core::trace::{self, Tracer};
use jetjobs_core::{Error, Result};
use tokio_util::sync::CancellationToken;

use crate::cron::Chain;

const PULL: Pull = Pull { messages: 512, bytes: 8 << 20, wait: Duration::from_secs(1) };
/// A broker that is killed forgets only its last deliveries, which are the first to come again.
const MOST_FORGOTTEN: usize = 8 * PULL.messages;

pub(crate) struct Forwarder {
    pub(super) consumer: Consumer,
    pub(super) schedule: ScheduleStream,
    pub(super) chain: Chain,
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
            chain: Chain::new(connection, queues, mover),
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

    pub(crate) async fn run(&self, shutdown: &CancellationToken) {
        let mut pause = Pause::default();
        while !shutdown.is_cancelled() {
            let Err(error) = self.forward_while_connected(shutdown, &mut pause).await else { continue };
            self.condition.fail(&error);
            pause.wait().await;
        }
    }

    async fn forward_while_connected(&self, shutdown: &CancellationToken, pause: &mut Pause) -> Result<()> {
        let session = self.link.session();
        shutdown.run_until_cancelled(self.consumer.reconcile()).await.transpose()?;
        // The broker may have been killed just before now. A replicated stream forgets nothing.
        let stream = self.consumer.stream.info().await?;
        let mut in_doubt = if stream.config.num_replicas > 1 { 0 } else { MOST_FORGOTTEN };
        self.condition.clear();
        let mut puller = self.consumer.puller();
        while !shutdown.is_cancelled() && !session.is_cancelled() {
            let mut due = Vec::new();
            let pulled = puller.pull(PULL, |delivery| due.push(delivery)).await;
            self.forward(&due, |delivery| {
                delivery.count > 1 || (in_doubt > 0 && delivery.sequence <= stream.state.last_seq)
            })
            .await?;
            in_doubt = in_doubt.saturating_sub(due.len());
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
        let decoded = Vec::from_iter(due.iter().map(|delivery| (delivery, decode_envelope(delivery))));
        let doubtful = decoded.iter().filter(|(delivery, _)| may_be_repeat(delivery));
        let (times, jobs): (Vec<_>, Vec<_>) =
            doubtful.filter_map(|(delivery, job)| Some((delivery.stored_at, job.as_ref().ok()?))).unzip();
        let followed = match times.into_iter().min() {
            Some(since) => self.copies.with_successor(&jobs, since).await?,
            None => HashSet::new(),
        };
        let settled = decoded.into_iter().map(|(delivery, job)| async {
            match &job {
                // A copy leaves the streams only after its run is reported, so the store is asked second.
                Ok(job)
                    if may_be_repeat(delivery)
                        && (followed.contains(&job.id) || is_spent(&self.spent.ask(job).await, job)) =>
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
                self.chain.on_alarm(&delivery.payload).await;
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
