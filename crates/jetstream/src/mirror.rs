//! A copy of a bucket in memory, for what must be consulted on every job.
//!
//! It reads by sequence, when a write is announced and once a second besides. A watching consumer
//! would go deaf for many seconds when its server dies, and a cancellation cannot wait for that.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout};

use crate::{Bucket, Calls, Error, Result};

const POLL: Duration = Duration::from_secs(1);
/// A bucket that was deleted and made again starts its revisions over; a reload notices.
const RELOAD: Duration = Duration::from_secs(300);

/// What a bucket's entries add up to.
pub trait Mirrored: Default + Send + Sync + 'static {
    /// Takes in one entry. An empty value means that the key was deleted.
    fn apply(&mut self, key: &str, value: &[u8]);
}

/// It is kept current for as long as anyone holds the copy.
pub struct Mirror<T> {
    bucket: Bucket,
    copy: watch::Sender<T>,
    /// The last revision in the copy, and when that was loaded whole. Unset after a failure.
    read: Mutex<Option<(u64, Instant)>>,
}

impl<T: Mirrored> Mirror<T> {
    pub async fn start(bucket: Bucket) -> Result<(Arc<Self>, watch::Receiver<T>)> {
        let changed =
            bucket.changed.as_ref().ok_or(Error::no_answer("the bucket's writes are not announced"))?;
        let (announcements, (copy, receiver)) = (changed.listen().await?, watch::channel(T::default()));
        let mirror = Arc::new(Self { bucket, copy, read: Mutex::default() });
        mirror.catch_up().await?;
        let follower = Arc::clone(&mirror);
        tokio::spawn(async move {
            tokio::select! {
                () = follower.copy.closed() => {}
                () = follower.follow(announcements) => {}
            }
        });
        Ok((mirror, receiver))
    }

    async fn follow(&self, mut announcements: Calls) {
        while !matches!(timeout(POLL, announcements.next()).await, Ok(None)) {
            while let Some(Some(_)) = announcements.next().now_or_never() {}
            let _ = self.catch_up().await;
        }
    }

    /// Takes in what has been written by now.
    pub async fn catch_up(&self) -> Result<()> {
        let mut read = self.read.lock().await;
        *read = Some(match read.take().filter(|(_, loaded_at)| loaded_at.elapsed() < RELOAD) {
            Some((revision, loaded_at)) => (self.read_into(&self.copy, revision).await?, loaded_at),
            None => {
                let fresh = watch::Sender::new(T::default());
                let revision = self.read_into(&fresh, 0).await?;
                self.copy.send_replace(fresh.send_replace(T::default()));
                (revision, Instant::now())
            }
        });
        Ok(())
    }

    async fn read_into(&self, copy: &watch::Sender<T>, mut revision: u64) -> Result<u64> {
        loop {
            let entries = self.bucket.scan(">", revision + 1).await?;
            let Some(last) = entries.last() else { return Ok(revision) };
            revision = last.sequence;
            copy.send_modify(|copy| {
                entries.iter().for_each(|entry| copy.apply(&entry.subject, &entry.payload))
            });
        }
    }
}
