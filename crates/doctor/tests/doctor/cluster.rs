use jetjobs_doctor::{Code, Outcome, Remedy};
use jetjobs_local_nats::Binary;
use jetjobs_test_nats::Cluster;
use serde_json::{Value, json};

use crate::lab::{Lab, SECOND, eventually};
use crate::rescue::{exhaust_above_the_floor, rescue_all};
use crate::service::{Service, once_each};

/// The leader of a stream, once both its followers are current.
async fn settled_leader(lab: &Lab, stream: &str) -> String {
    eventually("current replicas", async || {
        let reply = lab.client.request(format!("$JS.API.STREAM.INFO.{stream}"), "".into()).await.ok()?;
        let info: Value = serde_json::from_slice(&reply.payload).unwrap();
        let current = info["cluster"]["replicas"]
            .as_array()?
            .iter()
            .filter(|it| it["current"] == true && it["offline"].is_null());
        info["cluster"]["leader"].as_str().filter(|_| current.count() == 2).map(str::to_owned)
    })
    .await
}

pub async fn a_replicated_stream_is_diagnosed_and_rescued(binary: Binary) {
    let mut cluster = Cluster::builder().binary(binary).start(3).await.unwrap();
    let lab = Lab::connect(&cluster.servers()[0].url()).await;

    lab.stream("ONE", json!({})).await;
    lab.apply(&lab.finds("ONE", Code::SingleReplica).await).await;
    settled_leader(&lab, "ONE").await;
    lab.is_clear("ONE", Code::SingleReplica).await;

    lab.stream("I", json!({"retention": "interest", "num_replicas": 3})).await;
    lab.consumer("I", "c", json!({"max_deliver": 2})).await;
    lab.finds_and_fixes("I", Code::ServerLosesExhausted).await;

    lab.stream("S", json!({"retention": "workqueue", "num_replicas": 3})).await;
    lab.consumer("S", "c", json!({"max_deliver": 2, "ack_wait": 600 * SECOND})).await;
    let slow = exhaust_above_the_floor(&lab, "S", 20).await;
    assert_eq!(lab.finds("S", Code::StuckMessages).await.count, Some(20));
    let service = Service::start(&lab, "S").await;
    tokio::select! {
        () = lab.keep_alive(&slow) => {}
        outcomes = rescue_all(&lab, "S", Remedy::Replay) => assert_eq!(outcomes, [Outcome::Copied; 20]),
    }
    assert_eq!(service.finish().await, once_each("failed", 20));

    let leader = settled_leader(&lab, "ONE").await;
    let mut follower = 1;
    if Lab::connect(&cluster.servers()[1].url()).await.client.server_info().server_name == leader {
        follower = 2;
    }
    cluster.servers()[follower].stop().await;
    // Asking may fail while the cluster elects a new leader for its metadata.
    let lagging = async || {
        let scope = jetjobs_doctor::Scope::Streams(vec!["ONE".to_owned()]);
        let findings = jetjobs_doctor::diagnose(&lab.domain, scope, Default::default()).await.ok()?.findings;
        let found = |code| findings.iter().any(|finding| finding.code == code);
        (!found(Code::Unreadable)).then(|| found(Code::ReplicaLagging))
    };
    eventually("the stopped replica to be reported", async || lagging().await.filter(|it| *it)).await;
    cluster.servers()[follower].restart().await.unwrap();
    eventually("the replica to be back", async || lagging().await.filter(|it| !it)).await;
}
