//! Reading the messages of `job-results` and `job-held`. Anyone may have written them, so nothing is taken on trust.

use std::mem;
use std::time::Duration;

use bytes::Bytes;
use jetjobs_core::model::steps::MAX_PENDING;
use jetjobs_core::model::time;
use jetjobs_core::model::wire::{
    Body, DeadReason, Event, EventBatch, Job, MAX_ERROR_BYTES, Message, State, Step, Workflow, clip,
};
use uuid::Uuid;

use crate::store::Reject;

const MAX_EVENTS: usize = 20_000;
const MAX_WORKER_BYTES: usize = 256;
/// An event from further in the future takes the broker's time, or its job would never expire.
const MAX_CLOCK_LEAD: Duration = Duration::from_hours(24);

/// An event as it came, and its place in its stream.
#[derive(Clone)]
pub struct Raw {
    pub stored_at: i64,
    pub batch: u64,
    /// From 1. Zero stands for a whole batch that could not be taken apart.
    pub position: usize,
    pub bytes: Bytes,
}

/// What an event is about.
pub struct Glance {
    /// Nil if it has none.
    pub job: Uuid,
    /// Whether that arrives at the gate, or is sent a signal.
    pub needs_place: bool,
    pub is_workflow: bool,
}

pub struct WorkflowArrival {
    pub workflow: Workflow,
    pub jobs: Vec<Job>,
    pub is_resent: bool,
}

/// Takes a batch apart. `sequence` and `stored_at` are its message's.
pub fn split(batch: &Bytes, sequence: u64, stored_at: i64) -> Result<Vec<Raw>, Reject> {
    let raw = |position, bytes| Raw { stored_at, batch: sequence, position, bytes };
    let reason = match EventBatch::decode(batch.clone()) {
        Ok(EventBatch { events, .. }) if (1..=MAX_EVENTS).contains(&events.len()) => {
            return Ok((1..).zip(events).map(|(position, bytes)| raw(position, bytes)).collect());
        }
        Ok(batch) => format!("a batch holds 1 to {MAX_EVENTS} events, not {}", batch.events.len()),
        Err(error) => format!("not a batch of events: {error}"),
    };
    Err(raw(0, batch.clone()).reject(reason))
}

impl Raw {
    /// The acceptance of a job that was found in a stream, as if it had been written with that copy.
    pub fn found(job: Job) -> Self {
        let (stored_at, bytes) = (job.made_at(), Event::accepted(job).encode_to_vec().into());
        Self { stored_at, batch: 0, position: 1, bytes }
    }

    /// In place of an arrival that the database refuses: the death of each of its jobs, without the payload.
    pub fn refused(&self, reason: &str) -> Vec<Self> {
        let jobs = match self.workflow() {
            Ok(arrival) => arrival.jobs,
            Err(_) => Vec::from_iter(
                self.check().ok().filter(|it| it.arrives && !it.state().is_end()).and_then(|it| it.job),
            ),
        };
        let refuse = |job: Job| {
            let job = Job { payload: Some(Body::json("null")), ..job };
            let dead =
                Event::dead(job, DeadReason::Permanent, format!("the database refuses this job: {reason}"));
            self.with(&Event { arrives: true, ..dead })
        };
        jobs.into_iter().map(refuse).collect()
    }

    /// Another event, in this one's place.
    pub fn with(&self, event: &Event) -> Self {
        Self { bytes: event.encode_to_vec().into(), ..*self }
    }

    /// The workflow that it brings, if that is fit to be stored.
    pub fn workflow(&self) -> Result<WorkflowArrival, String> {
        let event = Event::decode(self.bytes.clone()).map_err(|error| format!("not an event: {error}"))?;
        let mut workflow = *event.workflow.ok_or("workflow: is missing")?;
        let jobs = workflow.take_jobs().map_err(|error| format!("workflow: {error}"))?;
        Ok(WorkflowArrival { workflow, jobs, is_resent: event.is_resent })
    }

    pub fn reject(&self, reason: String) -> Reject {
        let Self { stored_at, batch, position, .. } = *self;
        Reject { stored_at, batch, position, bytes: self.bytes.clone(), reason }
    }

    /// It is far quicker to read than the event.
    pub fn glance(&self) -> Glance {
        #[derive(prost::Message)]
        struct OfEvent {
            #[prost(message, tag = "1")]
            job: Option<OfJob>,
            #[prost(bool, tag = "12")]
            arrives: bool,
            #[prost(bytes = "bytes", optional, tag = "16")]
            workflow: Option<Bytes>,
            #[prost(bytes = "bytes", optional, tag = "18")]
            signal: Option<Bytes>,
        }
        #[derive(prost::Message)]
        struct OfJob {
            #[prost(bytes = "bytes", tag = "1")]
            id: Bytes,
        }
        let OfEvent { job, arrives, workflow, signal } =
            OfEvent::decode(self.bytes.clone()).unwrap_or_default();
        let job = job.and_then(|job| Uuid::from_slice(&job.id).ok()).unwrap_or_default();
        Glance { job, needs_place: arrives || signal.is_some(), is_workflow: workflow.is_some() }
    }

    /// Whether it says that a job is ready to run, which is also quick to read.
    pub fn is_queued(&self) -> bool {
        #[derive(prost::Message)]
        struct OfEvent {
            #[prost(enumeration = "State", tag = "3")]
            state: i32,
        }
        OfEvent::decode(self.bytes.clone()).is_ok_and(|event| event.state() == State::Queued)
    }

    /// The event, if it is fit to be stored.
    pub fn check(&self) -> Result<Event, String> {
        let mut event =
            Event::decode(self.bytes.clone()).map_err(|error| format!("not an event: {error}"))?;
        if let Some(signal) = &event.signal {
            event.job.as_ref().filter(|job| !job.uuid().is_nil()).ok_or("signal: has no job")?;
            return signal.check().map(|()| event.clone()).map_err(|error| format!("signal: {error}"));
        }
        let state = event.state();
        if state == State::Unspecified {
            return Err(format!("state: {} is not a state", event.state));
        }
        let job = event.job.as_mut().ok_or("job: is missing")?;
        let has_news = event.progress.is_some() || event.log.is_some();
        let is_progress = job.payload.is_none() && has_news && !state.is_end();
        if is_progress {
            job.payload = Some(Body::default());
        }
        job.check().map_err(|error| error.to_string())?;
        job.payload.take_if(|_| is_progress);
        if let Some(next) = &event.returned {
            let next = Job { payload: Some(Body::default()), ..(**next).clone() };
            next.check().map_err(|error| format!("returned: {error}"))?;
        }
        if !(1..time::after(self.stored_at, MAX_CLOCK_LEAD)).contains(&event.at) {
            event.at = self.stored_at;
        }
        shorten(&mut event.error, MAX_ERROR_BYTES);
        if let Some(run) = &mut event.run {
            shorten(&mut run.error, MAX_ERROR_BYTES);
            shorten(&mut run.worker, MAX_WORKER_BYTES);
        }
        if let Some(suspension) = &event.suspension {
            let is_fit = |step: &Step| step.result.is_empty() && step.check().is_ok();
            if suspension.steps.len() > MAX_PENDING || !suspension.steps.iter().all(is_fit) {
                return Err("suspension: has too many steps, or a wrong one".to_owned());
            }
        }
        event.log.iter_mut().for_each(|log| log.bound());
        if let Some(progress) = &mut event.progress {
            shorten(&mut progress.message, MAX_ERROR_BYTES);
        }
        Ok(event)
    }
}

fn shorten(text: &mut String, max: usize) {
    *text = clip(mem::take(text), max);
}
