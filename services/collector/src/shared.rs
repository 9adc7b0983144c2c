use jetjobs_core::topology::Connection;

use crate::backlog::Backlog;
use crate::effects::Effects;
use crate::metrics::Metrics;
use crate::monitor::Monitor;
use crate::store::Store;

/// What ingest, queries, retention and the audit have in common.
pub struct Shared {
    pub store: Store,
    pub backlog: Backlog,
    pub effects: Effects,
    pub monitor: Monitor,
    pub metrics: Metrics,
}

impl Shared {
    pub fn new(connection: &Connection, store: &Store) -> Self {
        Self {
            store: store.clone(),
            backlog: Backlog::new(connection.results()),
            effects: Effects::new(connection, store),
            monitor: Monitor::new(connection.link()),
            metrics: Metrics::new(),
        }
    }
}
