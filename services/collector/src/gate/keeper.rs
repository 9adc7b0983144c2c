use std::sync::atomic::{AtomicI64, Ordering};

use jetjobs_core::query::Ended;
use jetjobs_core::queues::Queues;
use jetjobs_core::topology::Connection;
use jetjobs_gate::Rules;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::deciding::{self, Decided};
use super::releases::Releases;
use super::slots::Slots;
use crate::settings::QueueRecords;
use crate::store::{Result, Store, Transaction};

/// What one collector needs in order to run the gate. All that must last is in the store.
pub struct Keeper {
    pub(super) queues: Queues,
    /// The queues as they were when the broker had last been seen to have lost nothing of them.
    confirmed: Mutex<QueueRecords>,
    pub(super) slots: Slots,
    pub(super) releases: Releases,
    /// When the clock will next look, and what has it look sooner.
    pub(super) alarm: AtomicI64,
    pub(super) alarm_moved: Notify,
}

impl Keeper {
    pub fn new(connection: &Connection, queues: &Queues, store: &Store) -> Self {
        Self {
            queues: queues.clone(),
            confirmed: Mutex::default(),
            slots: Slots::new(connection),
            releases: Releases::new(connection, store),
            alarm: AtomicI64::new(i64::MAX),
            alarm_moved: Notify::new(),
        }
    }

    pub(super) fn rules(&self, queue: &str) -> Option<Rules> {
        let settings = self.queues.settings.borrow();
        let is_in_doubt = self.confirmed.lock().get(queue) != settings.queues.get(queue).map(|it| &it.record);
        deciding::rules(&settings, queue, self.slots.of(queue)).map(|rules| Rules { is_in_doubt, ..rules })
    }

    /// A queue that some program has made anew, on a broker that has lost it, is not fair until its settings have
    /// been written back. Without this, it would release all its jobs.
    pub fn confirm(&self, queues: QueueRecords) {
        *self.confirmed.lock() = queues;
        self.wake_by(0);
    }

    pub async fn decide(&self, transaction: &mut Transaction, ended: &mut Ended) -> Result<Decided> {
        if transaction.agenda.is_empty() {
            return Ok(Decided::default());
        }
        transaction.delete_releases(&self.releases.take_published()).await?;
        Box::pin(deciding::decide(transaction, &|queue| self.rules(queue), ended)).await
    }

    /// It waits for the broker, so that the gate decides no faster than its jobs can be published.
    pub async fn follow_up(&self, Decided { release, alarm, has_backlog }: Decided) {
        alarm.into_iter().for_each(|at| self.wake_by(at));
        if has_backlog {
            self.slots.want();
        }
        if let Some(release) = release {
            Box::pin(self.releases.publish(release)).await;
        }
    }

    pub(super) fn wake_by(&self, time: i64) {
        if time < self.alarm.fetch_min(time, Ordering::Relaxed) {
            self.alarm_moved.notify_one();
        }
    }
}
