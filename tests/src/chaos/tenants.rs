//! Tenants that compete for a fair queue's slots, and others that are held to limits, all through the faults.

use reqwest::Method;

use super::Plan;
use super::load::Load;
use crate::{Act, job, json};

const FAIR: &str = "fair";
const LIMITED: &str = "limited";
pub(super) const QUEUES: [&str; 2] = [FAIR, LIMITED];

pub(super) fn settings(plan: &Plan) -> String {
    if plan.ordering_keys == 0 {
        return String::new();
    }
    let common = format!("lease = '{}ms'\nbackoff = ['100ms']", plan.lease.as_millis());
    format!(
        "[queues.{FAIR}]\n{common}\nfair = true\nconcurrency = 16\npaused = true\n\
         [queues.{LIMITED}]\n{common}\ntenant_concurrency = 2\ntenant_rate = '10/s'"
    )
}

/// About as much as they get through while the faults last. The large tenant's jobs come first.
pub(super) async fn submit(plan: &Plan, load: &Load) {
    let of = |queue, tenant, acts: &[Act], each_round| {
        let new = |_| job(acts).with("queue", queue).with("tenant", tenant);
        Vec::from_iter((0..each_round * plan.rounds()).map(new))
    };
    let jobs = [
        of(FAIR, "large", &[Act::Sleep(300)], 20),
        of(FAIR, "small", &[Act::Sleep(300)], 3),
        of(FAIR, "slow", &[Act::Sleep(900)], 1),
        of(LIMITED, "quick", &[Act::Fail, Act::Succeed], 2),
        of(LIMITED, "slow", &[Act::Sleep(400)], 2),
    ];
    let api = load.dispatcher(0);
    api.submit_all(jobs.concat()).await;
    assert!(
        api.send(Method::PATCH, &format!("/v1/queues/{FAIR}"), json!({"paused": false})).await.is_success()
    );
}
