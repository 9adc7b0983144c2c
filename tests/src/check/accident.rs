//! The record of an accident, and of what it did to each job. Times are microseconds since the epoch.

use std::collections::{HashMap, HashSet};

use uuid::Uuid;

use super::Target;
use crate::{Outcome, State};

/// A kind of accident.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mishap {
    /// A stream is emptied.
    Purge,
    /// A stream is deleted with its consumers.
    DeletedStream,
    /// A consumer is deleted.
    DeletedConsumer,
    /// A lone broker dies, and some of its streams go back by a second or two.
    PowerCut,
    /// The store goes back by some seconds.
    RestoredStore,
    /// A node of the broker can write nothing, and is then restarted.
    FullDisk,
    /// A service's clock is minutes or hours wrong, from then on.
    SkewedClock,
    /// A worker fails every job for a while.
    FailingWorker,
}

/// One injected accident.
#[derive(Clone, Debug)]
pub struct Accident {
    /// Its kind.
    pub mishap: Mishap,
    /// What it hit.
    pub target: Target,
    /// When it began.
    pub from: i64,
    /// When it was over.
    pub until: i64,
    /// The jobs that it touched.
    pub jobs: HashMap<Uuid, Damage>,
    /// The digests of the messages that are no jobs, and of which it left no trace.
    pub garbage: HashSet<u64>,
    /// The workflows of which it left no trace, but for jobs that had been released.
    pub workflows: HashSet<Uuid>,
}

/// How a job differed just after an accident from just before.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Damage {
    /// Its copies that were destroyed, unless a later one survived. A place at the gate counts as a copy.
    pub destroyed: Vec<Destroyed>,
    /// A copy that had left the streams came back, or will because the store does not know that it was published.
    pub is_revived: bool,
    /// A copy was in a worker's hands, and the broker forgot that.
    pub is_rewound: bool,
    /// The attempt of an unacked copy that a worker had passed on unstarted, if nothing tells of that any more.
    pub passed_attempt: Option<u32>,
    /// The store and the events that survived say less of how far it had come.
    pub is_set_back: bool,
    /// The last replay whose end they no longer tell of. The first life of a job is replay 0.
    pub forgotten_end: Option<u32>,
    /// Its end, if they no longer tell of that, and a later one which it had overruled now stands.
    pub replaced_end: Option<State>,
    /// How many of its replays they no longer tell of.
    pub forgotten_replays: u32,
    /// The number and outcome of each run that they no longer tell of.
    pub forgotten_runs: Vec<(u32, Option<Outcome>)>,
    /// The steps that the store had, and no longer has.
    pub forgotten_steps: Vec<String>,
    /// The name and the key of each signal to it of which no trace is left.
    pub erased_signals: Vec<(String, String)>,
    /// Nothing was left from which the pipeline could learn of it.
    pub is_erased: bool,
}

/// A copy of a job that an accident destroyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Destroyed {
    /// The replay that it belonged to.
    pub replay: u32,
    /// When it was to run.
    pub due_at: i64,
}

impl Accident {
    /// One that has touched no job so far.
    pub fn new(mishap: Mishap, target: Target, from: i64, until: i64) -> Self {
        Self {
            mishap,
            target,
            from,
            until,
            jobs: HashMap::new(),
            garbage: HashSet::new(),
            workflows: HashSet::new(),
        }
    }
}

impl Damage {
    /// Whether the job may come to be without a copy and without an end.
    pub(super) fn may_lose(&self) -> bool {
        !self.destroyed.is_empty() || self.forgotten_end.is_some()
    }
}
