//! A store that is the wrong one, has gone, or has gone back in time.

use std::sync::OnceLock;
use std::time::Duration;

use jetjobs_collector::backup;
use jetjobs_core::model::time;
use jetjobs_runtime::Config;
use jetjobs_tests::*;
use reqwest::Method;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

on_both_stores!(a_restored_store_destroys_nothing_newer_and_its_replays_run);

async fn refusal(rig: &mut Rig, collector: Service) -> String {
    let refused = rig.spawn(collector).await;
    assert!(!rig.exited(refused).await.success());
    rig.log(refused)
}

#[tokio::test]
async fn a_collector_with_a_store_of_its_own_is_refused() {
    let mut rig = Rig::builder().store(Store::Sqlite).start().await;
    let api = rig.serve().await;
    let (first, other) = (rig.collectors()[0], || Service::collector().set("store.url", "sqlite://other.db"));
    let queued = api.submit(job([Act::Succeed])).await;
    api.reached(queued, State::Queued).await;
    let said = refusal(&mut rig, other()).await;
    assert!(said.contains("jetjobs.db (store") && said.contains("other.db (store"), "{said}");

    // It does not win by coming back while the first is away.
    rig.stop(first).await;
    assert!(refusal(&mut rig, other()).await.contains("store.replaces"));

    // A new one may follow a store that has gone, and learns of the jobs that wait.
    let second = rig.start(Service::collector().set("store.url", "sqlite://new.db")).await;
    assert_eq!(api.job(queued).await.state, State::Queued);
    rig.stop(second).await;

    let said = refusal(&mut rig, Service::collector()).await;
    let id = said.split("store.replaces = \"").nth(1).and_then(|rest| rest.split('"').next()).expect(&said);
    rig.start(Service::collector().set("store.replaces", id)).await;
    rig.start(Service::recorder()).await;
    assert_eq!(api.ended(queued).await.state, State::Succeeded);
}

#[tokio::test]
async fn a_collector_with_a_broker_of_its_own_is_refused() {
    let (mut rig, elsewhere) = (Rig::new().await, Rig::builder().without_permissions().start().await);
    let api = rig.serve().await;
    let queued = api.submit(job([Act::Succeed])).await;
    api.reached(queued, State::Queued).await;
    let said = refusal(&mut rig, Service::collector().set("nats.url", elsewhere.nats().url)).await;
    assert!(said.contains("keeps another broker's jobs"), "{said}");
    assert_eq!(api.job(queued).await.state, State::Queued);
}

#[tokio::test]
async fn a_collector_whose_file_is_deleted_takes_no_more_events() {
    let mut rig = Rig::builder().store(Store::Sqlite).start().await;
    let api = rig.serve().await;
    let collector = rig.collectors()[0];
    rig.start(Service::recorder()).await;
    for file in ["db", "db-wal", "db-shm"] {
        std::fs::remove_file(rig.store_file().with_extension(file)).unwrap();
    }
    let id = api.submit(job([Act::Succeed])).await;
    rig.started(id, 1).await;
    rig.emptied("job-inbox").await;
    until("the reason", async || rig.log(collector).contains("writing to the database fails")).await;
    assert!(rig.probe(collector, "/readyz").await.text.contains("jetjobs.db has been deleted or replaced"));

    rig.restart(collector).await;
    assert_eq!(api.ended(id).await.state, State::Succeeded);
}

async fn a_restored_store_destroys_nothing_newer_and_its_replays_run(store: Store) {
    let mut rig = Rig::builder().store(store).config("[queues.held]\npaused = true").start().await;
    let api = rig.serve().await;
    let worker = rig.start(Service::recorder()).await;
    let replayed = api.ended(api.submit(job([Act::FailForGood, Act::Succeed])).await).await.id;
    rig.stop(worker).await;
    let [ran_since, died_since] =
        [api.submit(job([Act::Succeed])).await, api.submit(job([Act::FailForGood])).await];
    api.counted(State::Queued, 2).await;
    let cancelled_since = api.submit(job([Act::Succeed]).with("delay", "1h")).await;
    api.reached(cancelled_since, State::Scheduled).await;
    let backup = rig.snapshot_store().await;
    assert!(api.cancel(cancelled_since).await.is_success());
    rig.emptied("job-schedule").await;

    rig.restart(worker).await;
    assert!(api.replay(replayed).await.is_success());
    let newer = api.submit(job([Act::Succeed]).sized(200_000).with("queue", "held")).await;
    let newer_dead = api.submit(job([Act::FailForGood])).await;
    api.counted(State::Succeeded, 2).await;
    api.counted(State::Dead, 2).await;
    rig.emptied("job-results").await;
    until("the dead letters to be written", async || {
        let letters: String = rig.stream("job-dlq").await.subjects(">").await.unwrap().into_keys().collect();
        [died_since, newer_dead].iter().all(|id| letters.contains(&id.to_string()))
    })
    .await;

    rig.restore_store(&backup).await;
    assert_eq!(api.job(newer).await.state, State::Queued);
    for id in [died_since, newer_dead] {
        assert_eq!(api.job(id).await.dead_reason, Some(DeadReason::Permanent));
    }
    assert!(api.replay(replayed).await.is_success());
    assert_eq!(api.ended(replayed).await.state, State::Succeeded);
    assert_eq!(rig.runs_of(replayed).len(), 3);
    assert_eq!(api.ended(ran_since).await.dead_reason, Some(DeadReason::Lost));
    assert_eq!(rig.runs_of(ran_since).len(), 1);
    assert_eq!(api.ended(cancelled_since).await.dead_reason, Some(DeadReason::Lost));

    assert!(api.send(Method::PATCH, "/v1/queues/held", json!({"paused": false})).await.is_success());
    rig.start(Service::recorder().set("worker.queues", "held")).await;
    assert_eq!(api.ended(newer).await.state, State::Succeeded);
}

