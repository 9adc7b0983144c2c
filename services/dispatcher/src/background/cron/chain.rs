//! Running a schedule: each tick is a one-shot alarm in `job-schedule`, and sets the next.
//!
//! An alarm is only a reminder. The record says which tick is next, and the tick's job has an
//! idempotency key, so an alarm that is lost, late or doubled makes exactly one job all the same.
//! The server's own cron is not used, as it may skip or double a run when clocks change.

use std::time::Duration;

use async_nats::HeaderMap;
use jetjobs_core::{
    Error, Pipeline, Result, Submission,
    names::{Names, check_name},
    pipeline::Origin,
    time,
};
use jiff::Timestamp;
use opentelemetry::Context;
use serde::{Deserialize, Serialize};

use super::{Overlap, Record, Timetable, read, read_all, submission};

/// After this long a sweep takes the tick itself. That is harmless even if the alarm is only late.
const LATE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Alarm {
    name: String,
    tick: Timestamp,
}

pub(in crate::background) fn due_subject(names: &Names) -> String {
    names.scheduled("due.cron")
}

/// A tick that fails here is taken by the next sweep, so one schedule's trouble holds up no delayed job.
pub(in crate::background) async fn on_alarm(pipeline: &Pipeline, alarm: &[u8]) {
    if let Ok(Alarm { name, tick }) = serde_json::from_slice(alarm)
        && check_name("name", &name).is_ok()
        && let Err(error) = take_tick(pipeline, &name, tick).await
    {
        tracing::warn!(schedule = name, %error, "a tick will be late");
    }
}

/// Takes the ticks that are late, and sets the alarms that are missing.
pub(in crate::background) async fn mend_chains(pipeline: &Pipeline) -> Result<()> {
    let (records, names) = (read_all(pipeline).await?, pipeline.names());
    if records.is_empty() {
        return Ok(());
    }
    let alarms = pipeline.broker().subjects(&names.schedule, &names.scheduled("cron.>")).await?;
    let mut outcome = Ok(());
    for (name, Record { next_tick, .. }) in records {
        if time::between(next_tick.as_microsecond(), time::now()) > LATE {
            // Its alarm may be one that the server will never fire.
            clear_alarms(pipeline, &name).await?;
            outcome = outcome.and(take_tick(pipeline, &name, next_tick).await);
        } else if !alarms.contains_key(&alarm_subject(names, &name, next_tick)) {
            outcome = outcome.and(set_alarm(pipeline, &name, next_tick).await);
        }
    }
    outcome
}

async fn take_tick(pipeline: &Pipeline, name: &str, tick: Timestamp) -> Result<()> {
    let (Some(mut record), revision) = read(pipeline, name).await? else { return Ok(()) };
    if record.next_tick != tick {
        return Ok(());
    }
    if must_skip(pipeline, &record).await? {
        tracing::info!(schedule = name, %tick, "skipping a tick, as the previous job has not ended");
    } else {
        let job = Submission { key: Some(format!("cron:{name}:{tick}")), ..submission(&record.job)? };
        match pipeline.submit(job, Origin::Within(&Context::new())).await {
            Ok(submitted) => record.last_job = Some(submitted.id),
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => tracing::warn!(schedule = name, %tick, %error, "a tick's job was refused"),
        }
    }
    let next = Timetable::parse(&record.cron, &record.time_zone)?.next(tick, Timestamp::now());
    record.next_tick =
        next.ok_or_else(|| Error::invalid("cron", format!("schedule {name} has no further tick")))?;
    if record.write(pipeline, name, revision).await? {
        set_alarm(pipeline, name, record.next_tick).await?;
    }
    Ok(())
}

async fn must_skip(pipeline: &Pipeline, record: &Record) -> Result<bool> {
    let (Overlap::Skip, Some(previous)) = (record.overlap, record.last_job) else { return Ok(false) };
    match pipeline.get_caught_up(previous).await {
        Err(Error::NotFound(_)) => Ok(false),
        previous => Ok(!previous?.state().is_end()),
    }
}

pub(super) async fn set_alarm(pipeline: &Pipeline, name: &str, tick: Timestamp) -> Result<()> {
    let names = pipeline.names();
    let mut headers = HeaderMap::new();
    headers.insert("Nats-Schedule", format!("@at {tick}"));
    headers.insert("Nats-Schedule-Target", due_subject(names));
    let alarm = serde_json::to_vec(&Alarm { name: name.to_owned(), tick }).expect("an alarm is plain data");
    pipeline.broker().publish(alarm_subject(names, name, tick), Some(headers), alarm.into()).await?;
    Ok(())
}

pub(super) async fn clear_alarms(pipeline: &Pipeline, name: &str) -> Result<()> {
    let names = pipeline.names();
    Ok(pipeline.broker().purge(&names.schedule, &names.scheduled(&format!("cron.{name}.*"))).await?)
}

fn alarm_subject(names: &Names, name: &str, tick: Timestamp) -> String {
    names.scheduled(&format!("cron.{name}.{}", tick.as_second()))
}
