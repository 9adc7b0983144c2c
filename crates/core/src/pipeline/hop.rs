//! Moving a job: publish under a deterministic `Nats-Msg-Id`, await the confirmation, then ack.

use std::{fmt::Write, time::Duration};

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
const USUAL_ID_BYTES: usize = 56;
/// A job that finds its queue full waits this long, and longer the older it is.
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
        if let Some(next) = &mut hop.next {
            Box::pin(self.move_on(next)).await?;
            hop.next = None;
            crash::point("hop-after-publish");
        }
        Ok(self.broker().ack(receipt).await?)
    }

    /// One try at a hop, for callers that start over after an error.
    pub(super) async fn hop_once(&self, mut hop: Hop, receipt: &Receipt) -> Result<()> {
        self.hop(&mut hop, receipt).await
    }

    /// Publishes a copy of a job that was accepted earlier, and so cannot be refused.
    async fn move_on(&self, job: &mut Job) -> Result<()> {
        match self.enqueue(job).await {
            Err(Error::Full(_)) if !job.must_wait() => {}
            result => return result.map(drop),
        }
        // Written into the copy, so that another try takes the same way and is dropped as a repeat.
        job.scheduled_at = time::now();
        let age = time::between(job.created_at, job.scheduled_at);
        let detour = (age / 8).clamp(SHORTEST_DETOUR, LONGEST_DETOUR);
        job.ready_at = time::after(job.scheduled_at, detour.mul_f64(1.0 + fastrand::f64()));
        self.enqueue(job).await.map(drop)
    }

    /// Publishes `job` to its queue or, if it must wait, to the schedule.
    pub(super) async fn enqueue(&self, job: &Job) -> Result<Confirmation> {
        if job.must_wait() {
            return Ok(Box::pin(self.schedule(job)).await?);
        }
        let subject = || self.names().queue(&job.queue);
        let published = self.broker().publish_racing(subject, || headers(job, ".inbox"), encode(job)).await;
        published.map_err(|error| match error.to_string() {
            text if text.contains("per subject") => {
                Error::Full(format!("queue {} is full (limits.queue_depth)", job.queue))
            }
            _ => error.into(),
        })
    }

    async fn schedule(&self, job: &Job) -> Result<Confirmation, BrokerError> {
        let subject = || self.names().waiting(&copy_name(job));
        let headers = || {
            let mut headers = headers(job, ".schedule");
            headers.insert(
                "Nats-Schedule",
                format!("@at {}", time::timestamp(job.ready_at).unwrap_or_default()),
            );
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
    headers.insert(header::NATS_MESSAGE_ID, copy_name(job) + destination);
    headers.insert(CONTENT_TYPE_NAME, ENVELOPE);
    headers
}

/// A twin that will lose its claim can reach the same step as the copy that won, and must not displace it.
fn copy_name(job: &Job) -> String {
    let mut name = String::with_capacity(USUAL_ID_BYTES);
    let _ =
        write!(name, "{}.{}-{}{}", job.uuid(), job.replay, job.step, if job.unclaimed { "u" } else { "" });
    name
}

fn encode(job: &Job) -> Bytes {
    job.encode_to_vec().into()
}