#[tokio::test]
async fn a_delayed_job_that_is_newer_than_a_restore_is_put_back_by_the_search_that_follows_it() {
    let mut rig = Rig::builder().store(Store::Sqlite).start().await;
    let api = rig.serve().await;
    let delayed = async || {
        let id = api.submit(job([Act::Succeed]).with("delay", "1h")).await;
        api.reached(id, State::Scheduled).await;
        id
    };
    let (older, restored_at, newer) = (delayed().await, time::now(), delayed().await);
    let collector = rig.collectors()[0];
    rig.stop(collector).await;
    // As a collector leaves it that has taken over, and has not yet looked for lost jobs.
    let gap = json!({"until": restored_at, "admitted_until": restored_at, "is_audited": false});
    let mut store = SqliteConnectOptions::new().filename(rig.store_file()).connect().await.unwrap();
    let note = sqlx::query("REPLACE INTO facts (name, value) VALUES ('gap', ?)");
    note.bind(gap.to_string().into_bytes()).execute(&mut store).await.unwrap();
    rig.stream("job-schedule").await.purge(">").await.unwrap();

    rig.restart(collector).await;
    assert_eq!(api.ended(older).await.dead_reason, Some(DeadReason::Lost));
    assert_eq!(api.job(newer).await.state, State::Scheduled);
    until("it to be put back", async || rig.messages("job-schedule").await == 1).await;
}

#[tokio::test]
async fn a_job_that_was_cancelled_after_a_backup_is_not_put_back_because_the_schedule_is_new() {
    let mut rig = Rig::builder().store(Store::Sqlite).start().await;
    let api = rig.serve().await;
    let cancelled = api.submit(job([Act::Succeed]).with("delay", "1h")).await;
    api.reached(cancelled, State::Scheduled).await;
    let mut store = SqliteConnectOptions::new().filename(rig.store_file()).connect().await.unwrap();
    until("the collector to have seen the streams", async || {
        let seen = sqlx::query("SELECT 1 FROM facts WHERE name = 'streams'");
        seen.fetch_optional(&mut store).await.unwrap().is_some()
    })
    .await;
    store.close().await.unwrap();
    let backup = rig.snapshot_store().await;
    assert!(api.cancel(cancelled).await.is_success());
    rig.emptied("job-schedule").await;
    api.reached(cancelled, State::Cancelled).await;
    rig.store_noted_since(backup.taken_at).await;
    rig.delete_stream("job-schedule").await;

    rig.restore_store(&backup).await;
    assert_eq!(api.ended(cancelled).await.dead_reason, Some(DeadReason::Lost));
    assert_eq!(rig.messages("job-schedule").await, 0);
}

/// Under the collector's permissions, with its store at `file`.
fn collectors_config(rig: &Rig, file: &str) -> Config {
    let (url, file) = (rig.nats().url, rig.folder().join(file));
    let nats = format!("nats = {{ url = '{url}', user = 'collector', password = 'secret' }}");
    Config::from_toml(&format!("{nats}\nstore.url = 'sqlite://{}'", file.display())).unwrap()
}

