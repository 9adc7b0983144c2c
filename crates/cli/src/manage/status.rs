use std::io;
use std::process::ExitCode;

use jetjobs_core::model::info::State;
use jetjobs_core::query::{Hindrance, Trouble, WorkerInfo};
use jetjobs_dispatcher::api::types::{Info, Queue, Stats, Workers};
use serde_json::json;

use super::queue::oldest;
use crate::api::Api;
use crate::exit::exit_code;
use crate::terminal::{self, age, counted, line, or_dash, preview, say};

/// Beyond this, the counts are stale enough to mislead.
const LAG_WARNING_SECONDS: f64 = 10.0;

/// Shows what can be known. It exits with 1 if that is not everything.
pub async fn run(api: &Api, json: bool) -> anyhow::Result<ExitCode> {
    let (stats, queues, workers) = tokio::join!(api.stats(), api.queues(), api.get::<Workers>("/v1/workers"));
    let (queues, workers) = (queues?.queues, workers?.workers);
    let mut warnings = api.get::<Info>("/v1/info").await?.warnings;
    warnings.extend(queues.iter().filter_map(neglect));
    warnings.extend(queues.iter().filter_map(blockage));
    warnings.extend(workers.iter().flat_map(troubles));
    match &stats {
        Ok(stats) => warnings.extend(collector_warnings(stats)),
        Err(error) => warnings.push(format!("the counts by state are unknown: {error}")),
    }
    let stats = stats.ok();
    if json {
        let stats = stats.as_ref();
        terminal::json(&json!({
            "counts": stats.map(|stats| &stats.counts),
            "collector_lag": stats.map(|stats| stats.collector_lag),
            "lost": stats.map(|stats| stats.lost),
            "queues": queues,
            "workers": workers,
            "warnings": warnings,
        }))?;
    } else {
        summary(stats.as_ref(), &workers)?;
        queue_table(&queues, stats.as_ref())?;
        worker_table(&workers)?;
        if !warnings.is_empty() {
            say("");
        }
        warnings.iter().for_each(|warning| say(format!("warning: {warning}")));
    }
    Ok(exit_code(stats.is_some()))
}

fn neglect(queue: &Queue) -> Option<String> {
    let (name, jobs) = (&queue.name, counted(queue.depth.filter(|depth| *depth > 0)?, "job"));
    let trouble = match queue.workers {
        _ if queue.paused => format!("is paused; `jetjobs queue resume {name}` ends that"),
        0 => "has no worker; check its spelling, or add it to worker.queues".to_owned(),
        _ => return None,
    };
    Some(format!("the queue {name} holds {jobs} and {trouble}"))
}

fn blockage(Queue { name, blocked_keys, .. }: &Queue) -> Option<String> {
    let keys = counted(blocked_keys.filter(|keys| *keys > 0)?, "ordering key");
    Some(format!("in the queue {name}, dead jobs hold up {keys}; see `jetjobs queue blocked {name}`"))
}

fn troubles(worker: &WorkerInfo) -> impl Iterator<Item = String> {
    worker.troubles.iter().map(|Trouble { kind, reason, error }| {
        let trouble = match reason {
            Hindrance::Down => format!("takes no {kind} jobs, because their handler does not start"),
            Hindrance::ToldToWait => format!("has been told to wait with {kind} jobs"),
            Hindrance::Failing => format!("fails {kind} jobs that other workers finish"),
        };
        format!("the worker {} {trouble}: {}", worker.name, terminal::printable(error))
    })
}

fn collector_warnings(stats: &Stats) -> impl Iterator<Item = String> {
    let lag = stats.collector_lag.seconds;
    let behind = (lag > LAG_WARNING_SECONDS)
        .then(|| format!("the collector is {lag:.0}s behind, and so are the counts"));
    let set_aside = (stats.set_aside > 0).then(|| {
        format!("the collector has set aside {}; its log says why", counted(stats.set_aside, "event"))
    });
    let lost = (stats.lost > 0).then(|| {
        let jobs = counted(stats.lost, "job");
        format!("{jobs} ended as lost, and may or may not have run; see `jetjobs dlq list --reason lost`")
    });
    lost.into_iter().chain(behind).chain(set_aside)
}

fn summary(stats: Option<&Stats>, workers: &[WorkerInfo]) -> io::Result<()> {
    let counts = stats.map(|stats| {
        stats.counts.iter().map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", ")
    });
    let collector = match stats.map(|stats| stats.collector_lag) {
        None => "not answering".to_owned(),
        Some(lag) if lag.batches == 0 => "caught up".to_owned(),
        Some(lag) => format!("{:.1}s behind (batches of events to store: {})", lag.seconds, lag.batches),
    };
    let total = |of: fn(&WorkerInfo) -> u32| workers.iter().map(|worker| u64::from(of(worker))).sum::<u64>();
    let (busy, slots) = (total(|worker| worker.running), total(|worker| worker.concurrency));
    terminal::fields([
        ("Jobs", counts.unwrap_or_else(|| "unknown".to_owned())),
        ("Workers", format!("{}, using {busy} of {}", workers.len(), counted(slots, "slot"))),
        ("Collector", collector),
    ])
}

fn queue_table(queues: &[Queue], stats: Option<&Stats>) -> io::Result<()> {
    let row = |queue: &Queue| {
        let count = |state| {
            let kept =
                |stats: &Stats| stats.queues.get(&queue.name).and_then(|counts| counts.get(&state).copied());
            or_dash(stats.map(|stats| kept(stats).unwrap_or(0)))
        };
        [
            format!("{}{}", queue.name, if queue.paused { " (paused)" } else { "" }),
            or_dash(queue.depth),
            oldest(queue),
            or_dash(queue.running),
            count(State::Scheduled),
            count(State::Retrying),
            count(State::Succeeded),
            count(State::Dead),
            queue.workers.to_string(),
        ]
    };
    line("")?;
    let header =
        ["QUEUE", "READY", "OLDEST", "RUNNING", "SCHEDULED", "RETRYING", "SUCCEEDED", "DEAD", "WORKERS"];
    terminal::table(header, queues.iter().map(row))
}

fn worker_table(workers: &[WorkerInfo]) -> io::Result<()> {
    if workers.is_empty() {
        return Ok(());
    }
    let row = |worker: &WorkerInfo| {
        [
            format!("{}{}", worker.name, if worker.stopping { " (stopping)" } else { "" }),
            age(worker.started_at),
            format!("{}/{}", worker.running, worker.concurrency),
            preview(&worker.queues.join(", ")),
            preview(&worker.kinds.join(", ")),
        ]
    };
    line("")?;
    terminal::table(["WORKER", "UP", "RUNNING", "QUEUES", "KINDS"], workers.iter().map(row))
}
