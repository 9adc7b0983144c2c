use jetjobs_core::Result;
use jetjobs_core::model::settings::Period;
use serde::Deserialize;

use super::between;

/// The `[retention]` section.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct Retention {
    /// How long succeeded and cancelled jobs are kept.
    pub ended: Period,
    /// How long dead jobs are kept; until they are purged, if not set.
    pub dead: Option<Period>,
    /// How long an idempotency key is kept.
    pub keys: Period,
}

impl Default for Retention {
    fn default() -> Self {
        Self { ended: Period::seconds(7 * 24 * 3600), dead: None, keys: Period::seconds(24 * 3600) }
    }
}

impl Retention {
    pub(super) fn check(&self) -> Result<()> {
        let check = |field, period| between(field, period, Period::seconds(1)..=Period(Period::MAX));
        check("ended", self.ended)?;
        self.dead.map(|dead| check("dead", dead)).transpose()?;
        check("keys", self.keys)
    }
}
