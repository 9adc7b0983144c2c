//! What a worker says about itself.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicUsize, Ordering},
};

use jetjobs_core::{
    pipeline::{HeldJob, WorkerInfo},
    time,
};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::engine::Engine;

const JOBS_SHOWN: usize = 200;

/// A view of a worker's health, for probes. It answers from any thread, however busy the handlers are.
#[derive(Clone)]
pub struct Monitor(Arc<Mutex<Weak<Engine>>>);

pub(super) struct Vitals {
    started_at: Timestamp,
    /// For each lane, why it cannot pull.
    troubles: Mutex<Vec<Option<String>>>,
    /// Handlers that were told to stop, but block their thread.
    pub(super) stuck: AtomicUsize,
}

impl Monitor {
    pub(super) fn new() -> Self {
        Self(Arc::default())
    }

    pub(super) fn watch(&self, engine: &Arc<Engine>) {
        *self.0.lock() = Arc::downgrade(engine);
    }

    /// Fails, with the reason, while the worker cannot take jobs.
    pub fn readiness(&self) -> Result<(), String> {
        match self.0.lock().upgrade() {
            Some(engine) if engine.stopping.is_cancelled() => Err("shutting down".into()),
            Some(engine) if engine.pipeline.broker().is_connected() => {
                engine.vitals.troubles.lock().iter().flatten().next().cloned().map_or(Ok(()), Err)
            }
            _ => Err("not connected to NATS".into()),
        }
    }

    /// Fails when only a restart can help: handlers that would not stop hold every slot or thread.
    pub fn liveness(&self) -> Result<(), String> {
        let Some(engine) = self.0.lock().upgrade() else { return Ok(()) };
        match engine.vitals.stuck.load(Ordering::Relaxed) {
            stuck if stuck < engine.slots.total().min(engine.host.metrics().num_workers()) => Ok(()),
            stuck => Err(format!("{stuck} handlers block their threads although they were stopped")),
        }
    }
}

impl Vitals {
    pub(super) fn new(lanes: usize) -> Self {
        let troubles = Mutex::new(vec![Some("starting".to_owned()); lanes]);
        Self { started_at: Timestamp::now(), troubles, stuck: AtomicUsize::new(0) }
    }

    pub(super) fn set_trouble(&self, lane: usize, trouble: Option<String>) {
        self.troubles.lock()[lane] = trouble;
    }
}

impl Engine {
    pub(super) fn describe(&self) -> WorkerInfo {
        let mut runs = self.leases.runs();
        runs.sort_by_key(|run| run.started_at);
        let mut kinds: Vec<_> = self.handlers.keys().map(ToString::to_string).collect();
        kinds.sort();
        let jobs = runs.iter().take(JOBS_SHOWN).map(|run| HeldJob {
            id: run.job.uuid(),
            queue: run.job.queue.clone(),
            kind: run.job.kind.clone(),
            attempt: run.job.attempt(),
            started_at: time::timestamp(run.started_at).unwrap_or_default(),
        });
        WorkerInfo {
            name: self.name.clone(),
            started_at: self.vitals.started_at,
            queues: self.queues.iter().map(ToString::to_string).collect(),
            kinds,
            concurrency: self.slots.total() as u32,
            running: runs.len() as u32,
            stopping: self.stopping.is_cancelled(),
            jobs: jobs.collect(),
        }
    }
}
