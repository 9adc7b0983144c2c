//! A chaos run: seeded faults on a pipeline under load, then healing, then the checker.
//!
//! The seed fixes the jobs and the random choices of the faults. It cannot fix how processes interleave.

mod command;
mod load;
mod nemesis;

use std::time::Duration;

pub use command::main;
use jetjobs_core::model::settings::Period;

use crate::check::{Report, Violation};
use crate::{Rig, Service, Store};

const DISPATCHERS: usize = 2;
const WORKERS: usize = 3;
const SLOTS: usize = 64;
/// The mean time from one fault to the next.
const FAULT_INTERVAL: Duration = Duration::from_secs(1);

/// One run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// Fixes the jobs and the faults.
    pub seed: u64,
    /// How many jobs are accepted.
    pub jobs: usize,
    /// How many faults are injected.
    pub faults: usize,
    /// How many nodes the broker has.
    pub nodes: usize,
    /// The store.
    pub store: Store,
    /// The queue's lease. Freezes and stalls last up to one and a half of these.
    pub lease: Duration,
}

/// Carries out `plan`. After a violation the logs are kept, and standard error says where.
pub async fn run(plan: Plan) -> Report {
    let mut rig = Rig::builder()
        .nodes(plan.nodes)
        .store(plan.store)
        .set("queues.default.lease", Period(plan.lease))
        .config("[queues.default]\nmax_attempts = 3\nbackoff = ['100ms', '1s']")
        .set("worker.concurrency", SLOTS)
        .set("worker.shutdown_grace", "500ms")
        .start()
        .await;
    let mut processes = Vec::new();
    for (service, count) in [
        (Service::dispatcher(), DISPATCHERS),
        (Service::collector(), rig.collectors_wanted()),
        (Service::recorder(), WORKERS),
    ] {
        for _ in 0..count {
            processes.push(rig.start(service.clone().proxied()).await);
        }
    }

    let load = load::Load::new(&plan, processes[..DISPATCHERS].iter().map(|id| rig.api_of(*id)).collect());
    let nemesis = nemesis::Nemesis::new(&plan, &mut rig, processes);
    let ((), deaths) = tokio::join!(load.submit(), nemesis.run(|| load.share_accepted()));

    let mut report = rig.audit().await;
    report.violations.extend(deaths.into_iter().map(|death| (Violation::Wrong, death)));
    if !report.violations.is_empty() {
        rig.keep_folder();
        eprintln!("seed {}: the logs are in {}", plan.seed, rig.folder().display());
    }
    report
}
