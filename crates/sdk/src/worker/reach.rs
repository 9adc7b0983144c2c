//! Keeping a run in its job's history when the broker and the worker are killed together.
//!
//! A lone server saves its delivery counts ten times a second, so a kill takes the last ones. The job
//! then comes again as if for the first time, and if its worker has died too, nobody knows that it ran.
//! Storing every start beforehand would cost each job a round trip. So a worker notes its *reach*
//! instead: how far into a queue it may start jobs without a record, a little ahead of where it is.
//! When it stops or loses the connection, it erases the note once those runs are on record. A note that
//! outlives both its worker and the server that it names puts the jobs within it in doubt.
//!
//! A replicated consumer needs none of this, since it delivers nothing before a quorum knows. A single
//! copy on a cluster or behind a leaf node cannot use it, since we cannot tell when its server restarts:
//! every start is stored.

use std::sync::Arc;
use std::time::Duration;

use jetjobs_core::Result;
use jetjobs_core::flow::{Mark, ReachNotes};
use jetjobs_core::model::time;
use jetjobs_core::retry::Pause;
use jetjobs_core::topology::{Connection, Delivery, Epochs, Link, Stream};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// A note reaches about this much work ahead, so a busy worker writes ten a second.
const AHEAD: Duration = Duration::from_millis(100);
const SHORTEST_STRIDE: u64 = 8;
const LONGEST_STRIDE: u64 = 16_384;
/// It covers no job that was stored this much later than the one that it was written for.
const LIFE: Duration = Duration::from_secs(10);
/// How long a worker that lived through the broker's restart gets to report its runs and erase its note.
const SURVIVORS: Duration = Duration::from_secs(3);
const LOOK_AGAIN: Duration = Duration::from_millis(50);
/// To purge the front of a queue, earlier servers read all of it.
const BRIEF_PURGES: (u32, u32, u32) = (2, 15, 1);

/// What it takes to open a [`Reach`].
#[derive(Clone)]
pub(super) struct Reaches {
    link: Link,
    is_remote: bool,
    inbox: Stream,
    notes: ReachNotes,
    epochs: Arc<Epochs>,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

/// This worker's reach into one queue, on one connection. Dropping it erases its note.
pub(super) struct Reach {
    reaches: Reaches,
    session: CancellationToken,
    /// The key of its note, unless the queue is on a cluster.
    key: Option<String>,
    is_replicated: bool,
    /// Whether a purge of the queue costs the server less than acks.
    pub(super) suits_purges: bool,
    noted: Mutex<Mark>,
    writing: tokio::sync::Mutex<Option<Written>>,
    /// The notes that were written before the server last started.
    earlier: Vec<Earlier>,
    opened_at: Instant,
    /// What the broker was given before this time, it may have got back from a backup or a power cut.
    pub(super) epoch: i64,
}

/// Whether a job may have been started on a delivery that the broker has forgotten.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Doubt {
    None,
    /// Yes, but by a worker that has lived to report its runs.
    Recorded,
    Unrecorded,
}

struct Written {
    at: Instant,
    for_sequence: u64,
    stride: u64,
}

struct Earlier {
    key: String,
    mark: Mark,
    is_abandoned: OnceCell<bool>,
}

impl Reaches {
    pub(super) fn new(connection: &Connection, tasks: &TaskTracker, stopping: &CancellationToken) -> Self {
        let (tasks, stopping) = (tasks.clone(), stopping.clone());
        Self {
            link: connection.link(),
            is_remote: connection.is_remote(),
            inbox: connection.inbox(),
            notes: ReachNotes::new(connection),
            epochs: Epochs::new(connection).into(),
            tasks,
            stopping,
        }
    }

