//! Moving a job: publish under a deterministic `Nats-Msg-Id`, await the confirmation, then ack.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryFutureExt;
use futures_util::future::join_all;
use jetjobs_jetstream::{Confirmation, Publisher};
use prost::encoding::{WireType, encode_key, encode_varint};

use super::copy_name::copy_name;
use super::events::{Events, Recording};
use super::hop::Hop;
use super::lineup::Spot;
use super::schedule::ScheduleStream;
use crate::lifecycle::next;
use crate::model::names::Names;
use crate::model::time;
use crate::model::wire::{CONTENT_TYPE, ENVELOPE, Event, Job, Message, State};
use crate::topology::{Connection, Receipt};
use crate::{Error, Result, crash};

/// The protobuf number of `Event.job`.
const EVENT_JOB: u32 = 1;

/// Writes events and copies of jobs. Clones share their batches.
#[derive(Clone)]
pub struct Mover {
    events: Events,
    arrivals: Events,
    inbox: Publisher,
    schedule: ScheduleStream,
    names: Arc<Names>,
}

impl Mover {
    pub fn new(connection: &Connection) -> Self {
        let names = Arc::clone(connection.names());
        let events = Events::start(connection.results(), names.events());
        let arrivals = Events::start(connection.held(), names.arrivals());
        let inbox = Publisher::start(connection.inbox(), (CONTENT_TYPE, ENVELOPE));
        Self { events, arrivals, inbox, schedule: ScheduleStream::new(connection), names }
    }

    /// Writes `event` to `job-results`, even if the future is dropped. Awaiting it gives the confirmation.
    pub fn record(&self, event: &Event) -> impl Future<Output = Result<()>> + use<> {
        let recording = self.record_encoded(&[&event.encode_to_vec()]);
        async move { recording.stored().await }
    }

    /// The same for the event that `parts` encode when they are joined.
    pub fn record_encoded(&self, parts: &[&[u8]]) -> Recording {
        self.events.add(parts)
    }

    /// Writes that the job in `envelope`, which can run at once, has been accepted.
    pub(crate) fn record_queued(&self, envelope: &[u8]) -> Recording {
        let rest = Event { state: State::Queued.into(), at: time::now(), ..Event::default() };
        let mut head = rest.encode_to_vec();
        encode_key(EVENT_JOB, WireType::LengthDelimited, &mut head);
        encode_varint(envelope.len() as u64, &mut head);
        self.record_encoded(&[&head, envelope])
    }

    /// Sends a held job or a signal to the gate. When this succeeds, it is accepted.
    pub(crate) async fn hold(&self, arrival: &Event, spot: Option<&Spot>) -> Result<()> {
        let arrival = arrival.encode_to_vec();
        let recording = match spot {
            Some(spot) => spot.send(&self.arrivals, &arrival).await?,
            None => self.arrivals.add(&[&arrival]),
        };
        drop(arrival);
        recording.stored().await
    }

    /// Stores the event, then the next copy, then acks. After an error, call it again with the same `hop`.
    ///
    /// A crash at any point leaves the old message to be delivered again, so nothing is lost. The
    /// event goes first, so that no run is missing from the history of a job that has moved on.
    pub async fn hop(&self, hop: &mut Hop, receipt: &Receipt) -> Result<()> {
        self.store(hop).await?;
        Ok(receipt.ack().await?)
    }

    /// All of a [hop](Self::hop) but its ack.
    pub async fn store(&self, hop: &mut Hop) -> Result<()> {
        self.store_event(hop).await?;
        crash::point("hop-after-event");
        if let Some(next) = &mut hop.next {
            Box::pin(self.move_on(next)).await?;
            hop.next = None;
            crash::point("hop-after-publish");
        }
        Ok(())
    }

    /// The first half of that.
    pub async fn store_event(&self, hop: &mut Hop) -> Result<()> {
        crash::point("hop-before-event");
        if let Some(event) = &hop.event {
            self.record(event).await?;
            hop.event = None;
        }
        Ok(())
    }

    /// Moves on all `jobs` at once, so that they share the broker's syncs. One that fails stops no other.
    pub async fn move_all(&self, jobs: Vec<Job>) -> Result<()> {
        let publish = |mut job: Job| async move { self.move_on(&mut job).await.map(drop) };
        join_all(Vec::from_iter(jobs.into_iter().map(publish))).await.into_iter().collect()
    }

    /// Publishes a copy of a job that was accepted earlier, and so cannot be refused.
    pub async fn move_on(&self, job: &mut Job) -> Result<Confirmation> {
        match self.enqueue(job).await {
            Err(Error::Full(_)) if !job.must_wait() => {}
            result => return result,
        }
        // Written into the hop, so that another try takes the same way and is dropped as a repeat.
        *job = next::detour(job, time::now(), fastrand::f64());
        self.enqueue(job).await
    }

    /// Publishes `job` to its queue or, if it must wait, to the schedule.
    pub(crate) async fn enqueue(&self, job: &Job) -> Result<Confirmation> {
        let envelope = job.encode_to_vec().into();
        if !job.must_wait() {
            return self.enqueue_ready(job, envelope).await;
        }
        let name = copy_name(job);
        let id = format!("{name}.schedule");
        self.schedule.keep(&name, job, &[("Nats-Msg-Id", &id), (CONTENT_TYPE, ENVELOPE)], envelope).await
    }

    /// Publishes the `envelope` of a `job` that can run at once. It needs `job` no longer than this call takes.
    pub(crate) fn enqueue_ready<'a>(
        &'a self,
        job: &Job,
        envelope: Bytes,
    ) -> impl Future<Output = Result<Confirmation>> + use<'a> {
        let (subject, queue) = (self.names.queue(&job.queue), job.queue.clone());
        self.inbox.publish(subject, copy_name(job) + ".inbox", envelope).map_err(move |error| {
            match error.to_string().contains("per subject") {
                true => Error::Full(format!("queue {queue} is full (limits.queue_depth)")),
                false => error.into(),
            }
        })
    }
}
