//! Removing jobs that have ended. What they leave at the broker becomes a chore, in the same transaction.

use jetjobs_core::model::time;
use jetjobs_core::model::wire::{Job, Record, SeenJob, State};
use uuid::Uuid;

use crate::store::{CHUNK, Chore, Keep, Result, Selection, Store, Transaction};

#[derive(Default)]
pub struct Removed {
    pub jobs: u64,
    pub chores: Vec<Chore>,
}

/// Removes those of `ids` that are still among the dead jobs of `selection`.
pub async fn purge(store: &Store, ids: &[Uuid], selection: &Selection) -> Result<Removed> {
    let mut transaction = store.begin().await?;
    let matching = transaction.dead_among(ids, selection).await?;
    remove(transaction, &matching, i64::MIN, |_| true).await
}

/// Removes those of `seen` that are dead, and have not been replayed since they were seen.
pub async fn purge_seen(store: &Store, seen: &[SeenJob]) -> Result<Removed> {
    let mut ids: Vec<_> = seen.iter().filter_map(|job| Uuid::from_slice(&job.id).ok()).collect();
    ids.sort_unstable();
    ids.dedup();
    let is_seen = |job: &Job| seen.contains(&SeenJob { id: job.id.clone(), replay: job.replay });
    let is_unchanged =
        |record: &Record| record.state() == State::Dead && record.job.as_ref().is_some_and(is_seen);
    remove(store.begin().await?, &ids, i64::MIN, is_unchanged).await
}

/// Removes those of `ids` that are `meant`, and commits. Jobs that ended before `quiet_before` leave no marker.
pub async fn remove(
    mut transaction: Transaction,
    ids: &[Uuid],
    quiet_before: i64,
    is_meant: impl Fn(&Record) -> bool,
) -> Result<Removed> {
    let mut removed = Removed::default();
    for ids in ids.chunks(CHUNK) {
        for mut row in transaction.load(ids).await?.into_iter().filter(|row| is_meant(&row.record)) {
            transaction.withdraw(&row);
            removed.jobs += 1;
            removed.chores.extend(leftovers(&row.record));
            if row.record.finished_at < quiet_before {
                transaction.delete(row.id);
            } else {
                row.record = marker(row.record);
                transaction.put(&row, Keep::Marker, time::now());
            }
        }
    }
    transaction.commit(&removed.chores).await.and(Ok(removed))
}

/// The chore for a job that is being removed, if it leaves anything behind.
fn leftovers(record: &Record) -> Option<Chore> {
    let job = record.job.as_ref()?;
    let letter = record.state() == State::Dead;
    let objects = job.payload.iter().chain(&record.result).any(|body| !body.object.is_empty());
    (letter || objects || !job.key.is_empty()).then(|| {
        let chore = Chore::letter(job);
        Chore { job: Job { key: job.key.clone(), ..chore.job }, letter, objects, ..chore }
    })
}

/// As much of a job as tells its late events from a new life.
fn marker(record: Record) -> Record {
    let job = record.job.map(|job| Job {
        id: job.id,
        replay: job.replay,
        created_at: job.created_at,
        ..Job::default()
    });
    Record { job, finished_at: record.finished_at, ..Record::default() }
}
