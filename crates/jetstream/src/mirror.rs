//! A copy of a bucket in memory, for what must be consulted on every job.
//!
//! It reads by sequence, when a write is announced and once a second besides. A watching consumer
//! would go deaf for many seconds when its server dies, and a cancellation cannot wait for that.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::{Bucket, Calls, Error, Result};

const POLL: Duration = Duration::from_secs(1);
/// A bucket that was deleted and made again starts its revisions over; a reload notices.
const RELOAD: Duration = Duration::from_secs(300);

/// What a bucket's entries add up to.
pub trait Mirrored: Default + Send + Sync + 'static {
    /// Takes in one entry. An empty value means that the key was deleted.
    fn apply(&mut self, key: &str, value: &[u8]);
}

/// Loads `bucket`, and keeps the copy current for as long as anyone holds it.
pub async fn mirror<T: Mirrored>(bucket: Bucket) -> Result<watch::Receiver<T>> {
    let changed = bucket.changed.as_ref().ok_or(Error::no_answer("the bucket's writes are not announced"))?;
    let announcements = changed.listen().await?;
    let (copy, receiver) = watch::channel(T::default());
    let revision = reload(&bucket, &copy).await?;
    tokio::spawn(async move {
        tokio::select! {
            () = copy.closed() => {}
            () = follow(&bucket, &copy, revision, announcements) => {}
        }
    });
    Ok(receiver)
}

async fn follow<T: Mirrored>(
    bucket: &Bucket,
    copy: &watch::Sender<T>,
    revision: u64,
    mut announcements: Calls,
) {
    let mut revision = Some(revision);
    let mut loaded_at = Instant::now();
    loop {
        if let Ok(None) = tokio::time::timeout(POLL, announcements.next()).await {
            return;
        }
        while let Some(Some(_)) = announcements.next().now_or_never() {}
        revision = match revision {
            Some(revision) if loaded_at.elapsed() < RELOAD => catch_up(bucket, copy, revision).await.ok(),
            _ => {
                loaded_at = Instant::now();
                reload(bucket, copy).await.ok()
            }
        };
    }
}

async fn reload<T: Mirrored>(bucket: &Bucket, copy: &watch::Sender<T>) -> Result<u64> {
    let fresh = watch::Sender::new(T::default());
    let revision = catch_up(bucket, &fresh, 0).await?;
    copy.send_replace(fresh.send_replace(T::default()));
    Ok(revision)
}

async fn catch_up<T: Mirrored>(bucket: &Bucket, copy: &watch::Sender<T>, mut revision: u64) -> Result<u64> {
    loop {
        let entries = bucket.scan(">", revision + 1).await?;
        let Some(last) = entries.last() else { return Ok(revision) };
        revision = last.sequence;
        copy.send_modify(|copy| entries.iter().for_each(|entry| copy.apply(&entry.subject, &entry.payload)));
    }
}
