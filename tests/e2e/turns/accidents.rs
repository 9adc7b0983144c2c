//! No slot or key stays taken, and no job runs twice in silence, whatever is killed or lost.
use std::future::ready;

use futures_util::{StreamExt, stream};
use jetjobs_core::model::wire::{Event, EventBatch, Message};
use jetjobs_core::topology::{Consumer, Pull};
use sqlx::ConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;

use super::*;

on_both_stores!(
    a_store_that_goes_back_reports_the_held_jobs_that_may_have_run,
    a_job_that_died_after_the_backup_frees_its_key,
    a_job_that_came_after_the_backup_is_not_passed_while_it_waits_to_retry,
    a_failure_whose_ack_was_lost_does_not_have_a_restored_store_repeat_the_retry
);

async fn collector_dies_at(point: &str) {
    let mut rig = Rig::builder().set("queues.default.tenant_concurrency", 1).start().await;
    let dispatcher = rig.start(Service::dispatcher()).await;
    let (api, collector) = (rig.api_of(dispatcher), rig.start(Service::collector().crash_at(point)).await);
    rig.start(Service::recorder()).await;
    let ids = api.submit_all((0..3).map(|_| ordered("a", [Act::Succeed]))).await;
    rig.exited(collector).await;
    if point == "collector-after-release" {
        rig.started(ids[0], 1).await;
        rig.emptied("job-inbox").await;
        // The broker forgets the ids of the messages that it no longer has.
        rig.restart_node(0).await;
    }
    rig.restart(collector).await;
    rig.verify().await;
    assert_eq!(order(&rig, &ids), [0, 1, 2]);
    gate_is_empty(&api).await;
}

#[tokio::test]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no crash points")]
async fn a_collector_dies_between_deciding_and_releasing() {
    collector_dies_at("collector-before-release").await;
}

#[tokio::test]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no crash points")]
async fn a_collector_dies_after_releasing_a_job_that_then_ends() {
    collector_dies_at("collector-after-release").await;
}

#[tokio::test]
async fn a_job_whose_worker_and_message_are_gone_frees_its_key_and_no_held_job_is_called_lost() {
    let mut rig = Rig::builder().set("queues.default.tenant_concurrency", 2).start().await;
    let (api, worker) = (rig.serve().await, rig.start(Service::recorder()).await);
    let firsts = api.submit_all(["a", "b"].map(|key| ordered(key, [Act::Hang]))).await;
    let delayed = api.submit(job([Act::Succeed]).with("delay", "1h")).await;
    api.submit_all((0..20).map(|n| ordered(["a", "b"][n % 2], [Act::Succeed]))).await;
    api.counted(State::Running, 2).await;
    rig.kill(worker).await;
    api.cancel(firsts[1]).await;
    rig.purge("job-inbox").await;
    rig.restart(worker).await;

    api.counted(State::Succeeded, 20).await;
    assert_eq!(api.job(firsts[0]).await.dead_reason, Some(DeadReason::Lost));
    assert_eq!((api.counts().await[&State::Dead], api.job(delayed).await.state), (1, State::Scheduled));
}

#[tokio::test]
async fn a_power_cut_that_takes_the_stream_back_neither_doubles_old_jobs_nor_drops_new_ones() {
    let mut rig = Rig::new().await;
    let dispatcher = rig.start(Service::dispatcher()).await;
    let api = rig.api_of(dispatcher);
    let mut ids = api.submit_all((0..3).map(|_| ordered("a", [Act::Succeed]))).await;
    let snapshot = rig.snapshot_broker();
    rig.start(Service::collector()).await;
    rig.start(Service::recorder()).await;
    for _ in 0..3 {
        ids.push(api.submit(ordered("a", [Act::Succeed])).await);
    }
    api.counted(State::Succeeded, 6).await;

    rig.cut_power(&snapshot, |stream| stream == "job-held").await;
    for _ in 0..3 {
        ids.push(api.insist(ordered("a", [Act::Succeed]).keyed()).await.id());
    }
    rig.verify().await;
    assert_eq!(order(&rig, &ids), Vec::from_iter(0..9));
}

