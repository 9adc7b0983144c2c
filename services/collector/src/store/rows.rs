//! Reading and writing rows of `jobs`, with all that must change beside them.

use std::mem;

use bytes::Bytes;
use jetjobs_core::wire::{Message, Record, State};
use uuid::Uuid;

use super::{
    Error, Result,
    pattern::pattern,
    session::Session,
    sql::{Sql, Value},
    tally::Tally,
};

/// Rows in one statement, and so records in memory at once.
pub const CHUNK: usize = 256;

/// The rule that removes a row. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// None: the job was accepted and will end.
    Live = 0,
    Ended = 1,
    EndedWithKey = 2,
    Dead = 3,
    DeadWithKey = 4,
    /// The job has not ended, and was not seen to be accepted. It may have come straight over NATS,
    /// or be the ghost of a removed job, raised by a late event.
    Stray = 5,
    /// The job has been removed, and this row turns its late events away.
    Marker = 6,
}

impl Keep {
    /// The rule for a job that has ended.
    pub fn after_end(record: &Record) -> Self {
        match (record.state() == State::Dead, record.job.as_ref().is_some_and(|job| !job.key.is_empty())) {
            (false, false) => Self::Ended,
            (false, true) => Self::EndedWithKey,
            (true, false) => Self::Dead,
            (true, true) => Self::DeadWithKey,
        }
    }
}

impl From<Keep> for Value {
    fn from(keep: Keep) -> Self {
        Self::Int(keep as i64)
    }
}

pub struct Stored {
    pub id: Uuid,
    pub record: Record,
    pub encoded: Bytes,
    pub is_live: bool,
}

pub fn is_marker(record: &Record) -> bool {
    record.state() == State::Unspecified
}

pub fn is_failure(record: &Record) -> bool {
    record.state() == State::Dead || !record.error.is_empty()
}

/// The rows of up to [`CHUNK`] ids, markers included, in the order of their ids.
pub async fn load(session: &mut Session, ids: &[Uuid]) -> Result<Vec<Stored>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    // All in one row: handing over a row from SQLite's thread costs more than finding it.
    // Each size is doubled, with one added for a live job.
    let select = session.either(
        "SELECT group_concat(length(record) * 2 + (keep = 0)), CAST(group_concat(record, '') AS BLOB)",
        "SELECT string_agg((length(record) * 2 + (keep = 0)::int)::text, ','), string_agg(record, '')",
    );
    let rows = session.fetch(Sql::new(select).push("FROM jobs WHERE id IN").ids(ids)).await?;
    let Some(row) = rows.first() else { return Ok(Vec::new()) };
    let (Some(sizes), Some(records)) = (row.get::<Option<&str>>(0)?, row.get::<Option<Vec<u8>>>(1)?) else {
        return Ok(Vec::new());
    };
    let mut records = Bytes::from(records);
    let mut next = |size: &str| {
        let size = size.parse::<usize>().ok().filter(|size| size / 2 <= records.len())?;
        let encoded = records.split_to(size / 2);
        let record = Record::decode(encoded.clone()).ok()?;
        Some(Stored { id: record.job.as_ref()?.uuid(), record, encoded, is_live: size % 2 == 1 })
    };
    let mut stored = Vec::with_capacity(ids.len());
    for size in sizes.split(',') {
        stored.push(next(size).ok_or_else(|| Error::Rejected("a stored job is damaged".into()))?);
    }
    stored.sort_unstable_by_key(|row| row.id);
    Ok(stored)
}

/// Changes to jobs that have not been written yet.
#[derive(Default)]
pub struct Changes {
    pub tally: Tally,
    jobs: Vec<[Value; 7]>,
    gone: Vec<Uuid>,
    failures: Vec<[Value; 8]>,
    failures_gone: Vec<Uuid>,
}

impl Changes {
    /// Takes a stored job out of the counts and the failures, before it is changed or removed.
    pub fn withdraw(&mut self, id: Uuid, record: &Record) {
        self.tally.add(record, -1);
        self.failures_gone.extend(is_failure(record).then_some(id));
    }

    /// Puts a job into them, be it changed or not. Gives its lane.
    pub fn enter(&mut self, id: Uuid, record: &Record) -> i64 {
        if let Some(job) = record.job.as_ref().filter(|_| is_failure(record)) {
            self.failures.push([
                id.into(),
                record.state().into(),
                job.queue.as_str().into(),
                job.kind.as_str().into(),
                job.created_at.into(),
                record.finished_at.into(),
                pattern(&record.error).as_str().into(),
                record.error.to_lowercase().as_str().into(),
            ]);
        }
        self.tally.add(record, 1)
    }

    pub fn put(
        &mut self,
        id: Uuid,
        lane: i64,
        record: &Record,
        encoded: Vec<u8>,
        (keep, since): (Keep, i64),
    ) {
        let created_at = record.job.as_ref().map_or(0, |job| job.created_at);
        let state = record.state().into();
        self.jobs.push([
            id.into(),
            lane.into(),
            state,
            created_at.into(),
            keep.into(),
            since.into(),
            encoded.into(),
        ]);
    }

    pub fn delete(&mut self, id: Uuid) {
        self.gone.push(id);
    }

    /// Writes the rows. The tally is written once, at the end of the transaction.
    pub async fn flush(&mut self, session: &mut Session) -> Result<()> {
        let replace = "ON CONFLICT (id) DO UPDATE SET lane = excluded.lane, state = excluded.state,
            created_at = excluded.created_at, keep = excluded.keep, since = excluded.since, record = excluded.record";
        session.insert("INSERT INTO jobs VALUES", mem::take(&mut self.jobs), replace).await?;
        session.delete("DELETE FROM jobs WHERE id IN", &mem::take(&mut self.gone)).await?;
        session.delete("DELETE FROM failures WHERE id IN", &mem::take(&mut self.failures_gone)).await?;
        session.insert("INSERT INTO failures VALUES", mem::take(&mut self.failures), "").await.map(drop)
    }
}
