//! The periodic look for what no event will announce.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jetjobs_core::Result;
use jetjobs_core::queues::Queues;
use jetjobs_core::retry::Condition;
use jetjobs_core::topology::Connection;

use super::backstop::Backstop;
use super::cancellations::remove_needless;
use super::forwarder::Forwarder;
use super::overdue;

const EVERY: Duration = Duration::from_secs(5);

/// It makes its handles at once, and sweeps for as long as the future is polled.
pub(crate) fn sweep(
    connection: &Connection,
    queues: Queues,
    forwarder: Arc<Forwarder>,
) -> impl Future<Output = ()> + use<> {
    let (streams, cancels) = (connection.streams().clone(), connection.cancels());
    let mut backstop = Backstop::new(connection, &queues, &forwarder);
    async move {
        let mut conditions = HashMap::new();
        let mut note = |step: &'static str, result: Result<()>| {
            conditions
                .entry(step)
                .or_insert_with(|| Condition::sound(format!("sweeping {step}")))
                .note(result);
        };
        let (mut schedule_cursor, mut cancel_cursor) = (0, 0);
        loop {
            if forwarder.link.is_connected() {
                note("streams", streams.reconcile().await);
                note("subjects without a consumer", backstop.cover_subjects().await);
                note("consumers", reconcile_consumers(&forwarder, &queues).await);
                note("advisories", backstop.follow_advisories().await);
                note("exhausted messages", backstop.search().await);
                note("overdue schedules", overdue::forward(&forwarder, &mut schedule_cursor).await);
                note("cron schedules", forwarder.chain.mend().await);
                let removed = remove_needless(&cancels, &forwarder.copies, &mut cancel_cursor).await;
                note("cancellations", removed);
            }
            tokio::time::sleep(EVERY).await;
        }
    }
}

async fn reconcile_consumers(forwarder: &Forwarder, queues: &Queues) -> Result<()> {
    let mut outcome = forwarder.consumer.reconcile().await;
    for queue in queues.names() {
        outcome = outcome.and(queues.reconcile(&queue).await);
    }
    outcome
}
