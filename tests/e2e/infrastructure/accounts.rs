//! Servers and accounts with limits.

use async_nats::jetstream::stream::Config;
use jetjobs_core::topology::checks;
use jetjobs_local_nats::Server;
use jetjobs_tests::*;
use reqwest::Method;

use super::{all_wait_for, everything_works};

/// `jetstream` is the account's block, if it has one.
fn in_account(jetstream: &str) -> RigBuilder {
    let users = "users: [{ user: a, password: a }]";
    Rig::builder().server(
        Server::builder().config(format!("accounts {{ A {{ {users}\n{jetstream} }} }}\nno_auth_user: a")),
    )
}

#[tokio::test]
async fn a_server_without_a_memory_store_will_do() {
    everything_works(&mut Rig::builder().jetstream("max_memory_store: 0").start().await).await;
}

#[tokio::test]
async fn a_cluster_without_a_memory_store_keeps_three_copies() {
    let mut rig = Rig::builder().nodes(3).jetstream("max_memory_store: 0").start().await;
    everything_works(&mut rig).await;
    assert_eq!(rig.stream("KV_job-rates").await.info().await.unwrap().config.num_replicas, 3);
}

#[tokio::test]
async fn an_account_with_every_limit_will_do() {
    everything_works(&mut Rig::builder().behind(Behind::Limits).start().await).await;
}

#[tokio::test]
async fn a_server_with_very_low_limits_will_do() {
    let limits = r#"limits { max_request_batch: 3, duplicate_window: "5s", max_ack_pending: 50 }"#;
    everything_works(&mut Rig::builder().without_permissions().jetstream(limits).start().await).await;
}

#[tokio::test]
async fn limits_that_are_brought_in_later_are_met_too() {
    let data = tempfile::TempDir::new().unwrap();
    let server = Server::builder().data_dir(data.path());
    let mut before = Rig::builder().server(server.clone()).start().await;
    before.start(Service::dispatcher()).await;
    before.start(Service::collector()).await;
    before.stop_node(0).await;
    drop(before);

    let limits = r#"limits { max_request_batch: 16, duplicate_window: "30s", max_ack_pending: 100 }"#;
    everything_works(&mut Rig::builder().server(server).jetstream(limits).start().await).await;
}

#[tokio::test]
async fn streams_that_must_have_a_max_bytes_refuse_jobs_and_evict_none() {
    for extra in [json!({}), json!({"delay": "8s"})] {
        let mut rig = in_account("jetstream { max_file: 64MB, max_bytes_required: true }").start().await;
        let api = rig.serve().await;
        let fields = extra.as_object().unwrap();
        let next = || {
            fields.iter().fold(job([Act::Succeed]).sized(50_000), |job, (key, it)| job.with(key, it.clone()))
        };
        let mut accepted = 0;
        let refusal = loop {
            match api.try_submit(next()).await {
                reply if reply.is_success() => accepted += 1,
                reply => break reply,
            }
        };
        refusal.assert_refused("max_bytes");

        rig.start(Service::recorder()).await;
        assert_eq!((rig.verify().await.jobs, rig.runs().len()), (accepted, accepted));
        assert!(accepted > 20, "only {accepted} fitted");
        api.insist(next().keyed()).await;
    }
}

#[tokio::test]
async fn large_bodies_hold_up_no_small_job_and_one_that_can_never_fit_is_refused() {
    let mut rig = in_account("jetstream { max_file: 64MB, max_bytes_required: true }").start().await;
    let api = rig.serve().await;
    rig.start(Service::worker().config("handlers.zeros.command = ['head', '-c', '20000000', '/dev/zero']"))
        .await;
    let of_size = |bytes| json!({"kind": "echo", "payload": "x".repeat(bytes)});
    let run = async |job| api.send(Method::POST, "/v1/jobs?wait=30s", job).await;

    assert_eq!(run(of_size(20_000_000)).await.status, 400);
    let dead = run(json!({"kind": "zeros"})).await.json();
    assert!(dead["state"] == "dead" && dead["error"].to_string().contains("max_bytes"), "{dead}");
    assert_eq!(run(of_size(3_000_000)).await.json()["state"], "succeeded");
    until("the object store is seen to be half full", async || run(of_size(200_000)).await.status == 429)
        .await;
    assert_eq!(run(of_size(1)).await.json()["state"], "succeeded");
}

#[tokio::test]
async fn too_few_streams_are_named_and_none_is_taken_until_there_is_room() {
    let mut rig = in_account("jetstream { max_streams: 11 }").start().await;
    let others = async_nats::jetstream::new(async_nats::connect(rig.nats().url).await.unwrap());
    for name in ["a", "b", "c"] {
        others.create_stream(Config { name: name.into(), ..Default::default() }).await.unwrap();
    }
    let cause = "the account allows 11 streams and has 3, but jetjobs needs 11 more: raise max_streams to 14";
    let services = all_wait_for(&mut rig, cause).await;
    assert_eq!(others.query_account().await.unwrap().streams, 3);

    for name in ["a", "b", "c"] {
        others.delete_stream(name).await.unwrap();
    }
    for service in services {
        rig.ready(service).await;
    }
}

#[tokio::test]
async fn a_check_finds_how_many_replicas_a_cluster_can_place_and_leaves_no_stream() {
    let rig = Rig::builder().nodes(3).start().await;
    for (replicas, verdict) in
        [(3, "the broker can place 3 replicas"), (5, "the broker cannot place 5 replicas")]
    {
        let mut nats = rig.nats();
        nats.replicas = replicas;
        let findings = checks::examine(&nats, &[], 1).await;
        assert!(findings.iter().any(|finding| finding.message.starts_with(verdict)), "{findings:#?}");
    }
    let first = rig.nats().url.split(',').next().unwrap().to_owned();
    let jetstream = async_nats::jetstream::new(async_nats::connect(first).await.unwrap());
    assert_eq!(jetstream.query_account().await.unwrap().streams, 0);
}

#[tokio::test]
async fn an_account_without_jetstream_is_named() {
    all_wait_for(&mut in_account("").start().await, "JetStream is not enabled for this user's account").await;
}

#[tokio::test]
async fn a_queue_beyond_the_accounts_consumers_is_refused_and_the_others_go_on() {
    let mut rig = in_account("jetstream { max_consumers: 2 }").start().await;
    let api = rig.serve().await;
    rig.start(Service::recorder().set("worker.queues", "default,second")).await;
    let third = api.send(Method::PATCH, "/v1/queues/third", json!({"concurrency": 1})).await;
    third.assert_refused("max_consumers");
    api.try_submit(job([Act::Succeed]).with("queue", "third")).await.assert_refused("max_consumers");

    api.submit(job([Act::Succeed]).with("queue", "second")).await;
    assert_eq!(rig.verify().await.jobs, 1);
    assert_eq!(api.get("/readyz").await.status, 200);
}
