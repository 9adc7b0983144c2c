use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::settings::Period;
use super::wire::clip;
use super::{Moment, time};

/// A time in a job's life, given as a duration or as a moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum When {
    /// This long after the job is accepted.
    After(Duration),
    At(Timestamp),
}

impl When {
    /// For a job that is accepted `now`.
    pub(super) fn at(self, now: i64) -> i64 {
        match self {
            Self::After(wait) => time::after(now, wait),
            Self::At(at) => at.as_microsecond(),
        }
    }
}

impl FromStr for When {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains(':') && text.trim_start().contains(['-', ' ']) {
            return text.parse().map(|Moment(at)| Self::At(at));
        }
        text.parse().map(|Period(wait)| Self::After(wait)).map_err(|_| {
            let text = clip(text.to_owned(), 64);
            format!("{text:?} is not a duration such as 30s or 2h, or a time such as 2030-01-31T09:00:00Z")
        })
    }
}

impl fmt::Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::After(wait) => Period(wait).fmt(f),
            Self::At(at) => at.fmt(f),
        }
    }
}

impl TryFrom<String> for When {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<When> for String {
    fn from(when: When) -> Self {
        when.to_string()
    }
}
