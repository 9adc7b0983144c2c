use super::*;

on_both_stores!(
    nothing_overtakes_a_first_job_and_other_keys_never_wait,
    a_dead_job_holds_its_key_if_the_queue_says_so
);

async fn nothing_overtakes_a_first_job_and_other_keys_never_wait(store: Store) {
    let mut rig = Rig::builder().store(store).set("worker.shutdown_grace", "100ms").start().await;
    let (api, worker) = (rig.serve().await, rig.start(Service::recorder()).await);
    let first = ordered("a", [Act::Fail, Act::Snooze(100), Act::Hang, Act::AwaitLatch]);
    let ids = api.submit_all([first].into_iter().chain((0..300).map(|_| ordered("a", [Act::Succeed])))).await;

    rig.started(ids[0], 3).await;
    assert_eq!(api.ended(api.submit(ordered("b", [Act::Succeed])).await).await.state, State::Succeeded);
    let second = api.job(ids[1]).await;
    assert_eq!((second.state, second.behind), (State::Waiting, Some(ids[0])));
    assert!(second.waiting_for.unwrap().contains(r#"ordering key "a""#));
    let listed: Value = api.fetch("/v1/jobs?state=waiting&limit=1").await;
    assert!(listed["jobs"][0]["waiting_for"].as_str().unwrap().contains(r#"ordering key "a""#));
    assert_eq!((queue(&api).await["depth"].take(), api.counts().await[&State::Waiting]), (json!(300), 300));

    rig.restart(worker).await;
    rig.open_latch();
    rig.verify().await;
    assert_eq!(order(&rig, &ids), Vec::from_iter([0; 3].into_iter().chain(0..=300)));
    let outcomes =
        Vec::from_iter(api.job(ids[0]).await.attempts.iter().map(|it| (it.number, it.outcome.unwrap())));
    assert_eq!(
        outcomes,
        [(1, Outcome::Failed), (2, Outcome::Snoozed), (2, Outcome::HandedBack), (2, Outcome::Succeeded)]
    );
    gate_is_empty(&api).await;
}

async fn a_dead_job_holds_its_key_if_the_queue_says_so(store: Store) {
    let mut rig = Rig::builder().store(store).set("queues.default.ordering_on_dead", "hold").start().await;
    let api = rig.serve().await;
    rig.start(Service::recorder()).await;
    let dies_once = || ordered("a", [Act::FailForGood, Act::Succeed]);
    let ids = api.submit_all([dies_once(), dies_once(), dies_once(), ordered("a", [Act::Succeed])]).await;

    assert!(api.ended(ids[0]).await.state == State::Dead && api.job(ids[0]).await.blocks_key);
    assert!(api.job(ids[1]).await.waiting_for.unwrap().contains("is dead: replay or purge"));
    let blocked: Value = api.fetch("/v1/queues/default/blocked").await;
    assert_eq!(
        blocked["keys"],
        json!([{"ordering_key": "a", "job": ids[0], "state": "dead", "run_at": null, "waiting": 3}])
    );
    assert!(api.get("/metrics").await.text.contains(r#"jetjobs_queue_blocked_keys{queue="default"} 1"#));

    api.replay(ids[0]).await;
    api.ended(ids[1]).await;
    purge_dead(&api).await;
    api.ended(ids[2]).await;
    assert_eq!(api.job(ids[3]).await.state, State::Waiting);
    set(&api, "", json!({"ordering_on_dead": "continue"})).await;
    api.ended(ids[3]).await;
    assert_eq!((order(&rig, &ids), api.job(ids[2]).await.blocks_key), (vec![0, 0, 1, 2, 3], false));
    gate_is_empty(&api).await;
}

#[tokio::test]
async fn dead_jobs_are_replayed_in_their_order_at_the_back_of_the_line() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    rig.start(Service::recorder()).await;
    let mut ids = api.submit_all((0..20).map(|_| ordered("a", [Act::FailForGood, Act::Succeed]))).await;
    ids.extend(api.submit_all([ordered("a", [Act::AwaitLatch]), ordered("a", [Act::Succeed])]).await);
    rig.started(ids[20], 1).await;
    assert_eq!(api.send(Method::POST, "/v1/dlq/replay", json!({})).await.json()["done"], 20);
    rig.open_latch();
    api.counted(State::Succeeded, 22).await;
    assert_eq!(order(&rig, &ids), Vec::from_iter((0..22).chain(0..20)));
}

#[tokio::test]
async fn a_cancel_frees_the_key_of_a_job_that_is_delayed_queued_or_running() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let delayed = ordered("a", [Act::Succeed]).with("delay", "1h");
    let ids = api
        .submit_all([
            delayed,
            ordered("a", [Act::Succeed]),
            ordered("a", [Act::Hang]),
            ordered("a", [Act::Succeed]),
        ])
        .await;
    assert_eq!(api.job(ids[0]).await.state, State::Scheduled);
    assert_eq!(api.fetch::<Value>("/v1/queues/default/blocked").await["keys"][0]["state"], "scheduled");

    api.cancel(ids[0]).await;
    until("its message", async || rig.messages("job-inbox").await == 1).await;
    // With no worker, nobody reports on a job whose message is removed.
    api.cancel(ids[1]).await;
    api.reached(ids[2], State::Queued).await;
    rig.start(Service::recorder()).await;
    rig.started(ids[2], 1).await;
    api.cancel(ids[2]).await;
    rig.verify().await;
    assert_eq!(order(&rig, &ids), [2, 3]);
}

/// Its message comes again after the next job has run, and only the store can say that it is spent.
#[tokio::test]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no crash points")]
async fn a_job_whose_worker_dies_after_reporting_does_not_run_again_even_while_the_store_is_away() {
    let mut rig =
        Rig::builder().set("queues.default.lease", "2s").set("queues.other.lease", "2s").start().await;
    let (api, collector) = (rig.serve().await, rig.collectors()[0]);
    let ids = api.submit_all([ordered("a", [Act::Succeed]), ordered("a", [Act::Succeed])]).await;
    api.job(ids[1]).await;
    until("the first release", async || rig.messages("job-inbox").await == 1).await;
    // Or the second job could go to the dying worker's last pull, and would then wait for the store too.
    rig.stop(collector).await;
    let doomed = rig.spawn(Service::recorder().crash_at("hop-after-event")).await;
    rig.exited(doomed).await;
    rig.restart(collector).await;
    until("both messages", async || rig.messages("job-inbox").await == 2).await;
    rig.stop(collector).await;

    rig.start(Service::recorder()).await;
    rig.started(ids[1], 1).await;
    // A plain job that comes again runs after the worker has asked in vain. So by then, it has asked about ours.
    let doomed =
        rig.start(Service::recorder().set("worker.queues", "other").crash_at("worker-before-run")).await;
    let plain = api.submit(job([Act::Succeed]).with("queue", "other")).await;
    rig.exited(doomed).await;
    rig.start(Service::recorder().set("worker.queues", "other")).await;
    rig.started(plain, 1).await;

    rig.restart(collector).await;
    rig.verify().await;
    assert_eq!(order(&rig, &ids), [0, 1]);
}

#[tokio::test]
async fn retention_leaves_a_dead_job_that_holds_its_key() {
    let rig = Rig::builder().set("queues.default.ordering_on_dead", "hold").set("retention.dead", "1s");
    let mut rig = rig.start().await;
    let api = rig.serve().await;
    rig.start(Service::recorder()).await;
    let ids = api.submit_all([ordered("a", [Act::FailForGood]), ordered("a", [Act::Succeed])]).await;
    api.ended(ids[0]).await;
    let later = api.submit(job([Act::FailForGood])).await;
    until("a later dead job to expire", async || api.get(&format!("/v1/jobs/{later}")).await.status == 404)
        .await;
    assert!(api.job(ids[0]).await.blocks_key && api.job(ids[1]).await.state == State::Waiting);
}
