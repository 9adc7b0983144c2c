//! Times as the wire has them: microseconds since the Unix epoch, zero for none.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;

pub fn now() -> i64 {
    after(0, SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub fn after(time: i64, wait: Duration) -> i64 {
    time.saturating_add(i64::try_from(wait.as_micros()).unwrap_or(i64::MAX))
}

/// How long it is from `earlier` to `later`; zero if they are the other way round.
pub fn between(earlier: i64, later: i64) -> Duration {
    Duration::from_micros(later.saturating_sub(earlier).try_into().unwrap_or(0))
}

/// The time for people and JSON, if it is set.
pub fn timestamp(time: i64) -> Option<Timestamp> {
    (time != 0).then(|| Timestamp::from_microsecond(time).ok()).flatten()
}

/// The time for spans.
pub fn system(time: i64) -> SystemTime {
    UNIX_EPOCH + between(0, time)
}
