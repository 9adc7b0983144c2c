//! Letting a job in: confirm the job, then its first event, then answer.

use std::future::ready;

use bytes::Bytes;
use opentelemetry::Context;
use opentelemetry::trace::{Link, TraceContextExt};
use uuid::Uuid;

use super::admission::Admission;
use super::keys::Keys;
use crate::bodies::Bodies;
use crate::flow::{Mover, Spot};
use crate::lifecycle::held;
use crate::model::wire::{Body, Event, INLINE_BYTES, Job, Message};
use crate::model::{Submission, time};
use crate::query::SpentCheck;
use crate::queues::Queues;
use crate::topology::{Connection, Epochs};
use crate::trace::{self, Tracer};
use crate::{Error, Result, crash};

pub struct Submitter {
    pub(super) queues: Queues,
    pub(super) admission: Admission,
    pub(super) keys: Keys,
    pub(super) spent: SpentCheck,
    pub(super) epochs: Epochs,
    pub(super) bodies: Bodies,
    pub(super) mover: Mover,
    tracer: Tracer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Submitted {
    pub id: Uuid,
    /// Whether its key had been used already, so that `id` is the earlier job's.
    pub duplicate: bool,
}

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// The job belongs to this trace, or starts one if there is none.
    Within(&'a Context),
    /// The job is one of many: it starts a trace of its own, linked to this one. If it is held, it has a spot.
    LinkedTo(&'a Context, Option<&'a Spot>),
    /// As `Within`, for one of many rows of an outbox.
    Relayed(&'a Context, Option<&'a Spot>),
}

/// What becomes of a job whose queue is full.
#[derive(Clone, Copy)]
pub(super) enum IfFull {
    Refuse,
    /// An earlier submit may have stored it, so a refusal could be a lie.
    Wait,
}

impl Submitter {
    /// A submitter whose events share the batches of `mover`.
    pub fn new(connection: &Connection, queues: &Queues, mover: &Mover) -> Self {
        Self {
            queues: queues.clone(),
            admission: Admission::new(connection),
            keys: Keys::new(connection),
            spent: SpentCheck::new(connection),
            epochs: Epochs::new(connection),
            bodies: Bodies::new(connection),
            mover: mover.clone(),
            tracer: Tracer::global(),
        }
    }

    /// Submits a job. When this succeeds, the job is stored and will end.
    pub async fn submit(&self, submission: Submission, origin: Origin<'_>) -> Result<Submitted> {
        self.submit_job(self.prepare(submission)?, origin).await
    }

    /// Checks a job, and gives it the id that it has unless its key is known.
    pub fn prepare(&self, submission: Submission) -> Result<Box<Job>> {
        // Boxed, or each future on the way down would hold a copy, and copying them would take most of the time.
        let mut job = Box::new(submission.into_job(time::new_id(), time::now())?);
        self.choose_way(&mut job).map(|()| job)
    }

    /// Decides whether a job goes through the gate.
    pub(super) fn choose_way(&self, job: &mut Job) -> Result<()> {
        let policy = &self.queues.get(&job.queue).policy;
        held::check_priority(job, policy)?;
        job.held = held::needs_gate(job, policy);
        Ok(())
    }

    /// Submits a job that has been [prepared](Self::prepare).
    pub async fn submit_job(&self, job: Box<Job>, origin: Origin<'_>) -> Result<Submitted> {
        self.submit_watched(job, origin, ready(false)).await
    }

