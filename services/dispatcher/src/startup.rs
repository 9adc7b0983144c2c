//! Reaching the broker, and bringing its queues in line with the configuration.

use std::collections::BTreeSet;

use jetjobs_core::model::names::DEFAULT_QUEUE;
use jetjobs_core::queues::{Cancellations, Queues};
use jetjobs_core::retry::persist;
use jetjobs_core::topology::Connection;
use jetjobs_core::{Error, Result};
use jetjobs_runtime::Config;

/// Waits for as long as the broker is away.
pub(crate) async fn connect(config: &Config) -> Result<(Connection, Queues, Cancellations)> {
    let connect = persist("connecting", || async {
        let connection = Connection::open(&config.nats, "jetjobs-dispatcher", Some(config.plan())).await?;
        Ok((Queues::follow(&connection).await?, Cancellations::follow(&connection).await?, connection))
    });
    let (queues, cancellations, connection) = connect.await?;
    persist("setting up queues", || configure(&queues, config)).await?;
    Ok((connection, queues, cancellations))
}

async fn configure(queues: &Queues, config: &Config) -> Result<()> {
    queues.set_limits(&config.limits).await?;
    let mut names = BTreeSet::from_iter(queues.names());
    names.extend(config.queues.keys().cloned().chain([DEFAULT_QUEUE.to_owned()]));
    for name in names {
        // A queue that has left the file keeps its jobs and its live settings.
        let settings = config.queues.get(&name).cloned().unwrap_or_default();
        match queues.update(&name, |record| record.configured = settings.clone()).await {
            // Waiting would not help: only this service can remove a queue to make room.
            Err(Error::Full(reason)) => return Err(Error::Misconfigured(reason)),
            updated => updated?,
        };
    }
    Ok(())
}
