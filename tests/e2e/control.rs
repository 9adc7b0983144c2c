//! Cancelling, pausing, weights and limits, across several workers.

use jetjobs_tests::*;
use reqwest::Method;

async fn set(api: &Api, queue: &str, settings: Value) {
    let reply = api.send(Method::PATCH, &format!("/v1/queues/{queue}"), settings).await;
    assert!(reply.is_success(), "{reply:?}");
}

fn jobs(count: usize, queue: &str, act: Act) -> impl Iterator<Item = NewJob> {
    (0..count).map(move |_| job([act]).with("queue", queue).max_attempts(1))
}

#[tokio::test]
async fn a_job_is_cancelled_wherever_it_is() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    rig.start(Service::recorder().set("worker.concurrency", 1)).await;

    let retrying = api.submit(job([Act::Fail]).with("backoff", json!(["1h"]))).await;
    api.reached(retrying, State::Retrying).await;
    let running = api.submit(job([Act::Hang])).await;
    api.reached(running, State::Running).await;
    let queued = api.submit(job([Act::Succeed])).await;
    let scheduled = api.submit(job([Act::Succeed]).with("delay", "1s")).await;

    for id in [retrying, scheduled, queued, running] {
        assert!(api.cancel(id).await.is_success());
        assert_eq!(api.ended(id).await.state, State::Cancelled);
    }
    // By the time that this one has run, the cancelled ones have all had their turn.
    let later = api.submit(job([Act::Succeed]).with("delay", "2s")).await;
    assert_eq!(api.ended(later).await.state, State::Succeeded);
    assert_eq!([retrying, scheduled, queued, running].map(|id| rig.runs_of(id).len()), [1, 0, 0, 1]);
    assert_eq!(rig.runs_of(running)[0].ending(), Some(Ending::Dropped));
    assert_eq!(api.job(running).await.attempts[0].outcome, Some(Outcome::Cancelled));
    assert_eq!(api.cancel(later).await.status, 409);
}

#[tokio::test]
async fn a_pause_holds_through_restarts_and_leaves_other_queues_alone() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    set(&api, "mail", json!({"paused": true})).await;
    let worker = rig.start(Service::recorder().set("worker.queues", "mail,default")).await;
    let held = api.submit_all(jobs(20, "mail", Act::Succeed)).await;

    for process in [rig.dispatcher(), worker] {
        rig.stop(process).await;
        rig.restart(process).await;
        api.ended(api.submit(job([Act::Succeed])).await).await;
    }
    assert!(held.iter().all(|id| rig.runs_of(*id).is_empty()));

    set(&api, "mail", json!({"paused": false})).await;
    assert_eq!(rig.verify().await.jobs, 22);
}

#[tokio::test]
async fn weights_share_the_slots_and_starve_nobody() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    api.submit_all(jobs(150, "urgent", Act::Sleep(5))).await;
    let light = api.submit_all(jobs(150, "light", Act::Sleep(5))).await;
    rig.start(Service::recorder().set("worker.queues", "urgent:5,light:1").set("worker.concurrency", 1))
        .await;
    rig.verify().await;

    // From when both have shown a backlog, and for as long as both have one.
    let order: Vec<_> = rig.runs().iter().map(|run| light.contains(&run.job)).collect();
    let first = |is_light| order.iter().position(|run| *run == is_light).unwrap();
    let shared = &order[first(true).max(first(false))..][..120];
    let share = shared.iter().filter(|is_light| **is_light).count();
    assert!((15..=25).contains(&share), "{share} of 120 runs were of the light queue: {order:?}");
}

#[tokio::test]
async fn a_backlog_in_one_queue_does_not_hold_up_another() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let backlog = api.submit_all(jobs(3000, "bulk", Act::Sleep(200))).await;
    rig.start(Service::recorder().set("worker.queues", "bulk,default").set("worker.concurrency", 2)).await;
    rig.started(backlog[3], 1).await;

    let id = api.submit(job([Act::Succeed])).await;
    let accepted_at = jetjobs_core::model::time::now();
    let started_at = rig.started(id, 1).await.started_at;
    let overtaken_by =
        rig.runs().iter().filter(|run| (accepted_at..started_at).contains(&run.started_at)).count();
    assert!(overtaken_by < 20, "{overtaken_by} jobs of the backlog went first");
}

#[tokio::test]
async fn concurrency_holds_across_workers_and_costs_no_attempt() {
    let mut rig = Rig::builder().set("queues.default.concurrency", 3).start().await;
    let api = rig.serve().await;
    for _ in 0..3 {
        rig.start(Service::recorder()).await;
    }
    api.submit_all(jobs(3, "default", Act::AwaitLatch).chain(jobs(60, "default", Act::Sleep(30)))).await;
    until("three runs at once", async || rig.runs().len() >= 3).await;
    rig.open_latch();
    api.counted(State::Succeeded, 63).await;

    let runs = rig.runs();
    let running_at =
        |at| runs.iter().filter(|run| (run.started_at..run.end.unwrap().0).contains(&at)).count();
    assert_eq!(runs.iter().map(|run| running_at(run.started_at)).max(), Some(3));
    assert_eq!(runs.len(), 63);
}

#[tokio::test]
async fn a_rate_holds_across_workers_until_it_is_lifted() {
    let mut rig = Rig::builder().set("queues.default.rate", "50/s").start().await;
    let api = rig.serve().await;
    for _ in 0..3 {
        rig.start(Service::recorder()).await;
    }
    let began = jetjobs_core::model::time::now();
    api.submit_all(jobs(150, "default", Act::Succeed)).await;
    api.counted(State::Succeeded, 150).await;

    // A busy machine can only make starts later. One booking's worth may start together.
    let starts: Vec<_> = rig.runs().iter().map(|run| run.started_at - began).collect();
    for (n, start) in (0..).zip(&starts) {
        assert!(*start >= (n - 2) * 20_000, "start {n} came after {start} µs");
    }
    println!("{:.1} starts a second", 149e6 / (starts[149] - starts[0]) as f64);

    set(&api, "default", json!({"rate": "1/h"})).await;
    api.submit_all(jobs(10, "default", Act::Succeed)).await;
    until("the hour's one start", async || rig.runs().len() > 150).await;
    set(&api, "default", json!({"rate": null})).await;
    assert_eq!(rig.verify().await.jobs, 160);
}

#[tokio::test]
async fn a_worker_that_was_cut_off_starts_nothing_that_was_cancelled_meanwhile() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let worker = rig.start(Service::recorder().proxied()).await;
    rig.link(worker, Link::Cut);
    for id in api.submit_all(jobs(20, "default", Act::Succeed)).await {
        assert!(api.cancel(id).await.is_success());
    }
    rig.link(worker, Link::Open);
    rig.verify().await;
    assert_eq!(rig.runs(), []);
}
