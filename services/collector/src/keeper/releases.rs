//! Publishing what the gate has released.
//!
//! The collector that decided does so at once. If its lease runs out first, each job becomes an effect that looks
//! for an earlier copy before it publishes one.

use std::mem;
use std::sync::Arc;

use jetjobs_core::flow::Mover;
use jetjobs_core::lifecycle::is_untouched;
use jetjobs_core::model::time;
use jetjobs_core::model::wire::Job;
use jetjobs_core::retry::Condition;
use jetjobs_core::topology::Connection;
use jetjobs_core::{Error, Result, crash};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::store::{self, Action, CHUNK, Effect, Release, Store, Transaction};

pub struct Releases {
    /// Held while a release is being published.
    turn: Arc<tokio::sync::Mutex<()>>,
    store: Store,
    mover: Mover,
    /// Their rows are deleted with the next decision, which saves a commit.
    published: Mutex<Vec<Uuid>>,
    condition: Condition,
}

impl Releases {
    pub(super) fn new(connection: &Connection, store: &Store) -> Self {
        let condition = Condition::sound("releasing held jobs");
        Self {
            turn: Arc::default(),
            store: store.clone(),
            mover: Mover::new(connection),
            published: Mutex::default(),
            condition,
        }
    }

    /// Waits for the last release, and begins this one. So the gate decides while the broker stores, but no faster.
    pub(super) async fn begin(self: &Arc<Self>, release: Release) {
        let (turn, this) = (Arc::clone(&self.turn).lock_owned().await, Arc::clone(self));
        tokio::spawn(async move {
            this.publish(release).await;
            drop(turn);
        });
    }

    /// Waits until the last release has been published.
    pub async fn finish(&self) {
        drop(self.turn.lock().await);
    }

    async fn publish(&self, mut release: Release) {
        crash::point("collector-before-release");
        if self.condition.note(self.send(&mut release).await).is_some() {
            crash::point("collector-after-release");
            self.published.lock().push(release.id);
        }
    }

    /// Whether a release has been published, and its row is still to be deleted.
    pub fn has_published(&self) -> bool {
        !self.published.lock().is_empty()
    }

    pub async fn delete_published(&self, transaction: &mut Transaction) -> store::Result<()> {
        transaction.delete_releases(&self.take_published()).await
    }

    fn take_published(&self) -> Vec<Uuid> {
        mem::take(&mut self.published.lock())
    }

    async fn send(&self, release: &mut Release) -> Result<()> {
        // A store that forgot a release would make it again.
        self.store.sync().await?;
        let rest = &release.jobs[release.at_hand.len()..];
        self.send_together(mem::take(&mut release.at_hand), release.leased_until).await?;
        for copies in rest.chunks(CHUNK) {
            let mut records = self.store.get_many(&Vec::from_iter(copies.iter().map(Job::uuid))).await?;
            let job = |copy: &Job| records.remove(&copy.uuid()).filter(|it| is_untouched(it, copy))?.job;
            self.send_together(copies.iter().filter_map(job).collect(), release.leased_until).await?;
        }
        Ok(())
    }

    async fn send_together(&self, jobs: Vec<Job>, leased_until: i64) -> Result<()> {
        if time::now() >= leased_until {
            return Err(Error::Unavailable("it took too long".into()));
        }
        self.mover.move_all(jobs).await
    }
}

/// Takes over the releases whose lease ended before `time`.
pub async fn repeat_releases(transaction: &mut Transaction, time: i64) -> store::Result<()> {
    for job in transaction.take_releases(time).await? {
        let mut effect = Effect::new(Action::PutBack, &job);
        effect.tries = 1;
        transaction.cause(effect);
    }
    Ok(())
}
