//! Running a schedule: each tick is a one-shot alarm in `job-schedule`, and sets the next.
//!
//! An alarm is only a reminder. The record says which tick is next, and the tick's job has an
//! idempotency key, so an alarm that is lost, late or doubled makes exactly one job all the same.
//! The server's own cron is not used, as it may skip or double a run when clocks change.

use std::time::Duration;

use jetjobs_core::flow::Mover;
use jetjobs_core::model::names::check_name;
use jetjobs_core::model::{Submission, time};
use jetjobs_core::query::Queries;
use jetjobs_core::queues::Queues;
use jetjobs_core::submit::{Origin, Submitter};
use jetjobs_core::topology::Connection;
use jetjobs_core::{Error, Result};
use jiff::Timestamp;
use opentelemetry::Context;

use super::crontab::{Alarm, Crontab, Entry, Overlap, submission};
use super::timetable::Timetable;

/// After this long a sweep takes the tick itself. That is harmless even if the alarm is only late.
const LATE: Duration = Duration::from_secs(2);

pub(crate) struct Chain {
    crontab: Crontab,
    submitter: Submitter,
    queries: Queries,
}

impl Chain {
    pub(crate) fn new(connection: &Connection, queues: &Queues, mover: &Mover) -> Self {
        let (crontab, queries) = (Crontab::new(connection, queues), Queries::new(connection));
        Self { crontab, submitter: Submitter::new(connection, queues, mover), queries }
    }

    /// A tick that fails here is taken by the next sweep, so one schedule's trouble holds up no delayed job.
    pub(crate) async fn on_alarm(&self, alarm: &[u8]) {
        if let Ok(Alarm { name, tick }) = serde_json::from_slice(alarm)
            && check_name("name", &name).is_ok()
            && let Err(error) = self.take_tick(&name, tick).await
        {
            tracing::warn!(schedule = name, %error, "a tick will be late");
        }
    }

    /// Takes the ticks that are late, and sets the alarms that are missing.
    pub(crate) async fn mend(&self) -> Result<()> {
        let records = self.crontab.read_all().await?;
        if records.is_empty() {
            return Ok(());
        }
        let is_set = self.crontab.alarms.alarms().await?;
        let mut outcome = Ok(());
        for (name, Entry { next_tick, .. }) in records {
            if time::between(next_tick.as_microsecond(), time::now()) > LATE {
                // Its alarm may be one that the server will never fire.
                self.crontab.alarms.clear_alarms(&name).await?;
                outcome = outcome.and(self.take_tick(&name, next_tick).await);
            } else if !is_set(&name, next_tick) {
                outcome = outcome.and(self.crontab.set_alarm(&name, next_tick).await);
            }
        }
        outcome
    }

    async fn take_tick(&self, name: &str, tick: Timestamp) -> Result<()> {
        let (Some(mut record), revision) = self.crontab.read(name).await? else { return Ok(()) };
        if record.next_tick != tick {
            return Ok(());
        }
        if self.must_skip(&record).await? {
            tracing::info!(schedule = name, %tick, "skipping a tick, as the previous job has not ended");
        } else {
            let job = Submission { key: Some(format!("cron:{name}:{tick}")), ..submission(&record.job)? };
            match self.submitter.submit(job, Origin::Within(&Context::new())).await {
                Ok(submitted) => record.last_job = Some(submitted.id),
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => tracing::warn!(schedule = name, %tick, %error, "a tick's job was refused"),
            }
        }
        let next = Timetable::parse(&record.cron, &record.time_zone)?.next(tick, Timestamp::now());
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
