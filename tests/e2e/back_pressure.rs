//! Full means refused: at every bound nothing is evicted, and work goes on when there is room.

use std::time::Duration;

use jetjobs_tests::*;
use reqwest::Method;
use tokio::time::sleep;

/// Submits until one job is refused, for `cause`. Gives that job.
async fn fill(api: &Api, cause: &str, make: impl Fn() -> NewJob) -> NewJob {
    until_some(&format!("a refusal for {cause}"), async || {
        let job = make().keyed();
        let reply = api.try_submit(&job).await;
        (!reply.is_success()).then(|| reply.assert_refused(cause)).map(|()| job)
    })
    .await
}

#[tokio::test]
async fn a_full_inbox_refuses_and_resends_are_no_duplicates() {
    let mut rig = Rig::builder().set("limits.queue_depth", 10).start().await;
    let api = rig.serve().await;
    let jobs: Vec<_> = (0..15).map(|_| job([Act::Succeed]).keyed()).collect();
    api.submit_all(&jobs[..10]).await;
    for job in &jobs[10..] {
        api.try_submit(job).await.assert_refused("limits.queue_depth");
    }
    assert_eq!(api.try_submit(&jobs[0]).await.json()["duplicate"], true, "a known key is answered when full");

    rig.start(Service::recorder()).await;
    rig.verify().await;
    assert_eq!(rig.runs().len(), 10);
    for job in &jobs[10..] {
        let reply = api.try_submit(job).await;
        assert_eq!((reply.status, &reply.json()["duplicate"]), (202, &json!(false)));
    }
    rig.verify().await;
    assert_eq!(rig.runs().len(), 15);
}

#[tokio::test]
async fn jobs_that_fall_due_at_a_full_inbox_run_when_there_is_room() {
    let mut rig = Rig::builder().set("limits.queue_depth", 5).start().await;
    let api = rig.serve().await;
    api.submit_all((0..5).map(|_| job([Act::Succeed]))).await;
    api.submit_all((0..10).map(|_| job([Act::Succeed]).with("delay", "200ms"))).await;
    let forwarded =
        async || rig.stream("job-schedule").await.consumer("forwarder").await.unwrap().unwrap().delivered;
    // Each round of the ten takes twenty sequences: ten to wait and ten to fire.
    until("the jobs to have met the full inbox", async || forwarded().await.stream_seq > 30).await;
    assert_eq!(rig.messages("job-inbox").await, 5);

    rig.start(Service::recorder()).await;
    rig.verify().await;
    assert_eq!((api.counts().await[&State::Succeeded], rig.runs().len()), (15, 15));
}

#[tokio::test]
async fn a_full_disk_refuses_and_what_fell_due_runs_when_there_is_room() {
    let mut rig = Rig::builder().jetstream("max_file_store: 4MB").start().await;
    let api = rig.serve().await;
    let broker = rig.jetstream().await;
    broker.api::<Value>("STREAM.CREATE.ballast", &json!({"name": "ballast"})).await.unwrap();
    let worker = rig.start(Service::recorder()).await;
    let running = api.submit(job([Act::AwaitLatch])).await;
    rig.started(running, 1).await;
    api.submit_all((0..10).map(|_| job([Act::Succeed]).with("delay", "3s"))).await;

    let fill_disk = async || {
        for size in [256 << 10, 8 << 10, 256, 1] {
            while rig
                .stream("ballast")
                .await
                .publish("ballast".into(), &[], vec![0; size].into())
                .await
                .is_ok()
            {}
        }
    };
    // Twice, because the collector makes room as it catches up.
    fill_disk().await;
    rig.emptied("job-results").await;
    fill_disk().await;
    let refused = job([Act::Succeed]).sized(8 << 10).keyed();
    api.try_submit(&refused).await.assert_refused("resources");
    rig.open_latch();
    sleep(Duration::from_secs(4)).await;

    broker.api::<Value>("STREAM.DELETE.ballast", &Value::Null).await.unwrap();
    assert_eq!(api.insist(&refused).await.json()["duplicate"], false);
    rig.verify().await;
    assert_eq!((api.counts().await[&State::Succeeded], rig.runs().len()), (12, 12));
    rig.ready(worker).await;
}

