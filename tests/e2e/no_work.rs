//! Workers that sit idle beside a backlog.

use std::time::Duration;

use jetjobs_tests::*;
use tokio::time::{Instant, sleep};

/// Far above what waiting takes, and far below what a loop without a pause makes.
const MOST_PER_SECOND: f64 = 200.0;

#[tokio::test]
async fn a_misspelt_queue_at_its_bound_blocks_no_other() {
    let mut rig = Rig::builder().set("limits.queue_depth", 20).start().await;
    let api = rig.serve().await;
    rig.start(Service::recorder()).await;
    let misspelt = || job([Act::Succeed]).with("queue", "defualt");
    api.submit_all((0..20).map(|_| misspelt())).await;
    api.try_submit(misspelt()).await.assert_refused("limits.queue_depth");

    let healthy = api.submit(job([Act::Succeed])).await;
    assert_eq!(api.ended(healthy).await.state, State::Succeeded);
    let queues: Value = api.fetch("/v1/queues").await;
    let queue = queues["queues"].as_array().unwrap().iter().find(|queue| queue["name"] == "defualt").unwrap();
    assert_eq!((&queue["depth"], &queue["workers"]), (&json!(20), &json!(0)));

    rig.start(Service::recorder().set("worker.queues", "defualt")).await;
    assert_eq!(rig.verify().await.jobs, 21);
}

#[tokio::test]
async fn jobs_that_wait_to_retry_hold_up_nothing() {
    let mut rig = Rig::builder().set("queues.default.lease", "1h").start().await;
    let api = rig.serve().await;
    rig.start(Service::recorder().set("log.level", "error")).await;
    api.submit_all((0..5000).map(|_| job([Act::Fail]).with("backoff", json!(["1h"])))).await;
    api.counted(State::Retrying, 5000).await;
    rig.emptied("job-inbox").await;

    let began = Instant::now();
    let healthy = api.submit(job([Act::Succeed])).await;
    assert_eq!(api.ended(healthy).await.state, State::Succeeded);
    println!("beside 5,000 waiting jobs, a healthy one took {:?}", began.elapsed());
    assert_eq!((rig.messages("job-schedule").await, rig.runs().len()), (5000, 5001));
}

/// One of each service, each behind a proxy. None is ever restarted.
async fn behind_proxies(rig: &mut Rig) -> (Api, [ProcessId; 3]) {
    let dispatcher = rig.start(Service::dispatcher().proxied()).await;
    let collector = rig.start(Service::collector().proxied()).await;
    let worker = rig.start(Service::recorder().proxied()).await;
    (rig.api_of(dispatcher), [dispatcher, collector, worker])
}

/// A delayed job needs all three consumers.
async fn work_resumes(rig: &Rig, api: &Api, services: [ProcessId; 3]) {
    let began = Instant::now();
    let id = api.insist(job([Act::Succeed]).with("delay", "10ms").keyed()).await.id();
    assert_eq!(api.ended(id).await.state, State::Succeeded);
    println!("work resumed in {:?}", began.elapsed());
    for service in services {
        rig.ready(service).await;
    }
    assert_no_spinning(rig, services).await;
}

async fn assert_no_spinning(rig: &Rig, services: [ProcessId; 3]) {
    let traffic = |id| rig.proxies(id).iter().map(|proxy| proxy.connections() + proxy.writes()).sum::<u64>();
    let (began, before) = (Instant::now(), services.map(traffic));
    sleep(Duration::from_secs(2)).await;
    for (service, before) in services.into_iter().zip(before) {
        let rate = (traffic(service) - before) as f64 / began.elapsed().as_secs_f64();
        assert!(rate < MOST_PER_SECOND, "{service:?} talks to the broker {rate} times a second");
    }
}

async fn none_is_ready(rig: &Rig, services: [ProcessId; 3]) {
    for service in services {
        until("a service to say it is not ready", async || rig.probe(service, "/readyz").await.status == 503)
            .await;
        assert_eq!(rig.probe(service, "/healthz").await.status, 200);
    }
}

#[tokio::test]
async fn services_outlive_a_broker_restart() {
    let mut rig = Rig::new().await;
    let (api, services) = behind_proxies(&mut rig).await;
    rig.kill_node(0).await;
    none_is_ready(&rig, services).await;
    api.try_submit(job([Act::Succeed])).await.assert_refused("unavailable");
    assert_no_spinning(&rig, services).await;

    rig.restart_node(0).await;
    work_resumes(&rig, &api, services).await;
    rig.verify().await;
}

#[tokio::test]
async fn services_outlive_leader_changes() {
    let mut rig = Rig::builder().nodes(3).start().await;
    let (api, services) = behind_proxies(&mut rig).await;
    for (stream, consumer) in
        [("job-inbox", "queue-default"), ("job-results", "collector"), ("job-schedule", "forwarder")]
    {
        rig.move_leader(stream, Some(consumer)).await;
        rig.move_leader(stream, None).await;
    }
    work_resumes(&rig, &api, services).await;
    rig.verify().await;
}

#[tokio::test]
async fn services_outlive_deleted_consumers() {
    let mut rig = Rig::new().await;
    let (api, services) = behind_proxies(&mut rig).await;
    for consumer in ["job-inbox.queue-default", "job-results.collector", "job-schedule.forwarder"] {
        let broker = rig.jetstream().await;
        broker.api::<Value>(&format!("CONSUMER.DELETE.{consumer}"), &Value::Null).await.unwrap();
    }
    work_resumes(&rig, &api, services).await;
    rig.verify().await;
}

#[tokio::test]
async fn a_frozen_connection_is_noticed_within_fifteen_seconds() {
    let mut rig = Rig::new().await;
    let (api, services) = behind_proxies(&mut rig).await;
    let connections = |id| rig.proxies(id)[0].connections();
    let (began, before) = (Instant::now(), services.map(connections));
    services.iter().for_each(|service| rig.link(*service, Link::Stalled));
    for (service, before) in services.into_iter().zip(before) {
        until("a new connection", async || connections(service) > before).await;
    }
    // This takes three timers and no work, so it holds on a busy machine too.
    let noticed = began.elapsed();
    println!("all had noticed after {noticed:?}");
    assert!(noticed < Duration::from_secs(15), "{noticed:?}");
    none_is_ready(&rig, services).await;

    // Only new connections work: the broker never learns what became of the old ones.
    services.iter().for_each(|service| rig.link(*service, Link::Silent));
    work_resumes(&rig, &api, services).await;
    for _ in 0..20 {
        assert!(api.get("/v1/stats").await.is_success(), "a query went to the old connection");
    }
    rig.verify().await;
}
