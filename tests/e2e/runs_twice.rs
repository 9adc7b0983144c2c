//! Healthy jobs that other systems run again.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use jetjobs_core::query::Roster;
use jetjobs_jetstream::{Pull, Puller};
use jetjobs_tests::*;
use tokio::time::sleep;

const LEASE: Duration = Duration::from_secs(2);

async fn short_lease() -> Rig {
    Rig::builder().set("queues.default.lease", "2s").start().await
}

#[tokio::test]
async fn jobs_longer_than_their_lease_run_once_and_are_shared() {
    let mut rig = short_lease().await;
    let api = rig.serve().await;
    let one_slot = Service::recorder().set("worker.concurrency", 1);
    let early = rig.start(one_slot.clone()).await;
    let ids = api.submit_all((0..10).map(|_| job([Act::Sleep(2500)]))).await;
    rig.started(ids[0], 1).await;
    let late = rig.start(one_slot).await;

    rig.verify().await;
    let runs = rig.runs();
    assert_eq!(runs.len(), 10);
    for worker in [early, late] {
        assert!(runs.iter().any(|run| run.worker == worker), "{runs:?}");
    }
}

#[tokio::test]
async fn handlers_that_block_every_thread_keep_their_leases() {
    const THREADS: usize = 2;
    let mut rig = short_lease().await;
    let api = rig.serve().await;
    let blocked = rig.start(Service::recorder().env("TOKIO_WORKER_THREADS", THREADS)).await;
    for _ in 0..THREADS {
        rig.started(api.submit(job([Act::BlockUntilLatch])).await, 1).await;
    }
    rig.start(Service::recorder()).await;

    sleep(LEASE * 3).await;
    for path in ["/healthz", "/readyz"] {
        assert_eq!(rig.probe(blocked, path).await.status, 200, "{path}");
    }
    rig.open_latch();
    rig.verify().await;
    assert_eq!(rig.runs().len(), THREADS);
}

#[tokio::test]
async fn a_job_delayed_for_ten_leases_runs_once_and_not_early() {
    let mut rig = Rig::builder().set("queues.default.lease", "1s").start().await;
    let api = rig.serve().await;
    let worker = rig.start(Service::recorder()).await;
    let id = api.submit(job([Act::Succeed]).with("delay", "10s").max_attempts(1)).await;
    sleep(Duration::from_secs(2)).await;
    rig.restart(worker).await;

    let ended = api.ended(id).await;
    rig.verify().await;
    let [run] = rig.runs()[..] else { panic!("{:?}", rig.runs()) };
    assert_eq!((ended.state, run.attempt), (State::Succeeded, 1));
    assert!(run.started_at >= ended.created_at.as_microsecond() + 10_000_000);
}

#[tokio::test]
async fn jobs_that_run_through_a_long_outage_of_the_broker_are_left_to_their_workers() {
    let mut rig = short_lease().await;
    let api = rig.serve().await;
    rig.start(Service::recorder().set("worker.concurrency", 8)).await;
    let retried = || job([Act::FailAtLatch, Act::Succeed]).with("backoff", json!(["10ms"]));
    let ids = api.submit_all((0..4).flat_map(|_| [job([Act::AwaitLatch]), retried()])).await;
    api.counted(State::Running, 8).await;
    // The holder has no slot free, so every job comes again to this one.
    let other = rig.start(Service::recorder()).await;

    rig.kill_node(0).await;
    sleep(LEASE * 3 / 2).await;
    rig.restart_node(0).await;
    let redelivered = r#"jetjobs_lost_leases_total{queue="default"} 8"#;
    until("all to come again", async || rig.probe(other, "/metrics").await.text.contains(redelivered)).await;
    rig.open_latch();

    assert_eq!((rig.verify().await.extra_runs, rig.runs().len()), (0, 12));
    let outcomes = async |id| Vec::from_iter(api.job(id).await.attempts.iter().flat_map(|run| run.outcome));
    assert_eq!(outcomes(ids[0]).await, [Outcome::Succeeded]);
    assert_eq!(outcomes(ids[1]).await, [Outcome::Failed, Outcome::Succeeded]);
}

#[tokio::test]
async fn a_run_that_fails_while_the_broker_is_away_counts() {
    let mut rig = short_lease().await;
    let api = rig.serve().await;
    rig.start(Service::recorder()).await;
    let id = api.submit(job([Act::FailAtLatch]).max_attempts(1)).await;
    api.reached(id, State::Running).await;
    rig.stop_node(0).await;
    rig.open_latch();
    sleep(LEASE * 3 / 2).await;
    rig.restart_node(0).await;
    assert_eq!(api.ended(id).await.dead_reason, Some(DeadReason::Exhausted));
    assert_eq!(rig.verify().await.extra_runs, 0);
}

