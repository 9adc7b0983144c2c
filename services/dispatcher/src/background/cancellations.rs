//! Removing cancellations, which every worker keeps in memory, once no copy of their job can be left.

use std::time::Duration;

use jetjobs_core::Result;
use jetjobs_core::flow::Copies;
use jetjobs_core::model::names::check_name;
use jetjobs_core::model::time;
use jetjobs_core::model::wire::{Cancellation, Message};
use jetjobs_core::topology::Bucket;

/// Longer than a worker that had not yet heard of a cancellation can take to publish one more copy.
const MARGIN: Duration = Duration::from_hours(1);

/// Removes the needless cancellations among a page of those that follow `cursor`.
pub(super) async fn remove_needless(cancels: &Bucket, copies: &Copies, cursor: &mut u64) -> Result<()> {
    let mut page = cancels.scan(">", *cursor + 1).await?;
    page.retain(|entry| time::between(entry.stored_at(), time::now()) > MARGIN);
    *cursor = page.last().map_or(0, |last| last.sequence);
    for entry in page.iter().filter(|entry| !entry.payload.is_empty()) {
        let queue = Cancellation::decode(entry.payload.clone()).unwrap_or_default().queue;
        let is_needed = match (entry.subject.parse(), check_name("queue", &queue)) {
            (Ok(id), Ok(())) => copies.may_remain(id, &queue, time::after(entry.stored_at(), MARGIN)).await?,
            _ => false,
        };
        if !is_needed {
            cancels.delete(&entry.subject, entry.sequence).await?;
        }
    }
    Ok(())
}
