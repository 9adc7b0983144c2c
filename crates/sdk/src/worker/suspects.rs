//! Telling a job that kills its worker from the jobs that ran beside it.
//!
//! All of them lose their leases, so a lost lease proves nothing. After two, a job is a suspect:
//! suspects run one at a time per worker, and each start is stored first. A start that is never
//! followed by an end is evidence against that one job. Suspects stay in their own queue, so its
//! pause and limits cover them as they are.

use std::{sync::Arc, time::Duration};

use jetjobs_core::{
    Result,
    lifecycle::MAX_TRIALS,
    pipeline::{Hop, persist},
    trace,
    wire::{DeadReason, Event, Job},
};
use tokio::time::timeout;

use super::{execute::Execution, slots::Slot};

/// How long a suspect holds its slot while another is on trial.
const WAIT_FOR_TURN: Duration = Duration::from_millis(500);
/// It then stays away for this long, and up to as long again.
const STAY_AWAY: Duration = Duration::from_secs(2);
/// How long a last trial waits for the worker's other jobs. One that has lived so long is hardly poison.
const WAIT_FOR_QUIET: Duration = Duration::from_secs(10);

impl Execution {
    pub(super) async fn try_suspect(self: Box<Self>, job: Box<Job>, slot: Slot) {
        let engine = Arc::clone(&self.engine);
        let turn =
            timeout(WAIT_FOR_TURN, engine.stopping.run_until_cancelled(engine.trial_turn.lock())).await;
        let Ok(Some(_turn)) = turn else {
            drop(slot);
            return self.put_back(*job, STAY_AWAY.mul_f64(1.0 + fastrand::f64())).await;
        };
        if let Err(error) = self.hold_trial(job, slot).await {
            tracing::error!(%error, "cannot try a suspect; leaving it to its lease");
        }
    }

    async fn hold_trial(self: Box<Self>, job: Box<Job>, slot: Slot) -> Result<()> {
        let engine = Arc::clone(&self.engine);
        let pipeline = &engine.pipeline;
        let trials = persist("reading a suspect's trials", || pipeline.trials(&job)).await?;
        if !self.lease.is_held() {
            return Ok(());
        }
        if trials >= MAX_TRIALS {
            self.convict(*job).await;
            return Ok(());
        }
        // Nothing starts beside the last trial, so that fresh poison cannot convict a healthy job.
        let alone = (trials + 1 == MAX_TRIALS).then(|| engine.slots.close());
        if let Some(alone) = &alone {
            let _ =
                timeout(WAIT_FOR_QUIET, engine.stopping.run_until_cancelled(alone.until_one_is_used())).await;
        }
        persist("recording a trial", || pipeline.set_trials(&job, trials + 1)).await?;
        self.attempt(job.clone(), slot, true).await;
        // Still in its turn: the next suspect may kill the process, and this one has been cleared.
        persist("clearing a suspect", || pipeline.set_trials(&job, 0)).await
    }

    async fn convict(self, job: Job) {
        let error = format!("its worker died in each of {MAX_TRIALS} runs in which it was the only suspect");
        tracing::warn!(job_id = %job.uuid(), trace_id = trace::trace_id(&job.traceparent), kind = job.kind, "dead: {error}");
        let event = Event { delivery: self.delivery.count, ..Event::dead(job, DeadReason::Crashed, error) };
        if self.settle(&mut Hop { event: Some(event), next: None }, true).await {
            self.lease.settled();
        }
    }
}
