//! Running the gate: it decides in the transaction that changes its jobs, and what it releases is published after.

mod alarm;
mod courses;
mod deciding;
mod releases;
mod slots;

use std::sync::Arc;

use jetjobs_core::query::Ended;
use jetjobs_core::queues::Queues;
use jetjobs_core::topology::Connection;
use jetjobs_gate::Rules;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use self::alarm::Alarm;
pub use self::courses::tell_workflows;
pub use self::deciding::{Bounds, Decided, decide, rules};
use self::releases::Releases;
pub use self::releases::repeat_releases;
use self::slots::Slots;
use crate::settings::QueueRecords;
use crate::store::{Result, Store, Transaction};

/// What one collector needs in order to run the gate. All that must last is in the store.
pub struct Keeper {
    queues: Queues,
    /// The queues as they were when the broker had last been seen to have lost nothing of them.
    confirmed: Mutex<QueueRecords>,
    pub slots: Slots,
    pub releases: Arc<Releases>,
    pub alarm: Alarm,
    /// Rings when a workflow has been left with work to be done outside a transaction.
    pub builder_wanted: Notify,
    /// The time up to which a store that has gone back is still to read `job-results`. Meanwhile workflows only hear of
    /// their jobs, or one would act on the ends that come first, and take the other jobs for what they were in the backup.
    pub unread_until: watch::Sender<Option<i64>>,
}

impl Keeper {
    pub fn new(connection: &Connection, queues: &Queues, store: &Store) -> Self {
        Self {
            queues: queues.clone(),
            confirmed: Mutex::default(),
            slots: Slots::new(connection),
            releases: Arc::new(Releases::new(connection, store)),
            alarm: Alarm::new(),
            builder_wanted: Notify::new(),
            unread_until: watch::Sender::default(),
        }
    }

    pub fn rules(&self, queue: &str) -> Option<Rules> {
        let settings = self.queues.settings.borrow();
        let is_in_doubt = self.confirmed.lock().get(queue) != settings.queues.get(queue).map(|it| &it.record);
        rules(&settings, queue, self.slots.of(queue)).map(|rules| Rules { is_in_doubt, ..rules })
    }

    /// A queue that some program has made anew, on a broker that has lost it, is not fair until its settings have
    /// been written back. Without this, it would release all its jobs.
    pub fn confirm(&self, queues: QueueRecords) {
        *self.confirmed.lock() = queues;
        self.alarm.ring_by(0);
    }

    pub async fn decide(&self, transaction: &mut Transaction, ended: &mut Ended) -> Result<Decided> {
        // A commit of plain jobs pays nothing for the gate.
        if transaction.agenda.is_empty() {
            return Ok(Decided::default());
        }
        self.releases.delete_published(transaction).await?;
        let max_body = self.unread_until.borrow().is_none().then(|| self.queues.limits().body.0);
        let bounds = Bounds { rules_of: &|queue| self.rules(queue), max_body };
        Box::pin(decide(transaction, &bounds, ended)).await
    }

    pub async fn follow_up(&self, Decided { release, alarm, has_backlog, wants_builder }: Decided) {
        if wants_builder {
            self.builder_wanted.notify_one();
        }
        alarm.into_iter().for_each(|at| self.alarm.ring_by(at));
        if has_backlog {
            self.slots.count_soon();
        }
        if let Some(release) = release {
            self.releases.begin(release).await;
        }
    }

    /// Wakes the clock for a changed setting or a new worker, for as long as it is polled.
    pub async fn watch(&self) {
        let settings = async {
            let mut settings = self.queues.settings.clone();
            while settings.changed().await.is_ok() {
                self.alarm.ring_by(0);
            }
        };
        tokio::join!(settings, self.slots.follow(&self.queues, || self.alarm.ring_by(0)));
    }
}
