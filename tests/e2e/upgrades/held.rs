//! Jobs that wait their turn, a workflow, steps and signals, labels and a log, and a backup of them all.

use std::fs::File;

use jetjobs_collector::backup;
use jetjobs_runtime::Config;
use jetjobs_tests::*;
use reqwest::Method;
use uuid::Uuid;

use super::archive::{self, Jobs, Pipeline};
use super::{WAIT, assert_still_says};

on_both_stores!(stored_turns_workflows_and_steps_go_on);

const BACKUP: &str = "jobs.backup";
/// The part that holds the answers which must not change, by their path.
const ANSWERS: &str = "answers";

async fn stored_turns_workflows_and_steps_go_on(store: Store) {
    for archive in archive::all("held-", store, fill_and_stop).await {
        let (mut pipeline, jobs) = Pipeline::unpack(store, &archive).await;
        assert!(pipeline.rig.messages("job-held").await > 0);
        finish(&mut pipeline.rig, &jobs).await;

        let (backup, mut restored) = (pipeline.folder.path().join(BACKUP), Pipeline::empty(store).await);
        backup::restore(&config(&restored), &backup, true, &|_, _, _| {}).await.unwrap();
        finish(&mut restored.rig, &jobs).await;
    }
}

fn config(pipeline: &Pipeline) -> Config {
    let (broker, store) = (pipeline.rig.nats().url, pipeline.store_url());
    Config::from_toml(&format!("nats.url = '{broker}'\nstore.url = '{store}'")).unwrap()
}

fn worker() -> Service {
    Service::worker()
        .config("worker.queues = ['default', 'accounts', 'imports', 'held']")
        .config("handlers.talk.command = ['sh', '-c', 'echo said so >&2']")
        .config(include_str!("order.toml"))
}

fn workflow() -> Value {
    let jobs = json!({
        "list": {"kind": "echo", "payload": ["one", "two"]},
        "each": {"kind": "echo", "for_each": "list", "as": "word", "queue": "held"},
        "join": {"kind": "echo", "inputs": {"words": "each"}},
    });
    json!({"name": "words", "key": "words-7", "jobs": jobs})
}

fn ordered(kind: &str, payload: Value) -> Value {
    json!({"kind": kind, "payload": payload, "queue": "accounts", "ordering_key": "17", "max_attempts": 1})
}

async fn change(api: &Api, method: Method, path: &str, body: Value) {
    let reply = api.send(method, path, body).await;
    assert!(reply.is_success(), "{path}: {reply:?}");
}

