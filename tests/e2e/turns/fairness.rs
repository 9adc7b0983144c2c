use super::*;

on_both_stores!(
    a_newcomer_passes_a_backlog_and_priority_ranks_one_tenants_jobs,
    a_tenant_is_held_to_its_limits
);

async fn a_newcomer_passes_a_backlog_and_priority_ranks_one_tenants_jobs(store: Store) {
    let mut rig = Rig::builder().store(store).set("queues.default.fair", true).start().await;
    let api = rig.serve().await;
    rig.start(Service::recorder().set("worker.concurrency", 8)).await;
    let long = || of("large", [Act::AwaitLatch]);
    api.submit_all((0..12).map(|_| long()).chain((0..200).map(|_| of("large", [Act::Sleep(20)])))).await;
    api.counted(State::Running, 8).await;

    let ranked = |priority| of("large", [Act::Succeed]).with("priority", priority);
    let ids =
        api.submit_all([ranked(-1), ranked(1), of("small", [Act::Succeed]).with("priority", -100)]).await;
    let (held, _last) = (api.job(ids[0]).await, api.job(ids[2]).await);
    assert_eq!((held.state, held.tenant.as_deref(), held.priority), (State::Queued, Some("large"), -1));
    assert!(held.waiting_for.unwrap().contains("its turn"));
    assert!(rig.messages("job-inbox").await <= 10);
    let (shown, demand) = (queue(&api).await, api.fetch::<Value>("/v1/queues/default/demand").await);
    assert_eq!((&shown["depth"], &shown["held"], &demand["slots"]), (&json!(207), &json!(205), &json!(215)));
    assert!(shown["oldest_age_seconds"].as_f64().unwrap() > 0.0);
    let tenants: Value = api.fetch("/v1/queues/default/tenants?limit=1").await;
    let largest = &tenants["tenants"][0];
    assert_eq!(
        json!([tenants["total"], largest["tenant"], largest["waiting"], largest["running"]]),
        json!([2, "large", 206, 8])
    );

    rig.open_latch();
    rig.verify().await;
    let runs = rig.runs();
    let [low, high, small] = [0, 1, 2].map(|at| runs.iter().position(|run| run.job == ids[at]).unwrap());
    assert!(small < 30 && high < 30 && low > 200, "{low} {high} {small}");
    gate_is_empty(&api).await;
}

async fn a_tenant_is_held_to_its_limits(store: Store) {
    let mut rig = Rig::builder().store(store).set("queues.default.tenant_concurrency", 2).start().await;
    let api = rig.serve().await;
    for _ in 0..2 {
        rig.start(Service::recorder()).await;
    }
    let capped = api.submit_all((0..10).map(|_| of("a/b 'ü'", [Act::AwaitLatch]).max_attempts(1))).await;
    api.counted(State::Running, 2).await;
    api.ended(api.submit(of("other", [Act::Succeed])).await).await;
    assert!(api.job(capped[2]).await.waiting_for.unwrap().contains("concurrency limit"));
    assert_eq!(api.fetch::<Value>("/v1/queues/default/demand").await["slots"], 2);

    let tenant = "/tenants/a%2Fb%20'%C3%BC'";
    let raised = set(&api, tenant, json!({"concurrency": 3, "weight": 2})).await;
    assert_eq!(
        json!([raised["tenant"], raised["overridden"]]),
        json!(["a/b 'ü'", ["weight", "concurrency"]])
    );
    api.counted(State::Running, 3).await;
    set(&api, "", json!({"tenant_concurrency": 4})).await;
    set(&api, tenant, json!({"concurrency": null})).await;
    api.counted(State::Running, 4).await;

    set(&api, tenant, json!({"paused": true})).await;
    rig.open_latch();
    api.counted(State::Succeeded, 5).await;
    assert!(api.job(capped[4]).await.waiting_for.unwrap().ends_with("to be resumed"));
    assert_eq!(order(&rig, &capped).len(), 4);
    set(&api, tenant, json!({"paused": null, "weight": null})).await;
    rig.verify().await;
    assert_eq!(api.counts().await[&State::Succeeded], 11);
    gate_is_empty(&api).await;
}

#[tokio::test]
async fn a_tenants_rate_holds_through_retries_and_a_pause() {
    let mut rig = Rig::builder().set("queues.default.tenant_rate", "5/s").start().await;
    let api = rig.serve().await;
    rig.start(Service::recorder()).await;
    api.submit_all((0..9).map(|_| of("a", [Act::Fail]).max_attempts(2).with("backoff", json!(["1ms"]))))
        .await;
    until("some runs", async || rig.runs().len() >= 5).await;
    set(&api, "", json!({"paused": true})).await;
    // A job that expires shows that time has passed.
    api.ended(api.submit(of("b", [Act::Succeed]).with("expires", "1500ms")).await).await;
    set(&api, "", json!({"paused": false})).await;
    rig.verify().await;
    let starts = Vec::from_iter(rig.runs().iter().map(|run| run.started_at));
    assert!(
        starts.len() == 18 && starts.windows(8).all(|eight| eight[7] - eight[0] > 1_000_000),
        "{starts:?}"
    );
}

#[tokio::test]
async fn a_queue_that_is_no_longer_fair_releases_in_order_as_its_inbox_has_room() {
    let mut rig = Rig::builder().set("limits.queue_depth", 20).start().await;
    let api = rig.serve().await;
    set(&api, "", json!({"fair": true})).await;
    let ids = api.submit_all((0..15).map(|n| of(["a", "b"][n / 10], [Act::Succeed]))).await;
    api.job(ids[14]).await;
    set(&api, "", json!({"fair": false})).await;
    let in_lines = api.submit_all((0..30).map(|n| ordered(&n.to_string(), [Act::Succeed]))).await;
    until("a full inbox", async || rig.messages("job-inbox").await == 20).await;
    assert!(api.job(in_lines[29]).await.waiting_for.unwrap().contains("limits.queue_depth"));

    rig.start(Service::recorder().set("worker.concurrency", 1)).await;
    rig.verify().await;
    assert_eq!(order(&rig, &ids), Vec::from_iter(0..15));
}

#[tokio::test]
async fn a_queue_is_not_empty_while_it_has_held_jobs() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let id = api.submit(ordered("a", [Act::Succeed]).with("queue", "spare").with("delay", "1h")).await;
    api.submit(ordered("a", [Act::Succeed]).with("queue", "spare")).await;
    assert_eq!(api.send(Method::DELETE, "/v1/queues/spare", json!({})).await.status, 409);
    assert_eq!(
        api.send(Method::DELETE, "/v1/queues/spare?cancel=true", json!({})).await.json()["cancelled"],
        2
    );
    assert_eq!(api.job(id).await.state, State::Cancelled);
}

#[tokio::test]
async fn a_queue_that_is_removed_leaves_no_settings_of_its_tenants() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    for how in ["", "?cancel=true"] {
        api.send(Method::PATCH, "/v1/queues/spare", json!({"fair": true})).await;
        assert!(
            api.send(Method::PATCH, "/v1/queues/spare/tenants/a", json!({"paused": true})).await.is_success()
        );
        assert!(api.send(Method::DELETE, &format!("/v1/queues/spare{how}"), json!({})).await.is_success());
        api.send(Method::PATCH, "/v1/queues/spare", json!({"fair": true})).await;
        assert_eq!(api.fetch::<Value>("/v1/queues/spare/tenants").await["total"], 0);
    }
}
