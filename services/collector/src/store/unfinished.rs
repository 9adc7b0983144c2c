//! Going through the jobs that have not ended, by the index that lists use.

use jetjobs_core::model::wire::State;
use uuid::Uuid;

use super::database::Store;
use super::error::Result;
use super::list::Cursor;
use super::sql::Sql;

/// The jobs of one queue and kind that are in one state.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    number: i64,
    state: i64,
    pub queue: String,
    /// Whether its jobs wait in the store.
    pub at_gate: bool,
}

impl Lane {
    /// Whether its jobs should be in the schedule, and not in their queue.
    pub fn is_waiting(&self) -> bool {
        [State::Scheduled as i64, State::Retrying as i64].contains(&self.state)
    }
}

impl Store {
    /// The lanes of jobs that have not ended, in order.
    pub async fn unfinished_lanes(&self) -> Result<Vec<Lane>> {
        let select = "SELECT lane, state, queue, at_gate FROM lanes
            WHERE jobs > 0 AND state NOT IN (5, 6, 7) ORDER BY lane, state";
        let rows = self.read().await?.fetch(Sql::new(select)).await?;
        rows.iter()
            .map(|row| {
                Ok(Lane {
                    number: row.get(0)?,
                    state: row.get(1)?,
                    queue: row.get(2)?,
                    at_gate: row.count(3)? > 0,
                })
            })
            .collect()
    }

    /// Looks at up to `limit` jobs of `lane` that were created from `from` on and before `before`.
    ///
    /// Gives when the quietest of them was last heard of and, if there are more, where to go on.
    pub async fn quietest(
        &self,
        lane: &Lane,
        from: i64,
        before: i64,
        limit: usize,
    ) -> Result<(Option<i64>, Option<i64>)> {
        let select = "SELECT min(since), max(created_at), count(*) FROM (SELECT since, created_at FROM records
            WHERE lane = ? AND state = ? AND created_at >= ? AND created_at < ? ORDER BY created_at LIMIT ?) AS few";
        let select = Sql::new(select).bind(lane.number).bind(lane.state).bind(from).bind(before).bind(limit);
        let Some(row) = self.read().await?.fetch(select).await?.pop() else { return Ok((None, None)) };
        let (last, has_more) = (row.get::<Option<i64>>(1)?, row.count(2)? == limit as u64);
        Ok((row.get(0)?, last.filter(|_| has_more).map(|last| last.max(from.saturating_add(1)))))
    }

    /// A page of the accepted jobs of `lane` that have not been heard of since `before`, and when they were.
    pub async fn quiet(
        &self,
        lane: &Lane,
        before: i64,
        cursor: &mut Cursor,
        limit: usize,
    ) -> Result<Vec<(Uuid, i64)>> {
        let select = "SELECT id, since, created_at FROM records
            WHERE lane = ? AND state = ? AND created_at < ? AND since < ? AND keep = 0";
        let select = Sql::new(select).bind(lane.number).bind(lane.state).bind(before).bind(before);
        let rows = self.read().await?.fetch(cursor.next(select, limit)).await?;
        if let Some(last) = rows.last() {
            *cursor = cursor.at(last.get(2)?, last.id(0)?);
        }
        rows.iter().map(|row| Ok((row.id(0)?, row.get(1)?))).collect()
    }
}
