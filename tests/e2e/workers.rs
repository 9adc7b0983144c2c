//! Workers that are stopped, killed, frozen or cut off in the middle of a job.

use std::time::Duration;

use jetjobs_core::model::time;
use jetjobs_tests::*;
use tokio::time::{Instant, sleep_until};

#[tokio::test]
async fn hand_backs_cost_no_attempt_and_wait_for_no_lease() {
    // The lease is far longer than the test's patience.
    let mut rig =
        Rig::builder().set("queues.default.lease", "1h").set("worker.shutdown_grace", "100ms").start().await;
    let api = rig.serve().await;
    let worker = rig.start(Service::recorder()).await;
    let id = api.submit(job([Act::AwaitLatch]).max_attempts(1)).await;
    for nth in 1..=3 {
        rig.started(id, nth).await;
        assert!(rig.stop(worker).await.success());
        rig.revive(worker);
    }
    rig.open_latch();

    rig.verify().await;
    let attempts: Vec<_> =
        api.job(id).await.attempts.iter().map(|run| (run.number, run.outcome.unwrap())).collect();
    let handed_back = (1, Outcome::HandedBack);
    assert_eq!(attempts, [handed_back, handed_back, handed_back, (1, Outcome::Succeeded)]);
}

/// A busy machine delays everything alike, so the bound is asserted as an order: the killed
/// worker's jobs start before one that is submitted when the bound is up.
#[tokio::test]
async fn a_killed_workers_jobs_run_elsewhere_within_the_lease_and_two_seconds() {
    let mut rig = Rig::builder().set("queues.default.lease", "2s").start().await;
    let api = rig.serve().await;
    let victim = rig.start(Service::recorder()).await;
    let ids = api.submit_all((0..8).map(|_| job([Act::Hang, Act::Succeed]).max_attempts(1))).await;
    until("all to be running", async || rig.runs().len() == ids.len()).await;
    let heir = rig.start(Service::recorder().set("worker.concurrency", 1)).await;

    rig.kill(victim).await;
    let (killed_at, bound) = (time::now(), Instant::now() + Duration::from_secs(2 + 2));
    sleep_until(bound).await;
    let marker = rig.started(api.submit(job([Act::Succeed])).await, 1).await;

    assert_eq!(rig.verify().await.extra_runs, ids.len());
    let again: Vec<_> = ids.iter().map(|id| rig.runs_of(*id)[1]).collect();
    assert!(again.iter().all(|run| run.worker == heir && run.started_at < marker.started_at), "{again:?}");
    let last = again.iter().map(|run| run.started_at).max().unwrap();
    println!(
        "with a lease of 2 s, the last job ran again {:?} after the kill",
        time::between(killed_at, last)
    );
}

#[tokio::test]
async fn a_worker_that_lost_its_lease_neither_retries_nor_dead_letters_the_job() {
    let mut rig = Rig::builder().set("queues.default.lease", "2s").start().await;
    let api = rig.serve().await;
    let frozen = rig.start(Service::recorder().set("worker.concurrency", 1)).await;
    let id = api.submit(job([Act::FailAtLatch, Act::Hang]).max_attempts(1)).await;
    rig.started(id, 1).await;
    rig.freeze(frozen);
    rig.start(Service::recorder()).await;
    rig.started(id, 2).await;

    rig.open_latch();
    rig.thaw(frozen);
    let reported = async || api.job(id).await.attempts.iter().find(|run| run.finished_at.is_some()).cloned();
    assert_eq!(until_some("the first run's report", reported).await.outcome, Some(Outcome::LeaseLost));
    api.reached(id, State::Running).await;
    assert!(api.cancel(id).await.is_success());
    assert_eq!(rig.verify().await.extra_runs, 1);
    assert_eq!(api.job(id).await.state, State::Cancelled);
}

#[tokio::test]
async fn a_result_outlasts_a_connection_that_fails_in_any_way() {
    let mut rig = Rig::builder().set("queues.default.lease", "2s").start().await;
    let api = rig.serve().await;
    let worker = rig.start(Service::recorder().proxied()).await;
    for link in [Link::Cut, Link::Stalled, Link::DropRequests, Link::DropReplies] {
        let id = api.submit(job([Act::Sleep(500)])).await;
        rig.started(id, 1).await;
        rig.link(worker, link);
        until("the handler to return", async || rig.runs_of(id)[0].end.is_some()).await;
        tokio::time::sleep(Duration::from_millis(2500)).await;
        rig.link(worker, Link::Open);
        assert_eq!(api.ended(id).await.state, State::Succeeded, "{link:?}");
    }
    // The only worker knows what it has run when the broker delivers it again.
    assert_eq!(rig.verify().await.extra_runs, 0);
}
