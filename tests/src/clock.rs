//! Moments are microseconds since the epoch, on the one clock that all of a rig's processes share.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp};

pub(crate) fn now() -> i64 {
    Timestamp::now().as_microsecond()
}

pub(crate) fn after(moment: i64, wait: Duration) -> i64 {
    moment.saturating_add(wait.as_micros().try_into().unwrap_or(i64::MAX))
}

pub(crate) fn between(from: i64, until: i64) -> Duration {
    Duration::from_micros(until.saturating_sub(from).try_into().unwrap_or(0))
}

/// Reads a duration such as `250ms` or `7d`.
pub(crate) fn duration(text: &str) -> Option<Duration> {
    text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

/// Reads a time in RFC 3339.
pub(crate) fn moment(text: &str) -> Option<i64> {
    text.parse().ok().map(Timestamp::as_microsecond)
}
