//! The broker loses what it had confirmed. Each job then runs or is reported, and no healthy one is called lost.

use jetjobs_core::model::wire::{Job, Message};
use jetjobs_tests::*;
use reqwest::Method;
use sqlx::ConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;
use uuid::Uuid;

on_both_stores!(
    a_purge_loses_the_jobs_that_it_takes_and_no_others,
    a_wiped_broker_gets_back_what_is_still_to_come
);

async fn lost(api: &Api, id: Uuid) {
    assert_eq!(api.ended(id).await.dead_reason, Some(DeadReason::Lost));
}

async fn a_purge_loses_the_jobs_that_it_takes_and_no_others(store: Store) {
    let mut rig = Rig::builder().store(store).config("[queues.held]\npaused = true").start().await;
    let api = rig.serve().await;
    rig.start(Service::recorder().set("worker.concurrency", 1)).await;
    let running = api.submit(job([Act::AwaitLatch])).await;
    api.reached(running, State::Running).await;
    let keyed = job([Act::Succeed]).keyed();
    let purged = api.submit_all([keyed.clone(), job([Act::Succeed]), job([Act::Succeed])]).await;
    let held = api.submit_all((0..5).map(|_| job([Act::Succeed]).with("queue", "held"))).await;
    let delayed = api.submit(job([Act::Succeed]).with("delay", "1h")).await;

    rig.stream("job-inbox").await.purge("jobs.inbox.default").await.unwrap();
    for id in &purged {
        lost(&api, *id).await;
    }
    let listed: Value = api.fetch("/v1/jobs?reason=lost").await;
    assert_eq!(
        (listed["jobs"].as_array().unwrap().len(), &api.fetch::<Value>("/v1/stats").await["lost"]),
        (3, &json!(3))
    );
    let collector = rig.collectors()[0];
    until("the metric", async || rig.probe(collector, "/metrics").await.text.contains("jetjobs_lost_jobs 3"))
        .await;
    let counts = api.counts().await;
    assert_eq!([State::Running, State::Queued, State::Scheduled].map(|state| counts[&state]), [1, 5, 1]);

    rig.open_latch();
    assert_eq!(api.ended(running).await.state, State::Succeeded, "a worker needs no message to finish");
    let resent = api.insist(&keyed).await;
    assert_eq!((resent.id(), &resent.json()["duplicate"]), (purged[0], &json!(true)));
    assert!(api.replay(purged[1]).await.is_success());
    api.counted(State::Succeeded, 3).await;
    let rest = api.send(Method::POST, "/v1/dlq/replay", json!({"filter": {"reason": "lost"}})).await;
    assert_eq!(rest.json()["done"], 1);
    api.counted(State::Succeeded, 4).await;
    assert_eq!((rig.runs().len(), &api.fetch::<Value>("/v1/stats").await["lost"]), (4, &json!(0)));
    assert_eq!(
        [api.job(held[0]).await.state, api.job(delayed).await.state],
        [State::Queued, State::Scheduled]
    );
}

async fn a_wiped_broker_gets_back_what_is_still_to_come(store: Store) {
    let mut rig = Rig::builder().store(store).start().await;
    let api = rig.serve().await;
    let worker = rig.start(Service::recorder()).await;
    let done = job([Act::Succeed]).keyed();
    let succeeded = api.ended(api.submit(&done).await).await.id;
    let retrying = api.submit(job([Act::FailOnAttempt(1)]).with("backoff", json!(["1h"]))).await;
    let due_at = api.reached(retrying, State::Retrying).await.run_at;
    rig.stop(worker).await;
    let schedule = json!({"cron": "@daily", "job": {"kind": "echo"}});
    assert!(api.send(Method::PUT, "/v1/schedules/nightly", schedule).await.is_success());
    assert!(api.send(Method::PATCH, "/v1/queues/default", json!({"rate": "7/s"})).await.is_success());
    let queued = api.submit(job([Act::Succeed])).await;
    let delayed = api.submit(job([Act::Succeed]).with("delay", "1h")).await;
    api.reached(delayed, State::Scheduled).await;
    settings_are_copied(&rig).await;
    // A collector that starts looks at the streams at once.
    rig.restart(rig.collectors()[0]).await;

    rig.wipe_broker().await;
    lost(&api, queued).await;
    let waiting = async || rig.stream("job-schedule").await.subjects("jobs.schedule.wait.>").await.ok();
    until("both to be put back", async || waiting().await.is_some_and(|copies| copies.len() == 2)).await;
    let retry = api.job(retrying).await;
    assert_eq!((retry.state, retry.run_at, retry.attempts.len()), (State::Retrying, due_at, 1));
    until("the settings to be back", async || {
        api.get("/v1/schedules").await.text.contains("nightly")
            && api.get("/v1/queues").await.text.contains("7/s")
    })
    .await;
    let keys = rig.connection().await.keys();
    until("the key to be back", async || keys.next("key.>", 1).await.is_ok_and(|key| key.is_some())).await;
    assert_eq!(api.insist(&done).await.id(), succeeded);
}

