//! The periodic look for what no event will announce. Each step keeps its own pace, so none can hold up another.

use std::sync::Arc;
use std::time::Duration;

use jetjobs_core::Result;
use jetjobs_core::queues::Queues;
use jetjobs_core::retry::Condition;
use jetjobs_core::topology::Connection;

use super::backstop::{Backstop, LastSearch, Notices};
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
    let (cancels, backstop) = (connection.cancels(), Backstop::new(connection, &queues, &forwarder));
    async move {
        let Forwarder { link, streams, chain, copies, .. } = &*forwarder;
        let (mut notices, mut last_search, mut schedule_cursor, mut cancel_cursor) =
            (Notices::default(), LastSearch::default(), 0, 0);
        macro_rules! repeat {
            ($what:literal, $step:expr) => {
                async {
                    let condition = Condition::sound(concat!("sweeping ", $what));
                    loop {
                        if link.is_connected() {
                            condition.note($step.await);
                        }
                        tokio::time::sleep(EVERY).await;
                    }
                }
            };
        }
        tokio::join!(
            repeat!("streams", streams.reconcile()),
            repeat!("subjects without a consumer", backstop.cover_subjects()),
            repeat!("consumers", reconcile_consumers(&forwarder, &queues)),
            repeat!("advisories", backstop.follow_advisories(&mut notices)),
            repeat!("exhausted messages", backstop.search(&mut last_search)),
            repeat!("overdue schedules", overdue::forward(&forwarder, &mut schedule_cursor)),
            repeat!("cron schedules", chain.mend()),
            repeat!("cancellations", remove_needless(&cancels, copies, &mut cancel_cursor)),
        );
    }
}

async fn reconcile_consumers(forwarder: &Forwarder, queues: &Queues) -> Result<()> {
    let mut outcome = forwarder.consumer.reconcile().await;
    for queue in queues.names() {
        outcome = outcome.and(queues.reconcile(&queue).await);
    }
    outcome
}
