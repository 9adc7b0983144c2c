//! Storing what became of a message, and acking it. Nothing else acks a job.

use std::sync::Arc;

use bytes::Bytes;
use jetjobs_core::flow::{Hop, Recording};
use jetjobs_core::lifecycle::{self, Ending, Verdict, next};
use jetjobs_core::model::wire::{self, Event, Job, MAX_ERROR_BYTES, Message, Outcome, State, clip};
use jetjobs_core::model::{info, time};
use jetjobs_core::retry::{Pause, persist};
use jetjobs_core::topology::Headers;
use jetjobs_core::{Error, Result, crash, trace};
use opentelemetry::KeyValue;
use opentelemetry::trace::TraceContextExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::holders;
use super::in_hand::InHand;
use super::inlet::Inlet;
use crate::run::Run;

/// How a run ended.
pub(super) struct Finish {
    pub(super) ending: Ending,
    pub(super) result: Option<wire::Body>,
    pub(super) error: String,
    pub(super) at: i64,
}

/// A job whose end is on its way to the broker.
struct End {
    message: Box<InHand>,
    event: Bytes,
    recording: Recording,
    _turn: Option<OwnedSemaphorePermit>,
    _task: TaskTrackerToken,
}

impl End {
    /// One task waits for all the ends, so that each job's own can give back its memory while that is still in the
    /// CPU's cache.
    fn send(mut message: Box<InHand>, event: Bytes, turn: Option<OwnedSemaphorePermit>) {
        crash::point("hop-before-event");
        message.delivery.headers = Headers::Parsed(None);
        let worker = Arc::clone(&message.worker);
        let (recording, task) = (worker.mover.record_encoded(&[&event]), worker.tasks.token());
        worker.ends.add(Self { message, event, recording, _turn: turn, _task: task }.settle_in_turn());
    }

    async fn settle_in_turn(self) {
        if self.recording.stored().await.is_ok() && self.message.delivery.receipt.is_fresh() {
            crash::point("hop-after-event");
            if self.message.ack(true).await.is_ok() {
                return self.message.lease.settled();
            }
        }
        tokio::spawn(self.settle_alone());
    }

    async fn settle_alone(self) {
        let hop = match self.recording.stored().await {
            Ok(()) => Hop::default(),
            Err(_) => Hop::end(Event::decode(self.event).expect("an event that was encoded here")),
        };
        self.message.settle(hop, false).await;
    }
}

impl Finish {
    pub(super) fn new(ending: Ending, error: String) -> Self {
        Self { ending, result: None, error: clip(error, MAX_ERROR_BYTES), at: time::now() }
    }
}

impl InHand {
    /// Decides what follows a run, and stores that.
    pub(super) async fn conclude(
        self: Box<Self>,
        run: &Run,
        finish: &Finish,
        turn: Option<OwnedSemaphorePermit>,
    ) {
        // An end that was earned stands whoever has the lease. Anything else is for its owner to say.
        let needs_lease = !matches!(finish.ending, Ending::Succeeded | Ending::Cancelled);
        // A suspect's turn lasts until its end is stored.
        if needs_lease || self.is_suspect {
            Box::pin(self.conclude_alone(run, finish, needs_lease)).await;
        } else {
            let verdict = self.judge(run, finish, true);
            let event = self.end_event(run, finish, verdict).encode_to_vec();
            End::send(self, event.into(), turn);
        }
    }

    fn judge(&self, run: &Run, finish: &Finish, has_lease: bool) -> Verdict {
        let policy = &self.worker.queues.get(&self.inlet.queue).policy;
        let verdict = lifecycle::decide(&run.job, policy, finish.ending, has_lease, fastrand::f64());
        self.report(run, finish, verdict);
        verdict
    }

    async fn conclude_alone(self: Box<Self>, run: &Run, finish: &Finish, needs_lease: bool) {
        let has_lease =
            !needs_lease || (finish.ending != Ending::Overtaken && self.is_owner(Some(run)).await);
        let verdict = self.judge(run, finish, has_lease);
        if has_lease && self.hop(&mut self.hop_for(run, finish, verdict), needs_lease, Some(run)).await {
            return self.lease.settled();
        }
        let abandoned = self.end_event(run, finish, Verdict::Abandon);
        drop(self.lease);
        let _ = Box::pin(persist("reporting a lost lease", || self.worker.mover.record(&abandoned))).await;
    }

    /// Whether what becomes of the job is ours to say. After a `run`, a lease that has lapsed can be won back.
    async fn is_owner(&self, run: Option<&Run>) -> bool {
        if !self.lease.is_valid()
            && let Some(run) = run.filter(|run| run.exchange.called_at.get().is_some())
            && Box::pin(holders::is_still_ours(&self.worker, &run.job, &self.delivery)).await
        {
            self.lease.restore();
        }
        self.lease.is_valid()
    }

