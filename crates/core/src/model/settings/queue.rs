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
    pub fair: Option<bool>,
    pub tenant_concurrency: Option<u32>,
    pub tenant_rate: Option<Rate>,
    pub ordering_on_dead: Option<OnDead>,
}

/// What a dead job does to the later jobs with its ordering key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum OnDead {
    /// They go on.
    #[default]
    Continue,
    /// They wait until it is replayed or purged.
    Hold,
}

impl OnDead {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Continue => "continue",
            Self::Hold => "hold",
        }
    }
}

impl std::str::FromStr for OnDead {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        [Self::Continue, Self::Hold]
            .into_iter()
            .find(|it| it.as_str() == text)
            .ok_or("must be continue or hold")
    }
}

impl QueueSettings {
    /// A limit for each tenant implies a fair queue.
    fn fairness(&self) -> Option<bool> {
        self.fair.or((self.tenant_concurrency.is_some() || self.tenant_rate.is_some()).then_some(true))
    }

    pub fn check(&self) -> Result<()> {
        if self.lease.is_some_and(|lease| !(Period::seconds(1)..=Period::seconds(3600)).contains(&lease)) {
            return Err(Error::invalid("lease", "must be between 1s and 1h"));
        }
        self.concurrency.map(|most| check_concurrency("concurrency", most)).transpose()?;
        self.tenant_concurrency.map(|most| check_concurrency("tenant_concurrency", most)).transpose()?;
        if self.fair == Some(false) && (self.tenant_concurrency.is_some() || self.tenant_rate.is_some()) {
            return Err(Error::invalid(
                "fair",
                "cannot be false while tenant_concurrency or tenant_rate is set",
            ));
        }
        self.max_attempts.map(check_max_attempts).transpose()?;
        self.timeout.map(|timeout| check_timeout(timeout.0)).transpose()?;
        self.backoff.as_ref().map_or(Ok(()), Backoff::check)
    }
}

pub fn check_concurrency(field: &str, most: u32) -> Result<()> {
    match most {
        1..=1_000_000 => Ok(()),
        _ => Err(Error::invalid(field, "must be between 1 and 1000000")),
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
        let fair = live.fairness().or(configured.fairness()).unwrap_or(false);
        Policy {
            fair,
            tenant_concurrency: live.tenant_concurrency.or(configured.tenant_concurrency).filter(|_| fair),
            tenant_rate: live.tenant_rate.or(configured.tenant_rate).filter(|_| fair),
            ordering_on_dead: live.ordering_on_dead.or(configured.ordering_on_dead).unwrap_or_default(),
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
    /// Whether every job waits its tenant's turn.
    pub fair: bool,
    pub tenant_concurrency: Option<u32>,
    pub tenant_rate: Option<Rate>,
    pub ordering_on_dead: OnDead,
}

impl Default for Policy {
    fn default() -> Self {
        QueueRecord::default().policy()
    }
}
