//! Changing rows of `records`, with all that must change beside them.

use std::mem;
use std::sync::Arc;

use jetjobs_core::lifecycle::steps::Outdated;
use jetjobs_core::model::wire::{Job, Log, Message, Record, Run, TickOutcome};
use jetjobs_core::model::{pattern, summary};
use uuid::Uuid;

use super::agenda::Agenda;
use super::database::Store;
use super::effects::{self, Action, Effect};
use super::error::Result;
use super::file::DataFile;
use super::gate::GateTables;
use super::history::{self, Moved};
use super::logs::NewLogs;
use super::parked::{Parked, Unsaved};
use super::rows::{self, Keep, Row, is_failure, is_marker};
use super::session::Session;
use super::sql::{Sql, Value};
use super::steps::{self, NewSteps};
use super::tags::{self, Retagging};
use super::tally::Tally;
use super::{ticks, workflows};

/// The turn to write. To change a job, [`Self::load`] and [`Self::withdraw`] it, then put it back or delete it.
///
/// Dropping it rolls it back.
pub struct Transaction {
    pub(super) session: Session,
    file: Option<Arc<DataFile>>,
    tally: Tally,
    unwritten: Unwritten,
    parked: Parked,
    pub agenda: Agenda,
}

/// Gathered, so that each table takes one statement for many jobs.
#[derive(Default)]
struct Unwritten {
    records: Vec<[Value; 8]>,
    records_gone: Vec<Uuid>,
    failures: Vec<[Value; 9]>,
    failures_gone: Vec<Uuid>,
    history: Vec<Moved>,
    history_gone: Vec<Uuid>,
    logs: NewLogs,
    logs_gone: Vec<Uuid>,
    tags: Retagging,
    ticks: Vec<TickOutcome>,
    steps: NewSteps,
    effects: Vec<Effect>,
}

impl Store {
    /// Waits for the turn to add or change jobs.
    pub async fn begin(&self) -> Result<Transaction> {
        Ok(self.transaction(self.write_within(false).await?))
    }

    /// Waits for the turn to remove jobs, which may use the last of the disk.
    pub async fn begin_removal(&self) -> Result<Transaction> {
        Ok(self.transaction(self.write().await?))
    }

    fn transaction(&self, session: Session) -> Transaction {
        Transaction {
            session,
            file: self.file.clone(),
            tally: Tally::default(),
            unwritten: Unwritten::default(),
            parked: Parked::default(),
            agenda: Agenda::default(),
        }
    }
}

impl Transaction {
    /// The rows of up to a chunk of ids, markers included, in the order of their ids. They may lack earlier runs.
    pub async fn load(&mut self, ids: &[Uuid]) -> Result<Vec<Row>> {
        let (mut found, mut others) = (Vec::new(), Vec::with_capacity(ids.len()));
        for &id in ids {
            match self.parked.get(id) {
                Some(row) => found.push(row),
                None => others.push(id),
            }
        }
        if !others.is_empty() {
            self.write_unwritten().await?;
            found.append(&mut rows::load(&mut self.session, &others).await?);
        }
        found.sort_unstable_by_key(|row| row.id);
        Ok(found)
    }

    /// Takes a job out of the counts, the tags and the failures, before it is changed or removed.
    pub fn withdraw(&mut self, Row { id, record, .. }: &Row) {
        if !is_marker(record) {
            self.tally.add(record, -1);
            record.job.iter().for_each(|job| self.unwritten.tags.add(job, -1));
            self.unwritten.failures_gone.extend(is_failure(record).then_some(*id));
        }
    }

    /// Deletes the earlier runs and the logs of a job that is being replaced.
    pub fn delete_history(&mut self, row: &Row) {
        self.unwritten.history_gone.extend((row.record.moved_runs > 0).then_some(row.id));
        self.unwritten.logs_gone.extend(row.record.has_logs.then_some(row.id));
    }

    /// The same for a job that is being removed, with its steps and its signals.
    pub fn delete_belongings(&mut self, row: &Row) {
        self.delete_history(row);
        if row.record.has_steps {
            self.unwritten.steps.forget(row.id, Outdated::All);
        }
    }

    /// Keeps the log of one of the runs of `record`, unless a later form of it is kept.
    pub fn add_log(&mut self, id: Uuid, record: &mut Record, log: Log) {
        record.has_logs = true;
        self.unwritten.logs.add(id, record, log);
    }

    /// Puts a row back, under the rule `keep` which counts from `since`.
    pub fn put(&mut self, row: &mut Row, keep: Keep, since: i64) {
        self.unwritten.history.extend(history::split_off(row.id, &mut row.record));
        let Row { id, record, .. } = &*row;
        let Some(job) = &record.job else { return };
        if is_failure(record) {
            self.unwritten.failures.push([
                (*id).into(),
                record.state().into(),
                job.queue.as_str().into(),
                job.kind.as_str().into(),
                job.created_at.into(),
                record.finished_at.into(),
                pattern(&record.error).as_str().into(),
                record.error.to_lowercase().as_str().into(),
                i64::from(record.dead_reason).into(),
            ]);
        }
        let lane = if is_marker(record) { 0 } else { self.tally.add(record, 1) };
        self.unwritten.tags.add(job, 1);
        let encoded = record.encode_to_vec();
        if encoded == row.encoded && (keep == Keep::Live, since) == (row.is_live, row.since) {
            return;
        }
        let (state, workers) = (record.state(), tags::workers(record));
        let unsaved = Unsaved { lane, state, created_at: job.created_at, keep, since, encoded, workers };
        self.parked.remove(*id);
        if record.at_gate && !is_failure(record) && self.parked.has_room_for(&unsaved) {
            self.parked.add(*id, unsaved);
        } else {
            self.unwritten.records.push(unsaved.into_values(*id));
        }
    }

