//! Schedules that should have fired. One that falls due while the server's storage is full never does.

use std::time::Duration;

use jetjobs_core::{
    Result,
    broker::{Delivery, Stored},
    time,
};
use jiff::Timestamp;

use super::forwarder::Forwarder;

/// Well beyond the few seconds by which a cluster fires late while it elects a leader.
const OVERDUE: Duration = Duration::from_secs(15);
const PAGE: usize = 1000;
/// No index gives schedules by time, so each sweep walks on a little, for as long as it finds none.
const QUIET_PAGES: usize = 4;
const MOST_PAGES: usize = 50;

/// Forwards the overdue jobs among those that follow `cursor`.
pub(super) async fn forward(forwarder: &Forwarder, cursor: &mut u64) -> Result<()> {
    let (broker, names) = (forwarder.pipeline.broker(), forwarder.pipeline.names());
    let mut quiet_pages = 0;
    for _ in 0..MOST_PAGES {
        let page = broker.scan(&names.schedule, &names.waiting(">"), *cursor + 1, PAGE).await?;
        *cursor = page.last().map_or(0, |last| last.sequence);
        quiet_pages += 1;
        for schedule in page.into_iter().filter(is_overdue) {
            quiet_pages = 0;
            // The page may have come from a replica that has not heard of the firing yet.
            if let Some(schedule) = broker.last_message(&names.schedule, &schedule.subject).await? {
                tracing::warn!(subject = schedule.subject, "forwarding a job whose schedule did not fire");
                forwarder.forward(&Delivery::from_stored(&names.schedule, schedule)).await?;
            }
        }
        if *cursor == 0 || quiet_pages == QUIET_PAGES {
            break;
        }
    }
    Ok(())
}

/// A message with no time on it will never fire either.
fn is_overdue(schedule: &Stored) -> bool {
    let header = schedule.headers.as_ref().and_then(|headers| headers.get("Nats-Schedule"));
    let due = header.and_then(|header| header.as_str().strip_prefix("@at ")?.parse::<Timestamp>().ok());
    time::between(due.map_or(0, Timestamp::as_microsecond).max(schedule.stored_at), time::now()) > OVERDUE
}