#[tokio::test]
async fn delayed_jobs_are_bounded_and_retries_still_get_in() {
    let mut rig = Rig::builder().set("limits.scheduled", 5).start().await;
    let api = rig.serve().await;
    rig.start(Service::recorder()).await;
    let _ = fill(&api, "limits.scheduled", || job([Act::Succeed]).with("delay", "1h")).await;
    assert_eq!(rig.messages("job-schedule").await, 5);

    let retried = api.submit(job([Act::Fail, Act::Succeed]).with("backoff", json!(["200ms"]))).await;
    assert_eq!(api.ended(retried).await.state, State::Succeeded);
    assert_eq!(api.counts().await[&State::Scheduled], 5);
}

#[tokio::test]
async fn dead_letters_are_bounded_and_none_is_evicted() {
    let mut rig = Rig::builder().set("limits.dead", 3).start().await;
    let api = rig.serve().await;
    api.submit_all((0..5).map(|_| job([Act::FailForGood]))).await;
    rig.start(Service::recorder()).await;
    let refused = fill(&api, "limits.dead", || job([Act::Succeed])).await;
    rig.verify().await;
    assert_eq!(rig.messages("job-dlq").await, 5);

    assert_eq!(api.send(Method::POST, "/v1/dlq/purge", json!({"queue": "default"})).await.json()["done"], 5);
    assert_eq!(api.ended(api.insist(&refused).await.id()).await.state, State::Succeeded);
}

#[tokio::test]
async fn a_collector_that_is_away_until_the_results_are_full_loses_nothing() {
    let mut rig = Rig::builder().set("limits.results", 10).set("queues.default.lease", "1m").start().await;
    let api = rig.serve().await;
    let collector = rig.collectors()[0];
    rig.stop(collector).await;
    let first = api.submit_all((0..8).map(|_| job([Act::Succeed]))).await;
    rig.start(Service::recorder()).await;
    let refused = fill(&api, "results", || job([Act::Succeed])).await;
    assert_eq!(rig.messages("job-results").await, 10);
    assert_eq!(api.get(&format!("/v1/jobs/{}", first[0])).await.status, 503, "unknown is not 404");

    rig.restart(collector).await;
    api.insist(&refused).await;
    let report = rig.verify().await;
    assert_eq!((api.counts().await[&State::Succeeded], rig.runs().len()), (report.jobs as u64, report.jobs));
}

#[tokio::test]
async fn the_bytes_in_the_streams_are_bounded() {
    let mut rig = Rig::builder().set("limits.storage", "1MiB").start().await;
    let api = rig.serve().await;
    let refused = fill(&api, "limits.storage", || job([Act::Succeed]).sized(100_000)).await;

    rig.start(Service::recorder()).await;
    api.insist(&refused).await;
    assert_eq!(rig.verify().await.jobs, rig.runs().len());
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn no_service_holds_the_backlog_in_memory() {
    const JOBS: u64 = 800;
    const BYTES: u64 = 100 << 10;
    let peak = |rig: &Rig, id| {
        let status = std::fs::read_to_string(format!("/proc/{}/status", rig.pid(id).unwrap())).unwrap();
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        kibibytes.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
    };
    let mut rig = Rig::builder().set("queues.default.lease", "1m").set("store.sync", "normal").start().await;
    let api = rig.serve().await;
    let services = [rig.dispatcher(), rig.start(Service::worker()).await, rig.collectors()[0]];
    api.ended(api.submit(json!({"kind": "echo", "payload": 0})).await).await;
    let at_rest = services.map(|service| peak(&rig, service));

    // Each service in turn meets the whole backlog.
    let [_, worker, collector] = services;
    tokio::join!(rig.stop(worker), rig.stop(collector));
    for _ in 0..JOBS {
        Reply::to(api.request(Method::POST, "/v1/jobs/raw?kind=echo").body(vec![0xff; BYTES as usize]))
            .await
            .id();
    }
    rig.restart(worker).await;
    rig.emptied("job-inbox").await;
    rig.restart(collector).await;
    api.counted(State::Succeeded, JOBS + 1).await;

    for (service, at_rest) in services.into_iter().zip(at_rest) {
        let growth = peak(&rig, service).saturating_sub(at_rest);
        println!("{service:?} grew by {} MiB under a backlog of {} MiB", growth >> 20, (JOBS * BYTES) >> 20);
        assert!(growth < JOBS * BYTES, "{service:?} grew by {growth} bytes");
    }
}
