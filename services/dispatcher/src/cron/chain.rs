//! Running a schedule: each tick is a one-shot alarm in `job-schedule`, and sets the next.
//!
//! An alarm is only a reminder. The record says which tick is next, and the tick's job has an
//! idempotency key, so an alarm that is lost, late or doubled makes exactly one job all the same.
//! The server's own cron is not used, as it may skip or double a run when clocks change.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jetjobs_core::flow::Mover;
use jetjobs_core::model::names::{DEFAULT_QUEUE, check_name};
use jetjobs_core::model::{Submission, time};
use jetjobs_core::query::Queries;
use jetjobs_core::queues::Queues;
use jetjobs_core::retry::Condition;
use jetjobs_core::submit::{Origin, Submitter};
use jetjobs_core::topology::Connection;
use jetjobs_core::{Error, Result};
use jiff::Timestamp;
use opentelemetry::Context;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::crontab::{Alarm, Crontab, Entry, Overlap, submission};
use super::timetable::Timetable;

/// After this long a sweep takes the tick itself. That is harmless even if the alarm is only late.
const LATE: Duration = Duration::from_secs(2);
/// Two for each schedule that there may be.
const MOST_AT_ONCE: usize = 2000;

pub(crate) struct Chain {
    crontab: Crontab,
    submitter: Submitter,
    queries: Queries,
    /// The ticks that are being taken, each in a task of its own, so that a slow one holds up nothing.
    taking: Mutex<HashSet<(String, Timestamp)>>,
    tasks: TaskTracker,
    late: Condition,
}

impl Chain {
    pub(crate) fn new(connection: &Connection, queues: &Queues, mover: &Mover) -> Self {
        let (crontab, queries) = (Crontab::new(connection, queues), Queries::new(connection));
        let submitter = Submitter::new(connection, queues, mover);
        Self {
            crontab,
            submitter,
            queries,
            taking: Mutex::default(),
            tasks: TaskTracker::new(),
            late: Condition::sound("taking ticks that are late"),
        }
    }

    /// Begins to take a tick. If that fails, a sweep takes it.
    pub(crate) fn on_alarm(self: &Arc<Self>, alarm: &[u8]) {
        if let Ok(Alarm { name, tick }) = serde_json::from_slice(alarm)
            && check_name("name", &name).is_ok()
        {
            self.begin(name, tick, false);
        }
    }

    /// Waits for the ticks that have been begun.
    pub(crate) async fn finish(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Begins to take the ticks that are late, and sets the alarms that are missing.
    pub(crate) async fn mend(self: &Arc<Self>) -> Result<()> {
        let records = self.crontab.read_all().await?;
        if records.is_empty() {
            return Ok(());
        }
        let is_set = self.crontab.alarms.alarms().await?;
        let mut outcome = Ok(());
        for (name, Entry { next_tick, .. }) in records {
            if time::between(next_tick.as_microsecond(), time::now()) > LATE {
                self.begin(name, next_tick, true);
            } else if !is_set(&name, next_tick) {
                outcome = outcome.and(self.crontab.set_alarm(&name, next_tick).await);
            }
        }
        outcome
    }

    fn begin(self: &Arc<Self>, name: String, tick: Timestamp, is_late: bool) {
        let mut taking = self.taking.lock();
        if taking.len() >= MOST_AT_ONCE || !taking.insert((name.clone(), tick)) {
            return;
        }
        let chain = Arc::clone(self);
        self.tasks.spawn(async move {
            if is_late {
                chain.late.note(chain.take_late_tick(&name, tick).await);
            } else if let Err(error) = chain.take_tick(&name, tick).await {
                tracing::warn!(schedule = name, %error, "a tick will be late");
            }
            chain.taking.lock().remove(&(name, tick));
        });
    }

    async fn take_late_tick(&self, name: &str, tick: Timestamp) -> Result<()> {
        // Its alarm may be one that the server will never fire.
        self.crontab.alarms.clear_alarms(name).await?;
        self.take_tick(name, tick).await
    }

    async fn take_tick(&self, name: &str, tick: Timestamp) -> Result<()> {
        let (Some(mut record), revision) = self.crontab.read(name).await? else { return Ok(()) };
        if record.next_tick != tick {
            return Ok(());
        }
        if self.must_skip(&record).await? {
            tracing::info!(schedule = name, %tick, "skipping a tick, as the previous job has not ended");
        } else {
            let mut job = Submission { key: Some(format!("cron:{name}:{tick}")), ..submission(&record.job)? };
            // The queue was fair when the schedule was made. If it no longer is, the tick must still run.
            let queue = job.queue.as_deref().unwrap_or(DEFAULT_QUEUE);
            job.priority = job.priority.filter(|_| self.crontab.queues.get(queue).policy.fair);
            match self.submitter.submit(job, Origin::Within(&Context::new())).await {
                Ok(submitted) => record.last_job = Some(submitted.id),
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => tracing::warn!(schedule = name, %tick, %error, "a tick's job was refused"),
            }
        }
        let next = Timetable::parse(&record.cron, &record.time_zone)?.next(tick, time::timestamp_now());
        record.next_tick =
            next.ok_or_else(|| Error::invalid("cron", format!("schedule {name} has no further tick")))?;
        if self.crontab.write(name, &record, revision).await? {
            self.crontab.set_alarm(name, record.next_tick).await?;
        }
        Ok(())
    }

    async fn must_skip(&self, record: &Entry) -> Result<bool> {
        let (Overlap::Skip, Some(previous)) = (record.overlap, record.last_job) else { return Ok(false) };
        Ok(self.queries.find(previous, true).await?.is_some_and(|previous| !previous.state().is_end()))
    }
}
