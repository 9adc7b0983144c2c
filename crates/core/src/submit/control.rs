use std::time::Duration;

use futures_util::future::join_all;
use jetjobs_jetstream::Stream;
use uuid::Uuid;

use crate::flow::{Claims, Lineup, Mover, Spot};
use crate::lifecycle::{self, held, next};
use crate::model::wire::{Event, Job, Message, Record, State};
use crate::model::{info, time};
use crate::query::Queries;
use crate::queues::{Canceller, Queues};
use crate::topology::Connection;
use crate::trace::{self, Tracer};
use crate::{Error, Result};

/// How long a cancel waits to see its own effect in the store.
const READ_BACK: Duration = Duration::from_secs(3);

pub struct Control {
    canceller: Canceller,
    claims: Claims,
    inbox: Stream,
    queues: Queues,
    queries: Queries,
    mover: Mover,
    tracer: Tracer,
}

impl Control {
    /// It reads jobs through `queries`, and its events share the batches of `mover`.
    pub fn new(connection: &Connection, queues: &Queues, queries: &Queries, mover: &Mover) -> Self {
        let (queues, queries, mover) = (queues.clone(), queries.clone(), mover.clone());
        let (canceller, claims) = (Canceller::new(connection), Claims::new(connection));
        Self {
            canceller,
            claims,
            inbox: connection.inbox(),
            queues,
            queries,
            mover,
            tracer: Tracer::global(),
        }
    }

    /// Cancels a job that has not ended, and gives it as it then stands: it may have just beaten us to an end.
    pub async fn cancel(&self, id: Uuid) -> Result<Record> {
        let record = self.get_expecting(id, |state| !state.is_end()).await?;
        let job = match (record.state(), &record.job) {
            (State::Cancelled, _) => return Ok(record),
            (state, Some(job)) if !state.is_end() => job.clone(),
            (state, _) => return Err(conflict(id, state, "it has ended, so it cannot be cancelled")),
        };
        self.cancel_job(job).await?;
        Ok(self.queries.wait_for_accepted(id, READ_BACK).await.unwrap_or(record))
    }

    /// Cancels a job that the caller has read already. If it has ended meanwhile, it keeps that end.
    pub async fn cancel_job(&self, job: Job) -> Result<()> {
        self.canceller.cancel(&job).await?;
        let _span = self.tracer.start(trace::producer("cancel"), &job, &trace::of(&job));
        self.mover.record(&Event::new(job, State::Cancelled)).await
    }

    /// Runs a job that has ended once more, and gives it as it then stands.
    pub async fn replay(&self, id: Uuid) -> Result<Record> {
        let mut record = self.get_expecting(id, State::is_end).await?;
        let event = self.send_replay(self.replay_of(&record)?, None).await?;
        // Once this returns, a wait must not take the old end for the new one.
        self.queries.get_caught_up(id).await.or_else(|_| {
            lifecycle::apply(&mut record, event);
            Ok(record)
        })
    }

    /// Replays the jobs of records that the caller has read already. Those that are held keep this order.
    pub async fn replay_all(&self, records: &[Record]) -> Vec<Result<()>> {
        let mut lineup = Lineup::default();
        let replays = records.iter().map(|record| {
            let job = self.replay_of(record);
            let spot = job.as_ref().ok().and_then(|job| lineup.spot_for(job));
            async move {
                let sent = self.send_replay(job?, spot.as_ref()).await.map(drop);
                if let Some(spot) = spot {
                    spot.leave(sent.is_err()).await;
                }
                sent
            }
        });
        join_all(Vec::from_iter(replays)).await
    }

    fn replay_of(&self, record: &Record) -> Result<Job> {
        let job = next::replay(record, time::now());
        if !record.state().is_end() {
            return Err(conflict(job.uuid(), record.state(), "only a job that has ended can be replayed"));
        }
        Ok(Job { held: held::needs_gate(&job, &self.queues.get(&job.queue).policy), ..job })
    }

    /// Gives the event that says so.
    async fn send_replay(&self, mut job: Job, spot: Option<&Spot>) -> Result<Event> {
        self.skip_forgotten_replays(&mut job).await?;
        let span = self.tracer.start(trace::producer("replay"), &job, &trace::of(&job));
        trace::adopt(&mut job, &span);
        self.queues.ensure(&job.queue).await?;
        if job.held {
            let arrival = Event::arrival(job);
            return self.mover.hold(&arrival, spot).await.map(|()| arrival);
        }
        self.mover.enqueue(&job).await?;
        let event = Event::accepted(job);
        self.mover.record(&event).await.map(|()| event)
    }

    /// A store that was restored does not know the replays made since. A copy under one of their numbers
    /// would be dropped unrun.
    async fn skip_forgotten_replays(&self, job: &mut Job) -> Result<()> {
        job.replay = job.replay.max(self.canceller.first_free_replay(job).await?);
        while let Some(sequence) = self.claims.holder(job).await? {
            // A replay that got no answer is under way, and unknown to the store until its copy leaves the inbox.
            let copy = self.inbox.message(sequence).await?.and_then(|copy| Job::decode(copy.payload).ok());
            if copy.is_some_and(|copy| (&copy.id, copy.replay) == (&job.id, job.replay)) {
                break;
            }
            let stored = self.queries.get_caught_up(job.uuid()).await?.job;
            if stored.is_some_and(|stored| stored.replay >= job.replay) {
                break;
            }
            job.replay += 1;
        }
        Ok(())
    }

    /// The store may lag, so a state that would mean refusing is looked at twice.
    async fn get_expecting(&self, id: Uuid, expected: impl Fn(State) -> bool) -> Result<Record> {
        let record = self.queries.get(id).await?;
        if expected(record.state()) { Ok(record) } else { self.queries.get_caught_up(id).await }
    }
}

fn conflict(id: Uuid, state: State, rule: &str) -> Error {
    let state = info::State::from_wire(state).map_or("unknown", info::State::as_str);
    Error::Conflict(format!("job {id} is {state}: {rule}"))
}
