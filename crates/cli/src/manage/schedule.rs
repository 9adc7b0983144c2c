use std::process::ExitCode;

use jetjobs_dispatcher::api::types::{NewJob, Overlap, Schedule, ScheduleInfo, Schedules};
use jiff::Timestamp;
use reqwest::Method;
use serde_json::value::RawValue;

use crate::api::Api;
use crate::parse;
use crate::submit::{Fields, JobOptions, Start};
use crate::terminal::{self, say};

const EXAMPLES: &str = "\
Examples:
  jetjobs schedule add nightly '30 2 * * *' report '{\"days\": 1}' --time-zone Europe/Berlin
  jetjobs schedule add heartbeat '@every 30s' echo --overlap skip";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create or replace a schedule, and print its next runs
    Add(Box<Add>),
    /// List schedules
    List,
    /// Remove a schedule. Jobs that it has submitted are left alone
    Remove {
        /// The schedule
        #[arg(value_parser = parse::name)]
        name: String,
    },
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Add {
    /// A name for the schedule
    #[arg(value_parser = parse::name)]
    name: String,
    /// Five fields in quotes, a name such as @daily, or '@every 5m'
    cron: String,
    /// The kind of job to submit
    kind: String,
    /// Its payload in JSON
    #[arg(default_value = "null", allow_negative_numbers = true)]
    payload: String,
    /// The zone in which CRON is read, such as Europe/Berlin [default: UTC]
    #[arg(long, visible_alias = "tz", value_name = "ZONE")]
    time_zone: Option<String>,
    /// What a tick does while the previous tick's job has not ended
    #[arg(long, default_value = "allow", value_parser = ["allow", "skip"])]
    overlap: String,
    #[command(flatten)]
    options: JobOptions,
}

impl Command {
    pub async fn run(self, api: &Api, json: bool) -> anyhow::Result<ExitCode> {
        match self {
            Self::Add(add) => add.run(api, json).await?,
            Self::List => list(api, json).await?,
            Self::Remove { name } => {
                api.send(api.request(Method::DELETE, &format!("/v1/schedules/{name}"))).await?;
                say(format!("Removed the schedule {name}."));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Add {
    async fn run(self, api: &Api, json: bool) -> anyhow::Result<()> {
        let payload = parse::payload(self.payload.as_bytes())?;
        let fields = Fields::new(&self.options, Start::default());
        let schedule = Schedule {
            cron: self.cron,
            time_zone: self.time_zone,
            job: RawValue::from_string(fields.job(&self.kind, payload))?,
            overlap: if self.overlap == "skip" { Overlap::Skip } else { Overlap::Allow },
        };
        let request = api.request(Method::PUT, &format!("/v1/schedules/{}", self.name)).json(&schedule);
        let schedule: ScheduleInfo = api.ask(request).await?;
        api.warn_if_unserved(fields.queue()).await;
        if json {
            return Ok(terminal::json(&schedule)?);
        }
        terminal::line(format!("The next runs of {}, in {}:", schedule.name, schedule.time_zone))?;
        let show = |run: &Timestamp| terminal::line(format!("  {}", local(*run, &schedule)));
        Ok(schedule.next_runs.iter().try_for_each(show)?)
    }
}

async fn list(api: &Api, json: bool) -> anyhow::Result<()> {
    let answer: Schedules = api.get("/v1/schedules").await?;
    let row = |schedule: &ScheduleInfo| {
        let job: NewJob = serde_json::from_str(schedule.job.get()).unwrap_or_default();
        [
            schedule.name.clone(),
            schedule.cron.clone(),
            schedule.time_zone.clone(),
            job.kind,
            job.queue.unwrap_or_else(|| jetjobs_core::model::names::DEFAULT_QUEUE.to_owned()),
            if schedule.overlap == Overlap::Skip { "skip" } else { "allow" }.to_owned(),
            schedule.next_runs.first().map(|run| local(*run, schedule)).unwrap_or_default(),
        ]
    };
    if json {
        terminal::json(&answer)?;
    } else if answer.schedules.is_empty() {
        say("No schedules.");
    } else {
        let header = ["NAME", "CRON", "TIME ZONE", "KIND", "QUEUE", "OVERLAP", "NEXT RUN"];
        terminal::table(header, answer.schedules.iter().map(row))?;
    }
    Ok(())
}

/// On the schedule's own clock, which is the one that its author has in mind.
fn local(run: Timestamp, schedule: &ScheduleInfo) -> String {
    let time = run.in_tz(&schedule.time_zone).map(|time| time.strftime("%a %F %T %Z").to_string());
    let wait = terminal::roughly(run.duration_since(Timestamp::now()).as_secs());
    format!("{}  (in {wait})", time.unwrap_or_else(|_| format!("{run:.0}")))
}
