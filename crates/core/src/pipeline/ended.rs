//! Waiting for a job to end, by the collector's announcements.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use async_nats::Subscriber;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OnceCell},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::Pipeline;
use crate::{Error, Result, settings::Period, wire::Record};

/// Announcements are not stored, so one made during a reconnect is missed. This is the fallback.
const LOOK_AGAIN: Duration = Duration::from_secs(2);
const IDS_PER_ANNOUNCEMENT: usize = 32_768;

/// For each job that is waited for: how many wait, and their bell.
type ById = Arc<Mutex<HashMap<Uuid, (usize, Arc<Notify>)>>>;

#[derive(Default)]
pub(super) struct Waiters {
    by_id: ById,
    /// Started by the first wait, so that a process which never waits is sent nothing.
    listener: OnceCell<AbortOnDropHandle<()>>,
}

struct Waiter<'a> {
    by_id: &'a ById,
    id: Uuid,
    ended: Arc<Notify>,
}

impl<'a> Waiter<'a> {
    fn register(by_id: &'a ById, id: Uuid) -> Self {
        let mut all = by_id.lock();
        let (waiting, ended) = all.entry(id).or_default();
        *waiting += 1;
        Self { by_id, id, ended: Arc::clone(ended) }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if let Entry::Occupied(mut entry) = self.by_id.lock().entry(self.id) {
            entry.get_mut().0 -= 1;
            if entry.get().0 == 0 {
                entry.remove();
            }
        }
    }
}

impl Pipeline {
    /// Tells all who wait that these jobs have ended. The store must have committed that.
    pub async fn announce_ended(&self, ids: &[Uuid]) {
        for ids in ids.chunks(IDS_PER_ANNOUNCEMENT) {
            self.broker()
                .announce(self.names().ended(), ids.iter().flat_map(|id| id.into_bytes()).collect())
                .await;
        }
    }

    /// The job as soon as it has ended, or as it stands when the time is up.
    pub async fn wait(&self, id: Uuid, patience: Duration) -> Result<Record> {
        self.wait_until_end(id, patience, false).await
    }

    /// Like [`Self::wait`], for a job that is known to exist. It need not be stored yet.
    pub async fn wait_for_accepted(&self, id: Uuid, patience: Duration) -> Result<Record> {
        self.wait_until_end(id, patience, true).await
    }

    async fn wait_until_end(&self, id: Uuid, patience: Duration, mut is_new: bool) -> Result<Record> {
        let deadline = Instant::now() + patience.min(Period::MAX);
        let Waiters { by_id, listener } = &self.0.waiters;
        let start = || async {
            let announcements = self.broker().subscribe(self.names().ended()).await?;
            Ok::<_, Error>(AbortOnDropHandle::new(tokio::spawn(listen(announcements, Arc::clone(by_id)))))
        };
        let waiter = Waiter::register(by_id, id);
        loop {
            let announced = waiter.ended.notified();
            let is_last_look = Instant::now() >= deadline;
            let found = match listener.get_or_try_init(start).await {
                Err(error) => Err(error),
                // Proving that a job is not there is slow, and a new one is about to be.
                Ok(_) if is_new && !is_last_look => self.find(id, false).await,
                Ok(_) => self.get(id).await.map(Some),
            };
            is_new = false;
            match found {
                Ok(Some(record)) if is_last_look || record.state().is_end() => return Ok(record),
                Err(error) if is_last_look || !error.is_transient() => return Err(error),
                _ => {}
            }
            let _ = tokio::time::timeout_at(deadline.min(Instant::now() + LOOK_AGAIN), announced).await;
        }
    }
}

async fn listen(mut announcements: Subscriber, by_id: ById) {
    while let Some(announcement) = announcements.next().await {
        let by_id = by_id.lock();
        let (ids, _) = announcement.payload.as_chunks();
        ids.iter()
            .filter_map(|id| by_id.get(&Uuid::from_bytes(*id)))
            .for_each(|(_, ended)| ended.notify_waiters());
    }
}
