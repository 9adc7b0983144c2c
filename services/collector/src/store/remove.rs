//! Purging and expiring jobs. What they leave at the broker becomes a chore, in the same transaction.

use jetjobs_core::{
    time,
    wire::{Job, Message, Record, SeenJob, State},
};
use uuid::Uuid;

use super::{
    Chore, Keep, Result, Selection, Store, chores,
    rows::{self, CHUNK, Changes, Stored},
    session::Session,
    sql::Sql,
};

#[derive(Default)]
pub struct Removed {
    pub jobs: u64,
    pub chores: Vec<Chore>,
}

impl Store {
    /// Removes those of `ids` that are still among the dead jobs of `selection`.
    pub async fn purge(&self, ids: &[Uuid], selection: &Selection) -> Result<Removed> {
        let (mut session, mut matching) = (self.write().await?, Vec::new());
        for ids in ids.chunks(CHUNK) {
            let select = selection.in_failures(Sql::new("SELECT id"), &session).push("AND id IN").ids(ids);
            matching.extend(session.ids(select).await?);
        }
        remove(session, &matching, i64::MIN).await
    }

    /// Removes those of `seen` that are dead, and have not been replayed since they were seen.
    pub async fn purge_seen(&self, seen: &[SeenJob]) -> Result<Removed> {
        let (mut session, mut unchanged) = (self.write().await?, Vec::new());
        let ids: Vec<_> = seen.iter().filter_map(|job| Uuid::from_slice(&job.id).ok()).collect();
        let is_seen = |job: &Job| seen.contains(&SeenJob { id: job.id.clone(), replay: job.replay });
        for ids in ids.chunks(CHUNK) {
            let dead = rows::load(&mut session, ids)
                .await?
                .into_iter()
                .filter(|row| row.record.state() == State::Dead);
            unchanged
                .extend(dead.filter(|row| row.record.job.as_ref().is_some_and(is_seen)).map(|row| row.id));
        }
        remove(session, &unchanged, i64::MIN).await
    }

    /// Removes up to `limit` rows of each rule that are older than its cutoff, and says whether there
    /// may be more. Jobs that ended before `quiet_before` leave no marker.
    pub async fn expire(
        &self,
        cutoffs: &[(Keep, i64)],
        quiet_before: i64,
        limit: usize,
    ) -> Result<(Removed, bool)> {
        // Looked for first, so that with nothing to do, ingest is not kept waiting.
        let (mut reader, mut due) = (self.read().await?, Vec::new());
        for &(keep, cutoff) in cutoffs {
            if !reader.fetch(oldest(keep, cutoff, 1)).await?.is_empty() {
                due.push((keep, cutoff));
            }
        }
        drop(reader);
        if due.is_empty() {
            return Ok((Removed::default(), false));
        }
        let (mut session, mut jobs, mut has_more) = (self.write().await?, Vec::new(), false);
        for (keep, cutoff) in due {
            let ids = session.ids(oldest(keep, cutoff, limit)).await?;
            has_more |= ids.len() == limit;
            match keep {
                Keep::Marker => session.delete("DELETE FROM jobs WHERE id IN", &ids).await?,
                _ => jobs.extend(ids),
            }
        }
        Ok((remove(session, &jobs, quiet_before).await?, has_more))
    }

    /// Up to [`CHUNK`] strays that have been quiet for long enough, and since when.
    pub async fn strays(&self, quiet_before: i64, limit: usize) -> Result<Vec<(Job, i64)>> {
        let mut session = self.read().await?;
        let rows = session.fetch(oldest(Keep::Stray, quiet_before, limit)).await?;
        let quiet =
            rows.iter().map(|row| Ok((row.id(0)?, row.get(1)?))).collect::<Result<Vec<(Uuid, i64)>>>()?;
        let stored = rows::load(&mut session, &Vec::from_iter(quiet.iter().map(|(id, _)| *id))).await?;
        let since = |id| quiet.iter().find(|(other, _)| *other == id).map(|(_, since)| *since);
        Ok(stored.into_iter().filter_map(|row| row.record.job.zip(since(row.id))).collect())
    }

    /// Removes the strays that are `gone`, unless they have been heard of meanwhile, and puts off
    /// the next look at those that are `waiting`. Says how many it removed.
    pub async fn settle_strays(&self, gone: &[Uuid], waiting: &[Uuid], quiet_before: i64) -> Result<u64> {
        let still_quiet = |sql: Sql, ids| {
            sql.push("WHERE keep = ? AND since < ? AND id IN").bind(Keep::Stray).bind(quiet_before).ids(ids)
        };
        let (mut session, mut changes) = (self.write().await?, Changes::default());
        if !waiting.is_empty() {
            session
                .execute(still_quiet(Sql::new("UPDATE jobs SET since = ?").bind(time::now()), waiting))
                .await?;
        }
        let gone = match gone {
            [] => Vec::new(),
            gone => session.ids(still_quiet(Sql::new("SELECT id FROM jobs"), gone)).await?,
        };
        // No marker and no chore: should the job be alive after all, its next event brings it back whole.
        for row in rows::load(&mut session, &gone).await? {
            changes.withdraw(row.id, &row.record);
            changes.delete(row.id);
        }
        changes.flush(&mut session).await?;
        changes.tally.write(&mut session).await?;
        session.commit().await.and(Ok(gone.len() as u64))
    }
}

fn oldest(keep: Keep, before: i64, limit: usize) -> Sql {
    let select =
        "SELECT id, since FROM jobs WHERE keep > 0 AND keep = ? AND since < ? ORDER BY since LIMIT ?";
    Sql::new(select).bind(keep).bind(before).bind(limit)
}

/// Removes jobs that have ended, and commits.
async fn remove(mut session: Session, ids: &[Uuid], quiet_before: i64) -> Result<Removed> {
    let (mut changes, mut removed) = (Changes::default(), Removed::default());
    for ids in ids.chunks(CHUNK) {
        for Stored { id, record, .. } in rows::load(&mut session, ids).await? {
            changes.withdraw(id, &record);
            removed.jobs += 1;
            removed.chores.extend(Chore::after_removal(&record));
            if record.finished_at < quiet_before {
                changes.delete(id);
            } else {
                let marker = marker(record);
                changes.put(id, 0, &marker, marker.encode_to_vec(), (Keep::Marker, time::now()));
            }
        }
        changes.flush(&mut session).await?;
    }
    changes.tally.write(&mut session).await?;
    chores::add(&mut session, &removed.chores).await?;
    session.commit().await.and(Ok(removed))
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
