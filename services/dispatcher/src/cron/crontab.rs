//! The schedules, as records in the settings bucket.

use std::collections::BTreeMap;

use bytes::Bytes;
use jetjobs_core::lifecycle::held;
use jetjobs_core::model::names::check_name;
use jetjobs_core::model::wire::Job;
use jetjobs_core::model::{Submission, When, time};
use jetjobs_core::queues::Queues;
use jetjobs_core::topology::{Bucket, Connection};
use jetjobs_core::{Error, Result, flow};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;
use uuid::Uuid;

use super::timetable::Timetable;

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
    pub last_job: Option<Uuid>,
}

/// A schedule as the bucket holds it.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) cron: String,
    pub(super) time_zone: String,
    pub(super) job: Box<RawValue>,
    pub(super) overlap: Overlap,
    pub(super) next_tick: Timestamp,
    pub(super) last_job: Option<Uuid>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Alarm {
    pub(super) name: String,
    pub(super) tick: Timestamp,
}

pub(crate) struct Crontab {
    records: Bucket,
    pub(super) alarms: flow::ScheduleStream,
    pub(super) queues: Queues,
}

impl Crontab {
    pub(crate) fn new(connection: &Connection, queues: &Queues) -> Self {
        Self {
            records: connection.settings(),
            alarms: flow::ScheduleStream::new(connection),
            queues: queues.clone(),
        }
    }

    /// Every schedule, by name.
    pub(crate) async fn list(&self) -> Result<Vec<ScheduleInfo>> {
        Ok(self.read_all().await?.into_iter().map(|(name, record)| record.describe(name)).collect())
    }

    /// The names of the schedules that submit to `queue`.
    pub(crate) async fn feeding(&self, queue: &str) -> Result<Vec<String>> {
        let mut schedules = self.read_all().await?;
        schedules.retain(|_, record| check_job(&record.job).is_ok_and(|job| job.queue == queue));
        Ok(schedules.into_keys().collect())
    }

    /// Creates or replaces a schedule. One whose times stay as they were keeps its next tick.
    pub(crate) async fn put(&self, name: &str, schedule: Schedule) -> Result<ScheduleInfo> {
        check_name("name", name)?;
        let Schedule { cron, time_zone, job, overlap } = schedule;
        let time_zone = time_zone.unwrap_or_else(|| "UTC".to_owned());
        let now = time::timestamp_now();
        let first_tick = Timetable::check(&cron, &time_zone)?.next(now, now);
        let first_tick =
            first_tick.ok_or_else(|| Error::invalid("cron", "names no time that will ever come"))?;
        let first = check_job(&job)?;
        held::check_priority(&first, &self.queues.get(&first.queue).policy).map_err(within_job)?;
        let mut record = Entry { cron, time_zone, job, overlap, next_tick: first_tick, last_job: None };
        self.queues.ensure(&first.queue).await?;
        loop {
            let (old, revision) = self.read(name).await?;
            if old.is_none() && self.read_all().await?.len() >= MAX_SCHEDULES {
                return Err(Error::Full(format!("there may be at most {MAX_SCHEDULES} schedules")));
            }
            record.last_job = old.as_ref().and_then(|old| old.last_job);
            let same_times =
                old.filter(|old| (&old.cron, &old.time_zone) == (&record.cron, &record.time_zone));
            record.next_tick = same_times.map_or(first_tick, |old| old.next_tick);
            if self.write(name, &record, revision).await? {
                self.set_alarm(name, record.next_tick).await?;
                return Ok(record.describe(name.to_owned()));
            }
        }
    }

    /// Removes a schedule, and says whether there was one. Jobs that it has submitted are left alone.
    pub(crate) async fn remove(&self, name: &str) -> Result<bool> {
        check_name("name", name)?;
        while let (Some(_), revision) = self.read(name).await? {
            if self.records.delete(&key(name), revision).await? {
                self.alarms.clear_alarms(name).await?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) async fn read(&self, name: &str) -> Result<(Option<Entry>, u64)> {
        let entry = self.records.get(&key(name)).await?;
        Ok(entry.map_or((None, 0), |entry| (serde_json::from_slice(&entry.payload).ok(), entry.sequence)))
    }

    pub(super) async fn read_all(&self) -> Result<BTreeMap<String, Entry>> {
        let (mut records, mut revision) = (BTreeMap::new(), 0);
        loop {
            let page = self.records.scan(&key("*"), revision + 1).await?;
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

    /// Says whether the record was still at `revision`.
    pub(super) async fn write(&self, name: &str, record: &Entry, revision: u64) -> Result<bool> {
        let json = serde_json::to_vec(record).expect("a schedule is plain data");
        Ok(self.records.swap(&key(name), revision, json.into()).await?.is_some())
    }

    pub(super) async fn set_alarm(&self, name: &str, tick: Timestamp) -> Result<()> {
        let alarm =
            serde_json::to_vec(&Alarm { name: name.to_owned(), tick }).expect("an alarm is plain data");
        self.alarms.set_alarm(name, tick, alarm.into()).await
    }
}

fn check_job(job: &RawValue) -> Result<Job> {
    if job.get().len() > MAX_JOB_BYTES {
        return Err(Error::invalid("job", format!("must be at most {MAX_JOB_BYTES} bytes")));
    }
    let checked = submission(job).and_then(|submission| match submission {
        Submission { key: Some(_), .. } => Err(Error::invalid("key", "each tick has a key of its own")),
        Submission { start: Some(_), .. } => Err(Error::invalid("delay", "a tick's job starts at the tick")),
        Submission { expires: Some(When::At(_)), .. } => {
            Err(Error::invalid("expires", "must be a duration, which counts from each tick"))
        }
        submission => submission.into_job(Uuid::nil(), time::now()),
    });
    checked.map_err(within_job)
}

fn within_job(error: Error) -> Error {
    match error {
        Error::Invalid { field, reason } if field != "job" => Error::invalid(format!("job.{field}"), reason),
        error => error,
    }
}

pub(super) fn submission(job: &RawValue) -> Result<Submission> {
    Submission::from_json(&Bytes::copy_from_slice(job.get().as_bytes()))
}

fn key(name: &str) -> String {
    [KEY_PREFIX, name].concat()
}

impl Entry {
    fn describe(self, name: String) -> ScheduleInfo {
        let Self { cron, time_zone, job, overlap, next_tick, last_job } = self;
        let timetable = Timetable::parse(&cron, &time_zone);
        let next_runs =
            timetable.map(|times| times.ticks_from(next_tick).take(RUNS_SHOWN).collect()).unwrap_or_default();
        ScheduleInfo { name, cron, time_zone, job, overlap, next_runs, last_job }
    }
}