async fn settings_are_copied(rig: &Rig) {
    let settings = rig.connection().await.settings();
    until("the settings to be copied to the store", async || {
        let sequence = async |key| settings.get(key).await.ok().flatten().map(|entry| entry.sequence);
        sequence("copied").await > sequence("queue.default").await
    })
    .await;
}

#[tokio::test]
async fn one_message_that_is_deleted_from_a_queue_that_stands_still_is_missed() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let mut ids = Vec::new();
    for _ in 0..3 {
        ids.push(api.submit(job([Act::Succeed])).await);
    }
    rig.stream("job-inbox").await.delete(2).await.unwrap();
    lost(&api, ids[1]).await;
    assert_eq!(api.counts().await[&State::Queued], 2);
}

#[tokio::test]
async fn a_job_of_which_only_a_start_survives_is_reported() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let collector = rig.collectors()[0];
    rig.stop(collector).await;
    let id = api.submit(job([Act::Hang, Act::Succeed])).await;
    rig.purge("job-results").await;
    let worker = rig.start(Service::recorder()).await;
    until_count("reports of its start", 1, async || rig.messages("job-results").await).await;
    rig.kill(worker).await;
    rig.purge("job-inbox").await;

    rig.restart(collector).await;
    lost(&api, id).await;
    rig.restart(worker).await;
    assert!(api.replay(id).await.is_success());
    assert_eq!(api.ended(id).await.state, State::Succeeded);
}

#[tokio::test]
async fn a_schedule_that_skips_overlaps_goes_on_after_its_job_is_lost() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let schedule = json!({"cron": "@every 1s", "overlap": "skip", "job": {"kind": "echo"}});
    assert!(api.send(Method::PUT, "/v1/schedules/often", schedule).await.is_success());
    api.counted(State::Queued, 1).await;
    rig.delete_stream("job-inbox").await;
    api.counted(State::Dead, 1).await;
    api.counted(State::Queued, 1).await;
    assert!(rig.log(rig.collectors()[0]).contains("the broker has lost 1 job"));
}

#[tokio::test]
async fn a_broker_that_goes_back_in_time_runs_nothing_that_has_ended() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let ids = api.submit_all((0..4).map(|_| job([Act::Succeed]))).await;
    let delayed = api.submit(job([Act::Succeed]).with("delay", "8s")).await;
    let last_night = rig.snapshot_broker();
    for id in [ids[0], delayed] {
        assert!(api.cancel(id).await.is_success());
    }
    rig.start(Service::recorder()).await;
    api.counted(State::Succeeded, 3).await;

    rig.cut_power(&last_night, |_| true).await;
    rig.emptied("job-schedule").await;
    rig.emptied("job-inbox").await;
    assert_eq!(rig.runs().len(), 3, "{:?}", rig.runs());
    assert_eq!(api.counts().await[&State::Cancelled], 2);
}

