//! Waiting for a condition.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// How long anything may take. It is no claim about speed: it only ends a test that would hang.
pub const PATIENCE: Duration = Duration::from_secs(90);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Waits until `holds`. Panics after [`PATIENCE`], saying `what` it was waiting for.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    until_some(what, async || holds().await.then_some(())).await;
}

/// Waits until `look` finds something. Panics after [`PATIENCE`], saying `what` it was waiting for.
pub async fn until_some<T>(what: &str, look: impl AsyncFnMut() -> Option<T>) -> T {
    within(PATIENCE, look).await.unwrap_or_else(|| panic!("waited {PATIENCE:?} in vain for {what}"))
}

/// Waits until `count` is `wanted`, for as long as it keeps getting closer.
pub async fn until_count(what: &str, wanted: u64, mut count: impl AsyncFnMut() -> u64) {
    let mut gap = u64::MAX;
    while gap > 0 {
        let closer = async || Some(count().await.abs_diff(wanted)).filter(|now| *now < gap);
        gap = until_some(&format!("{wanted} {what}"), closer).await;
        sleep(if gap > 0 { LONGEST_PAUSE } else { Duration::ZERO }).await;
    }
}

pub(crate) async fn within<T>(patience: Duration, mut look: impl AsyncFnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    loop {
        let found = look().await;
        if found.is_some() || began.elapsed() > patience {
            return found;
        }
        sleep((began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}
