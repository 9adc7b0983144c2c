use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Backoff, Period, Rate};
use crate::{Error, Result};

/// What someone has said about a queue. The rest is left to the defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueSettings {
    pub lease: Option<Period>,
    pub max_attempts: Option<u32>,
    pub backoff: Option<Backoff>,
    pub timeout: Option<Period>,
    pub concurrency: Option<u32>,
    pub rate: Option<Rate>,
    pub paused: Option<bool>,
}

impl QueueSettings {
    pub fn check(&self) -> Result<()> {
        if self.lease.is_some_and(|lease| !(Period::seconds(1)..=Period::seconds(3600)).contains(&lease)) {
            return Err(Error::invalid("lease", "must be between 1s and 1h"));
        }
        if self.concurrency.is_some_and(|concurrency| !(1..=1_000_000).contains(&concurrency)) {
            return Err(Error::invalid("concurrency", "must be between 1 and 1000000"));
        }
        self.max_attempts.map(check_max_attempts).transpose()?;
        self.timeout.map(|timeout| check_timeout(timeout.0)).transpose()?;
        self.backoff.as_ref().map_or(Ok(()), Backoff::check)
    }
}

pub(crate) fn check_max_attempts(max_attempts: u32) -> Result<()> {
    match max_attempts {
        1..=10_000 => Ok(()),
        _ => Err(Error::invalid("max_attempts", "must be between 1 and 10000")),
    }
}

pub(crate) fn check_timeout(timeout: Duration) -> Result<()> {
    if !(Duration::from_millis(1)..=Period::MAX).contains(&timeout) {
        return Err(Error::invalid("timeout", format!("must be between 1ms and {}", Period(Period::MAX))));
    }
    Ok(())
}

/// A queue as the settings bucket holds it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueRecord {
    /// From the dispatcher's configuration.
    pub configured: QueueSettings,
    /// Changed while running. These win, until they are cleared.
    pub live: QueueSettings,
}

impl QueueRecord {
    pub fn policy(&self) -> Policy {
        let Self { configured, live } = self;
        Policy {
            lease: live.lease.or(configured.lease).unwrap_or(Period::seconds(15)).0,
            max_attempts: live.max_attempts.or(configured.max_attempts).unwrap_or(4),
            backoff: live.backoff.as_ref().or(configured.backoff.as_ref()).cloned().unwrap_or_default(),
            timeout: live.timeout.or(configured.timeout).unwrap_or(Period::seconds(30 * 60)).0,
            concurrency: live.concurrency.or(configured.concurrency),
            rate: live.rate.or(configured.rate),
            paused: live.paused.or(configured.paused).unwrap_or(false),
        }
    }
}

/// The settings in force for a queue.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// How soon a dead worker's jobs move on.
    pub lease: Duration,
    pub max_attempts: u32,
    pub backoff: Backoff,
    /// How long one attempt may take.
    pub timeout: Duration,
    /// How many jobs may run at once, across all workers.
    pub concurrency: Option<u32>,
    /// How fast jobs may start, across all workers.
    pub rate: Option<Rate>,
    /// Whether workers leave the queue alone.
    pub paused: bool,
}

impl Default for Policy {
    fn default() -> Self {
        QueueRecord::default().policy()
    }
}