#[tokio::test]
async fn a_job_whose_end_a_power_cut_took_runs_again_on_the_same_worker_and_shows_both_runs() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let (collector, id) = (rig.collectors()[0], api.submit(job([Act::Succeed])).await);
    rig.stop(collector).await;
    let before = rig.snapshot_broker();
    let worker = rig.start(Service::recorder()).await;
    rig.emptied("job-inbox").await;

    rig.freeze(worker);
    rig.cut_power(&before, |stream| !stream.starts_with("KV_")).await;
    rig.restart(collector).await;
    rig.thaw(worker);
    let outcomes = Vec::from_iter(api.ended(id).await.attempts.iter().map(|run| run.outcome));
    assert_eq!(outcomes, [Some(Outcome::LeaseLost), Some(Outcome::Succeeded)]);
    assert_eq!(rig.runs().len(), 2);
}

#[tokio::test]
async fn a_collector_that_is_behind_still_keeps_an_ended_job_from_running() {
    let mut rig = Rig::builder().store(Store::Sqlite).start().await;
    let api = rig.serve().await;
    let [healthy, cancelled] = [api.submit(job([Act::Succeed])).await, api.submit(job([Act::Succeed])).await];
    let before = rig.snapshot_broker();
    assert!(api.cancel(cancelled).await.is_success());
    let mut store = SqliteConnectOptions::new().filename(rig.store_file()).connect().await.unwrap();
    sqlx::raw_sql("BEGIN IMMEDIATE").execute(&mut store).await.unwrap();
    api.submit(job([Act::Succeed]).with("delay", "1h")).await;

    rig.cut_power(&before, |stream| ["job-inbox", "KV_job-cancels"].contains(&stream)).await;
    rig.start(Service::recorder().set("worker.concurrency", 1)).await;
    rig.emptied("job-inbox").await;
    assert_eq!([healthy, cancelled].map(|id| rig.runs_of(id).len()), [1, 0]);
}

#[tokio::test]
async fn keys_and_cancellations_that_a_power_cut_took_are_written_again() {
    let mut rig = Rig::builder().config("[queues.held]\npaused = true").start().await;
    let api = rig.serve().await;
    let cancelled = api.submit(job([Act::Succeed]).with("queue", "held")).await;
    let before = rig.snapshot_broker();
    rig.start(Service::recorder()).await;
    let keyed = job([Act::Succeed]).keyed();
    let id = api.ended(api.submit(&keyed).await).await.id;
    assert!(api.cancel(cancelled).await.is_success());
    rig.emptied("job-inbox").await;

    rig.cut_power(&before, |stream| stream != "job-results").await;
    let (keys, cancels) = (rig.connection().await.keys(), rig.connection().await.cancels());
    until("the key to be back", async || keys.next("key.>", 1).await.is_ok_and(|key| key.is_some())).await;
    assert_eq!(api.insist(&keyed).await.id(), id);
    until("the cancellation", async || {
        cancels.get(&cancelled.to_string()).await.is_ok_and(|it| it.is_some())
    })
    .await;
    rig.emptied("job-inbox").await;
    assert_eq!(rig.runs().len(), 1);
}

#[tokio::test]
async fn a_resend_revives_a_job_that_a_power_cut_took_and_doubles_none_that_it_left() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let [kept, known, unknown] = [(); 3].map(|()| job([Act::Succeed]).keyed());
    let mut ids = vec![api.submit(&kept).await];
    let before = rig.snapshot_broker();
    ids.push(api.submit(&known).await);
    api.counted(State::Queued, 2).await;
    rig.stop(rig.collectors()[0]).await;
    ids.push(api.submit(&unknown).await);

    rig.cut_power(&before, |stream| ["job-inbox", "job-results"].contains(&stream)).await;
    rig.restart(rig.collectors()[0]).await;
    for (job, id) in [kept, known, unknown].iter().zip(ids) {
        assert_eq!(api.insist(job).await.id(), id);
    }
    rig.start(Service::recorder()).await;
    api.counted(State::Succeeded, 3).await;
    rig.emptied("job-inbox").await;
    assert_eq!(rig.runs().len(), 3);
}