#[tokio::test]
async fn an_unconfirmed_key_outlives_a_broker_restart() {
    let mut rig = Rig::new().await;
    let dispatcher = rig.start(Service::dispatcher().crash_at("submit-after-publish")).await;
    rig.start(Service::collector()).await;
    rig.start(Service::recorder()).await;
    let (api, keyed) = (rig.api_of(dispatcher), job([Act::Succeed]).keyed());
    assert_eq!(api.try_submit(&keyed).await.status, 0);
    rig.exited(dispatcher).await;
    rig.restart(dispatcher).await;
    api.counted(State::Succeeded, 1).await;
    rig.verify().await;

    rig.restart_node(0).await;
    let resent = api.insist(&keyed).await;
    assert_eq!((resent.status, &resent.json()["duplicate"]), (200, &json!(true)));
    rig.verify().await;
    assert_eq!(rig.runs().iter().map(|run| run.job).collect::<Vec<_>>(), [resent.id()]);
}

#[tokio::test]
async fn a_job_reported_dead_whose_redelivery_succeeds_while_the_store_is_away_has_one_end() {
    let mut rig = short_lease().await;
    let api = rig.serve().await;
    let worker = rig.start(Service::recorder().crash_at("hop-after-event")).await;
    let id = api.submit(job([Act::FailForGood, Act::Succeed])).await;
    rig.exited(worker).await;
    assert_eq!(api.ended(id).await.state, State::Dead);
    // With a collector to ask, the worker would learn that the job has ended.
    let collector = rig.collectors()[0];
    rig.stop(collector).await;
    rig.restart(worker).await;
    rig.started(id, 2).await;
    rig.restart(collector).await;

    assert_eq!(rig.verify().await.extra_runs, 1);
    let ended = api.job(id).await;
    let outcomes: Vec<_> = ended.attempts.iter().map(|attempt| attempt.outcome.unwrap()).collect();
    assert_eq!((ended.state, outcomes), (State::Dead, vec![Outcome::Failed, Outcome::Succeeded]));
    assert_eq!(rig.messages("job-dlq").await, 1);
}

/// A cluster sends a message only once a quorum knows, which can be after it has ended the pull.
#[tokio::test]
async fn a_message_that_comes_after_its_pull_has_ended_gets_no_fresh_lease() {
    let mut rig = Rig::new().await;
    let (broker, results) = (rig.guest().await, rig.connection().await.results());
    let collector = rig.start(Service::collector()).await;
    rig.stop(collector).await;
    let mut pulls = broker.subscribe("$JS.API.CONSUMER.MSG.NEXT.job-results.collector").await.unwrap();
    // An answer shows that the server has dealt with all that the connection has sent.
    let round_trip = async || broker.request("$JS.API.INFO", "".into()).await.unwrap();
    round_trip().await;
    let (mut puller, mut asked_at) = (Puller::new(&results, "collector"), Vec::new());
    let pull = Pull { messages: 1, bytes: 0, wait: Duration::from_millis(10) };
    until("the consumer", async || puller.pull(pull, drop).await.is_ok()).await;
    round_trip().await;

    let mut inbox = None;
    while let Some(Some(pull)) = pulls.next().now_or_never() {
        inbox = pull.reply;
    }
    broker
        .publish_with_reply(inbox.unwrap(), "an.ack.stream.consumer.1.1.1.0.0", "late".into())
        .await
        .unwrap();
    round_trip().await;
    results.info().await.unwrap();
    let arrived_by = tokio::time::Instant::now();
    puller.pull(pull, |delivery| asked_at.push(delivery.pulled_at)).await.unwrap();
    assert!(matches!(asked_at[..], [at] if at < arrived_by), "{asked_at:?}");
}

#[tokio::test]
async fn a_job_that_a_stalled_worker_was_putting_back_runs_once() {
    let mut rig = Rig::builder().set("queues.default.lease", "1s").start().await;
    let api = rig.serve().await;
    let stalled = rig.start(Service::recorder().proxied().set("worker.memory", "1MiB")).await;
    let large = || job([Act::AwaitLatch]).sized(700_000);
    rig.started(api.submit(large()).await, 1).await;
    let waiting = api.submit(large()).await;
    let roster = Roster::new(rig.connection().await);
    until("it to wait in the worker's hands", async || {
        let peer = roster.roll_call().await.unwrap().next().await;
        peer.is_some_and(|peer| peer.contested.contains(&2))
    })
    .await;

    rig.link(stalled, Link::Stalled);
    rig.terminate(stalled);
    rig.spawn(Service::recorder()).await;
    rig.started(waiting, 1).await;
    rig.link(stalled, Link::Open);
    rig.open_latch();
    rig.exited(stalled).await;
    rig.verify().await;
    assert_eq!(rig.runs_of(waiting).len(), 1);
}

/// A cluster's new leader may deliver it again within a second, and the roll that is then consulted may be half that old.
#[tokio::test]
async fn a_worker_claims_a_job_that_waits_in_its_hands_from_the_first_moment() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let worker = Service::recorder().set("worker.memory", "1MiB").set("worker.queues", "default,other");
    rig.start(worker).await;
    let large = || job([Act::AwaitLatch]).sized(700_000);
    rig.started(api.submit(large()).await, 1).await;
    let roster = Roster::new(rig.connection().await);
    api.submit(large().with("queue", "other")).await;

    let holder = until_some("it to be in the worker's hands", async || {
        let peer = roster.roll_call().await.unwrap().next().await;
        peer.filter(|peer| peer.oldest_in_hand["other"] == 2)
    });
    assert_eq!(holder.await.contested, [2]);
}
