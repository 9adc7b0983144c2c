//! Moving a job: publish under a deterministic `Nats-Msg-Id`, await the confirmation, then ack.

use std::time::Duration;

use async_nats::{HeaderMap, HeaderName, header};
use bytes::Bytes;

use super::Pipeline;
use crate::{
    Error, Result,
    broker::{BrokerError, Confirmation, Receipt},
    crash, time,
    wire::{CONTENT_TYPE, ENVELOPE, Event, Job, Message},
};

const CONTENT_TYPE_NAME: HeaderName = HeaderName::from_static(CONTENT_TYPE);
/// A job that finds its queue full waits this long, and longer the more overdue it is.
const SHORTEST_DETOUR: Duration = Duration::from_secs(1);
const LONGEST_DETOUR: Duration = Duration::from_secs(15);

/// What must be stored before a message may be acked.
#[derive(Debug)]
pub struct Hop {
    /// What has happened to the job.
    pub event: Option<Event>,
    /// Its next copy, unless it has ended.
    pub next: Option<Job>,
}

impl Pipeline {
    /// Stores the event, then the next copy, then acks. After an error, call it again with the same `hop`.
    ///
    /// A crash at any point leaves the old message to be delivered again, so nothing is lost. The
    /// event goes first, so that no run is missing from the history of a job that has moved on.
    pub async fn hop(&self, hop: &mut Hop, receipt: &Receipt) -> Result<()> {
        crash::point("hop-before-event");
        if let Some(event) = &hop.event {
            self.record(event).await?;
            hop.event = None;
        }
        crash::point("hop-after-event");
        if let Some(next) = &hop.next {
            Box::pin(self.move_on(next)).await?;
            hop.next = None;
            crash::point("hop-after-publish");
        }
        Ok(self.broker().ack(receipt).await?)
    }

    /// Publishes a copy of a job that was accepted earlier, and so cannot be refused.
    async fn move_on(&self, job: &Job) -> Result<()> {
        let now = time::now();
        let due = match self.enqueue(job, now).await {
            Err(Error::Full(_)) if job.ready_at <= now => {
                let detour = (time::between(job.ready_at, now) / 4).clamp(SHORTEST_DETOUR, LONGEST_DETOUR);
                time::after(now, detour.mul_f64(1.0 + fastrand::f64()))
            }
            result => return result.map(drop),
        };
        Ok(self.schedule(job, due).await.map(drop)?)
    }

    /// Publishes `job` to its queue or, if it is not ready by `now`, to the schedule.
    pub(super) async fn enqueue(&self, job: &Job, now: i64) -> Result<Confirmation> {
        if job.ready_at > now {
            return Ok(Box::pin(self.schedule(job, job.ready_at)).await?);
        }
        let subject = || self.names().queue(&job.queue);
        let published = self.broker().publish_racing(subject, || headers(job, "inbox"), encode(job)).await;
        published.map_err(|error| match error.to_string() {
            text if text.contains("per subject") => {
                Error::Full(format!("queue {} is full (limits.queue_depth)", job.queue))
            }
            _ => error.into(),
        })
    }

    async fn schedule(&self, job: &Job, due: i64) -> Result<Confirmation, BrokerError> {
        let subject = || self.names().waiting(job.uuid(), job.replay, job.step);
        let headers = || {
            let mut headers = headers(job, "schedule");
            headers.insert("Nats-Schedule", format!("@at {}", time::timestamp(due).unwrap_or_default()));
            headers.insert("Nats-Schedule-Target", self.names().due());
            headers
        };
        self.broker().publish_racing(subject, headers, encode(job)).await
    }
}

/// Made afresh for every copy: a `Nats-*` header that came with a message must never travel on.
fn headers(job: &Job, destination: &str) -> HeaderMap {
    let mut headers = HeaderMap::new();
    // A repeat of this hop has the same id and is dropped; a deliberate re-run has a new one.
    let id = format!("{}.{}.{}.{destination}", job.uuid(), job.replay, job.step);
    headers.insert(header::NATS_MESSAGE_ID, id);
    headers.insert(CONTENT_TYPE_NAME, ENVELOPE);
    headers
}

fn encode(job: &Job) -> Bytes {
    job.encode_to_vec().into()
}
