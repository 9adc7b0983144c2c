//! One delivery, top to bottom: read it, run it, decide, settle. Only [`Execution::settle`] acks a job that ran.

use std::{sync::Arc, time::Duration};

use jetjobs_core::{
    broker::{Delivery, Pause},
    crash, info,
    lifecycle::{self, Ending, Retry, Verdict},
    pipeline::{Hop, persist},
    time, trace,
    wire::{Event, Job, Outcome, State},
};
use opentelemetry::{KeyValue, trace::TraceContextExt};

use super::{
    attempt::{self, Finish},
    engine::Engine,
    leases::Lease,
    slots::Slot,
};
use crate::{
    Body, JobError,
    context::{Run, Signals},
};

pub(super) struct Execution {
    pub(super) engine: Arc<Engine>,
    pub(super) queue: Arc<str>,
    pub(super) delivery: Delivery,
    pub(super) lease: Lease,
}

impl Execution {
    /// Boxed, like its job: every future that held them would copy them, and that took a quarter of the time.
    pub(super) fn new(engine: &Arc<Engine>, queue: &Arc<str>, delivery: Delivery, lease: Lease) -> Box<Self> {
        if delivery.count > 1 {
            engine.metrics.redelivered(queue);
        }
        Box::new(Self { engine: Arc::clone(engine), queue: Arc::clone(queue), delivery, lease })
    }

    /// Without a slot, the job is handed back.
    pub(super) fn spawn(self: Box<Self>, slot: Option<Slot>) {
        self.engine.tasks.clone().spawn(Box::pin(self.run(slot)));
    }

    async fn run(self: Box<Self>, slot: Option<Slot>) {
        let Engine { pipeline, cancellations, stopping, .. } = &*self.engine;
        let job = match persist("reading a job", || pipeline.take_in(&self.delivery, cancellations)).await {
            Ok(Some(job)) => Box::new(job),
            Ok(None) => return,
            Err(error) => return tracing::error!(%error, "cannot read a job; leaving it to its lease"),
        };
        match slot.filter(|_| !stopping.is_cancelled() && !pipeline.queue(&self.queue).policy.paused) {
            None => Box::pin(self.put_back(*job, Duration::ZERO)).await,
            Some(slot) if lifecycle::is_suspect(&job, self.delivery.count) => {
                Box::pin(self.try_suspect(job, slot)).await
            }
            Some(slot) => self.attempt(job, slot, false).await,
        }
    }

    /// Runs the job and settles it. A trial's start is stored before its handler is called.
    pub(super) async fn attempt(self: Box<Self>, job: Box<Job>, slot: Slot, is_trial: bool) {
        let engine = Arc::clone(&self.engine);
        let payload = self.load_payload(&job).await;
        if !self.lease.is_held() {
            return;
        }
        let run = self.begin(*job);
        if is_trial {
            let recorded = engine.pipeline.record(&self.event(&run, State::Running));
            let _ = recorded.await;
        }
        crash::point("worker-before-run");
        let (mut finish, slot) = attempt::supervise(&self, &run, payload, slot).await;
        self.store_result(&run, &mut finish).await;
        self.lease.set_run(None);
        let _unsettled = engine.unsettled.acquire().await;
        drop(slot);

        let policy = &engine.pipeline.queue(&self.queue).policy;
        let verdict =
            lifecycle::decide(&run.job, policy, finish.ending, self.lease.is_held(), fastrand::f64());
        self.report(&run, &finish, verdict);
        let mut hop = self.hop_for(&run, &finish, verdict);
        // An end that was earned stands whoever holds the lease. Anything else is its holder's to say.
        let needs_lease = !matches!(verdict, Verdict::Succeed | Verdict::Cancel);
        if verdict != Verdict::Abandon && self.settle(&mut hop, needs_lease).await {
            return self.lease.settled();
        }
        let abandoned = Box::new(self.hop_for(&run, &finish, Verdict::Abandon).event.unwrap_or_default());
        drop(self);
        let _ = Box::pin(persist("reporting a lost lease", || engine.pipeline.record(&abandoned))).await;
    }

    /// Returns a job that has not been started to its queue, after `wait`.
    pub(super) async fn put_back(self: Box<Self>, job: Job, wait: Duration) {
        let lost = self.delivery.count.saturating_sub(1);
        let mut next = Job { lost_leases: job.lost_leases.saturating_add(lost), ..job.next_step() };
        if !wait.is_zero() {
            next.scheduled_at = time::now();
            next.ready_at = time::after(next.scheduled_at, wait);
        }
        // The next copy's deliveries count from one again, so the history must hear of lost leases now.
        let event =
            (lost > 0).then(|| Event { delivery: self.delivery.count, ..Event::new(job, State::Queued) });
        if self.settle(&mut Hop { event, next: Some(next) }, true).await {
            self.lease.settled();
        }
    }

    /// Makes the hop, however long the broker takes. It fails only if it needs a lease that lapses first.
    pub(super) async fn settle(&self, hop: &mut Hop, needs_lease: bool) -> bool {
        let mut pause = Pause::default();
        let has_event = hop.event.is_some();
        loop {
            let is_committed = has_event && hop.event.is_none();
            if needs_lease && !is_committed && !self.lease.is_held() {
                return false;
            }
            match self.engine.pipeline.hop(hop, &self.delivery.receipt).await {
                Ok(()) => return true,
                Err(error) if pause.is_first() => tracing::warn!(%error, "cannot settle a job; trying again"),
                Err(_) => {}
            }
            Box::pin(pause.wait()).await;
        }
    }

