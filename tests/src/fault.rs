//! The record of what was done to a pipeline.

use std::sync::Arc;

use jetjobs_core::model::time;
use parking_lot::Mutex;

use crate::ProcessId;

/// One injected fault. Times are microseconds since the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// What it hit.
    pub target: Target,
    /// What it did.
    pub harm: Harm,
    /// When it began.
    pub from: i64,
    /// When it was healed or, for a service that ended, when the process was gone.
    pub until: i64,
}

/// What a fault hit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// A worker, or its connection.
    Worker(ProcessId),
    /// A dispatcher, or its connection.
    Dispatcher(ProcessId),
    /// A collector, or its connection.
    Collector(ProcessId),
    /// A node of the broker.
    Node(usize),
    /// The connection to the database.
    Database,
}

/// What a fault did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    /// Ended a process without warning.
    Kill,
    /// Asked a process to stop.
    Stop,
    /// Suspended a process.
    Freeze,
    /// Held up a connection, and lost nothing.
    Stall,
    /// Lost what was sent on a connection.
    Sever,
}

#[derive(Clone, Default)]
pub(crate) struct Faults(Arc<Mutex<Vec<Fault>>>);

impl Faults {
    pub(crate) fn begin(&self, target: Target, harm: Harm) {
        self.0.lock().push(Fault { target, harm, from: time::now(), until: i64::MAX });
    }

    pub(crate) fn end(&self, target: Target, harms: &[Harm]) {
        let now = time::now();
        for fault in self.0.lock().iter_mut().filter(|fault| fault.target == target) {
            if harms.contains(&fault.harm) {
                fault.until = fault.until.min(now);
            }
        }
    }

    /// Oldest first.
    pub(crate) fn all(&self) -> Vec<Fault> {
        self.0.lock().clone()
    }
}