    pub fn delete(&mut self, id: Uuid) {
        self.parked.remove(id);
        self.unwritten.records_gone.push(id);
    }

    /// Counts that the job of `record` has just ended.
    pub fn count_end(&mut self, record: &Record) {
        self.tally.end(record);
        if let Some(Job { id, tick: Some(tick), member: None, .. }) = &record.job {
            let (id, state, finished_at) = (id.to_vec().into(), record.state, record.finished_at);
            self.unwritten.ticks.push(TickOutcome {
                tick: Some((**tick).clone()),
                id,
                state,
                finished_at,
                error: summary(&record.error),
            });
        }
    }

    /// Counts that a `run` of the copy `job` has ended `at` a time.
    pub fn count_run(&mut self, job: &Job, run: &Run, at: i64) {
        self.tally.activity.count_run(&job.queue, at, run, job.ready_at);
    }

    /// Has the broker told of something, once this is committed.
    pub fn cause(&mut self, effect: Effect) {
        self.tally.tracks.insert(effect.action.track());
        self.unwritten.effects.push(effect);
    }

    pub async fn drop_effects(&mut self, action: Action) -> Result<()> {
        effects::drop_all(&mut self.session, action).await
    }

    pub fn gate(&mut self) -> GateTables<&mut Session> {
        GateTables(&mut self.session)
    }

    /// What is to be written to the steps and the signals.
    pub fn new_steps(&mut self) -> &mut NewSteps {
        &mut self.unwritten.steps
    }

    /// Their tables, once that has been.
    pub async fn steps(&mut self) -> Result<steps::Table<&mut Session>> {
        mem::take(&mut self.unwritten.steps).write(&mut self.session).await?;
        Ok(steps::Table(&mut self.session))
    }

    pub fn workflows(&mut self) -> workflows::Table<&mut Session> {
        workflows::Table(&mut self.session)
    }

    /// The first of `count` places in the order of acceptance. None is below `least`.
    pub async fn reserve_places(&mut self, least: i64, count: usize) -> Result<i64> {
        let reserve = "UPDATE tallies SET total = CASE WHEN total > ? THEN total ELSE ? END + ?
            WHERE name = 'places' RETURNING total";
        let end = self.session.count(Sql::new(reserve).bind(least).bind(least).bind(count)).await?;
        Ok(end.cast_signed() - count as i64)
    }

    /// Lets it stand idle for any length of time, which Postgres otherwise takes for a frozen collector.
    pub async fn lift_time_limit(&mut self) -> Result<()> {
        let lift = self.session.either("SELECT 1", "SET LOCAL idle_in_transaction_session_timeout = 0");
        self.session.script(lift.to_owned()).await
    }

    /// Gives the changes to the counts.
    pub async fn commit(mut self) -> Result<Tally> {
        debug_assert!(self.agenda.is_empty(), "the gate must decide before a commit");
        self.session.put_off_writes();
        self.flush().await?;
        self.tally.write(&mut self.session).await?;
        self.session.commit().await?;
        self.file.as_deref().map(DataFile::check).transpose().and(Ok(self.tally))
    }

    /// Writes what has gathered, and so frees its memory.
    pub async fn flush(&mut self) -> Result<()> {
        self.unwritten.records.extend(mem::take(&mut self.parked).into_values());
        self.write_unwritten().await
    }

    async fn write_unwritten(&mut self) -> Result<()> {
        let replace = "ON CONFLICT (id) DO UPDATE SET lane = excluded.lane, state = excluded.state,
            created_at = excluded.created_at, keep = excluded.keep, since = excluded.since, record = excluded.record,
            workers = excluded.workers";
        let (session, unwritten) = (&mut self.session, mem::take(&mut self.unwritten));
        session.insert("INSERT INTO records VALUES", unwritten.records, replace).await?;
        session.delete("DELETE FROM records WHERE id IN", &unwritten.records_gone).await?;
        session.delete("DELETE FROM failures WHERE id IN", &unwritten.failures_gone).await?;
        session.insert("INSERT INTO failures VALUES", unwritten.failures, "").await?;
        session.delete("DELETE FROM history WHERE id IN", &unwritten.history_gone).await?;
        history::add(session, unwritten.history).await?;
        session.delete("DELETE FROM logs WHERE id IN", &unwritten.logs_gone).await?;
        unwritten.logs.write(session).await?;
        unwritten.tags.write(session).await?;
        unwritten.steps.write(session).await?;
        ticks::write(session, unwritten.ticks).await?;
        effects::add(session, unwritten.effects).await
    }
}