    async fn load_payload(&self, job: &Job) -> Result<Body, JobError> {
        let gone = || JobError::permanent("the payload is no longer in the object store");
        let payload = job.payload.as_ref().ok_or_else(gone)?;
        let bytes = persist("fetching a payload", || self.engine.pipeline.load(payload)).await?;
        Ok(Body::loaded(payload, bytes.ok_or_else(gone)?))
    }

    fn begin(&self, mut job: Job) -> Arc<Run> {
        let Engine { pipeline, metrics, cancellations, grace_over, name, .. } = &*self.engine;
        let (parent, started_at) = (trace::of(&job), time::now());
        pipeline.tracer().waited("wait", &job, &parent, job.ready_at);
        metrics.started(&self.queue, time::between(job.ready_at, started_at));
        let span = pipeline.tracer().start(trace::consumer("process"), &job, &parent);
        if span.span().is_recording() {
            let attempt = KeyValue::new("job.attempt", i64::from(job.attempt()));
            span.span().set_attributes([attempt, KeyValue::new("messaging.client.id", name.clone())]);
        }
        if job.traceparent.is_empty() {
            trace::adopt(&mut job, &span);
        }
        let run = Arc::new(Run {
            job,
            started_at,
            span,
            pipeline: Some(pipeline.clone()),
            signals: Signals::default(),
        });
        self.lease.set_run(Some(Arc::clone(&run)));
        // Either may have come while the job was being prepared, when no run was there to be told.
        if cancellations.covers(&run.job) {
            let _ = run.signals.stop.set(Ending::Cancelled);
        } else if grace_over.is_cancelled() {
            let _ = run.signals.stop.set(Ending::HandedBack);
        }
        run
    }

    async fn store_result(&self, Run { job, signals, .. }: &Run, finish: &mut Finish) {
        let pipeline = &self.engine.pipeline;
        let Some(result) = &mut finish.result else { return };
        if let Err(error) = pipeline.check_size(result.size()).and(result.check_content_type()) {
            *finish =
                Finish::new(Ending::Failed(Retry::Never), format!("the result cannot be stored: {error}"));
            return;
        }
        let mut pause = Pause::default();
        while let Err(error) = pipeline.spill(job.uuid(), result).await {
            // The broker may never have room, and then this is the only way to free the slot.
            if let Some(ending) = signals.stop.get() {
                *finish = Finish::new(*ending, String::new());
                return;
            }
            if pause.is_first() {
                tracing::warn!(job_id = %job.uuid(), %error, "cannot store a result; trying again");
            }
            Box::pin(pause.wait()).await;
        }
    }

    /// The run has begun or ended, and has left the job in `state`.
    pub(super) fn event(&self, run: &Run, state: State) -> Event {
        let job = &run.job;
        let record = jetjobs_core::wire::Run {
            replay: job.replay,
            step: job.step,
            delivery: self.delivery.count,
            number: job.attempt(),
            worker: self.engine.name.clone(),
            started_at: run.started_at,
            ..Default::default()
        };
        Event {
            delivery: self.delivery.count,
            run: Some(record),
            progress: run.signals.progress.lock().clone(),
            ..Event::new(job.clone(), state)
        }
    }

    fn hop_for(&self, run: &Run, finish: &Finish, verdict: Verdict) -> Hop {
        let mut event = self.event(run, verdict.state());
        if let Some(record) = &mut event.run {
            record.finished_at = finish.at;
            record.set_outcome(finish.ending.outcome(verdict));
            record.error.clone_from(&finish.error);
        }
        if trace::is_sampled(&run.span) {
            event.traceparent = trace::traceparent(&run.span);
        }
        let mut next = None;
        match verdict {
            Verdict::Succeed => event.result.clone_from(&finish.result),
            Verdict::Dead(reason) => event.set_dead_reason(reason),
            Verdict::Again { wait, state } => {
                let ready_at = time::after(finish.at, wait);
                event.run_at = if state == State::Queued { 0 } else { ready_at };
                let attempts = run.job.attempts + u32::from(state == State::Retrying);
                next = Some(Job {
                    attempts,
                    ready_at,
                    scheduled_at: finish.at,
                    lost_leases: 0,
                    ..run.job.next_step()
                });
            }
            Verdict::Cancel | Verdict::Abandon => {}
        }
        Hop { event: Some(event), next }
    }

    /// Ends the attempt's span, counts it, and logs it unless it succeeded.
    fn report(&self, run: &Run, finish: &Finish, verdict: Verdict) {
        let Run { job, span, started_at, .. } = run;
        let wire_outcome = finish.ending.outcome(verdict);
        let outcome = info::Outcome::from_wire(wire_outcome);
        let kind = self.engine.handlers.get_key_value(job.kind.as_str()).map(|(kind, _)| kind);
        self.engine.metrics.finished(&self.queue, kind, outcome, time::between(*started_at, finish.at));

        let outcome = outcome.map_or("", info::Outcome::as_str);
        macro_rules! log {
            ($level:ident, $($rest:tt)*) => {
                tracing::$level!(
                    job_id = %job.uuid(), trace_id = trace::trace_id(&job.traceparent),
                    kind = job.kind, attempt = job.attempt(), outcome, $($rest)*
                )
            };
        }
        match wire_outcome {
            Outcome::Succeeded | Outcome::Snoozed => log!(debug, "run ended"),
            Outcome::Cancelled | Outcome::HandedBack => log!(info, "run stopped"),
            _ => {
                log!(warn, error = finish.error, is_dead = verdict.state() == State::Dead, "run failed");
                trace::fail(span, outcome, &finish.error);
            }
        }
        span.span().set_attribute(KeyValue::new("job.outcome", outcome));
        span.span().end();
    }
}