#[tokio::test]
async fn held_jobs_outlast_a_wiped_broker_and_stay_held() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    set(&api, "", json!({"fair": true})).await;
    set(&api, "/tenants/a", json!({"paused": true})).await;
    let ids = api.submit_all((0..20).map(|_| ordered("k", [Act::Succeed]).with("tenant", "a"))).await;
    api.job(ids[19]).await;
    let is_copied = async || {
        let mut store = SqliteConnectOptions::new().filename(rig.store_file()).connect().await.unwrap();
        let copy = sqlx::query("SELECT 1 FROM settings WHERE CAST(value AS TEXT) LIKE '%\"fair\":true%'");
        copy.fetch_optional(&mut store).await.unwrap().is_some()
    };
    until("the settings to be copied", is_copied).await;

    rig.wipe_broker().await;
    rig.start(Service::recorder()).await;
    api.ended(api.insist(of("b", [Act::Succeed]).keyed()).await.id()).await;
    until("the queue to be fair", async || queue(&api).await["fair"] == true).await;
    assert_eq!(order(&rig, &ids), [0; 0]);
    set(&api, "/tenants/a", json!({"paused": false})).await;
    api.counted(State::Succeeded, 21).await;
    assert_eq!(order(&rig, &ids), Vec::from_iter(0..20));
}

async fn a_store_that_goes_back_reports_the_held_jobs_that_may_have_run(store: Store) {
    let mut rig = Rig::builder().store(store).start().await;
    let api = rig.serve().await;
    let ids = api
        .submit_all(
            [Act::Succeed, Act::Succeed, Act::AwaitLatch, Act::Succeed].map(|act| ordered("a", [act])),
        )
        .await;
    let delayed = api.submit(ordered("b", [Act::Succeed]).with("delay", "1h")).await;
    api.job(delayed).await;
    let snapshot = rig.snapshot_store().await;
    rig.start(Service::recorder()).await;
    api.reached(ids[2], State::Running).await;
    rig.store_noted_since(snapshot.taken_at).await;

    rig.restore_store(&snapshot).await;
    for id in [ids[0], ids[1], ids[3]] {
        assert_eq!(api.ended(id).await.dead_reason, Some(DeadReason::Lost));
    }
    let later = api.submit(ordered("a", [Act::Succeed])).await;
    assert_eq!(api.job(later).await.behind, Some(ids[2]));
    rig.open_latch();
    assert_eq!(api.ended(later).await.state, State::Succeeded);
    assert_eq!((order(&rig, &ids), api.job(delayed).await.state), (vec![0, 1, 2], State::Scheduled));
}

async fn a_job_that_came_after_the_backup_is_not_passed_while_it_waits_to_retry(store: Store) {
    let mut rig = Rig::builder().store(store).start().await;
    let api = rig.serve().await;
    rig.start(Service::recorder()).await;
    let snapshot = rig.snapshot_store().await;
    let first = api.submit(ordered("a", [Act::FailAtLatch, Act::Succeed])).await;
    rig.started(first, 1).await;
    rig.store_noted_since(snapshot.taken_at).await;

    // All that is left of the first job is one event, behind many others.
    for collector in rig.collectors() {
        rig.stop(collector).await;
    }
    api.submit_all((0..3000).map(|_| job([Act::Succeed]))).await;
    rig.open_latch();
    until("the jobs to leave their queue", async || rig.messages("job-inbox").await == 0).await;
    let second = api.submit(ordered("a", [Act::Succeed])).await;

    rig.restore_store(&snapshot).await;
    api.counted(State::Succeeded, 3002).await;
    assert_eq!(order(&rig, &[first, second]), [0, 0, 1]);
}