#[tokio::test]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no crash points")]
async fn a_job_that_is_put_back_twice_runs_once() {
    let mut rig = Rig::new().await;
    let api = rig.serve().await;
    let delayed = api.submit(job([Act::Succeed]).with("delay", "20s")).await;
    api.reached(delayed, State::Scheduled).await;
    let collector = rig.collectors()[0];
    rig.stop(collector).await;
    rig.delete_stream("job-schedule").await;
    let doomed = rig.spawn(Service::collector().crash_at("collector-after-effects")).await;
    rig.exited(doomed).await;

    // By the time of the second try, the job has run and the broker has forgotten its id.
    rig.start(Service::recorder()).await;
    rig.started(delayed, 1).await;
    rig.emptied("job-inbox").await;
    rig.restart_node(0).await;
    rig.restart(collector).await;
    assert_eq!(api.ended(delayed).await.state, State::Succeeded);
    // Effects are taken in order, so this one's letter comes after the second try.
    api.ended(api.insist(job([Act::FailForGood]).keyed()).await.id()).await;
    until_count("dead letters", 1, async || rig.messages("job-dlq").await).await;
    assert_eq!((rig.messages("job-schedule").await, rig.runs_of(delayed).len()), (0, 1));
}

#[tokio::test]
async fn a_job_that_is_still_to_be_put_back_keeps_no_other_from_being_reported() {
    let mut rig = Rig::builder().store(Store::Sqlite).start().await;
    let api = rig.serve().await;
    let ids = api.submit_all([job([Act::Succeed]), job([Act::Succeed])]).await;
    api.counted(State::Queued, 2).await;
    let mut store = SqliteConnectOptions::new().filename(rig.store_file()).connect().await.unwrap();
    let leased = "INSERT INTO effects (ticket, action, job, leased_until) VALUES (?, 6, ?, ?)";
    let (id, until) = (ids[0].as_bytes().as_slice(), i64::MAX);
    let job = Job { id: id.to_vec().into(), ..Job::default() }.encode_to_vec();
    sqlx::query(leased).bind(id).bind(job).bind(until).execute(&mut store).await.unwrap();

    rig.purge("job-inbox").await;
    lost(&api, ids[1]).await;
    assert_eq!(api.job(ids[0]).await.state, State::Queued);
}

/// The audit is known to have looked, since it finds the one job that is really gone.
#[tokio::test]
async fn elections_and_a_collector_that_lags_make_no_job_lost() {
    let mut rig = Rig::builder().nodes(3).config("[queues.held]\npaused = true").start().await;
    let api = rig.serve().await;
    let collector = rig.collectors()[0];
    let gone = api.insist(job([Act::Succeed]).with("queue", "held").keyed()).await.id();
    for n in 0..30 {
        let job = job([Act::Fail, Act::Succeed]).with("backoff", json!(["2s"])).keyed();
        api.insist(if n < 10 { job.with("queue", "held") } else { job }).await;
    }
    api.counted(State::Queued, 31).await;
    rig.freeze(collector);
    rig.start(Service::recorder()).await;
    until("every job to have run twice", async || rig.runs().len() >= 40).await;
    rig.stream("job-inbox").await.delete(1).await.unwrap();
    rig.thaw(collector);

    for stream in ["job-inbox", "job-schedule", "job-results"].iter().cycle() {
        if api.job(gone).await.state == State::Dead {
            break;
        }
        rig.move_leader(stream, None).await;
    }
    api.counted(State::Succeeded, 20).await;
    let stats: Value = api.fetch("/v1/stats").await;
    assert_eq!((&stats["totals"]["dead"], &stats["counts"]["queued"]), (&json!(1), &json!(10)));
}

#[tokio::test]
async fn a_cancelled_job_gives_up_its_place_wherever_it_waited() {
    let mut rig =
        Rig::builder().set("limits.queue_depth", 200).set("queues.default.rate", "1/m").start().await;
    let api = rig.serve().await;
    let mut ids = api.submit_all((0..200).map(|_| job([Act::Succeed]))).await;
    let replayed = ids[0];
    ids.extend(api.submit_all((0..20).map(|_| job([Act::Succeed]).with("delay", "1h"))).await);
    let cancels = futures_util::future::join_all(ids.iter().map(|id| api.cancel(*id))).await;
    assert!(cancels.iter().all(Reply::is_success));
    rig.emptied("job-schedule").await;
    rig.emptied("job-inbox").await;

    assert!(api.replay(replayed).await.is_success());
    rig.start(Service::recorder()).await;
    assert_eq!(api.ended(replayed).await.state, State::Succeeded);
    rig.verify().await;
}
