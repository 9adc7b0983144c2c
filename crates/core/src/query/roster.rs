//! Which workers there are. They are asked, so an idle fleet writes nothing.

use std::collections::BTreeMap;
use std::future::ready;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use jetjobs_jetstream::Topic;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Score, Standing};
use crate::Result;
use crate::model::summary;
use crate::retry::persist;
use crate::topology::Connection;

/// Nobody knows how many will answer, so the asker listens this long.
const ROLL_CALL: Duration = Duration::from_millis(250);

/// A worker process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = Worker))]
pub struct WorkerInfo {
    /// Its name, as in a job's attempts.
    pub name: String,
    /// When it started.
    #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
    pub started_at: Timestamp,
    /// The queues it works on.
    pub queues: Vec<String>,
    /// The kinds it has handlers for.
    pub kinds: Vec<String>,
    /// How many jobs it runs at once.
    pub concurrency: u32,
    /// How many it is running.
    pub running: u32,
    /// Whether it is shutting down.
    pub stopping: bool,
    /// The 200 that have been running longest.
    pub jobs: Vec<RunningJob>,
    /// How many jobs it has taken that wait for their handler, by queue. They have no slot.
    #[serde(default)]
    pub waiting: BTreeMap<String, u32>,
    /// The kinds of which it starts few jobs or none, and why.
    #[serde(default)]
    pub troubles: Vec<Trouble>,
}

/// What is wrong with one of a worker's handlers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Trouble {
    /// The handler's kind.
    pub kind: String,
    /// What keeps it from its work.
    pub reason: Hindrance,
    /// The line of its latest error that names the cause.
    pub error: String,
}

/// `down`: its program does not start. `told_to_wait`: its endpoint has asked for a pause. `failing`: it
/// fails jobs that other workers finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Hindrance {
    Down,
    ToldToWait,
    Failing,
}

impl Hindrance {
    /// The name that the API uses.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Down => "down",
            Self::ToldToWait => "told_to_wait",
            Self::Failing => "failing",
        }
    }
}

/// A worker's whole answer. What it says beyond its `info` is for the other services, and version 0.1.0 says none of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Peer {
    #[serde(flatten)]
    pub info: WorkerInfo,
    /// By kind.
    #[serde(default)]
    pub standings: BTreeMap<String, Standing>,
    /// The inbox sequences of the jobs that it has started or is waiting to start, and that the broker may deliver again.
    #[serde(default)]
    pub contested: Vec<u64>,
    /// For each of its queues, the lowest inbox sequence that it has in hand, or `u64::MAX` if it has none.
    #[serde(default)]
    pub oldest_in_hand: BTreeMap<String, u64>,
}

impl Peer {
    /// The sequence up to which it is known to have no message of `queue` in hand, if it works on that.
    pub fn holds_none_up_to(&self, queue: &str) -> Option<u64> {
        let oldest = self.oldest_in_hand.get(queue).copied().unwrap_or(0);
        self.info.queues.iter().any(|name| name == queue).then(|| oldest.saturating_sub(1))
    }

    /// Its handlers that fail what some of the `others` finish. Only a comparison can tell that from bad jobs.
    fn failing<'a>(&'a self, others: &'a [Self]) -> impl Iterator<Item = Trouble> + 'a {
        let is_outdone = move |kind: &String, own: &Standing| {
            let others = others.iter().filter(|other| other.info.name != self.info.name);
            let mut theirs = others.filter_map(|other| other.standings.get(kind));
            own.lately.is_worse_than(theirs.clone().map(|it| it.lately).fold(Score::default(), Score::and))
                || (own.is_failing() && theirs.any(|theirs| theirs.finishes_what_fails(own, &self.info.name)))
        };
        self.standings.iter().filter(move |(kind, own)| is_outdone(kind, own)).map(|(kind, own)| Trouble {
            kind: kind.clone(),
            reason: Hindrance::Failing,
            error: own.error.clone(),
        })
    }
}

/// A job that a worker is running.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = HeldJob))]
pub struct RunningJob {
    /// Its id.
    pub id: Uuid,
    /// Its queue.
    pub queue: String,
    /// Its kind.
    pub kind: String,
    /// The attempt, from 1.
    pub attempt: u32,
    /// When this run started.
    #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
    pub started_at: Timestamp,
}

/// The roll call of workers.
#[derive(Clone)]
pub struct Roster(Topic);

impl Roster {
    pub fn new(connection: &Connection) -> Self {
        Self(connection.topic(connection.names().workers()))
    }

    /// The workers that answer within a quarter of a second, by name.
    pub async fn workers(&self) -> Result<Vec<WorkerInfo>> {
        let peers = self.roll_call().await?.collect::<Vec<_>>().await;
        let described = peers.iter().map(|peer| {
            let mut worker = peer.info.clone();
            worker.troubles.extend(peer.failing(&peers));
            worker.troubles.iter_mut().for_each(|trouble| trouble.error = summary(&trouble.error));
            worker
        });
        let mut workers = Vec::from_iter(described);
        workers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(workers)
    }

    /// The workers, as they answer.
    pub async fn roll_call(&self) -> Result<impl Stream<Item = Peer> + Unpin + use<>> {
        self.answers_within(ROLL_CALL).await
    }

    /// The workers that answer within `time`, as they do.
    pub async fn answers_within(&self, time: Duration) -> Result<impl Stream<Item = Peer> + Unpin + use<>> {
        let replies = self.0.gather(time).await?;
        Ok(replies.filter_map(|reply| ready(serde_json::from_slice(&reply).ok())))
    }

    /// Answers every roll call as the worker that `describe` gives.
    pub async fn answer(&self, describe: impl Fn() -> Peer) {
        let listen = persist("joining the roster", || async { Ok(self.0.listen().await?) });
        let Ok(mut calls) = listen.await else { return };
        while let Some(call) = calls.next().await {
            call.answer(serde_json::to_vec(&describe()).unwrap_or_default().into()).await;
        }
    }
}
