//! Takes what the server's schedules have fired, and sends it on to its queue.

use std::time::Duration;

use futures_util::future::join_all;
use jetjobs_core::{
    Pipeline, Result,
    broker::{Delivery, Pause, Pull, Puller},
    names::FORWARDER,
    pipeline::{Cancellations, ConsumerPlan},
};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::cron;

const PULL: Pull = Pull { messages: 512, bytes: 8 << 20, wait: Duration::from_secs(1) };
/// Forwarding takes milliseconds. This is how soon another dispatcher takes over from one that died at it.
const LEASE: Duration = Duration::from_secs(5);

pub(super) struct Forwarder {
    pub(super) pipeline: Pipeline,
    pub(super) cancellations: Cancellations,
}

impl Forwarder {
    pub(super) fn consumer(&self) -> ConsumerPlan {
        let names = self.pipeline.names();
        ConsumerPlan {
            stream: names.schedule.clone(),
            name: FORWARDER.to_owned(),
            filter: names.scheduled("due.*"),
            lease: LEASE,
            concurrency: None,
            paused: false,
            paced: false,
        }
    }

    pub(super) async fn run(&self, status: &Mutex<Result<(), String>>, shutdown: &CancellationToken) {
        let mut pause = Pause::default();
        while let Err(error) = self.forward_until(shutdown, status, &mut pause).await {
            if pause.is_first() {
                tracing::warn!(%error, "cannot forward jobs that are due; trying again");
            }
            *status.lock() = Err(format!("cannot forward jobs that are due: {error}"));
            pause.wait().await;
        }
    }

    async fn forward_until(
        &self,
        shutdown: &CancellationToken,
        status: &Mutex<Result<(), String>>,
        pause: &mut Pause,
    ) -> Result<()> {
        let consumer = self.consumer();
        shutdown.run_until_cancelled(self.pipeline.reconcile_consumer(&consumer)).await.transpose()?;
        *status.lock() = Ok(());
        let mut puller = Puller::new(self.pipeline.broker(), &consumer.stream, &consumer.name);
        while !shutdown.is_cancelled() {
            let mut due = Vec::new();
            let pulled = puller.pull(PULL, |delivery| due.push(delivery)).await;
            // What fails is not acked, and comes again.
            join_all(due.iter().map(|delivery| self.forward(delivery)))
                .await
                .into_iter()
                .collect::<Result<()>>()?;
            pulled?;
            pause.reset();
        }
        Ok(())
    }

    pub(super) async fn forward(&self, delivery: &Delivery) -> Result<()> {
        if *delivery.subject != cron::due_subject(self.pipeline.names()) {
            return self.pipeline.forward(delivery, &self.cancellations).await;
        }
        cron::on_alarm(&self.pipeline, &delivery.payload).await;
        Ok(self.pipeline.broker().ack(&delivery.receipt).await?)
    }
}
