//! Telling submitters how many jobs the gate holds, so that they can keep to `limits.held`.

use std::time::Duration;

use jetjobs_core::Result;
use jetjobs_core::model::names::note;
use jetjobs_core::model::wire::{Crowding, Message};
use jetjobs_core::queues::Queues;
use jetjobs_core::retry::Condition;
use jetjobs_core::submit::noted_crowding;
use jetjobs_core::topology::Bucket;

use crate::store::Store;

const EVERY: Duration = Duration::from_millis(500);
/// The note is left as it is while it is right to within this part of the limit.
const PRECISION: u64 = 100;

pub async fn keep_note(store: &Store, queues: &Queues, notes: &Bucket) {
    let (condition, mut is_known_empty) = (Condition::sound("noting how many jobs are held"), false);
    loop {
        is_known_empty = condition.note(update(store, queues, notes, is_known_empty).await).unwrap_or(false);
        tokio::time::sleep(EVERY).await;
    }
}

/// Says whether the gate is empty.
async fn update(store: &Store, queues: &Queues, notes: &Bucket, is_known_empty: bool) -> Result<bool> {
    let (mut tables, limits) = (store.gate().await?, queues.limits());
    let jobs: u64 = tables.queues().await?.iter().map(|it| (it.counts.all - it.counts.blocking) as u64).sum();
    if jobs == 0 && is_known_empty {
        return Ok(true);
    }
    // That reads every tenant, and matters only near the limit.
    let large_tenants = if jobs >= limits.held / 2 {
        tables.tenants_with_at_least(limits.small_tenant()).await?
    } else {
        Vec::new()
    };
    drop(tables);
    let noted = noted_crowding(notes).await?;
    if noted.jobs.abs_diff(jobs) > limits.held / PRECISION
        || noted.large_tenants != large_tenants
        || (jobs == 0 && noted.jobs > 0)
    {
        notes.put(note::CROWDING, Crowding { jobs, large_tenants }.encode_to_vec().into()).await?;
    }
    Ok(jobs == 0)
}
