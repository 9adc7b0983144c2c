//! Cancelling and replaying.

use std::{collections::HashMap, time::Duration};

use tokio::sync::watch;
use uuid::Uuid;

use super::Pipeline;
use crate::{
    Error, Result,
    broker::{Mirrored, mirror},
    info, time, trace,
    wire::{Cancellation, Event, Job, Message, Record, State},
};

/// How long a cancel waits to see its own effect in the store.
const READ_BACK: Duration = Duration::from_secs(3);

/// Every cancellation in force, kept current. Workers and the forwarder consult it for each job.
#[derive(Clone)]
pub struct Cancellations(watch::Receiver<UpToReplay>);

#[derive(Default)]
struct UpToReplay(HashMap<Uuid, u32>);

impl Mirrored for UpToReplay {
    fn apply(&mut self, key: &str, value: &[u8]) {
        let Ok(id) = key.parse() else { return };
        match Cancellation::decode(value) {
            Ok(cancellation) if !value.is_empty() => self.0.insert(id, cancellation.replay),
            _ => self.0.remove(&id),
        };
    }
}

impl Cancellations {
    /// Whether this copy of a job is cancelled.
    pub fn covers(&self, job: &Job) -> bool {
        self.covers_replay(job.uuid(), job.replay)
    }

    /// Whether that replay of a job is cancelled.
    pub fn covers_replay(&self, id: Uuid, replay: u32) -> bool {
        self.0.borrow().0.get(&id).is_some_and(|up_to| replay <= *up_to)
    }

    /// Waits until there may be a new one.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

impl Pipeline {
    /// Loads the cancellations, and follows them from then on.
    pub async fn cancellations(&self) -> Result<Cancellations> {
        Ok(Cancellations(mirror(self.cancels_bucket().clone()).await?))
    }

    /// Cancels a job that has not ended, and gives it as it then stands: it may have just beaten us to an end.
    pub async fn cancel(&self, id: Uuid) -> Result<Record> {
        let record = self.get_expecting(id, |state| !state.is_end()).await?;
        let job = match (record.state(), &record.job) {
            (State::Cancelled, _) => return Ok(record),
            (state, Some(job)) if !state.is_end() => job.clone(),
            (state, _) => return Err(conflict(id, state, "it has ended, so it cannot be cancelled")),
        };
        // Deleting the job's message would race the scheduler and the workers; a record does not.
        let cancellation = Cancellation { replay: job.replay, queue: job.queue.clone() };
        self.cancels_bucket().put(&id.to_string(), cancellation.encode_to_vec().into()).await?;
        let _span = self.tracer().start(trace::producer("cancel"), &job, &trace::of(&job));
        self.record(&Event::new(job, State::Cancelled)).await?;
        Ok(self.wait_for_accepted(id, READ_BACK).await.unwrap_or(record))
    }

    /// Runs a job that has ended once more, and gives it as it then stands.
    pub async fn replay(&self, id: Uuid) -> Result<Record> {
        let mut record = self.get_expecting(id, State::is_end).await?;
        let event = self.replay_record(&record).await?;
        // Once this returns, a wait must not take the old end for the new one.
        self.get_caught_up(id).await.or_else(|_| {
            crate::lifecycle::apply(&mut record, event);
            Ok(record)
        })
    }

    /// Replays the job of a record that the caller has read already. Gives the event that says so.
    pub async fn replay_record(&self, record: &Record) -> Result<Event> {
        let old = record.job.clone().unwrap_or_default();
        if !record.state().is_end() {
            return Err(conflict(old.uuid(), record.state(), "only a job that has ended can be replayed"));
        }
        let attempts = record.runs.iter().map(|run| run.number).fold(old.attempts, u32::max);
        let now = time::now();
        let mut job = Job {
            replay: old.replay.saturating_add(1),
            step: 0,
            ready_at: now,
            scheduled_at: now,
            attempts,
            earlier_attempts: attempts,
            lost_leases: 0,
            // Whoever got no answer will ask again, perhaps after the broker has forgotten the id.
            unclaimed: true,
            ..old
        };
        let span = self.tracer().start(trace::producer("replay"), &job, &trace::of(&job));
        trace::adopt(&mut job, &span);
        self.ensure_queue(&job.queue).await?;
        self.enqueue(&job).await?;
        let event = Event::new(job, State::Queued);
        self.record(&event).await.map(|()| event)
    }

    /// The store may lag, so a state that would mean refusing is looked at twice.
    async fn get_expecting(&self, id: Uuid, expected: impl Fn(State) -> bool) -> Result<Record> {
        let record = self.get(id).await?;
        if expected(record.state()) { Ok(record) } else { self.get_caught_up(id).await }
    }
}

fn conflict(id: Uuid, state: State, rule: &str) -> Error {
    Error::Conflict(format!(
        "job {id} is {}: {rule}",
        info::State::from_wire(state).map_or("unknown", info::State::as_str)
    ))
}
