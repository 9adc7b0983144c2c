//! Removing cancellations, which every worker keeps in memory, once no copy of their job can be left.

use std::time::Duration;

use jetjobs_core::{
    Pipeline, Result,
    broker::Stored,
    names::check_name,
    time,
    wire::{Cancellation, Message},
};

/// Longer than a worker that had not yet heard of a cancellation can take to publish one more copy.
const MARGIN: Duration = Duration::from_hours(1);

/// Removes the spent cancellations among a page of those that follow `cursor`.
pub(super) async fn remove_spent(pipeline: &Pipeline, cursor: &mut u64) -> Result<()> {
    let bucket = pipeline.cancels_bucket();
    let mut page = bucket.scan(">", *cursor + 1).await?;
    page.retain(|entry| time::between(entry.stored_at, time::now()) > MARGIN);
    *cursor = page.last().map_or(0, |last| last.sequence);
    for entry in page.iter().filter(|entry| !entry.payload.is_empty()) {
        if is_spent(pipeline, entry).await? {
            bucket.delete(&entry.subject, entry.sequence).await?;
        }
    }
    Ok(())
}

/// Looks in the order that a copy travels, so that it cannot slip from one place to another unseen.
async fn is_spent(pipeline: &Pipeline, entry: &Stored) -> Result<bool> {
    let (broker, names) = (pipeline.broker(), pipeline.names());
    let queue = Cancellation::decode(entry.payload.clone()).unwrap_or_default().queue;
    if check_name("queue", &queue).is_err() {
        return Ok(true);
    }
    if broker
        .next_message(&names.schedule, &names.waiting(&format!("{}.*", entry.subject)), 1)
        .await?
        .is_some()
    {
        return Ok(false);
    }
    if broker.next_message(&names.schedule, &names.due(), 1).await?.is_some() {
        return Ok(false);
    }
    let oldest = broker.next_message(&names.inbox, &names.queue(&queue), 1).await?;
    Ok(oldest.is_none_or(|oldest| oldest.stored_at > time::after(entry.stored_at, MARGIN)))
}
