//! The pipeline that a run is made on.

use std::iter;

use super::plan::{Feature, Plan};
use crate::{Database, ProcessId, Rig, RigBuilder, Service};

pub(super) const DISPATCHERS: usize = 2;
/// Those in Rust, which serve every queue but one.
pub(super) const WORKERS: usize = 3;
const PYTHON_WORKERS: usize = 2;
const SLOTS: usize = 64;

pub(super) const PACED_QUEUE: &str = "paced";
pub(super) const RUSH_QUEUE: &str = "rush";
pub(super) const PYTHON_QUEUE: &str = "python";
/// Many tenants share it.
pub(super) const SHARED_QUEUE: &str = "shared";
/// A few tenants compete for its few slots, once it is resumed.
pub(super) const CONTESTED_QUEUE: &str = "contested";
pub(super) const LIMITED_QUEUE: &str = "limited";

/// Gives the rig and its processes. The dispatchers come first, and the [`WORKERS`] last.
pub(super) async fn set(plan: &Plan, rig: RigBuilder) -> (Rig, Vec<ProcessId>) {
    let mut queues =
        vec![("default", ""), (PACED_QUEUE, "rate = '20/s'"), (RUSH_QUEUE, ""), (PYTHON_QUEUE, "")];
    if plan.has(Feature::Turns) {
        queues.extend([
            (SHARED_QUEUE, "fair = true"),
            (CONTESTED_QUEUE, "fair = true\nconcurrency = 16\npaused = true"),
            (LIMITED_QUEUE, "tenant_concurrency = 2\ntenant_rate = '10/s'"),
        ]);
    }
    let common =
        format!("lease = '{}ms'\nmax_attempts = 3\nbackoff = ['100ms', '1s']", plan.lease.as_millis());
    let rig =
        queues.iter().fold(rig, |rig, (name, own)| rig.config(format!("[queues.{name}]\n{common}\n{own}")));
    let served = Vec::from_iter(queues.iter().map(|(name, _)| *name).filter(|name| *name != PYTHON_QUEUE));
    let mut rig =
        if plan.has(Feature::Outbox) { rig.outbox(Database::create(None).await).await } else { rig }
            .nodes(plan.nodes)
            .jetstream(if plan.is_synced { "sync_interval: always" } else { "" })
            .store(plan.store)
            .set("worker.queues", served.join(","))
            .set("worker.concurrency", SLOTS)
            .set("worker.shutdown_grace", "500ms")
            .start()
            .await;

    let in_python = Service::python_recorder().set("worker.queues", PYTHON_QUEUE);
    let services = [
        (Service::dispatcher(), DISPATCHERS),
        (Service::collector(), rig.collectors_wanted),
        (in_python, if plan.has(Feature::Python) { PYTHON_WORKERS } else { 0 }),
        (Service::recorder(), WORKERS),
    ];
    let mut processes = Vec::new();
    for service in services.into_iter().flat_map(|(service, count)| iter::repeat_n(service, count)) {
        processes.push(rig.start(service.proxied()).await);
    }
    (rig, processes)
}
