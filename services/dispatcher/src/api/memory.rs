//! One bound on all the bodies in memory, coming and going.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jetjobs_runtime::Config;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::types::{Problem, Result};

/// Memory is counted in whole units, rounded down: large bodies can never crowd out ordinary ones.
const UNIT: u64 = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct Memory {
    units: Arc<Semaphore>,
    pub(super) total: u64,
}

/// A part of the bound, given back on drop.
pub(super) struct Share {
    memory: Memory,
    taken: Option<OwnedSemaphorePermit>,
}

impl Memory {
    pub(super) fn new(config: &Config) -> Self {
        // A job with the largest payload and result must be readable, whatever is configured.
        let total = config.http.body_memory.0.max(config.limits.body.0.saturating_mul(2) + 4 * UNIT);
        Self { units: Arc::new(Semaphore::new(units(total) as usize)), total }
    }

    pub(super) fn empty_share(&self) -> Share {
        Share { memory: self.clone(), taken: None }
    }

    /// Takes a share all at once, waiting a moment if there is no room.
    pub(super) async fn share(&self, bytes: u64) -> Result<Share> {
        let acquire = Arc::clone(&self.units).acquire_many_owned(units(bytes.min(self.total)));
        match tokio::time::timeout(PATIENCE, acquire).await {
            Ok(Ok(taken)) => Ok(Share { memory: self.clone(), taken: Some(taken) }),
            _ => Err(exhausted()),
        }
    }
}

impl Share {
    /// Makes the share cover `bytes`. It never waits: two that grew while holding on could wait for each other.
    pub(super) fn resize(&mut self, bytes: u64) -> Result<()> {
        let taken = self.taken.as_ref().map_or(0, |taken| taken.num_permits() as u32);
        let wanted = units(bytes);
        if wanted > taken {
            let more = Arc::clone(&self.memory.units).try_acquire_many_owned(wanted - taken);
            let mut all = more.map_err(|_| exhausted())?;
            if let Some(taken) = self.taken.take() {
                all.merge(taken);
            }
            self.taken = Some(all);
        } else if let Some(permit) = self.taken.as_mut().filter(|_| wanted < taken) {
            drop(permit.split((taken - wanted) as usize));
        }
        Ok(())
    }

    /// Keeps the share for as long as any slice of `bytes` lives.
    pub(super) fn attach(self, bytes: impl Into<Bytes>) -> Bytes {
        struct Counted {
            bytes: Bytes,
            _permit: OwnedSemaphorePermit,
        }
        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        match self.taken {
            Some(taken) => Bytes::from_owner(Counted { bytes: bytes.into(), _permit: taken }),
            None => bytes.into(),
        }
    }
}

fn units(bytes: u64) -> u32 {
    u32::try_from(bytes / UNIT).unwrap_or(u32::MAX)
}

fn exhausted() -> Problem {
    Problem::busy("too many large bodies are in memory just now (http.body_memory)")
}
