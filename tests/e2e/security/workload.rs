//! Every path through the pipeline, with each program under its own role.

use jetjobs_core::model::wire::INLINE_BYTES;
use std::time::Duration;

use jetjobs::{Body, Client};
use jetjobs_core::topology::Connection;
use jetjobs_tests::*;
use reqwest::Method;

use super::permissions::{PERMISSIONS, guarded, login, violations};

const LARGE: usize = 2 * INLINE_BYTES;
const QUEUES: &str = "[queues.default]\nbackoff = ['50ms']\nrate = '100/s'\n[queues.risky]\nlease = '2s'";

#[tokio::test]
async fn the_roles_allow_all_that_the_pipeline_does() {
    let (_folder, mut rig) = guarded(Rig::builder().config(QUEUES), PERMISSIONS).await;
    let dispatcher = rig.start(Service::dispatcher().set("nats.user", "dispatcher")).await;
    let collector = rig.start(Service::collector().set("nats.user", "collector")).await;
    let worker = rig.start(Service::recorder().set("nats.user", "worker")).await;
    let api = rig.api_of(dispatcher);
    let operator = Connection::open(&login(&rig, "operator"), "test").await.unwrap();

    // The sweeps take their time, so they are given work first: a stray, and a schedule that cannot fire.
    for subject in ["jobs.inbox.no+queue", "jobs.schedule.wait.for.ever"] {
        operator.inbox().publish(subject.into(), &[], "no job".into()).await.unwrap();
    }
    submit_through_the_sdk(&rig, &api).await;
    run_retry_and_cancel(&rig, &api).await;
    administer(&api).await;
    try_a_suspect(&mut rig, &api, &operator).await;
    api.counted(State::Dead, 2).await;
    die_replay_and_purge(&api, &operator).await;

    // A collector that starts puts back the letters that are missing.
    rig.stop(collector).await;
    operator.dlq().purge("jobs.dlq.>").await.unwrap();
    rig.restart(collector).await;
    until("the letters", async || count(&operator, "job-dlq", "jobs.dlq.>").await == 2).await;

    for process in [worker, dispatcher, collector] {
        assert!(rig.stop(process).await.success());
    }
    assert_eq!(violations(&mut rig), [""; 0]);
}

async fn submit_through_the_sdk(rig: &Rig, api: &Api) {
    let client = Client::connect(login(rig, "submitter")).await.unwrap();
    let payload = Body::of(&json!(job([Act::Succeed]).sized(LARGE))["payload"]).unwrap();
    let submit = || client.submit_raw("script", payload.clone());
    let first = submit().key("sdk").await.unwrap();
    assert!(submit().key("sdk").await.unwrap().is_duplicate());
    let delayed = submit().delay(Duration::from_millis(200)).await.unwrap();
    for id in [first.id(), delayed.id()] {
        assert_eq!(api.ended(id).await.state, State::Succeeded);
    }
}

async fn run_retry_and_cancel(rig: &Rig, api: &Api) {
    let eventful =
        job([Act::Fail, Act::Snooze(50), Act::Return(LARGE)]).keyed().sized(LARGE).with("delay", "50ms");
    let id = api.submit(&eventful).await;
    assert_eq!(api.submit(&eventful).await, id);
    assert!(api.ended(id).await.result.unwrap().get().len() > LARGE);

    let hanging = api.submit(job([Act::Hang])).await;
    rig.started(hanging, 1).await;
    let roster = async || api.get("/v1/workers").await.text;
    until("the worker to answer the roll call", async || roster().await.contains(&hanging.to_string())).await;
    api.fetch::<Value>("/v1/doctor").await;
    assert!(api.cancel(hanging).await.is_success());
    until("its run to be stopped", async || rig.runs_of(hanging)[0].end.is_some()).await;
}

async fn administer(api: &Api) {
    let schedule = json!({"cron": "@every 1s", "job": job([Act::Succeed])});
    change(api, Method::PUT, "/v1/schedules/beat", schedule).await;
    until("a tick", async || api.get("/v1/jobs").await.text.contains("cron:beat:")).await;
    change(api, Method::DELETE, "/v1/schedules/beat", json!({})).await;

    change(api, Method::PATCH, "/v1/queues/spare", json!({"paused": true})).await;
    for path in ["/v1/queues", "/v1/stats", "/v1/info", "/v1/schedules", "/v1/dlq/groups"] {
        api.fetch::<Value>(path).await;
    }
    change(api, Method::DELETE, "/v1/queues/spare", json!({})).await;
}

async fn try_a_suspect(rig: &mut Rig, api: &Api, operator: &Connection) {
    let id = api.submit(job([Act::Abort(0), Act::Abort(0), Act::Succeed]).with("queue", "risky")).await;
    let worker =
        rig.spawn(Service::recorder().set("nats.user", "worker").set("worker.queues", "risky")).await;
    until("the suspect to be cleared", async || {
        rig.revive(worker);
        api.job(id).await.state == State::Succeeded
    })
    .await;
    assert_eq!(count(operator, "KV_job-keys", "$KV.job-keys.trial.>").await, 1);
}

async fn die_replay_and_purge(api: &Api, operator: &Connection) {
    let id = api.submit(job([Act::FailForGood]).keyed().sized(LARGE)).await;
    api.ended(id).await;
    assert!(api.replay(id).await.is_success());
    assert_eq!(api.ended(id).await.replays, 1);
    change(api, Method::POST, "/v1/dlq/purge", json!({"kind": "script"})).await;
    until("its body to go", async || {
        jetjobs_core::bodies::Bodies::new(operator).list(Some(id)).await.unwrap().is_empty()
    })
    .await;
}

async fn change(api: &Api, method: Method, path: &str, body: Value) {
    let reply = api.send(method, path, body).await;
    assert!(reply.is_success(), "{path}: {reply:?}");
}

async fn count(operator: &Connection, stream: &str, filter: &str) -> usize {
    jetjobs_jetstream::Stream::new(&operator.streams().into(), stream).subjects(filter).await.unwrap().len()
}