async fn a_failure_whose_ack_was_lost_does_not_have_a_restored_store_repeat_the_retry(store: Store) {
    let mut rig = Rig::builder().store(store).start().await;
    let api = rig.serve().await;
    // The backup has one that is out, and one at the gate.
    let ids = api.submit_all((0..2).map(|_| ordered("a", [Act::Fail, Act::Succeed]))).await;
    api.counted(State::Waiting, 1).await;
    let snapshot = rig.snapshot_store().await;
    let consumer = Consumer::collector(rig.connection().await.streams());
    let client = async_nats::connect(rig.nats().url).await.unwrap();
    let reports = client.subscribe(consumer.filter.clone()).await.unwrap();
    client.flush().await.unwrap();
    rig.start(Service::recorder()).await;
    let events = reports.flat_map(|report| stream::iter(EventBatch::decode(report.payload).unwrap().events));
    let failures = events.filter(|event| ready(Event::decode(event.clone()).unwrap().returned.is_some()));
    let failures = EventBatch { events: failures.take(2).collect().await, ..EventBatch::default() };
    api.ended(ids[1]).await;
    rig.store_noted_since(snapshot.taken_at).await;
    for stream in ["job-inbox", "job-results"] {
        rig.emptied(stream).await;
    }
    for collector in rig.collectors() {
        rig.stop(collector).await;
    }
    // The broker forgets the ids of the messages that it no longer has.
    rig.restart_node(0).await;

    // As if those had not been acked, although the later reports were.
    let report =
        async || client.request(consumer.filter.clone(), failures.encode_to_vec().into()).await.is_ok();
    until("the failures to be stored", report).await;
    let (mut puller, mut is_given) = (consumer.puller(), false);
    let one = Pull { messages: 1, bytes: 0, wait: PATIENCE };
    until("them to be handed out", async || puller.pull(one, |_| is_given = true).await.is_ok() && is_given)
        .await;

    rig.restore_store(&snapshot).await;
    for id in ids {
        assert_eq!((api.ended(id).await.dead_reason, rig.runs_of(id).len()), (Some(DeadReason::Lost), 2));
    }
}

async fn a_job_that_died_after_the_backup_frees_its_key(store: Store) {
    let mut rig = Rig::builder().store(store).start().await;
    let api = rig.serve().await;
    let first = api.submit(ordered("a", [Act::FailForGood])).await;
    until("its release", async || rig.messages("job-inbox").await == 1).await;
    let snapshot = rig.snapshot_store().await;
    rig.start(Service::recorder()).await;
    until("its dead letter", async || rig.messages("job-dlq").await == 1).await;
    rig.store_noted_since(snapshot.taken_at).await;

    rig.restore_store(&snapshot).await;
    assert_eq!(api.ended(first).await.dead_reason, Some(DeadReason::Permanent));
    assert_eq!(api.ended(api.submit(ordered("a", [Act::Succeed])).await).await.state, State::Succeeded);
}

#[tokio::test]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no crash points")]
async fn a_release_is_repeated_although_the_jobs_last_copy_is_still_unacked() {
    let mut rig = Rig::builder().store(Store::Sqlite).set("queues.default.lease", "2s").start().await;
    let (api, collector) = (rig.serve().await, rig.collectors()[0]);
    let id = api.submit(ordered("a", [Act::Fail, Act::Succeed])).await;
    until("its release", async || rig.messages("job-inbox").await == 1).await;
    rig.stop(collector).await;
    for doomed in [
        Service::recorder().crash_at("hop-after-event"),
        Service::collector().crash_at("collector-before-release"),
    ] {
        let doomed = rig.spawn(doomed).await;
        rig.exited(doomed).await;
    }
    rig.restart(collector).await;
    until("its second release", async || rig.messages("job-inbox").await == 2).await;

    rig.start(Service::recorder()).await;
    assert_eq!((api.ended(id).await.state, rig.runs().len()), (State::Succeeded, 2));
}
