//! Reading rows of `jobs`.

use bytes::Bytes;
use jetjobs_core::model::wire::{Message, Record, State};
use uuid::Uuid;

use super::session::Session;
use super::sql::Sql;
use super::{Error, Result};

/// A record must fit a message, with the headers of a dead letter or the cursor of a page.
pub const MAX_RECORD_BYTES: usize = (1 << 20) - 4096;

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

#[derive(Default)]
pub struct Row {
    pub id: Uuid,
    pub record: Record,
    pub encoded: Bytes,
    pub is_live: bool,
}

pub fn is_marker(record: &Record) -> bool {
    record.state() == State::Unspecified
}

/// The rows of up to a chunk of ids, markers included, in the order of their ids.
pub async fn load(session: &mut Session, ids: &[Uuid]) -> Result<Vec<Row>> {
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
        Some(Row { id: record.job.as_ref()?.uuid(), record, encoded, is_live: size % 2 == 1 })
    };
    let mut stored = Vec::with_capacity(ids.len());
    for size in sizes.split(',') {
        stored.push(next(size).ok_or_else(|| Error::Rejected("a stored job is damaged".into()))?);
    }
    stored.sort_unstable_by_key(|row| row.id);
    Ok(stored)
}

/// Selects the `limit` oldest rows of a rule, of those that are older than `before`.
pub fn oldest(keep: Keep, before: i64, limit: usize) -> Sql {
    let select =
        "SELECT id, since FROM jobs WHERE keep > 0 AND keep = ? AND since < ? ORDER BY since LIMIT ?";
    Sql::new(select).bind(keep as i64).bind(before).bind(limit)
}