async fn fill_and_stop(pipeline: &mut Pipeline) -> Jobs {
    let rig = &mut pipeline.rig;
    let api = rig.serve().await;
    for (method, path, body) in [
        (Method::PATCH, "/v1/queues/held", json!({"paused": true})),
        (Method::PATCH, "/v1/queues/accounts", json!({"ordering_on_dead": "hold"})),
        (Method::PATCH, "/v1/queues/imports", json!({"fair": true})),
        (Method::PATCH, "/v1/queues/imports/tenants/acme", json!({"weight": 3, "paused": true})),
        (
            Method::PUT,
            "/v1/schedules/yearly",
            json!({"cron": "@yearly", "workflow": {"jobs": workflow()["jobs"]}}),
        ),
        (Method::PATCH, "/v1/schedules/yearly", json!({"paused": true})),
    ] {
        change(&api, method, path, body).await;
    }
    let worker = rig.start(worker()).await;

    let acmes = |field: &str, value: Value| json!({"kind": "echo", "queue": "imports", "tenant": "acme", field: value});
    let debounced = json!({"kind": "echo", "debounce": {"key": "draft", "for": WAIT}});
    let (mut jobs, mut paths) = (Jobs::new(), Vec::new());
    for (part, state, job) in [
        ("blocking", Some(State::Dead), ordered("fail", json!({"times": 1}))),
        ("behind", Some(State::Waiting), ordered("echo", json!(2))),
        ("paused", Some(State::Queued), acmes("priority", json!(5))),
        ("labelled", Some(State::Succeeded), json!({"kind": "talk", "labels": {"batch": "7"}})),
        ("suspended", Some(State::Waiting), json!({"kind": "order"})),
        // These change as soon as a collector runs.
        ("replaced", None, debounced.clone()),
        ("debounced", None, debounced),
        ("expiring", None, acmes("expires", json!(WAIT))),
    ] {
        let id = api.submit(job).await;
        jobs.insert(part.to_owned(), json!(id));
        if let Some(state) = state {
            api.reached(id, state).await;
            paths.extend(["", "/logs", "/steps"].map(|below| format!("/v1/jobs/{id}{below}")));
        }
    }
    let suspended = format!("/v1/jobs/{}", id(&jobs, "suspended"));
    change(&api, Method::POST, &format!("{suspended}/signals/early?key=once"), json!(17)).await;
    let flow = api.try_submit_workflow(&workflow()).await.id();
    jobs.insert("workflow".to_owned(), json!(flow));
    until("the signal to be stored, and the fan-out to be released", async || {
        api.fetch::<Value>(&format!("{suspended}/steps")).await["signals"][0]["value"] == 17
            && rig.messages("job-inbox").await == 2
            && api.workflow(flow).await.jobs["list"].state == State::Succeeded
    })
    .await;

    paths.push(format!("/v1/workflows/{flow}"));
    paths.extend(["/v1/jobs?label=batch=7", "/v1/schedules"].map(str::to_owned));
    let mut answers = Jobs::new();
    for path in paths {
        answers.insert(path.clone(), api.fetch(&path).await);
    }
    jobs.insert(ANSWERS.to_owned(), json!(answers));

    for process in [worker].into_iter().chain(rig.collectors()) {
        rig.stop(process).await;
    }
    jobs.insert("unstored".to_owned(), json!(api.submit(ordered("echo", json!(3))).await));
    rig.stop(rig.dispatcher()).await;
    let out = File::create(pipeline.folder.path().join(BACKUP)).unwrap();
    backup::take(&config(pipeline), out, &|_, _, _| {}).await.unwrap();
    pipeline.rig.stop_node(0).await;
    jobs
}

fn id(jobs: &Jobs, part: &str) -> Uuid {
    jobs[part].as_str().unwrap().parse().unwrap()
}

async fn finish(rig: &mut Rig, jobs: &Jobs) {
    let (api, id) = (rig.serve().await, |part| id(jobs, part));
    for (path, then) in jobs[ANSWERS].as_object().unwrap() {
        assert_still_says(&api.fetch(path).await, then, path);
    }
    let resent = api.try_submit_workflow(&workflow()).await;
    assert_eq!((resent.id(), resent.status), (id("workflow"), 200));
    let signals = format!("/v1/jobs/{}/signals", id("suspended"));
    assert_eq!(api.send(Method::POST, &format!("{signals}/early?key=once"), 17).await.status, 200);

    rig.start(worker()).await;
    assert_eq!(api.ended(id("expiring")).await.dead_reason, Some(DeadReason::Expired));
    assert_eq!(api.ended(id("debounced")).await.state, State::Succeeded);
    assert_eq!(json!(api.job(id("replaced")).await)["replaced_by"], jobs["debounced"]);

    let tenants: Value = api.fetch("/v1/queues/imports/tenants").await;
    assert_still_says(&tenants, &json!({"tenants": [{"weight": 3, "paused": true}]}), "tenants");
    change(&api, Method::PATCH, "/v1/queues/imports/tenants/acme", json!({"paused": false})).await;
    assert_eq!(api.ended(id("paused")).await.state, State::Succeeded);

    api.reached(id("unstored"), State::Waiting).await;
    assert!(api.replay(id("blocking")).await.is_success());
    let mut starts = Vec::new();
    for part in ["unstored", "behind", "blocking"] {
        let job = api.reached(id(part), State::Succeeded).await;
        starts.push(job.attempts.last().unwrap().started_at);
    }
    assert!(starts.iter().rev().is_sorted(), "{starts:?}");

    change(&api, Method::POST, &format!("{signals}/go"), json!(null)).await;
    assert_eq!(json!(api.ended(id("suspended")).await.result)["result"], 17);
    assert!(!rig.folder().join("charged").exists(), "a stored step ran again");

    change(&api, Method::PATCH, "/v1/queues/held", json!({"paused": false})).await;
    let joined = json!(api.workflow_ended(id("workflow")).await.jobs["join"].result);
    assert_eq!(joined, json!({"words": [{"word": "one"}, {"word": "two"}]}));
}
