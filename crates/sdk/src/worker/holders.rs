//! A job whose lease ran out under a worker that is still running it.
//!
//! When the broker has been away for longer than a lease, it delivers every running job again, and a
//! renewal does not take that back. So whoever gets a job again first asks whether a live worker holds it,
//! and leaves it to that one. The holder, in turn, goes on to settle the job if nobody else has started it.
//! A change of leader can do the same to a job that is waiting in a worker's hands, since a renewal is
//! confirmed before it is replicated.

use std::time::Duration;

use jetjobs_core::lifecycle::is_overtaken;
use jetjobs_core::model::wire::Job;
use jetjobs_core::query::Peer;
use jetjobs_core::retry::Pause;
use jetjobs_core::topology::Delivery;
use tokio::time::{Instant, sleep};

use super::inlet::Inlet;
use super::peers::Heard;
use super::shared::Shared;

/// How long others get to reconnect after this worker has: if it saw the broker go, and if it is new.
const RETURN: Duration = Duration::from_secs(3);
const RETURN_AT_START: Duration = Duration::from_millis(1500);
/// Jobs that come again together share one roll call.
const FRESH: Duration = Duration::from_millis(500);
/// A holder that has missed this many calls may only be slow.
const LATE: u32 = 2;
const LOOK_AGAIN: Duration = Duration::from_millis(50);
const RENEWAL: Duration = Duration::from_secs(2);

/// The queue can be pulled from again, or for the first time.
pub(super) fn await_return(inlet: &Inlet, is_first: bool) {
    *inlet.holders_return_by.lock() = Instant::now() + if is_first { RETURN_AT_START } else { RETURN };
}

/// Whether a job that was delivered before is not for this worker to touch.
pub(super) async fn is_left_to_holder(
    worker: &Shared,
    inlet: &Inlet,
    job: &Job,
    delivery: &Delivery,
) -> bool {
    let is_held = async {
        loop {
            let roll = worker.peers.recent(FRESH).await;
            let is_holder = |Heard { peer, missed }: &Heard| {
                (*missed <= LATE && peer.contested.contains(&delivery.sequence))
                    || (*missed == 0 && runs(peer, job))
            };
            let return_by = *inlet.holders_return_by.lock();
            let is_held = roll.heard.iter().any(is_holder);
            if is_held || roll.called_at >= return_by {
                return is_held;
            }
            sleep(LOOK_AGAIN).await;
        }
    };
    // Handing it back could make a second copy of a job that is running.
    worker.grace_over.run_until_cancelled(is_held).await.unwrap_or(true)
}

/// Whether nobody else has taken up a job whose lease lapsed while it ran here. It waits for a broker that is away.
pub(super) async fn is_still_ours(worker: &Shared, job: &Job, delivery: &Delivery) -> bool {
    let mut pause = Pause::default();
    while delivery.receipt.renew(RENEWAL).await.is_err() {
        pause.wait().await;
    }
    let (roll, record) = tokio::join!(worker.peers.recent(Duration::ZERO), worker.spent.ask(job));
    // Without the store's word, another worker may have run it and gone.
    record.job.is_some()
        && !is_overtaken(&record, job, delivery.count)
        && !roll.heard.iter().any(|it| it.missed == 0 && runs(&it.peer, job))
}

/// This is all that a released worker tells.
fn runs(peer: &Peer, job: &Job) -> bool {
    peer.info.jobs.iter().any(|running| running.id == job.uuid() && running.attempt == job.attempt())
}