#[tokio::test]
async fn a_backup_replaces_a_store_that_has_gone_or_fills_a_new_broker() {
    let mut rig = Rig::builder().store(Store::Sqlite).start().await;
    let api = rig.serve().await;
    let collector = rig.collectors()[0];
    let stored = api.submit(job([Act::Succeed]).sized(200_000).keyed()).await;
    api.reached(stored, State::Queued).await;
    rig.stop(collector).await;
    let on_its_way = api.submit(job([Act::Succeed])).await;
    let (file, quiet) = (rig.folder().join("backup"), |_, _, _| {});
    let out = std::fs::File::create(&file).unwrap();
    let contents = backup::take(&collectors_config(&rig, "jetjobs.db"), out, &quiet).await.unwrap();
    assert_eq!((contents.jobs, contents.events, contents.bodies), (1, 1, 1));
    rig.restart(collector).await;
    let newer = api.submit(job([Act::Succeed])).await;
    api.reached(newer, State::Queued).await;

    let config = collectors_config(&rig, "new.db");
    let refusal = backup::restore(&config, &file, false, &quiet).await.unwrap_err().to_string();
    assert!(refusal.contains("a collector is running"), "{refusal}");
    rig.stop(collector).await;
    let refusal = backup::restore(&config, &file, true, &quiet).await.unwrap_err().to_string();
    assert!(refusal.contains("would run jobs twice"), "{refusal}");
    let restored = backup::restore(&config, &file, false, &quiet).await.unwrap();
    assert_eq!((restored.store_only, restored.jobs, restored.lost), (true, 3, 0));
    let second = rig.start(Service::collector().set("store.url", "sqlite://new.db")).await;
    let worker = rig.start(Service::recorder()).await;
    api.counted(State::Succeeded, 3).await;
    assert_eq!(rig.runs().len(), 3);

    for process in [second, worker] {
        rig.stop(process).await;
    }
    rig.wipe_broker().await;
    rig.restart(rig.dispatcher()).await;
    let restored = backup::restore(&collectors_config(&rig, "third.db"), &file, true, &quiet).await.unwrap();
    assert_eq!((restored.store_only, restored.resumed, restored.bodies), (false, 2, 1));
    rig.start(Service::collector().set("store.url", "sqlite://third.db")).await;
    rig.restart(worker).await;
    for id in [stored, on_its_way] {
        assert_eq!(api.ended(id).await.state, State::Succeeded);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collector_that_runs_during_a_restore_loses_none_of_its_settings() {
    let mut rig = Rig::builder().store(Store::Sqlite).start().await;
    let api = rig.serve().await;
    let schedule = json!({"cron": "@daily", "job": {"kind": "echo"}});
    assert!(api.send(Method::PUT, "/v1/schedules/nightly", schedule).await.is_success());
    let hold = json!({"ordering_on_dead": "hold"});
    assert!(api.send(Method::PATCH, "/v1/queues/default", hold).await.is_success());
    let file = rig.folder().join("backup");
    let out = std::fs::File::create(&file).unwrap();
    backup::take(&collectors_config(&rig, "jetjobs.db"), out, &|_, _, _| {}).await.unwrap();
    rig.stop(rig.collectors()[0]).await;
    rig.wipe_broker().await;
    rig.restart(rig.dispatcher()).await;
    rig.start(Service::collector().set("store.url", "sqlite://new.db")).await;

    let (settings, queue_before_jobs) = (rig.connection().await.settings(), OnceLock::new());
    let interfere = async || {
        let queue = settings.get("queue.default").await.unwrap().map(|entry| entry.payload);
        assert!(api.send(Method::PATCH, "/v1/queues/default", json!({"rate": "7/s"})).await.is_success());
        // The collector looks once a second. Nothing shows that it has looked and is waiting for the restore.
        tokio::time::sleep(Duration::from_millis(1500)).await;
        String::from_utf8(queue.unwrap_or_default().to_vec()).unwrap()
    };
    let progress = |doing, _, _| {
        if doing == "Restoring jobs" {
            queue_before_jobs.get_or_init(|| block_in_place(|| Handle::current().block_on(interfere())));
        }
    };
    backup::restore(&collectors_config(&rig, "new.db"), &file, true, &progress).await.unwrap();
    assert!(settings.get("cron.nightly").await.unwrap().is_some_and(|entry| !entry.payload.is_empty()));
    assert!(queue_before_jobs.get().unwrap().contains(r#""ordering_on_dead":"hold""#));
}

#[tokio::test]
#[cfg_attr(not(debug_assertions), ignore = "release builds have no crash points")]
async fn a_workflow_that_was_admitted_during_a_backup_goes_on_after_the_restore() {
    let mut rig = Rig::builder().store(Store::Sqlite).start().await;
    let dispatcher = rig.start(Service::dispatcher()).await;
    let (api, collector) =
        (rig.api_of(dispatcher), rig.start(Service::collector().crash_at("collector-after-commit")).await);
    let jobs = serde_json::json!({"a": {"kind": "echo", "payload": 1}, "b": {"kind": "echo", "inputs": "a"}});
    let id = api.submit_workflow(jobs).await;
    rig.exited(collector).await;
    // A backup reads the events, then the workflows, and then the jobs.
    let options = SqliteConnectOptions::new().filename(rig.folder().join("jetjobs.db"));
    sqlx::raw_sql("DELETE FROM workflows").execute(&mut options.connect().await.unwrap()).await.unwrap();
    let (file, quiet) = (rig.folder().join("backup"), |_, _, _| {});
    let out = std::fs::File::create(&file).unwrap();
    let contents = backup::take(&collectors_config(&rig, "jetjobs.db"), out, &quiet).await.unwrap();
    assert_eq!((contents.workflows, contents.jobs, contents.events), (0, 2, 2));

    rig.wipe_broker().await;
    rig.restart(dispatcher).await;
    backup::restore(&collectors_config(&rig, "new.db"), &file, true, &quiet).await.unwrap();
    rig.start(Service::collector().set("store.url", "sqlite://new.db")).await;
    rig.start(Service::worker()).await;
    assert_eq!(api.workflow_ended(id).await.state, State::Succeeded);
}
