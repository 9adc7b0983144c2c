//! Debounce and expiry.

use super::*;

on_both_stores!(a_burst_becomes_one_run_with_the_last_payload);

fn debounced(tenant: &str, acts: impl Into<Vec<Act>>, times: Value) -> NewJob {
    let mut debounce = times;
    debounce["key"] = "doc".into();
    of(tenant, acts).with("debounce", debounce)
}

async fn a_burst_becomes_one_run_with_the_last_payload(store: Store) {
    let mut rig = Rig::builder().store(store).start().await;
    let api = rig.serve().await;
    rig.start(Service::recorder()).await;
    let first = api.submit(debounced("a", [Act::Succeed], json!({"for": "1h"}))).await;
    let shown = api.job(first).await;
    assert!(shown.state == State::Scheduled && shown.waiting_for.unwrap().contains("debounce"));

    let other_tenant = api.submit(debounced("b", [Act::Succeed], json!({"for": "1ms"}))).await;
    let burst =
        (0..50).map(|n| debounced("a", [Act::AwaitLatch], json!({"for": if n < 49 { "1h" } else { "1ms" }})));
    let ids =
        api.submit_all(burst.enumerate().map(|(n, job)| if n % 3 == 0 { job.keyed() } else { job })).await;
    rig.started(ids[49], 1).await;
    for (id, next) in [first].iter().chain(&ids).zip(&ids) {
        let replaced = api.job(*id).await;
        assert_eq!((replaced.state, replaced.replaced_by), (State::Cancelled, Some(*next)));
    }

    let while_it_runs = api.submit(debounced("a", [Act::Succeed], json!({"for": "1ms"}))).await;
    assert_eq!(api.ended(while_it_runs).await.state, State::Succeeded);
    api.replay(first).await;
    rig.open_latch();
    rig.verify().await;
    for id in [first, other_tenant, ids[49]] {
        assert_eq!(api.job(id).await.state, State::Succeeded);
    }
    assert_eq!(rig.runs().len(), 4);
}

#[tokio::test]
async fn triggers_that_never_pause_run_all_the_same() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    rig.start(Service::recorder()).await;
    let trigger = || debounced("a", [Act::Succeed], json!({"for": "2s", "at_most": "2s"}));
    let first = api.job(api.submit(trigger()).await).await;
    until("a run", async || {
        api.submit(trigger()).await;
        !rig.runs().is_empty()
    })
    .await;
    assert!(rig.runs()[0].started_at >= first.run_at.unwrap().as_microsecond());
    rig.verify().await;
}

#[tokio::test]
async fn a_job_that_is_not_started_in_time_never_runs_and_frees_its_key() {
    let mut rig = Rig::builder().set("queues.default.ordering_on_dead", "hold").start().await;
    let api = rig.serve().await;
    let soon = |job: NewJob| job.with("expires", "300ms");
    let in_inbox = api.submit_all([soon(job([Act::Succeed])), soon(ordered("a", [Act::Succeed]))]).await;
    let ids = api.submit_all([soon(ordered("a", [Act::Succeed])), ordered("a", [Act::Succeed])]).await;
    assert_eq!(api.ended(ids[0]).await.dead_reason, Some(DeadReason::Expired));

    rig.start(Service::recorder()).await;
    assert_eq!(api.ended(ids[1]).await.state, State::Succeeded);
    for id in &in_inbox {
        let job = api.ended(*id).await;
        assert_eq!((job.dead_reason, job.attempts.len()), (Some(DeadReason::Expired), 0));
    }
    api.replay(ids[0]).await;
    let replayed = api.ended(ids[0]).await;
    assert_eq!((replayed.state, replayed.expires), (State::Succeeded, None));
    rig.verify().await;
}

#[tokio::test]
async fn a_job_that_has_started_no_longer_expires() {
    let mut rig = Rig::builder().set("queues.default.lease", "3s").start().await;
    let (api, worker) = (rig.serve().await, rig.start(Service::recorder()).await);
    let late = |job: NewJob| job.with("expires", "3s").with("backoff", json!(["3s"]));
    let (retried, killed) = ([Act::Fail, Act::Succeed], [Act::Hang, Act::Succeed]);
    let ids = api
        .submit_all([job(retried), ordered("a", retried), job(killed), ordered("b", killed)].map(late))
        .await;
    api.counted(State::Retrying, 2).await;
    until("every start", async || rig.runs().len() >= 4).await;
    rig.kill(worker).await;
    rig.restart(worker).await;
    for id in ids {
        let job = api.ended(id).await;
        assert!(job.state == State::Succeeded && job.expires.is_some(), "{job:?}");
    }
}

#[tokio::test]
async fn a_burst_that_came_while_no_collector_ran_is_still_one_run() {
    let mut rig = Rig::new().await;
    let dispatcher = rig.start(Service::dispatcher()).await;
    let api = rig.api_of(dispatcher);
    rig.start(Service::recorder()).await;
    let ids = api.submit_all((0..3).map(|_| debounced("a", [Act::Succeed], json!({"for": "1ms"})))).await;
    rig.start(Service::collector()).await;
    api.ended(ids[2]).await;
    assert_eq!(order(&rig, &ids), [2]);
}
