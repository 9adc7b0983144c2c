//! Keeping held jobs in the order of their lines, although they are submitted side by side.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::events::{Events, Recording};
use crate::model::wire::Job;
use crate::{Error, Result};

/// The keys whose jobs are stored are forgotten when there are this many, or twice as many as were left last time.
const FEW_KEYS: usize = 4096;
/// With so many keys refused, all are.
const MOST_REFUSED: usize = 500_000;

/// The jobs of one request.
#[derive(Default)]
pub struct Lineup {
    last: Option<Arc<SetOnce<()>>>,
    keys: Arc<Mutex<Keys>>,
}

/// One job's place among them. The next job waits until this one has been sent, or this is dropped.
pub struct Spot {
    ahead: Option<Arc<SetOnce<()>>>,
    passed: Arc<SetOnce<()>>,
    /// A hash of its queue and its ordering key.
    key: Option<u64>,
    keys: Arc<Mutex<Keys>>,
}

#[derive(Default)]
struct Keys {
    /// For each ordering key, its latest job; or nothing, if one was refused.
    latest: HashMap<u64, Option<Recording>>,
    kept: usize,
}

impl Lineup {
    /// The next place. A job that is not held needs none.
    pub fn spot_for(&mut self, job: &Job) -> Option<Spot> {
        let passed = job.held.then(Arc::default)?;
        let key = job.ordering_key().map(|key| self.keys.lock().latest.hasher().hash_one((&job.queue, key)));
        Some(Spot {
            ahead: self.last.replace(Arc::clone(&passed)),
            passed,
            key,
            keys: Arc::clone(&self.keys),
        })
    }
}

impl Spot {
    /// Adds the job's `arrival` to `events`, after those of all the jobs before it.
    pub(super) async fn send(&self, events: &Events, arrival: &[u8]) -> Result<Recording> {
        self.wait().await;
        let recording = match self.key {
            Some(key) => self.keys.lock().send(key, events, arrival),
            None => Some(events.add(&[arrival])),
        };
        let _ = self.passed.set(());
        recording.ok_or_else(|| {
            Error::Full("an earlier job with this ordering_key was refused: send that one again first".into())
        })
    }

    /// Gives up the place. If the job `is_refused` for now, so are the later ones with its ordering key.
    pub async fn leave(self, is_refused: bool) {
        self.wait().await;
        if let Some(key) = self.key.filter(|_| is_refused) {
            self.keys.lock().set(key, None);
        }
    }

    async fn wait(&self) {
        if let Some(ahead) = &self.ahead {
            ahead.wait().await;
        }
    }
}

impl Drop for Spot {
    fn drop(&mut self) {
        let _ = self.passed.set(());
    }
}

impl Keys {
    fn send(&mut self, key: u64, events: &Events, arrival: &[u8]) -> Option<Recording> {
        let earlier = match self.latest.get(&key) {
            _ if self.kept >= MOST_REFUSED => return None,
            Some(latest) => Some(latest.as_ref()?),
            None => None,
        };
        let recording = events.add_after(&[arrival], earlier);
        self.set(key, recording.clone());
        recording
    }

    fn set(&mut self, key: u64, latest: Option<Recording>) {
        if self.kept >= MOST_REFUSED {
            return;
        }
        self.latest.insert(key, latest);
        if self.latest.len() >= FEW_KEYS.max(2 * self.kept) {
            self.latest.retain(|_, latest| latest.as_ref().is_none_or(|it| it.outcome() != Some(true)));
            self.kept = self.latest.len();
        }
    }
}
