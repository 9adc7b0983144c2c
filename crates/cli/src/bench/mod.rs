//! `jetjobs bench`: measures a running pipeline through its HTTP API.
//!
//! It may share its cores with that pipeline, so it prepares its requests once and hardly reads the answers.

mod bulk;
mod figures;
mod load;
mod queue;
mod requests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use clap::{ValueEnum, value_parser};
use serde::Serialize;

use self::figures::Figures;
use self::queue::Queue;
use crate::api::Api;
use crate::terminal;

#[derive(clap::Args)]
#[command(after_help = "The jobs are real and stay in the store. Nothing else may use the queue meanwhile.")]
pub struct Args {
    /// What to measure
    #[arg(value_name = "MEASURE", default_values = ["bulk", "latency", "posts", "keyed-posts", "reads"])]
    measures: Vec<Measure>,
    /// Jobs in each measure, or requests of each read [default: 100000 in bulk, 10000 posts, else 300]
    #[arg(long, value_parser = value_parser!(u32).range(1..=100_000_000))]
    jobs: Option<u32>,
    #[command(flatten)]
    load: load::Args,
    /// How many connections post at once
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u16).range(1..=1024))]
    connections: u16,
    /// Have `reads` get these jobs, one id on each line [default: the newest]
    #[arg(long, value_name = "FILE")]
    ids: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
enum Measure {
    /// One bulk request, timed until its last answer and until the last result is stored
    Bulk,
    /// The same with the queue paused while submitting, which times the workers alone
    Drain,
    /// One job at a time, from submit to result
    Latency,
    /// One request for each job, on many connections
    Posts,
    /// The same with an idempotency key on each job
    KeyedPosts,
    /// Getting a job, the first page of the list, and the counts
    Reads,
}

impl Measure {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    fn default_jobs(self) -> u32 {
        match self {
            Self::Bulk | Self::Drain => 100_000,
            Self::Posts | Self::KeyedPosts => 10_000,
            Self::Latency | Self::Reads => 300,
        }
    }
}

impl Args {
    pub async fn run(self, api: &Api, json: bool) -> anyhow::Result<ExitCode> {
        let api = api.clone();
        // On one thread, a request and its connection need not wake each other across cores.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let measured =
            tokio::task::spawn_blocking(move || runtime.block_on(self.measure_all(&api))).await??;
        terminal::show(json, &measured, figures::show)?;
        Ok(ExitCode::SUCCESS)
    }

    async fn measure_all(&self, api: &Api) -> anyhow::Result<BTreeMap<Measure, Figures>> {
        let load = self.load.prepare()?;
        let interrupted = jetjobs_runtime::shutdown_on_signal();
        let mut measured = BTreeMap::new();
        for &measure in &self.measures {
            let _spinner = terminal::spinner("Measuring", measure.name());
            let mut queue = Queue::new(api, &load);
            let outcome = interrupted.run_until_cancelled(self.measure(measure, &mut queue)).await;
            queue.resume().await?;
            let Some(figures) = outcome else {
                bail!("interrupted; the jobs that were submitted will still run")
            };
            measured.insert(measure, figures?);
        }
        Ok(measured)
    }

    async fn measure(&self, measure: Measure, queue: &mut Queue<'_>) -> anyhow::Result<Figures> {
        let jobs = u64::from(self.jobs.unwrap_or(measure.default_jobs()));
        if measure != Measure::Reads {
            queue.begin().await?;
        }
        match measure {
            Measure::Bulk | Measure::Drain => bulk::measure(queue, jobs, measure == Measure::Drain).await,
            Measure::Latency => requests::latency(queue.api, queue.load, jobs).await,
            Measure::Posts => requests::posts(queue, jobs, self.connections, false).await,
            Measure::KeyedPosts => requests::posts(queue, jobs, self.connections, true).await,
            Measure::Reads => requests::reads(queue.api, self.ids.as_deref(), jobs).await,
        }
    }
}
