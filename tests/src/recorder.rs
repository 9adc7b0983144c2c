//! A worker on the public SDK, whose handler acts out a job's script and logs each start and end.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, process, thread};

use anyhow::Context as _;
use futures_util::future::join_all;
use jetjobs::{CancellationToken, Context, Job, JobError, Worker};
use jetjobs_runtime::{Config, Health, ops};
use jetjobs_worker::Launch;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::runs::Entry;
use crate::script::{Answer, BATCHED_KIND, KIND, Script, digest_of, noise};
use crate::{Act, Ending, clock, stepping};

pub(crate) const LOG_VARIABLE: &str = "RECORDER_LOG";
/// If it is set, the handlers are those of `tests/python/recorder.py`.
pub(crate) const PYTHON_VARIABLE: &str = "RECORDER_IN_PYTHON";
/// Both are in the folder that all of a rig's processes work in.
pub(crate) const LATCH: &str = "latch";
const TURNS: &str = "turns";
/// A worker fails every job while there is a file with this extension beside its log.
pub(crate) const BROKEN: &str = "broken";
/// The last words of a worker that a job kills.
pub(crate) const ABORTING: &str = "told to abort";
const BATCH_SIZE: usize = 8;
const GLANCE: Duration = Duration::from_millis(20);

impl Job for Script {
    const KIND: &'static str = KIND;
    type Output = Answer;
}

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct Batched(Script);

impl Job for Batched {
    const KIND: &'static str = BATCHED_KIND;
    type Output = Answer;
}

/// Runs the worker, like any service.
pub async fn run(config: Config, shutdown: CancellationToken) -> anyhow::Result<()> {
    fs::create_dir_all(TURNS)?;
    if env::var_os(PYTHON_VARIABLE).is_some() {
        let (target, concurrency) = ("recorder:app".to_owned(), config.worker.concurrency);
        let launch = Launch { target, python: None, processes: Some(1), concurrency, url: None };
        return jetjobs_worker::run_with(config, Some(launch.load().await?), shutdown).await;
    }
    let path = env::var_os(LOG_VARIABLE).with_context(|| format!("{LOG_VARIABLE} is not set"))?;
    let log = File::options().create(true).append(true).open(path)?;
    let worker = Worker::builder(log)
        .handle(act)
        .handle_batch(BATCH_SIZE, GLANCE, act_together)
        .concurrency(config.worker.concurrency)
        .memory(config.worker.memory.0)
        .shutdown_grace(config.worker.shutdown_grace.0);
    let worker =
        config.worker.queues.iter().fold(worker, |worker, queue| worker.queue(&queue.name, queue.weight));

    let (health, readiness, liveness) = (Health::default(), worker.monitor(), worker.monitor());
    health.ready_if(move || readiness.readiness());
    health.alive_if(move || liveness.liveness());
    let _ops = ops::serve(config.ops.listen, health)?;
    Ok(worker.run(config.nats, shutdown).await?)
}

async fn act_together(
    jobs: Vec<(Batched, Context<File>)>,
) -> Result<Vec<Result<Answer, JobError>>, JobError> {
    Ok(join_all(jobs.into_iter().map(|(Batched(script), cx)| act(script, cx))).await)
}

async fn act(script: Script, cx: Context<File>) -> Result<Answer, JobError> {
    static BROKEN_FILE: LazyLock<PathBuf> =
        LazyLock::new(|| Path::new(&env::var_os(LOG_VARIABLE).unwrap_or_default()).with_extension(BROKEN));
    let act = if BROKEN_FILE.exists() { Act::Fail } else { take_turn(&script, &cx) };
    let mut logged = Logged::start(&cx, digest_of(&script));
    let answer = |bytes| Ok(Answer { tag: script.tag, padding: noise(!script.tag, bytes) });
    let returned = match act {
        Act::Succeed => answer(0),
        Act::Return(bytes) => answer(bytes),
        Act::Sleep(ms) => {
            sleep(Duration::from_millis(ms)).await;
            answer(0)
        }
        Act::AwaitLatch | Act::FailAtLatch => {
            while !Path::new(LATCH).exists() {
                sleep(GLANCE).await;
            }
            if act == Act::AwaitLatch { answer(0) } else { Err(JobError::retry("told to fail")) }
        }
        Act::BlockUntilLatch => {
            while !Path::new(LATCH).exists() {
                thread::sleep(GLANCE);
            }
            answer(0)
        }
        Act::FailOnAttempt(attempt) if attempt != cx.attempt() => answer(0),
        Act::Fail | Act::FailOnAttempt(_) => Err(JobError::retry("told to fail")),
        Act::FailForGood => Err(JobError::permanent("told to fail for good")),
        Act::Hang => std::future::pending().await,
        Act::Panic => {
            logged.ending = Ending::Failed;
            panic!("told to panic")
        }
        Act::Snooze(ms) => Err(JobError::snooze(Duration::from_millis(ms))),
        Act::Order(ms) => stepping::order(&cx, logged.started_at, ms).await.and_then(|()| answer(0)),
        Act::Abort(ms) => {
            sleep(Duration::from_millis(ms)).await;
            eprintln!("{ABORTING}");
            process::abort()
        }
    };
    logged.ending = match &returned {
        Ok(answer) if answer.size() > cx.max_result_bytes() => Ending::FailedForGood,
        Ok(answer) => Ending::Succeeded(digest_of(answer)),
        Err(_) if act == Act::FailForGood => Ending::FailedForGood,
        Err(error) if error.is_snooze() => Ending::Snoozed,
        Err(error) if error.to_string() == "suspended" => Ending::Suspended,
        Err(error) if error.to_string() == "stopped" => Ending::Dropped,
        Err(_) => Ending::Failed,
    };
    returned
}

/// Runs are counted across workers by files that only one of them can create.
fn take_turn(script: &Script, cx: &Context<File>) -> Act {
    let (last, earlier) = script.acts.split_last().unwrap_or((&Act::Succeed, &[]));
    let is_ours = |turn: &usize| File::create_new(format!("{TURNS}/{}.{turn}", cx.id())).is_ok();
    (0..earlier.len()).find(is_ours).map_or(*last, |turn| earlier[turn])
}

/// Logs a run's start at once, and its end when it is dropped.
struct Logged<'a> {
    cx: &'a Context<File>,
    payload: u64,
    started_at: i64,
    ending: Ending,
}

impl<'a> Logged<'a> {
    fn start(cx: &'a Context<File>, payload: u64) -> Self {
        let logged = Self { cx, payload, started_at: clock::now(), ending: Ending::Dropped };
        logged.write(None);
        logged
    }

    /// One unbuffered write, so that it survives `kill -9`. It begins a line, in case the last was cut.
    fn write(&self, end: Option<(i64, Ending)>) {
        let entry: Entry = (self.cx.id(), self.cx.attempt(), self.payload, self.started_at, end);
        let mut line = vec![b'\n'];
        serde_json::to_writer(&mut line, &entry).expect("an entry is JSON");
        self.cx.state().write_all(&line).expect("the log of runs is writable");
    }
}

impl Drop for Logged<'_> {
    fn drop(&mut self) {
        self.write(Some((clock::now(), self.ending)));
    }
}
