//! A copy of a bucket in memory, for what must be consulted on every job.
//!
//! It reads by sequence, when a write is announced and once a second besides. A watching consumer
//! would go deaf for many seconds when its server dies, and a cancellation cannot wait for that.
//!
//! A bucket can be purged, made anew or rolled back. It is then read again from its start, over the copy.
//! What it has lost stays in the copy until the next reload, so that its owners have time to write it back.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use jiff::Timestamp;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::bucket::PAGE;
use crate::{Bucket, Calls, Error, Result, Stored};

const POLL: Duration = Duration::from_secs(1);
/// How long a read may take before it is made once more.
const SECOND_TRY: Duration = Duration::from_millis(250);
/// How long the copy may keep an entry that has gone without a trace.
const RELOAD: Duration = Duration::from_secs(300);

/// A page of a large bucket keeps the server busy however few entries it has. So after one that was not full, the
/// next is put off for so many times as long as that took, up to a limit.
const THRIFT: u32 = 3;
const LONGEST_REST: Duration = Duration::from_millis(200);

/// How often the end of a bucket is looked at while the rest is being read again.
const GLANCE: Duration = Duration::from_millis(100);

/// What a bucket's entries add up to.
pub trait Mirrored: Default + Send + Sync + 'static {
    /// Takes in one entry. An empty value means that the key was deleted.
    fn apply(&mut self, key: &str, value: &[u8]);
}

/// It is kept current for as long as anyone holds the copy.
pub struct Mirror<T> {
    bucket: Bucket,
    copy: watch::Sender<T>,
    place: Mutex<Place>,
}

/// How far the copy has been read, and from which bucket.
struct Place {
    /// The revision and time of the last entry.
    last: Option<(u64, Timestamp)>,
    created: Timestamp,
    /// The one in which the bucket was last seen to be the same.
    session: CancellationToken,
    loaded_at: Instant,
    next_page_at: Instant,
}

impl<T: Mirrored> Mirror<T> {
    pub async fn start(bucket: Bucket) -> Result<(Arc<Self>, watch::Receiver<T>)> {
        let changed =
            bucket.changed.as_ref().ok_or(Error::no_answer("the bucket's writes are not announced"))?;
        let (announcements, (copy, receiver)) = (changed.listen().await?, watch::channel(T::default()));
        let place = Mutex::new(Place::load(&bucket, &copy).await?);
        let mirror = Arc::new(Self { bucket, copy, place });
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
        let mut place = self.place.lock().await;
        if !place.read_on(&self.bucket, &self.copy).await? {
            *place = self.reload(&self.copy).await?;
        }
        if place.loaded_at.elapsed() > RELOAD {
            let fresh = watch::Sender::new(T::default());
            *place = self.reload(&fresh).await?;
            self.copy.send_replace(fresh.send_replace(T::default()));
        }
        Ok(())
    }

    /// A large bucket takes seconds to read, and its newest entries cannot wait for that.
    async fn reload(&self, copy: &watch::Sender<T>) -> Result<Place> {
        tokio::select! {
            place = Place::load(&self.bucket, copy) => place,
            Err(error) = self.follow_end() => Err(error),
        }
    }

    async fn follow_end(&self) -> Result<Infallible> {
        let end = insist(|| self.bucket.stream.info()).await?.state.last_seq;
        let (mut revision, mut not_before) = (end.saturating_sub(PAGE as u64), Instant::now());
        loop {
            let page = page(&self.bucket, revision, &mut not_before).await?;
            match page.last().filter(|last| last.sequence > revision) {
                Some(last) => {
                    revision = last.sequence;
                    take_in(&self.copy, &page);
                }
                None => sleep(GLANCE).await,
            }
        }
    }
}

impl Place {
    async fn load(bucket: &Bucket, copy: &watch::Sender<impl Mirrored>) -> Result<Self> {
        let session = bucket.stream.jetstream.link().session();
        let created = bucket.stream.info().await?.created;
        let mut place =
            Self { last: None, created, session, loaded_at: Instant::now(), next_page_at: Instant::now() };
        // If the bucket is replaced even now, the next look notices.
        place.read_on(bucket, copy).await.map(|_| place)
    }

    /// Takes in what follows. Says whether the bucket is still the one that was read up to here.
    async fn read_on(&mut self, bucket: &Bucket, copy: &watch::Sender<impl Mirrored>) -> Result<bool> {
        loop {
            // From the last entry itself: to find it unchanged is proof enough.
            let revision = self.last.map_or(0, |(revision, _)| revision);
            let session = bucket.stream.jetstream.link().session();
            let page = page(bucket, revision, &mut self.next_page_at).await?;
            let (same, entries) = page.split_at(page.partition_point(|entry| entry.sequence <= revision));
            let is_intact = match same.first() {
                Some(entry) => Some(mark(entry)) == self.last,
                None => revision == 0 || self.has_only_moved_on(bucket, revision).await?,
            };
            if !is_intact {
                return Ok(false);
            }
            self.session = session;
            let Some(last) = entries.last() else { return Ok(true) };
            self.last = Some(mark(last));
            take_in(copy, entries);
        }
    }

    /// Whether the entry at `revision` has gone in the ordinary way. A rollback takes a restart, which ends the session.
    async fn has_only_moved_on(&self, bucket: &Bucket, revision: u64) -> Result<bool> {
        let info = insist(|| bucket.stream.info()).await?;
        let is_within = (info.state.first_seq..=info.state.last_seq).contains(&revision);
        Ok(is_within && info.created == self.created && !self.session.is_cancelled())
    }
}

async fn page(bucket: &Bucket, revision: u64, not_before: &mut Instant) -> Result<Vec<Stored>> {
    if insist(|| bucket.peek(revision + 1)).await?.is_none() {
        return insist(|| bucket.peek(revision)).await.map(Vec::from_iter);
    }
    if Instant::now() < *not_before {
        sleep_until(*not_before).await;
    }
    let (began, page) = (Instant::now(), insist(|| bucket.scan(">", revision)).await?);
    if page.len() < PAGE {
        *not_before = Instant::now() + (began.elapsed() * THRIFT).min(LONGEST_REST);
    }
    Ok(page)
}

/// Gives the first answer to a read that is repeated at doubling intervals. Any server of a cluster may be the one to get it,
/// and if that dies, nothing tells us before the timeout.
async fn insist<F: Future>(read: impl Fn() -> F) -> F::Output {
    let (mut tries, mut patience) = (FuturesUnordered::new(), SECOND_TRY);
    loop {
        tries.push(read());
        match timeout(patience, tries.next()).await {
            Ok(Some(answer)) => return answer,
            _ => patience *= 2,
        }
    }
}

fn take_in(copy: &watch::Sender<impl Mirrored>, entries: &[Stored]) {
    copy.send_modify(|copy| entries.iter().for_each(|entry| copy.apply(&entry.subject, &entry.payload)));
}

fn mark(entry: &Stored) -> (u64, Timestamp) {
    (entry.sequence, entry.time)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn reads_that_are_lost_hold_up_no_later_one() {
        let tries = Cell::new(0);
        let read = || async {
            tries.set(tries.get() + 1);
            if tries.get() < 3 { std::future::pending().await } else { tries.get() }
        };
        assert_eq!(insist(read).await, 3);
    }
}
