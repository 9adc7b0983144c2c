use jetjobs_doctor::{Guard, Options, Scope, diagnose};
use jetjobs_local_nats::Binary;
use serde_json::json;

use crate::lab::{Lab, SECOND};
use crate::service::Service;

pub async fn busy_and_idle_streams_get_no_finding(binary: Binary) {
    let (_server, lab) = Lab::start(binary).await;
    lab.queue("IDLE", json!({})).await;
    lab.queue("BUSY", json!({"max_deliver": 5})).await;
    Guard::start(&lab.domain, "BUSY", "c", false).await.unwrap();
    let service = Service::start(&lab, "BUSY").await;

    // Workers that pull only for free slots: a backlog, work in flight, and no waiting pull.
    lab.queue("SATURATED", json!({"ack_wait": 600 * SECOND})).await;
    lab.fill("SATURATED", "job", 5).await;
    lab.take("SATURATED").await;

    lab.stream("KV_settings", json!({"max_msgs_per_subject": 1, "storage": "memory"})).await;
    lab.stream("OBJ_bodies", json!({})).await;
    lab.stream("HISTORY", json!({"max_msgs": 3})).await;
    lab.consumer("HISTORY", "c", json!({})).await;
    lab.fill("HISTORY", "event", 5).await;
    lab.drain("HISTORY", "+ACK").await;
    if lab.is_at_least(12) {
        declare_what_is_meant(&lab).await;
    }

    let report = diagnose(&lab.domain, Scope::All, Options::default()).await.unwrap();
    assert!(report.findings.is_empty() && report.streams >= 8 && report.consumers >= 5, "{report:#?}");
    service.finish().await;
}

async fn declare_what_is_meant(lab: &Lab) {
    lab.queue(
        "LIMITED",
        json!({"max_ack_pending": 2, "ack_wait": 600 * SECOND, "metadata": {"jetjobs.concurrency": "2"}}),
    )
    .await;
    lab.fill("LIMITED", "job", 5).await;
    lab.take("LIMITED").await;
    lab.take("LIMITED").await;
    for (stream, key) in [("PAUSED", "jetjobs.paused"), ("PACED", "jetjobs.rate")] {
        lab.queue(stream, json!({"metadata": {key: "yes"}})).await;
        lab.fill(stream, "job", 5).await;
    }
    lab.stream("BOUNDED", json!({"metadata": {"jetjobs.bounded-by": "the API"}})).await;
    lab.stream(
        "CACHE",
        json!({"storage": "memory", "metadata": {"jetjobs.ignore": "memory-storage, no-limits"}}),
    )
    .await;

    lab.stream("LATER", json!({"retention": "workqueue", "allow_msg_schedules": true})).await;
    lab.consumer("LATER", "c", json!({"filter_subject": "LATER.due"})).await;
    let mut headers = async_nats::HeaderMap::new();
    headers.insert("Nats-Schedule", "@at 2200-01-01T00:00:00Z");
    headers.insert("Nats-Schedule-Target", "LATER.due");
    lab.client.request_with_headers("LATER.waiting.1", headers, "job".into()).await.unwrap();
    assert_eq!(lab.stored("LATER").await, 1);
}
