//! The stock worker's handlers in a whole pipeline.

mod batches;
mod endpoints;
mod output;
mod residents;
mod sharing;
mod tenants;

use std::fs;

use jetjobs::Uuid;
use jetjobs_tests::{Api, JobInfo, Rig, Service, State, Value, json, until_some};

/// A stock worker whose handler for the kind `test` is a shell script. `form` is `command` or `resident`.
fn worker(form: &str, script: &str, settings: &str) -> Service {
    Service::worker().config(format!("[handlers.test]\n{form} = {}\n{settings}", json!(["sh", "-c", script])))
}

/// Jobs that die of their first failure.
fn fragile(count: usize, kind: &str) -> Vec<Value> {
    vec![json!({"kind": kind, "max_attempts": 1}); count]
}

/// Waits until each has succeeded on its first run.
async fn all_succeed_at_once(api: &Api, ids: &[Uuid]) -> Vec<JobInfo> {
    let mut jobs = Vec::new();
    for id in ids {
        let job = api.ended(*id).await;
        assert_eq!((job.state, job.attempts.len()), (State::Succeeded, 1), "{job:?}");
        jobs.push(job);
    }
    jobs
}

/// The name and the trouble of each worker that has one.
async fn troubles(api: &Api) -> Vec<(Value, Value)> {
    let workers = api.fetch::<Value>("/v1/workers").await["workers"].take();
    let trouble = |worker: &Value| Some((worker["name"].clone(), worker["troubles"].get(0)?.clone()));
    workers.as_array().unwrap().iter().filter_map(trouble).collect()
}

async fn until_trouble(api: &Api) -> Value {
    until_some("a trouble", async || troubles(api).await.pop()).await.1
}

/// How many copies of jobs have ever been put in a queue.
async fn copies(rig: &Rig) -> u64 {
    rig.stream("job-inbox").await.info().await.unwrap().state.last_seq
}

/// The lines that handlers have written to a file of the rig's folder.
fn lines(rig: &Rig, file: &str) -> usize {
    fs::read_to_string(rig.folder().join(file)).unwrap_or_default().lines().count()
}
