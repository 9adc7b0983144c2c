//! Making an archive. It is done once for each format; CONTRIBUTING.md has the command.

use jetjobs_core::model::wire::INLINE_BYTES;
use std::fs::{self, File};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use jetjobs_tests::*;
use reqwest::Method;
use tempfile::TempDir;
use tokio::process::Command;

use super::{DUMP, JOBS, Jobs, look, rig_in, worker};

/// Long enough for the pipeline to be stopped first.
const WAIT: &str = "20s";

pub fn keyed_job() -> Value {
    json!({"kind": "echo", "key": "order-7", "payload": {"b": "é", "a": [1, 2]}})
}

pub async fn archive(store: Store, path: &Path) {
    let folder = TempDir::new().unwrap();
    let mut rig = rig_in(folder.path(), store).await;
    let jobs = fill_and_stop(&mut rig).await;
    fs::write(folder.path().join(JOBS), format!("{:#}", json!(jobs))).unwrap();
    if let Some(url) = rig.database_url() {
        fs::write(folder.path().join(DUMP), dump(&url).await).unwrap();
    }
    for of_this_run in ["nats.conf", "nats.log", "nats.lock"] {
        fs::remove_file(folder.path().join("broker").join(of_this_run)).unwrap();
    }

    let mut archive = tar::Builder::new(GzEncoder::new(File::create(path).unwrap(), Compression::best()));
    archive.mode(tar::HeaderMode::Deterministic);
    archive.append_dir_all(".", folder.path()).unwrap();
    archive.into_inner().unwrap().finish().unwrap();
}

async fn fill_and_stop(rig: &mut Rig) -> Jobs {
    let api = rig.serve().await;
    assert!(api.send(Method::PATCH, "/v1/queues/held", json!({"paused": true})).await.is_success());
    let worker = rig.start(worker("['sleep', '600']")).await;
    let large = "large ".repeat(INLINE_BYTES / 4);
    let mut jobs = Jobs::new();
    for (part, state, job) in [
        ("keyed", State::Succeeded, keyed_job()),
        ("large", State::Succeeded, json!({"kind": "echo", "payload": large})),
        ("dead", State::Dead, json!({"kind": "fail", "payload": {"permanent": true}})),
        ("cancelled", State::Cancelled, json!({"kind": "echo", "queue": "held"})),
        ("queued", State::Queued, json!({"kind": "echo", "queue": "held", "payload": large})),
        ("running", State::Running, json!({"kind": "hold", "payload": 1})),
        ("retrying", State::Retrying, json!({"kind": "fail", "payload": {"times": 1}, "backoff": [WAIT]})),
        ("scheduled", State::Scheduled, json!({"kind": "echo", "delay": WAIT})),
    ] {
        let id = api.submit(job).await;
        if state == State::Cancelled {
            assert!(api.cancel(id).await.is_success());
        }
        api.reached(id, state).await;
        jobs.insert(part.to_owned(), look(rig, id).await);
    }

    for collector in rig.collectors() {
        rig.stop(collector).await;
    }
    let id = api.submit(json!({"kind": "echo", "payload": 7})).await;
    jobs.insert("unstored".to_owned(), json!({"id": id, "state": "succeeded", "result": 7}));
    let schedule = json!({"cron": "@every 2s", "job": {"kind": "sha256", "payload": {"text": "tick"}}});
    assert!(api.send(Method::PUT, "/v1/schedules/beat", schedule).await.is_success());
    rig.stop(rig.dispatcher()).await;
    until("only the held and running jobs to be left", async || rig.messages("job-inbox").await == 3).await;
    rig.kill(worker).await;
    rig.stop_node(0).await;
    jobs
}

/// Plain SQL that needs no psql.
async fn dump(url: &str) -> String {
    let options = ["--inserts", "--no-owner", "--no-privileges", url];
    let output = Command::new("pg_dump").args(options).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let sql = String::from_utf8(output.stdout).unwrap();
    sql.split_inclusive('\n').filter(|line| !line.starts_with('\\')).collect()
}
