//! A chaos run: seeded faults on a pipeline under load, then healing, then the checker.
//!
//! The seed fixes the jobs and the random choices of the faults. It cannot fix how processes interleave.

mod command;
mod errands;
mod load;
mod nemesis;

use std::cell::Cell;
use std::fs;
use std::time::Duration;

pub use command::main;

use crate::check::{Report, Violation};
use crate::{Rig, Service, Store};

const DISPATCHERS: usize = 2;
const WORKERS: usize = 3;
const SLOTS: usize = 64;
const PACED_QUEUE: &str = "paced";
/// The mean time from one fault to the next.
const FAULT_INTERVAL: Duration = Duration::from_secs(1);

/// One run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// Fixes the jobs and the faults.
    pub seed: u64,
    /// How many jobs are submitted in bulk. About twenty more come with each fault.
    pub jobs: usize,
    /// How many faults are injected. One may hit several processes.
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
        .set("queues.default.lease", format!("{}ms", plan.lease.as_millis()))
        .set(&format!("queues.{PACED_QUEUE}.lease"), format!("{}ms", plan.lease.as_millis()))
        .set(&format!("queues.{PACED_QUEUE}.rate"), "20/s")
        .set("worker.queues", format!("default,{PACED_QUEUE}"))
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
    let servers: Vec<_> = rig.nats().url.split(',').map(str::to_owned).collect();
    let broker = async_nats::connect(servers).await.expect("a connection to the broker");
    let (errands, is_done) = (errands::Errands { load: &load, broker }, Cell::new(false));
    let work = async {
        tokio::join!(load.submit(), errands.run(&plan));
        is_done.set(true);
    };
    let ((), deaths) =
        tokio::join!(work, nemesis::Nemesis::new(&plan, &mut rig, &load, processes).run(&is_done));
    errands.finish().await;

    let mut report = rig.audit().await;
    report.violations.extend(deaths.into_iter().map(|death| (Violation::Wrong, death)));
    if !report.violations.is_empty() {
        rig.keep_folder();
        let all: String =
            report.violations.iter().map(|(kind, detail)| format!("{kind:?}: {detail}\n")).collect();
        fs::write(rig.folder().join("violations.txt"), all).expect("a writable scratch folder");
        eprintln!("seed {}: the violations and the logs are in {}", plan.seed, rig.folder().display());
    }
    report
}
