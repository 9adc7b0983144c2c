//! A checked filter, and its conditions in SQL.

use jetjobs_core::{
    Error, Result, names,
    wire::{Filter, MAX_ERROR_BYTES, State},
};

use super::{session::Session, sql::Sql};

/// Which jobs a query is about.
pub struct Selection(Filter);

impl Selection {
    pub fn new(filter: Filter) -> Result<Self> {
        State::try_from(filter.state).map_err(|error| Error::invalid("state", error))?;
        set(&filter.queue).map(|queue| names::check_name("queue", queue)).transpose()?;
        set(&filter.kind).map(names::check_kind).transpose()?;
        for (field, text) in [("error", &filter.error), ("error_group", &filter.error_group)] {
            if text.len() > MAX_ERROR_BYTES {
                return Err(Error::invalid(field, format!("must be at most {MAX_ERROR_BYTES} bytes")));
            }
        }
        Ok(Self(Filter { error: filter.error.to_lowercase(), ..filter }))
    }

    /// The dead jobs that match `filter`.
    pub fn dead(filter: Filter) -> Result<Self> {
        if ![State::Unspecified as i32, State::Dead as i32].contains(&filter.state) {
            return Err(Error::invalid("state", "this is only for dead jobs"));
        }
        Self::new(Filter { state: State::Dead.into(), ..filter })
    }

    /// Whether `filter` asks for more than state, queue and kind, which an index answers at once.
    pub fn is_search(filter: &Filter) -> bool {
        !filter.error.is_empty() || !filter.error_group.is_empty() || filter.since != 0 || filter.until != 0
    }

    /// Whether this is a search that only rows of `failures` can match.
    pub(super) fn searches_failures(&self) -> bool {
        let Filter { error, error_group, .. } = &self.0;
        !error.is_empty()
            || !error_group.is_empty()
            || (self.0.state() == State::Dead && self.period().is_some())
    }

    /// The bounds on when a job ended, if there are any: from the first, and before the second.
    pub(super) fn period(&self) -> Option<(i64, i64)> {
        let Filter { since, until, .. } = self.0;
        // A job that has not ended has the time zero.
        (since != 0 || until != 0).then_some((since.max(1), if until == 0 { i64::MAX } else { until }))
    }

    /// Adds the conditions on state, queue and kind, for `lanes` or `failures` under the name `t`.
    pub(super) fn by_lane(&self, sql: Sql) -> Sql {
        sql.push_some("AND t.state = ?", Some(self.0.state()).filter(|state| *state != State::Unspecified))
            .push_some("AND t.queue = ?", set(&self.0.queue))
            .push_some("AND t.kind = ?", set(&self.0.kind))
    }

    /// Adds `FROM failures WHERE` and all the conditions.
    pub(super) fn in_failures(&self, sql: Sql, session: &Session) -> Sql {
        self.by_lane(sql.push("FROM failures t WHERE TRUE"))
            .push_some("AND finished_at >= ?", self.period().map(|(since, _)| since))
            .push_some("AND finished_at < ?", self.period().map(|(_, until)| until))
            .push_some("AND pattern = ?", set(&self.0.error_group))
            .push_some(
                session.either("AND instr(error, ?) > 0", "AND strpos(error, ?) > 0"),
                set(&self.0.error),
            )
    }

    /// Adds `FROM jobs WHERE` and all the conditions, by way of the index on when jobs ended.
    pub(super) fn in_period(&self, sql: Sql, session: &Session, (since, until): (i64, i64)) -> Sql {
        let sql = sql.push(session.either("FROM jobs j INDEXED BY jobs_by_age", "FROM jobs j"));
        let sql = sql.push("WHERE").push(ENDED_IN).bind(since).bind(until);
        self.by_lane(sql.push("AND (j.lane, j.state) IN (SELECT lane, state FROM lanes t WHERE TRUE"))
            .push(")")
    }
}

/// The rules from `Keep::Ended` to `Keep::DeadWithKey` all count from a job's end.
pub(super) const ENDED_IN: &str = "keep > 0 AND keep IN (1, 2, 3, 4) AND since >= ? AND since < ?";

fn set(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}