    pub(super) async fn open(&self, queue: &str) -> Result<Reach> {
        let session = self.link.session();
        let inbox = self.inbox.info().await?;
        let is_lone = !inbox.is_clustered() && !self.is_remote;
        let earlier = if is_lone { self.notes.earlier(queue).await? } else { Vec::new() };
        let earlier =
            earlier.into_iter().map(|(key, mark)| Earlier { key, mark, is_abandoned: OnceCell::new() });
        Ok(Reach {
            reaches: self.clone(),
            key: is_lone.then(|| self.notes.new_key(queue)),
            is_replicated: inbox.config.num_replicas > 1,
            suits_purges: is_lone && self.link.has_version(BRIEF_PURGES),
            noted: Mutex::default(),
            writing: None.into(),
            opened_at: Instant::now(),
            epoch: self.epochs.current().await?.start,
            earlier: earlier.collect(),
            session,
        })
    }
}

impl Reach {
    /// Cancelled when the connection drops.
    pub(super) fn session(&self) -> &CancellationToken {
        &self.session
    }

    /// Whether the broker may since have lost count of what it delivered on this connection.
    pub(super) fn may_be_forgotten(&self) -> bool {
        self.session.is_cancelled() && !self.is_replicated
    }

    /// Whether its server could restart, and forget a delivery, without this worker noticing.
    pub(super) fn is_blind(&self) -> bool {
        self.key.is_none() && !self.is_replicated
    }

    /// Brings `delivery` within reach. If this fails, its start must be stored before it runs.
    pub(super) async fn extend_to(&self, delivery: &Delivery) -> bool {
        let Some(key) = &self.key else { return self.is_replicated };
        let is_noted = self.noted.lock().covers(delivery);
        // Others read the notes as they connect, and would miss one that is written after a restart.
        (is_noted || Box::pin(self.note(key, delivery)).await) && !self.session.is_cancelled()
    }

    async fn note(&self, key: &str, delivery: &Delivery) -> bool {
        let mut last = self.writing.lock().await;
        let noted = *self.noted.lock();
        if noted.covers(delivery) || self.session.is_cancelled() {
            return noted.covers(delivery);
        }
        let stride = last.as_ref().map_or(0, |last| {
            let passed = delivery.sequence.saturating_sub(last.for_sequence) as f64;
            ((passed * AHEAD.div_duration_f64(last.at.elapsed())) as u64).min(2 * last.stride)
        });
        let stride = stride.clamp(SHORTEST_STRIDE, LONGEST_STRIDE);
        *last = Some(Written { at: Instant::now(), for_sequence: delivery.sequence, stride });
        let mark = Mark {
            sequence: noted.sequence.max(delivery.sequence + stride),
            stored_at: noted.stored_at.max(time::after(delivery.stored_at, LIFE)),
        };
        self.reaches.notes.write(key, mark).await.map(|()| *self.noted.lock() = mark).is_ok()
    }

    /// What the notes from before the broker's start say of a first delivery.
    pub(super) async fn doubt(&self, delivery: &Delivery) -> Doubt {
        let mut doubt = Doubt::None;
        for note in self.earlier.iter().filter(|note| note.mark.covers(delivery)) {
            if *Box::pin(note.is_abandoned.get_or_init(|| self.outlasts_survivors(&note.key))).await {
                return Doubt::Unrecorded;
            }
            doubt = Doubt::Recorded;
        }
        doubt
    }

    async fn outlasts_survivors(&self, key: &str) -> bool {
        while self.reaches.notes.exists(key).await.unwrap_or(true) {
            if self.opened_at.elapsed() > SURVIVORS {
                return true;
            }
            sleep(LOOK_AGAIN).await;
        }
        false
    }
}

impl Drop for Reach {
    fn drop(&mut self) {
        // While the runtime is shutting down, runs are being cut off, and the task rightly never starts.
        let (Some(key), Some(_)) = (self.key.take(), self.writing.get_mut()) else { return };
        let Reaches { notes, stopping, .. } = self.reaches.clone();
        self.reaches.tasks.spawn(async move {
            let mut pause = Pause::default();
            while notes.erase(&key).await.is_err() && !stopping.is_cancelled() {
                pause.wait().await;
            }
        });
    }
}
