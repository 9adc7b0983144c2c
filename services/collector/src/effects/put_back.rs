//! Publishing the copy that a job's record holds.

use std::collections::{BTreeSet, HashMap};

use jetjobs_core::Result;
use jetjobs_core::flow::{Copies, Mover};
use jetjobs_core::lifecycle::is_untouched;
use jetjobs_core::topology::Connection;

use crate::backlog::Backlog;
use crate::store::{Effect, Store};

pub struct PutBack {
    store: Store,
    backlog: Backlog,
    copies: Copies,
    mover: Mover,
}

impl PutBack {
    pub fn new(connection: &Connection, store: &Store) -> Self {
        let (copies, mover) = (Copies::new(connection), Mover::new(connection));
        Self { store: store.clone(), backlog: Backlog::new(connection.results()), copies, mover }
    }

    pub async fn publish(&self, effects: &[&Effect]) -> Result<()> {
        let (first, repeats): (Vec<&Effect>, Vec<_>) = effects.iter().partition(|effect| effect.tries == 1);
        let mut unpublished =
            HashMap::from_iter(repeats.iter().map(|effect| (effect.job.uuid(), &effect.job)));
        if !unpublished.is_empty() {
            // An earlier try may have got through. Then its copy is in a stream, or an event says what became of it.
            let queues = BTreeSet::from_iter(repeats.iter().map(|effect| effect.job.queue.clone()));
            self.copies.search_current(&mut unpublished, &queues).await?;
            self.copies.search_current(&mut unpublished, &queues).await?;
            self.backlog.catch_up_for_certain().await?;
        }
        unpublished.extend(first.iter().map(|effect| (effect.job.uuid(), &effect.job)));
        if unpublished.is_empty() {
            return Ok(());
        }
        let records = self.store.get_many(&Vec::from_iter(unpublished.keys().copied())).await?;
        let untouched = records.into_iter().filter(|(id, record)| is_untouched(record, unpublished[id]));
        let jobs = Vec::from_iter(untouched.filter_map(|(_, record)| record.job));
        self.mover.move_all(jobs).await
    }
}
