//! Changing rows of `jobs`, with the counts and the failures that must change beside them.

use std::mem;

use jetjobs_core::model::wire::{Message, Record, State};
use uuid::Uuid;

use super::Result;
use super::chores::{self, Chore};
use super::pattern::pattern;
use super::rows::{self, Keep, Row, is_marker};
use super::selection::Selection;
use super::session::{CHUNK, Session};
use super::sql::{Sql, Value};
use super::tally::Tally;

/// The turn to write. To change a job, [`Self::load`] and [`Self::withdraw`] it, then put it back or delete it.
///
/// Dropping it rolls it back.
pub struct Transaction {
    session: Session,
    tally: Tally,
    jobs: Vec<[Value; 7]>,
    gone: Vec<Uuid>,
    failures: Vec<[Value; 8]>,
    failures_gone: Vec<Uuid>,
}

impl Transaction {
    pub(super) fn new(session: Session) -> Self {
        let (jobs, gone, failures, failures_gone, tally) = Default::default();
        Self { session, tally, jobs, gone, failures, failures_gone }
    }

    /// The rows of up to [`CHUNK`] ids, markers included, in the order of their ids.
    pub async fn load(&mut self, ids: &[Uuid]) -> Result<Vec<Row>> {
        self.flush().await?;
        rows::load(&mut self.session, ids).await
    }

    /// Takes a job out of the counts and the failures, before it is changed or removed.
    pub fn withdraw(&mut self, Row { id, record, .. }: &Row) {
        if !is_marker(record) {
            self.tally.add(record, -1);
            self.failures_gone.extend(is_failure(record).then_some(*id));
        }
    }

    /// Puts a row back, under the rule `keep` which counts from `since`.
    pub fn put(&mut self, Row { id, record, encoded: old, is_live }: &Row, keep: Keep, since: i64) {
        let Some(job) = &record.job else { return };
        if is_failure(record) {
            self.failures.push([
                (*id).into(),
                record.state().into(),
                job.queue.as_str().into(),
                job.kind.as_str().into(),
                job.created_at.into(),
                record.finished_at.into(),
                pattern(&record.error).as_str().into(),
                record.error.to_lowercase().as_str().into(),
            ]);
        }
        let lane = if is_marker(record) { 0 } else { self.tally.add(record, 1) };
        let (state, encoded) = (record.state().into(), record.encode_to_vec());
        if encoded != *old || (keep == Keep::Live) != *is_live {
            let (id, created_at, keep) = ((*id).into(), job.created_at.into(), (keep as i64).into());
            self.jobs.push([id, lane.into(), state, created_at, keep, since.into(), encoded.into()]);
        }
    }

    pub fn delete(&mut self, id: Uuid) {
        self.gone.push(id);
    }

    /// Counts that the job of `record` has just ended.
    pub fn count_end(&mut self, record: &Record) {
        self.tally.end(record);
    }

    /// The `limit` oldest rows of a rule, of those that are older than `before`.
    pub async fn oldest(&mut self, keep: Keep, before: i64, limit: usize) -> Result<Vec<Uuid>> {
        self.session.ids(rows::oldest(keep, before, limit)).await
    }

    /// Those of `ids` that are under that rule, and older than `before`.
    pub async fn older_among(&mut self, ids: &[Uuid], keep: Keep, before: i64) -> Result<Vec<Uuid>> {
        let select =
            || Sql::new("SELECT id FROM jobs WHERE keep = ? AND since < ?").bind(keep as i64).bind(before);
        self.among(ids, |_| select()).await
    }

    /// Those of `ids` that are among the dead jobs of `selection`.
    pub async fn dead_among(&mut self, ids: &[Uuid], selection: &Selection) -> Result<Vec<Uuid>> {
        self.among(ids, |session| selection.in_failures(Sql::new("SELECT id"), session)).await
    }

    async fn among(&mut self, ids: &[Uuid], select: impl Fn(&Session) -> Sql) -> Result<Vec<Uuid>> {
        let mut found = Vec::new();
        for ids in ids.chunks(CHUNK) {
            let select = select(&self.session).push("AND id IN").ids(ids);
            found.extend(self.session.ids(select).await?);
        }
        Ok(found)
    }

    /// Has the rules of these rows count from `since`.
    pub async fn restart_clocks(&mut self, ids: &[Uuid], since: i64) -> Result<()> {
        for ids in ids.chunks(CHUNK) {
            self.session
                .execute(Sql::new("UPDATE jobs SET since = ? WHERE id IN").bind(since).ids(ids))
                .await?;
        }
        Ok(())
    }

    /// Commits, together with what the broker must be told afterwards. Gives the changes to the counts.
    pub async fn commit(mut self, chores: &[Chore]) -> Result<Tally> {
        self.flush().await?;
        self.tally.write(&mut self.session).await?;
        chores::add(&mut self.session, chores).await?;
        self.session.commit().await.and(Ok(self.tally))
    }

    async fn flush(&mut self) -> Result<()> {
        let replace = "ON CONFLICT (id) DO UPDATE SET lane = excluded.lane, state = excluded.state,
            created_at = excluded.created_at, keep = excluded.keep, since = excluded.since, record = excluded.record";
        let session = &mut self.session;
        session.insert("INSERT INTO jobs VALUES", mem::take(&mut self.jobs), replace).await?;
        session.delete("DELETE FROM jobs WHERE id IN", &mem::take(&mut self.gone)).await?;
        session.delete("DELETE FROM failures WHERE id IN", &mem::take(&mut self.failures_gone)).await?;
        session.insert("INSERT INTO failures VALUES", mem::take(&mut self.failures), "").await.map(drop)
    }
}

fn is_failure(record: &Record) -> bool {
    record.state() == State::Dead || !record.error.is_empty()
}
