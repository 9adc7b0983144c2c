//! Letting a job in: confirm the job, then its first event, then answer.

use opentelemetry::Context;
use opentelemetry::trace::{Link, TraceContextExt};
use uuid::Uuid;

use super::admission::Admission;
use super::keys::Keys;
use crate::bodies::Bodies;
use crate::flow::{Claims, Mover};
use crate::model::wire::{Event, Job};
use crate::model::{Submission, time};
use crate::queues::Queues;
use crate::topology::Connection;
use crate::trace::{self, Tracer};
use crate::{Error, Result, crash};

pub struct Submitter {
    queues: Queues,
    admission: Admission,
    keys: Keys,
    claims: Claims,
    bodies: Bodies,
    mover: Mover,
    tracer: Tracer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Submitted {
    pub id: Uuid,
    /// Whether its key had been used already, so that `id` is the earlier job's.
    pub duplicate: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Origin<'a> {
    /// The job belongs to this trace, or starts one if there is none.
    Within(&'a Context),
    /// The job is one of many: it starts a trace of its own, linked to this one.
    LinkedTo(&'a Context),
}

impl Submitter {
    /// A submitter whose events share the batches of `mover`.
    pub fn new(connection: &Connection, queues: &Queues, mover: &Mover) -> Self {
        Self {
            queues: queues.clone(),
            admission: Admission::new(connection),
            keys: Keys::new(connection),
            claims: Claims::new(connection),
            bodies: Bodies::new(connection),
            mover: mover.clone(),
            tracer: Tracer::global(),
        }
    }

    /// Submits a job. When this succeeds, the job is stored and will end.
    pub async fn submit(&self, submission: Submission, origin: Origin<'_>) -> Result<Submitted> {
        // Boxed, or each future on the way down would hold a copy, and copying them would take most of the time.
        let job = Box::new(submission.into_job(Uuid::now_v7(), time::now())?);
        let limits = self.queues.limits();
        limits.check_body(job.payload_size())?;
        if !job.key.is_empty() {
            return Box::pin(self.submit_keyed(job, origin)).await;
        }
        let id = job.uuid();
        self.admission.admit(&job, &limits).await?;
        self.accept(job, origin).await?;
        Ok(Submitted { id, duplicate: false })
    }

    async fn submit_keyed(&self, mut job: Box<Job>, origin: Origin<'_>) -> Result<Submitted> {
        // A full pipeline still owes a resend the truth, so it is only refused once the key proves new.
        let admitted = match self.admission.admit(&job, &self.queues.limits()).await {
            Err(error @ Error::Unavailable(_)) => return Err(error),
            admitted => admitted,
        };
        let reserved = self.keys.reserve(&job).await?;
        crash::point("submit-after-reserve");
        let is_resend = reserved.reservation.job_id != job.id;
        job.id = reserved.reservation.job_id.clone();
        let id = job.uuid();
        if reserved.reservation.confirmed {
            return Ok(Submitted { id, duplicate: true });
        }
        admitted?;
        // The first sender was refused, is still at it, or died on the way. Which, only publishing tells.
        let has_run = is_resend && self.claims.is_taken(&job).await?;
        let duplicate = self.accept(job.clone(), origin).await? || has_run;
        self.keys.confirm(&job, reserved).await;
        Ok(Submitted { id, duplicate })
    }

    /// Stores the job and its first event. Says whether the broker had the job already.
    async fn accept(&self, mut job: Box<Job>, origin: Origin<'_>) -> Result<bool> {
        let span = self.start_send(&job, origin);
        trace::adopt(&mut job, &span);
        let stored = self.store(job).await;
        stored.inspect_err(|error| trace::fail(&span, "refused", &error.to_string()))
    }

    fn start_send(&self, job: &Job, origin: Origin<'_>) -> Context {
        let send = trace::producer("send").with_start_time(time::system(job.created_at));
        match origin {
            Origin::Within(parent) => self.tracer.start(send, job, parent),
            Origin::LinkedTo(request) => {
                let request = request.span().span_context().clone();
                let links = Vec::from_iter(request.is_valid().then(|| Link::with_context(request)));
                self.tracer.start(send.with_links(links), job, &Context::new())
            }
        }
    }

    async fn store(&self, mut job: Box<Job>) -> Result<bool> {
        self.queues.ensure(&job.queue).await?;
        self.bodies.spill_payload(&mut job).await?;
        let confirmation = match self.mover.enqueue(&job).await {
            Ok(confirmation) => confirmation,
            Err(error) => {
                if let (Error::Full(_), Some(payload)) = (&error, &job.payload) {
                    let _ = Box::pin(self.bodies.remove(&payload.object)).await;
                }
                return Err(error);
            }
        };
        crash::point("submit-after-publish");
        let recorded = self.mover.record(&Event::accepted(*job));
        recorded.await?;
        crash::point("submit-after-event");
        Ok(confirmation.duplicate)
    }
}