    /// Returns a job that has not been started to its queue.
    ///
    /// The lease must outlast the event. Whoever got the job before that was stored may be running it, and whoever
    /// gets it afterwards finishes the move.
    pub(super) async fn put_back(self: Box<Self>, job: Job) {
        let (mut hop, mut pause) = (Hop::put_back(job, self.delivery.count), Pause::default());
        while self.may_start() {
            if hop.event.is_none() {
                return self.settle(hop, false).await;
            }
            if let Err(error) = self.worker.mover.store_event(&mut hop).await {
                Box::pin(wait_after(&error, &mut pause)).await;
            }
        }
    }

    /// Settles a message whose job was not started.
    pub(super) async fn settle(self: Box<Self>, mut hop: Hop, needs_lease: bool) {
        if self.hop(&mut hop, needs_lease, None).await {
            self.lease.settled();
        }
    }

    /// Makes the hop, however long the broker takes. It fails only if it needs a lease that lapses first.
    async fn hop(&self, hop: &mut Hop, needs_lease: bool, run: Option<&Run>) -> bool {
        let mut pause = Pause::default();
        let has_event = hop.event.is_some();
        loop {
            let is_committed = has_event && hop.event.is_none();
            if needs_lease && !is_committed && !self.is_owner(run).await {
                return false;
            }
            let stored = self.worker.mover.store(hop).await;
            match if stored.is_ok() { self.ack(run.is_some()).await } else { stored } {
                Ok(()) => return true,
                Err(error) => Box::pin(wait_after(&error, &mut pause)).await,
            }
        }
    }

    async fn ack(&self, has_run: bool) -> Result<()> {
        let (Inlet { pace, removal, .. }, now) = (&*self.inlet, Instant::now());
        if has_run {
            pace.count(now);
            if self.worker.pace.count(now) && self.may_be_purged && removal.keep(&self.delivery, now) {
                return Ok(());
            }
        }
        Ok(self.delivery.receipt.ack().await?)
    }

    fn end_event(&self, run: &Run, finish: &Finish, verdict: Verdict) -> Event {
        let mut event = Event { log: run.log(), ..run.event(verdict.state()) };
        if let Some(record) = &mut event.run {
            record.finished_at = finish.at;
            record.set_outcome(finish.ending.outcome(verdict));
            record.error.clone_from(&finish.error);
        }
        if trace::is_sampled(&run.span) {
            event.traceparent = trace::traceparent(&run.span);
        }
        match verdict {
            Verdict::Succeed => event.result.clone_from(&finish.result),
            Verdict::Dead(reason) => event.set_dead_reason(reason),
            Verdict::Again { .. } | Verdict::Cancel | Verdict::Abandon => {}
        }
        event
    }

    fn hop_for(&self, run: &Run, finish: &Finish, verdict: Verdict) -> Hop {
        let event = self.end_event(run, finish, verdict);
        let Verdict::Again { wait, state } = verdict else { return Hop::end(event) };
        let next = next::after_run(&run.job, state, finish.at, wait);
        let run_at = if state == State::Queued { 0 } else { next.ready_at };
        let suspension = run.exchange.steps.get().and_then(|journal| journal.suspension());
        Hop::again(
            next::remembering(next, finish.ending, &self.worker.name),
            Event { run_at, suspension, ..event },
        )
    }

    /// Ends the attempt's span, counts it, and logs it unless it succeeded.
    fn report(&self, run: &Run, finish: &Finish, verdict: Verdict) {
        let Run { job, span, started_at, .. } = run;
        let wire_outcome = finish.ending.outcome(verdict);
        let outcome = info::Outcome::from_wire(wire_outcome);
        let kind = self.worker.kinds.get_key_value(job.kind.as_str()).map(|(kind, _)| kind);
        self.worker.metrics.finished(&self.inlet.queue, kind, outcome, time::between(*started_at, finish.at));

        let outcome = outcome.map_or("", info::Outcome::as_str);
        macro_rules! log {
            ($level:ident, $($rest:tt)*) => {
                tracing::$level!(
                    job_id = %job.uuid(), trace_id = job.trace_id(),
                    kind = job.kind, attempt = job.attempt(), outcome, $($rest)*
                )
            };
        }
        match wire_outcome {
            Outcome::Succeeded | Outcome::Snoozed | Outcome::Suspended => log!(debug, "run ended"),
            Outcome::Cancelled | Outcome::HandedBack if finish.error.is_empty() => log!(info, "run stopped"),
            Outcome::HandedBack => log!(warn, error = finish.error, "run interrupted; it uses no attempt"),
            _ => {
                log!(warn, error = finish.error, is_dead = verdict.state() == State::Dead, "run failed");
                trace::fail(span, outcome, &finish.error);
            }
        }
        span.span().set_attribute(KeyValue::new("job.outcome", outcome));
        span.span().end();
    }
}

async fn wait_after(error: &Error, pause: &mut Pause) {
    if pause.is_first() {
        tracing::warn!(%error, "cannot settle a job; trying again");
    }
    pause.wait().await;
}
