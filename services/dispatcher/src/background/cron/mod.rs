//! Cron schedules: their records in the settings bucket, and the [`chain`] of alarms that runs them.

mod chain;
mod timetable;

use std::collections::BTreeMap;

use bytes::Bytes;
pub(super) use chain::{due_subject, mend_chains, on_alarm};
use jetjobs_core::{Error, Pipeline, Result, Submission, names::check_name, time};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use timetable::Timetable;
use utoipa::ToSchema;
use uuid::Uuid;

const KEY_PREFIX: &str = "cron.";
const MAX_SCHEDULES: usize = 1000;
const MAX_JOB_BYTES: usize = 64 << 10;
const RUNS_SHOWN: usize = 5;

/// A job that is submitted again and again.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    /// Five fields, a name such as `@daily`, or `@every` and a duration.
    #[schema(example = "30 2 * * *")]
    pub cron: String,
    /// An IANA name. The default is UTC.
    #[schema(example = "Europe/Berlin")]
    pub time_zone: Option<String>,
    /// The job, as for a submit, but without `key`, `delay` and `run_at`. At most 64 KiB.
    #[schema(value_type = Object, example = json!({"kind": "echo"}))]
    pub job: Box<RawValue>,
    /// What a tick does while the previous tick's job has not ended.
    #[serde(default)]
    pub overlap: Overlap,
}

/// What a tick does while the previous tick's job has not ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    /// It submits its job all the same.
    #[default]
    Allow,
    /// It submits nothing.
    Skip,
}

/// A schedule that is in force.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ScheduleInfo {
    /// Its name.
    pub name: String,
    /// When it ticks.
    pub cron: String,
    /// The zone in which `cron` is read.
    pub time_zone: String,
    /// The job that each tick submits.
    #[schema(value_type = Object)]
    pub job: Box<RawValue>,
    /// What a tick does while the previous tick's job has not ended.
    pub overlap: Overlap,
    /// The next five ticks.
    #[schema(value_type = Vec<String>)]
    pub next_runs: Vec<Timestamp>,
    /// The job of the latest tick that submitted one.
    #[schema(value_type = Option<String>, format = "uuid")]
    pub last_job: Option<Uuid>,
}

/// A schedule as the bucket holds it.
#[derive(Serialize, Deserialize)]
struct Record {
    cron: String,
    time_zone: String,
    job: Box<RawValue>,
    overlap: Overlap,
    next_tick: Timestamp,
    last_job: Option<Uuid>,
}

/// Every schedule, by name.
pub(crate) async fn list(pipeline: &Pipeline) -> Result<Vec<ScheduleInfo>> {
    Ok(read_all(pipeline).await?.into_iter().map(|(name, record)| record.describe(name)).collect())
}

/// Creates or replaces a schedule. One whose times stay as they were keeps its next tick.
pub(crate) async fn put(pipeline: &Pipeline, name: &str, schedule: Schedule) -> Result<ScheduleInfo> {
    check_name("name", name)?;
    let Schedule { cron, time_zone, job, overlap } = schedule;
    let time_zone = time_zone.unwrap_or_else(|| "UTC".to_owned());
    let now = Timestamp::now();
    let first_tick = Timetable::parse(&cron, &time_zone)?.next(now, now);
    let first_tick = first_tick.ok_or_else(|| Error::invalid("cron", "names no time that will ever come"))?;
    let queue = check_job(&job)?;
    let mut record = Record { cron, time_zone, job, overlap, next_tick: first_tick, last_job: None };
    pipeline.ensure_queue(&queue).await?;
    loop {
        let (old, revision) = read(pipeline, name).await?;
        if old.is_none() && read_all(pipeline).await?.len() >= MAX_SCHEDULES {
            return Err(Error::Full(format!("there may be at most {MAX_SCHEDULES} schedules")));
        }
        record.last_job = old.as_ref().and_then(|old| old.last_job);
        let same_times = old.filter(|old| (&old.cron, &old.time_zone) == (&record.cron, &record.time_zone));
        record.next_tick = same_times.map_or(first_tick, |old| old.next_tick);
        if record.write(pipeline, name, revision).await? {
            chain::set_alarm(pipeline, name, record.next_tick).await?;
            return Ok(record.describe(name.to_owned()));
        }
    }
}

/// Removes a schedule, and says whether there was one. Jobs that it has submitted are left alone.
pub(crate) async fn remove(pipeline: &Pipeline, name: &str) -> Result<bool> {
    check_name("name", name)?;
    while let (Some(_), revision) = read(pipeline, name).await? {
        if pipeline.settings_bucket().delete(&key(name), revision).await? {
            chain::clear_alarms(pipeline, name).await?;
            return Ok(true);
        }
    }
    Ok(false)
}

/// Gives the job's queue.
fn check_job(job: &RawValue) -> Result<String> {
    if job.get().len() > MAX_JOB_BYTES {
        return Err(Error::invalid("job", format!("must be at most {MAX_JOB_BYTES} bytes")));
    }
    let checked = submission(job).and_then(|submission| match submission {
        Submission { key: Some(_), .. } => Err(Error::invalid("key", "each tick has a key of its own")),
        Submission { start: Some(_), .. } => Err(Error::invalid("delay", "a tick's job starts at the tick")),
        submission => submission.into_job(Uuid::nil(), time::now()),
    });
    checked.map(|job| job.queue).map_err(|error| match error {
        Error::Invalid { field, reason } if field != "job" => Error::invalid(format!("job.{field}"), reason),
        error => error,
    })
}

fn submission(job: &RawValue) -> Result<Submission> {
    Submission::from_json(&Bytes::copy_from_slice(job.get().as_bytes()))
}

async fn read(pipeline: &Pipeline, name: &str) -> Result<(Option<Record>, u64)> {
    let entry = pipeline.settings_bucket().get(&key(name)).await?;
    Ok(entry.map_or((None, 0), |entry| (serde_json::from_slice(&entry.payload).ok(), entry.sequence)))
}

async fn read_all(pipeline: &Pipeline) -> Result<BTreeMap<String, Record>> {
    let (mut records, mut revision) = (BTreeMap::new(), 0);
    loop {
        let page = pipeline.settings_bucket().scan(&key("*"), revision + 1).await?;
        let Some(last) = page.last() else { return Ok(records) };
        revision = last.sequence;
        records.extend(page.iter().filter_map(|entry| {
            Some((
                entry.subject.strip_prefix(KEY_PREFIX)?.to_owned(),
                serde_json::from_slice(&entry.payload).ok()?,
            ))
        }));
    }
}

fn key(name: &str) -> String {
    [KEY_PREFIX, name].concat()
}

impl Record {
    /// Says whether the record was still at `revision`.
    async fn write(&self, pipeline: &Pipeline, name: &str, revision: u64) -> Result<bool> {
        let json = serde_json::to_vec(self).expect("a schedule is plain data");
        Ok(pipeline.settings_bucket().swap(&key(name), revision, json.into()).await?.is_some())
    }

    fn describe(self, name: String) -> ScheduleInfo {
        let Self { cron, time_zone, job, overlap, next_tick, last_job } = self;
        let timetable = Timetable::parse(&cron, &time_zone);
        let next_runs =
            timetable.map(|times| times.ticks_from(next_tick).take(RUNS_SHOWN).collect()).unwrap_or_default();
        ScheduleInfo { name, cron, time_zone, job, overlap, next_runs, last_job }
    }
}
