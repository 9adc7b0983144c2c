//! What goes with a message from its pull to its ack.

use std::sync::Arc;

use jetjobs_core::flow::Prepared;
use jetjobs_core::model::settings::Policy;
use jetjobs_core::topology::Delivery;
use parking_lot::Mutex;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::inlet::Inlet;
use super::leases::Lease;
use super::reach::Reach;
use super::shared::Shared;

/// A message that this worker has been given, and has not settled yet.
pub(super) struct InHand {
    pub(super) worker: Arc<Shared>,
    pub(super) inlet: Arc<Inlet>,
    pub(super) delivery: Delivery,
    pub(super) lease: Lease,
    /// Set if it was pulled ahead of a slot.
    pub(super) ahead: Option<TaskTrackerToken>,
    /// What it was found to be while it waited for that slot.
    pub(super) prepared: Option<Box<Prepared>>,
    pub(super) is_suspect: bool,
    /// Whether this worker has settled it once before.
    pub(super) was_settled: bool,
    /// Whether a purge may take the place of its ack.
    pub(super) may_be_purged: bool,
    /// Kept until the run is on record.
    reach: Mutex<Option<Arc<Reach>>>,
}

impl InHand {
    /// Boxed, like its job, because every enclosing future would copy it.
    pub(super) fn new(
        worker: &Arc<Shared>,
        inlet: &Arc<Inlet>,
        delivery: Delivery,
        lease: Lease,
        policy: &Policy,
        reach: Option<Arc<Reach>>,
    ) -> Box<Self> {
        if delivery.count > 1 {
            worker.metrics.redelivered(&inlet.queue);
            // It may be poison, which should take as few jobs with it as it can.
            inlet.pace.reset();
        }
        Box::new(Self {
            worker: Arc::clone(worker),
            inlet: Arc::clone(inlet),
            delivery,
            lease,
            ahead: None,
            prepared: None,
            is_suspect: false,
            was_settled: false,
            // Under a limit, it is the ack that lets the next job start.
            may_be_purged: policy.concurrency.is_none() && reach.as_ref().is_some_and(|it| it.suits_purges),
            reach: reach.into(),
        })
    }

    pub(super) fn reach(&self) -> Option<Arc<Reach>> {
        self.reach.lock().clone()
    }

    pub(super) fn release_reach(&self) {
        self.reach.lock().take();
    }

    /// Whether a job that has not been started is still ours. A broker that was killed may have forgotten
    /// the delivery, and would confirm our renewals while it gives the job to another worker.
    pub(super) fn may_start(&self) -> bool {
        if self.reach.lock().as_ref().is_some_and(|reach| reach.may_be_forgotten()) {
            self.lease.lapse();
        }
        self.lease.is_valid()
    }
}
