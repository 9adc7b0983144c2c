//! Jobs that wait their turn at the gate.

mod accidents;
mod fairness;
mod in_hand;
mod ordering;
mod submitting;
mod timing;

use jetjobs_tests::*;
use reqwest::Method;
use uuid::Uuid;

fn ordered(key: &str, acts: impl Into<Vec<Act>>) -> NewJob {
    job(acts).with("ordering_key", key).with("backoff", json!(["50ms"]))
}

fn of(tenant: &str, acts: impl Into<Vec<Act>>) -> NewJob {
    job(acts).with("tenant", tenant)
}

async fn set(api: &Api, path: &str, change: Value) -> Value {
    let reply = api.send(Method::PATCH, &format!("/v1/queues/default{path}"), change).await;
    assert!(reply.is_success(), "{reply:?}");
    reply.json()
}

async fn queue(api: &Api) -> Value {
    api.fetch::<Value>("/v1/queues").await["queues"][0].take()
}

/// The job of each run so far, by its position in `ids`.
fn order(rig: &Rig, ids: &[Uuid]) -> Vec<usize> {
    rig.runs().iter().filter_map(|run| ids.iter().position(|id| *id == run.job)).collect()
}

async fn purge_dead(api: &Api) {
    assert_eq!(api.send(Method::POST, "/v1/dlq/purge", json!({"filter": {}})).await.json()["done"], 1);
}

/// No slot, key or tenant is left in the gate's tables.
async fn gate_is_empty(api: &Api) {
    until("the gate to be empty", async || {
        api.fetch::<Value>("/v1/queues/default/tenants").await["total"] == 0
    })
    .await;
}
