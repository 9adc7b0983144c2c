//! The collector's announcements of the jobs that have ended, and those who wait for them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use futures_util::StreamExt;
use jetjobs_jetstream::{Calls, Topic};
use parking_lot::Mutex;
use tokio::sync::futures::Notified;
use tokio::sync::{Notify, OnceCell};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::topology::Connection;
use crate::{Error, Result};

const IDS_PER_ANNOUNCEMENT: usize = 32_768;

/// For each job that is waited for: how many wait, and their bell.
type ById = Arc<Mutex<HashMap<Uuid, (usize, Arc<Notify>)>>>;

pub(super) struct Waiters {
    announcements: Topic,
    by_id: ById,
    /// Started by the first wait, so that a process which never waits is sent nothing.
    listener: OnceCell<AbortOnDropHandle<()>>,
}

pub(super) struct Waiter<'a> {
    by_id: &'a ById,
    id: Uuid,
    ended: Arc<Notify>,
}

/// Tells all who wait that jobs have ended. The store must have committed their ends.
pub struct Announcer(Topic);

impl Announcer {
    pub fn new(connection: &Connection) -> Self {
        Self(connection.topic(connection.names().ended()))
    }

    pub async fn announce(&self, ids: &[Uuid]) {
        for ids in ids.chunks(IDS_PER_ANNOUNCEMENT) {
            self.0.announce(ids.iter().flat_map(|id| id.into_bytes()).collect()).await;
        }
    }
}

impl Waiters {
    pub(super) fn new(announcements: Topic) -> Self {
        Self { announcements, by_id: ById::default(), listener: OnceCell::new() }
    }

    pub(super) fn register(&self, id: Uuid) -> Waiter<'_> {
        let mut all = self.by_id.lock();
        let (waiting, ended) = all.entry(id).or_default();
        *waiting += 1;
        Waiter { by_id: &self.by_id, id, ended: Arc::clone(ended) }
    }

    /// Makes sure that announcements are heard from now on.
    pub(super) async fn listen(&self) -> Result<()> {
        let start = || async {
            let ring = ring(self.announcements.listen().await?, Arc::clone(&self.by_id));
            Ok::<_, Error>(AbortOnDropHandle::new(tokio::spawn(ring)))
        };
        self.listener.get_or_try_init(start).await.map(drop)
    }
}

impl Waiter<'_> {
    pub(super) fn announced(&self) -> Notified<'_> {
        self.ended.notified()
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

async fn ring(mut announcements: Calls, by_id: ById) {
    while let Some(announcement) = announcements.next().await {
        let by_id = by_id.lock();
        let (ids, _) = announcement.payload.as_chunks();
        ids.iter()
            .filter_map(|id| by_id.get(&Uuid::from_bytes(*id)))
            .for_each(|(_, ended)| ended.notify_waiters());
    }
}
