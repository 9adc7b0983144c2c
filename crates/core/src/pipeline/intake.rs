//! What a delivered message turns out to be, and what follows if it is not a job to run.

use uuid::{Builder, Uuid};

use super::{Cancellations, Hop, Pipeline};
use crate::{
    Error, Result, Submission,
    broker::Delivery,
    names::{DEFAULT_QUEUE, Names, check_name},
    time, trace,
    wire::{Body, CONTENT_TYPE, DeadReason, ENVELOPE, Event, Job, Message, State},
};

/// The kind under which a message that is not a job is dead-lettered.
const UNDECODABLE_KIND: &str = "undecodable";

impl Pipeline {
    /// Reads a message of the inbox. Gives the job if it is to be run; otherwise the message has
    /// been settled: it was undecodable, cancelled, a twin, or not due yet. Safe to repeat after an error.
    pub async fn take_in(&self, delivery: &Delivery, cancellations: &Cancellations) -> Result<Option<Job>> {
        let is_envelope = delivery.header(CONTENT_TYPE) == Some(ENVELOPE);
        let decoded = if is_envelope { from_envelope(delivery) } else { from_plain_json(delivery) };
        let mut job = match decoded {
            Ok(job) => job,
            Err(error) => return Box::pin(self.set_aside(delivery, &error)).await.map(|()| None),
        };
        let queue = Names::queue_of(&delivery.subject);
        if job.queue != queue {
            if let Err(error) = check_name("queue", queue) {
                return Box::pin(self.set_aside(delivery, &error)).await.map(|()| None);
            }
            queue.clone_into(&mut job.queue);
        }
        // Anyone can publish a message so large that no event could carry it.
        self.spill_payload(&mut job).await?;

        let hop = if cancellations.covers(&job) {
            Hop {
                event: Some(Event { delivery: delivery.count, ..Event::new(job, State::Cancelled) }),
                next: None,
            }
        } else if job.unclaimed && !Box::pin(self.claim(&job, delivery.sequence)).await? {
            Hop { event: None, next: None }
        } else if !is_envelope && job.must_wait() {
            let next = job.next_step();
            Hop {
                event: Some(Event { run_at: job.ready_at, ..Event::new(job, State::Scheduled) }),
                next: Some(next),
            }
        } else {
            job.unclaimed = false;
            return Ok(Some(job));
        };
        Box::pin(self.hop_once(hop, &delivery.receipt)).await.map(|()| None)
    }

    /// Sends a job on to its queue, from the schedule stream. Safe to repeat, also side by side.
    pub async fn forward(&self, delivery: &Delivery, cancellations: &Cancellations) -> Result<()> {
        let job = match from_envelope(delivery) {
            Ok(job) => job,
            Err(error) => return self.set_aside(delivery, &error).await,
        };
        if cancellations.covers(&job) {
            let hop = Hop { event: Some(Event::new(job, State::Cancelled)), next: None };
            return self.hop_once(hop, &delivery.receipt).await;
        }
        // The broker's clock has said that it is due. If ours is behind, it must not go round again.
        let now = time::now();
        let next = Job { ready_at: now, scheduled_at: now, ..job.next_step() };
        if delivery.count > 1 && self.has_run(&next).await {
            return Ok(self.broker().ack(&delivery.receipt).await?);
        }
        self.tracer().waited("delay", &job, &trace::of(&job), job.made_at());
        let hop = Hop { event: Some(Event::new(next.clone(), State::Queued)), next: Some(next) };
        self.hop_once(hop, &delivery.receipt).await
    }

    /// Whether the store knows of a run of `job` or of a later copy. The broker forgets ids; the store does not.
    async fn has_run(&self, job: &Job) -> bool {
        let Ok(Some(record)) = self.find(job.uuid(), false).await else { return false };
        record.runs.iter().any(|run| run.replay == job.replay && run.step >= job.step)
    }

    /// Dead-letters a message that no worker will get: a job as itself, anything else as `undecodable`.
    pub async fn set_aside(&self, delivery: &Delivery, error: &Error) -> Result<()> {
        let (mut job, reason, error) = match from_envelope(delivery) {
            Ok(job) => (job, DeadReason::Permanent, error.to_string()),
            Err(_) => (
                self.wrap(delivery)?,
                DeadReason::Undecodable,
                format!("not a job, on {}: {error}", delivery.subject),
            ),
        };
        self.spill_payload(&mut job).await?;
        tracing::warn!(job_id = %job.uuid(), ?error, "dead-lettering a message");
        self.hop_once(Hop { event: Some(Event::dead(job, reason, error)), next: None }, &delivery.receipt)
            .await
    }

    /// A job whose payload is the message's bytes.
    fn wrap(&self, delivery: &Delivery) -> Result<Job> {
        let queue = Names::queue_of(&delivery.subject);
        let is_queue = self.settings().borrow().queues.contains_key(queue)
            && *delivery.subject == self.names().queue(queue);
        let submission = Submission {
            kind: UNDECODABLE_KIND.to_owned(),
            queue: Some(if is_queue { queue } else { DEFAULT_QUEUE }.to_owned()),
            payload: Body::raw(delivery.payload.clone(), ""),
            ..Submission::default()
        };
        submission.into_job(derived_id(delivery), delivery.stored_at)
    }
}

fn from_envelope(delivery: &Delivery) -> Result<Job> {
    let job = Job::decode(delivery.payload.clone()).map_err(|error| Error::invalid("envelope", error))?;
    job.check().map(|()| job)
}

fn from_plain_json(delivery: &Delivery) -> Result<Job> {
    let (id, mut submission) = Submission::with_id_from_json(&delivery.payload)?;
    let queue = Names::queue_of(&delivery.subject);
    if submission.queue.replace(queue.to_owned()).is_some_and(|named| named != queue) {
        return Err(Error::invalid("queue", "differs from the subject's"));
    }
    if submission.key.is_some() {
        return Err(Error::invalid(
            "key",
            "needs the HTTP API or the SDK; over NATS, set the Nats-Msg-Id header",
        ));
    }
    let mut job = submission.into_job(id.unwrap_or_else(|| derived_id(delivery)), delivery.stored_at)?;
    if let Some(traceparent) = delivery.header("traceparent") {
        trace::adopt(&mut job, &trace::parse(traceparent, delivery.header("tracestate").unwrap_or_default()));
    }
    Ok(job)
}

/// An id that is the same on every delivery of a message, and sorts by time like any other.
fn derived_id(delivery: &Delivery) -> Uuid {
    let stored_at = delivery.stored_at.unsigned_abs();
    let mut rest = [0; 10];
    rest[..2].copy_from_slice(&((stored_at % 1000) as u16).to_be_bytes());
    rest[2..].copy_from_slice(&delivery.sequence.to_be_bytes());
    Builder::from_unix_timestamp_millis(stored_at / 1000, &rest).into_uuid()
}
