//! Plain jobs in every state, a key, a dead letter and a schedule.

use std::collections::BTreeMap;
use std::path::Path;

use jetjobs_core::bodies::Bodies;
use jetjobs_core::model::wire::{INLINE_BYTES, Message, Record};
use jetjobs_core::query::Queries;
use jetjobs_tests::*;
use reqwest::Method;
use uuid::Uuid;

use super::archive::{self, Jobs, Pipeline};
use super::{WAIT, assert_still_says};

on_both_stores!(stored_jobs_still_work);

async fn stored_jobs_still_work(store: Store) {
    for archive in archive::all("", store, fill_and_stop).await {
        open(store, &archive).await;
    }
}

fn keyed_job() -> Value {
    json!({"kind": "echo", "key": "order-7", "payload": {"b": "é", "a": [1, 2]}})
}

fn worker(hold: &str) -> Service {
    Service::worker()
        .config(format!("[worker]\nqueues = ['default', 'held']\n[handlers.hold]\ncommand = {hold}"))
}

async fn look(rig: &Rig, id: Uuid) -> Value {
    let connection = rig.connection().await;
    let queries = Queries::new(connection);
    let record = until_some("the store", async || queries.get_caught_up(id).await.ok()).await;
    json!(Bodies::new(connection).describe(record).await.unwrap())
}

async fn fill_and_stop(Pipeline { rig, .. }: &mut Pipeline) -> Jobs {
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
    until("only the held and running jobs to be left", async || rig.messages("job-inbox").await == 2).await;
    rig.kill(worker).await;
    rig.stop_node(0).await;
    jobs
}

async fn open(store: Store, archive: &Path) {
    let (mut pipeline, jobs) = Pipeline::unpack(store, archive).await;
    let rig = &mut pipeline.rig;
    let id = |part: &str| jobs[part]["id"].as_str().unwrap().parse::<Uuid>().unwrap();

    // Before a collector can repair it.
    let letter = rig.stream("job-dlq").await.last("jobs.dlq.>").await.unwrap().unwrap();
    assert_eq!(Record::decode(letter.payload).unwrap().job.unwrap().uuid(), id("dead"));
    assert!(rig.messages("job-results").await > 0);

    // With only collectors running, nothing moves. They migrate side by side.
    for collector in [rig.spawn(Service::collector()).await, rig.spawn(Service::collector()).await] {
        rig.ready(collector).await;
    }
    for (part, then) in &jobs {
        assert_still_says(&look(rig, id(part)).await, then, part);
    }

    let dispatcher = rig.start(Service::dispatcher()).await;
    let api = rig.api_of(dispatcher);
    rig.start(worker("['cat']")).await;
    let resent = api.try_submit(keyed_job()).await;
    assert_eq!((resent.id(), resent.status), (id("keyed"), 200));
    let (key, worker) = (&jobs["keyed"]["key"], &jobs["dead"]["attempts"][0]["worker"]);
    let group = api.fetch::<Value>("/v1/dlq/groups").await["groups"][0]["pattern"].take();
    for (part, field, value) in
        [("keyed", "key", key), ("dead", "worker", worker), ("dead", "error_group", &group)]
    {
        let mut search = reqwest::Url::parse(&api.url("/v1/jobs")).unwrap();
        search.query_pairs_mut().append_pair(field, value.as_str().unwrap());
        let found = api.get(&format!("/v1/jobs?{}", search.query().unwrap())).await;
        assert!(found.text.contains(&id(part).to_string()), "{field}: {found:?}");
    }
    for (part, earlier) in
        [("scheduled", None), ("retrying", Some(Outcome::Failed)), ("running", Some(Outcome::LeaseLost))]
    {
        let job = api.ended(id(part)).await;
        assert_eq!(job.state, State::Succeeded, "{part}");
        assert!(earlier.is_none() || job.attempts[0].outcome == earlier, "{job:?}");
    }

    assert_eq!(api.job(id("queued")).await.state, State::Queued);
    assert!(api.send(Method::PATCH, "/v1/queues/held", json!({"paused": false})).await.is_success());
    assert_eq!(json!(api.ended(id("queued")).await.result), jobs["queued"]["payload"]);

    assert!(api.replay(id("dead")).await.is_success());
    assert_eq!(api.ended(id("dead")).await.attempts.len(), 2);

    let ticks = async || api.fetch::<Value>("/v1/jobs?kind=sha256").await["jobs"].as_array().unwrap().len();
    until("the schedule to tick again and again", async || ticks().await >= 2).await;
    assert_eq!(api.send(Method::DELETE, "/v1/schedules/beat", json!({})).await.status, 204);

    until("every job to end and be counted", async || {
        let mut counts = api.counts().await;
        counts.retain(|_, jobs| *jobs > 0);
        let succeeded = (jobs.len() - 2 + ticks().await) as u64;
        counts == BTreeMap::from([(State::Succeeded, succeeded), (State::Dead, 1), (State::Cancelled, 1)])
            && rig.messages("job-inbox").await == 0
    })
    .await;
    assert_eq!(look(rig, id("cancelled")).await["attempts"], json!([]));
}
