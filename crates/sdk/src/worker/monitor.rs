//! What a worker says about itself.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use jetjobs_core::model::time;
use jetjobs_core::query::{Peer, RunningJob, WorkerInfo};
use jetjobs_core::retry::Startup;
use parking_lot::Mutex;

use super::shared::Shared;

const JOBS_SHOWN: usize = 200;

/// A view of a worker's health, for probes. It answers from any thread, however busy the handlers are.
#[derive(Clone)]
pub struct Monitor {
    worker: Arc<Mutex<Weak<Shared>>>,
    pub(super) startup: Startup,
}

impl Monitor {
    pub(super) fn new() -> Self {
        Self { worker: Arc::default(), startup: Startup::default() }
    }

    pub(super) fn watch(&self, worker: &Arc<Shared>) {
        *self.worker.lock() = Arc::downgrade(worker);
    }

    /// Fails, with the reason, while the worker cannot take jobs.
    pub fn readiness(&self) -> Result<(), String> {
        self.startup.check()?;
        match self.worker.lock().upgrade() {
            Some(worker) if worker.stopping.is_cancelled() => Err("shutting down".into()),
            Some(worker) if worker.link.is_connected() => {
                worker.inlets.iter().try_for_each(|inlet| inlet.pulling.check())
            }
            _ => Err("not connected to NATS".into()),
        }
    }

    /// Fails when only a restart can help: handlers that would not stop hold every slot or thread.
    pub fn liveness(&self) -> Result<(), String> {
        let Some(worker) = self.worker.lock().upgrade() else { return Ok(()) };
        match worker.stuck.load(Ordering::Relaxed) {
            stuck if stuck < worker.slots.total.min(worker.host.runtime.metrics().num_workers()) => Ok(()),
            stuck => Err(format!("{stuck} handlers block their threads although they were stopped")),
        }
    }
}

/// The worker's answer to a roll call.
pub(super) fn describe(worker: &Shared) -> Peer {
    let mut runs = worker.leases.runs();
    runs.sort_by_key(|run| run.started_at);
    let mut kinds: Vec<_> = worker.kinds.keys().map(ToString::to_string).collect();
    kinds.sort();
    let jobs = runs.iter().take(JOBS_SHOWN).map(|run| RunningJob {
        id: run.job.uuid(),
        queue: run.job.queue.clone(),
        kind: run.job.kind.clone(),
        attempt: run.job.attempt(),
        started_at: time::timestamp(run.started_at).unwrap_or_default(),
    });
    let waiting = worker.inlets.iter().map(|inlet| (inlet.queue.to_string(), inlet.waiting() as u32));
    let info = WorkerInfo {
        name: worker.name.clone(),
        started_at: worker.started_at,
        queues: worker.inlets.iter().map(|inlet| inlet.queue.to_string()).collect(),
        kinds,
        concurrency: worker.slots.total as u32,
        running: runs.len() as u32,
        stopping: worker.stopping.is_cancelled(),
        jobs: jobs.collect(),
        waiting: waiting.filter(|(_, jobs)| *jobs > 0).collect(),
        troubles: worker
            .kinds
            .iter()
            .filter_map(|(name, kind)| kind.availability.as_ref()?.trouble(name))
            .collect(),
    };
    let standings = worker.kinds.iter().map(|(name, kind)| (name.to_string(), kind.standing()));
    let oldest_in_hand = worker.leases.oldest(&info.queues);
    Peer { info, standings: standings.collect(), contested: worker.leases.contested(), oldest_in_hand }
}