    /// The same for a caller that waits for the job. `has_ended` says whether it has seen the job end, after a
    /// moment at most. The store then knows of the job, and needs no event to tell it.
    pub async fn submit_watched(
        &self,
        mut job: Box<Job>,
        origin: Origin<'_>,
        has_ended: impl Future<Output = bool>,
    ) -> Result<Submitted> {
        let accepted = Submitted { id: job.uuid(), duplicate: false };
        self.queues.limits().check_body(job.payload_size())?;
        if !job.key.is_empty() {
            return Box::pin(self.submit_keyed(job, origin)).await;
        }
        self.admission.admit(&job, &self.queues).await?;
        let is_large = job.payload_size() > INLINE_BYTES as u64;
        if job.held || job.must_wait() || is_large || !self.queues.contains(&job.queue) {
            return Box::pin(self.accept(job, origin, IfFull::Refuse)).await.and(Ok(accepted));
        }
        // Thousands of these are in flight at once, so each keeps no more than its envelope.
        let span = self.start_send(&mut job, origin);
        let envelope = Bytes::from(job.encode_to_vec());
        let published = self.mover.enqueue_ready(&job, envelope.clone());
        drop(job);
        published.await.inspect_err(|error| refused(&span, error))?;
        crash::point("submit-after-publish");
        if !has_ended.await {
            self.mover.record_queued(&envelope).stored().await.inspect_err(|error| refused(&span, error))?;
        }
        crash::point("submit-after-event");
        Ok(accepted)
    }

    /// Moves a large result of job `id` to the object store, if the broker can spare the room.
    pub async fn spill_result(&self, id: Uuid, result: &mut Body) -> Result<()> {
        if result.inline.len() > INLINE_BYTES {
            Box::pin(self.admission.admit_result(result.size())).await?;
        }
        self.bodies.spill(id, result).await
    }

    /// Stores the job and its first event. Says whether the broker had the job already.
    pub(super) async fn accept(
        &self,
        mut job: Box<Job>,
        origin: Origin<'_>,
        if_full: IfFull,
    ) -> Result<bool> {
        let span = self.start_send(&mut job, origin);
        let spot =
            if let Origin::LinkedTo(_, spot) | Origin::Relayed(_, spot) = origin { spot } else { None };
        self.store(job, if_full, spot).await.inspect_err(|error| refused(&span, error))
    }

    pub(super) fn start_send(&self, job: &mut Job, origin: Origin<'_>) -> Context {
        let send = trace::producer("send").with_start_time(time::system(job.created_at));
        let span = match origin {
            Origin::Within(parent) | Origin::Relayed(parent, _) => self.tracer.start(send, job, parent),
            Origin::LinkedTo(request, _) => {
                let request = request.span().span_context().clone();
                let links = Vec::from_iter(request.is_valid().then(|| Link::with_context(request)));
                self.tracer.start(send.with_links(links), job, &Context::new())
            }
        };
        trace::adopt(job, &span);
        span
    }

    async fn store(&self, mut job: Box<Job>, if_full: IfFull, spot: Option<&Spot>) -> Result<bool> {
        self.queues.ensure(&job.queue).await?;
        self.bodies.spill_payload(&mut job).await?;
        let object = job.payload.as_ref().map(|payload| payload.object.clone()).unwrap_or_default();
        let stored = match job.held {
            true => Box::pin(self.mover.hold(&Event::arrival(*job), spot)).await.map(|()| false),
            false => self.publish(job, if_full).await,
        };
        if let Err(Error::Full(_)) = stored {
            let _ = Box::pin(self.bodies.remove(&object)).await;
        }
        stored
    }

    async fn publish(&self, mut job: Box<Job>, if_full: IfFull) -> Result<bool> {
        let confirmation = match if_full {
            IfFull::Refuse => self.mover.enqueue(&job).await?,
            IfFull::Wait => Box::pin(self.mover.move_on(&mut job)).await?,
        };
        crash::point("submit-after-publish");
        let recorded = self.mover.record(&Event::accepted(*job));
        recorded.await?;
        crash::point("submit-after-event");
        Ok(confirmation.duplicate)
    }
}

pub(super) fn refused(span: &Context, error: &Error) {
    trace::fail(span, "refused", &error.to_string());
}

/// `Full` promises that nothing was stored, which cannot be said of a job that was sent before.
pub(super) fn undecided(error: Error) -> Error {
    if let Error::Full(reason) = error { Error::Unavailable(reason) } else { error }
}
