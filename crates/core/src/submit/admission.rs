//! The bounds that no stream can enforce without evicting, checked before a job is let in.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::crowding::Crowd;
use crate::model::names::Names;
use crate::model::settings::{ByteSize, Limits, Room};
use crate::model::wire::{INLINE_BYTES, Job};
use crate::queues::Queues;
use crate::topology::{Bounded, Bucket, Connection, Streams, Usage, stored_room};
use crate::{Error, Result};

/// How long one look at the streams serves. Other submitters can overshoot a bound by this much work.
const FRESH: Duration = Duration::from_secs(1);
/// About what a job takes in its stream beside its payload and key, and what a key's entries take.
const ENVELOPE_BYTES: u64 = 256;
const KEY_BYTES: u64 = 192;

pub struct Admission {
    streams: Streams,
    names: Arc<Names>,
    settings: Bucket,
    notes: Bucket,
    /// Set by the first held job, so that a submitter of plain ones asks nothing about the gate.
    looks_at_gate: AtomicBool,
    /// A failure is kept too, so that a crowd of submits does not queue up to time out in turn.
    levels: Mutex<Option<(Instant, Result<Levels>)>>,
    measuring: tokio::sync::Mutex<()>,
}

struct Levels {
    scheduled: u64,
    dead: u64,
    results: u64,
    bytes: u64,
    /// The stream that holds the most of them.
    largest: String,
    room: Option<Room>,
    bounded: Vec<Bounded>,
    crowd: Option<Crowd>,
}

impl Admission {
    pub fn new(connection: &Connection) -> Self {
        Self {
            streams: connection.streams().clone(),
            names: Arc::clone(connection.names()),
            settings: connection.settings(),
            notes: connection.keys(),
            looks_at_gate: AtomicBool::new(false),
            levels: Mutex::default(),
            measuring: tokio::sync::Mutex::default(),
        }
    }

    pub(super) async fn admit(&self, job: &Job, queues: &Queues) -> Result<()> {
        if job.held && !self.looks_at_gate.swap(true, Ordering::Relaxed) {
            self.levels.lock().take();
        }
        self.decide(|levels| levels.take(job, &queues.limits(), &self.names)).await
    }

    /// For a large result. It fails for good, as `Invalid`, if the object store could never hold it.
    pub(super) async fn admit_result(&self, size: u64) -> Result<()> {
        self.decide(|levels| {
            if let Some(bodies) = levels.bounded.iter().find(|it| it.is_objects(&self.names.bodies)) {
                bodies.check_fit("result", size, bodies.max_bytes)?;
                if bodies.bytes + size > bodies.max_bytes {
                    return Err(Error::Full(bodies.refusal()));
                }
            }
            levels.take_outcome(size)
        })
        .await
    }

    /// For a dead letter or a large result. No limit of ours refuses one, but it must not take the room that
    /// other jobs need in order to end.
    pub async fn admit_outcome(&self, size: u64) -> Result<()> {
        self.decide(|levels| levels.take_outcome(size)).await
    }

    /// The most that the payloads of new jobs could take, even with nothing else stored.
    pub async fn capacity(&self) -> Result<u64> {
        self.decide(|levels| {
            let holders = levels
                .bounded
                .iter()
                .filter(|it| it.is_objects(&self.names.bodies) || it.stream == self.names.inbox);
            Ok(holders
                .map(Bounded::for_jobs)
                .chain(levels.room.map(Room::for_jobs))
                .min()
                .unwrap_or(u64::MAX))
        })
        .await
    }

    async fn decide<T>(&self, take: impl Fn(&mut Levels) -> Result<T>) -> Result<T> {
        match self.decide_by_last_look(&take) {
            Some(answer) => answer,
            None => Box::pin(self.look_and_decide(take)).await,
        }
    }

    async fn look_and_decide<T>(&self, take: impl Fn(&mut Levels) -> Result<T>) -> Result<T> {
        let _turn = self.measuring.lock().await;
        loop {
            if let Some(answer) = self.decide_by_last_look(&take) {
                return answer;
            }
            let levels = self.measure().await;
            let life = if levels.is_ok() { FRESH } else { FRESH / 10 };
            *self.levels.lock() = Some((Instant::now() + life, levels));
        }
    }

