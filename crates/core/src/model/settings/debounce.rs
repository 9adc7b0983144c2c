use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Period;
use crate::model::{names, wire};
use crate::{Error, Result};

/// Makes one run of a burst of jobs with the same key. Only the last of them runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Debounce {
    /// Jobs of one queue and tenant with this key replace each other.
    #[cfg_attr(feature = "openapi", schema(min_length = 1, max_length = 512))]
    key: String,
    /// The job runs once no other has come for this long.
    #[serde(rename = "for")]
    #[cfg_attr(feature = "openapi", schema(value_type = String, example = "5s"))]
    quiet: Period,
    /// It runs this long after the first of the burst, even if others keep coming.
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>, example = "1m"))]
    at_most: Option<Period>,
}

impl Debounce {
    /// The job runs once no other with this `key` has come for `quiet`.
    pub fn new(key: impl Into<String>, quiet: Duration) -> Self {
        Self { key: key.into(), quiet: Period(quiet), at_most: None }
    }

    /// It runs this long after the first of its burst, even if others keep coming.
    #[must_use]
    pub fn at_most(self, at_most: Duration) -> Self {
        Self { at_most: Some(Period(at_most)), ..self }
    }

    /// The key that the jobs of a burst share.
    pub fn key(&self) -> &str {
        &self.key
    }

    pub(crate) fn into_wire(self) -> Result<wire::Debounce> {
        names::check_key("debounce.key", &self.key)?;
        let longest = Period(Period::MAX);
        if !(Period(Duration::from_millis(1))..=longest).contains(&self.quiet) {
            return Err(Error::invalid("debounce.for", format!("must be between 1ms and {longest}")));
        }
        if self.at_most.is_some_and(|at_most| !(self.quiet..=longest).contains(&at_most)) {
            let reason = format!("must be between `for`, which is {}, and {longest}", self.quiet);
            return Err(Error::invalid("debounce.at_most", reason));
        }
        let ms = |period: Period| period.0.as_millis() as u64;
        Ok(wire::Debounce { key: self.key, for_ms: ms(self.quiet), at_most_ms: self.at_most.map_or(0, ms) })
    }

    pub(crate) fn from_wire(wire::Debounce { key, for_ms, at_most_ms }: wire::Debounce) -> Self {
        let period = |ms| Period(Duration::from_millis(ms));
        Self { key, quiet: period(for_ms), at_most: (at_most_ms > 0).then(|| period(at_most_ms)) }
    }
}