    fn decide_by_last_look<T>(&self, take: &impl Fn(&mut Levels) -> Result<T>) -> Option<Result<T>> {
        let mut levels = self.levels.lock();
        let (_, levels) = levels.as_mut().filter(|(until, _)| Instant::now() < *until)?;
        Some(levels.as_mut().map_err(|error| error.clone()).and_then(take))
    }

    async fn measure(&self) -> Result<Levels> {
        let (usage, room) = tokio::join!(Usage::of(&self.streams), stored_room(&self.settings));
        let usage = usage?;
        let on_their_way = usage.bytes_in(&self.names.held) / ENVELOPE_BYTES;
        Ok(Levels {
            crowd: match self.looks_at_gate.load(Ordering::Relaxed) {
                true => Some(Crowd::read(&self.notes, on_their_way).await?),
                false => None,
            },
            scheduled: usage.messages_in(&self.names.schedule),
            dead: usage.messages_in(&self.names.dlq),
            results: usage.messages_in(&self.names.results),
            bytes: usage.bytes(),
            largest: usage.largest().to_owned(),
            room: room.unwrap_or_default(),
            bounded: usage.bounded().collect(),
        })
    }
}

impl Levels {
    fn take(&mut self, job: &Job, limits: &Limits, names: &Names) -> Result<()> {
        let is_delayed = job.must_wait() && !job.held;
        let key = if job.key.is_empty() && !job.unclaimed { 0 } else { KEY_BYTES + job.key.len() as u64 };
        let size = ENVELOPE_BYTES + key + job.payload_size();
        let bytes = self.bytes + size;
        let is_large = job.payload_size() > INLINE_BYTES as u64;
        let added_to = |bounded: &Bounded| {
            let takes_it = match is_large {
                true => bounded.is_objects(&names.bodies),
                false if job.held => bounded.stream == names.held,
                false => bounded.stream == *if is_delayed { &names.schedule } else { &names.inbox },
            };
            if takes_it { size } else { 0 }
        };
        // Bodies and keys stay after their jobs have ended, so they hold up only the jobs that need more of them.
        let is_too_full = |it: &&Bounded| {
            let is_needless = (it.is_objects(&names.bodies) && !is_large)
                || (key == 0 && it.stream.strip_prefix("KV_") == Some(&names.keys));
            !is_needless && it.bytes + added_to(it) > it.for_jobs()
        };
        let problem = if self.results >= limits.results {
            format!("the collector is {} batches behind (limits.results)", self.results)
        } else if self.dead >= limits.dead {
            format!("there are {} dead letters (limits.dead): replay or purge some", self.dead)
        } else if is_delayed && self.scheduled >= limits.scheduled {
            format!("{} jobs are waiting for their time (limits.scheduled)", self.scheduled)
        } else if bytes > limits.storage.0 {
            let (most, largest) = (limits.storage, &self.largest);
            format!(
                "the pipeline's streams would hold more than {most} (limits.storage); the largest is {largest}"
            )
        } else if let Some(room) = self.room.filter(|room| bytes > room.for_jobs()) {
            format!(
                "the broker's storage is too full: it has the resources for {}, less than limits.storage needs, and \
                 all above {} is kept for results; the largest stream is {}",
                ByteSize::roughly(room.bytes),
                ByteSize::roughly(room.for_jobs()),
                self.largest,
            )
        } else if let Some(full) = self.bounded.iter().find(is_too_full) {
            full.check_fit("payload", added_to(full), full.for_jobs())?;
            full.refusal()
        } else {
            self.crowd.as_mut().filter(|_| job.held).map(|crowd| crowd.take(job, limits)).transpose()?;
            self.bounded.iter_mut().for_each(|it| it.bytes += added_to(it));
            self.scheduled += u64::from(is_delayed);
            self.bytes = bytes;
            return Ok(());
        };
        Err(Error::Full(problem))
    }

    fn take_outcome(&mut self, size: u64) -> Result<()> {
        if self.room.is_some_and(|room| self.bytes + size > room.for_outcomes()) {
            return Err(Error::Full(format!("the broker's storage is too full for another {size} bytes")));
        }
        self.bytes += size;
        Ok(())
    }
}
