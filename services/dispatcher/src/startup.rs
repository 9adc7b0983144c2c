//! Reaching the broker, and bringing its queues in line with the configuration.

use std::collections::BTreeSet;

use jetjobs_core::{Error, Pipeline, Result, names::DEFAULT_QUEUE, pipeline::persist};
use jetjobs_runtime::Config;
use tokio_util::sync::CancellationToken;

/// Waits for as long as the broker is away. Gives nothing if `shutdown` comes first.
pub(crate) async fn connect(config: &Config, shutdown: &CancellationToken) -> Result<Option<Pipeline>> {
    let connect = Pipeline::connect_patiently(&config.nats, crate::NAME, Some(config.plan()), shutdown);
    let Some(pipeline) = connect.await? else { return Ok(None) };
    let configure = persist("setting up queues", || configure_queues(&pipeline, config));
    Ok(shutdown.run_until_cancelled(configure).await.transpose()?.map(|()| pipeline))
}

async fn configure_queues(pipeline: &Pipeline, config: &Config) -> Result<()> {
    let mut names: BTreeSet<String> = pipeline.settings().borrow().queues.keys().cloned().collect();
    names.extend(config.queues.keys().cloned().chain([DEFAULT_QUEUE.to_owned()]));
    for name in names {
        // A queue that has left the file keeps its jobs and its live settings.
        let settings = config.queues.get(&name).cloned().unwrap_or_default();
        match pipeline.update_queue(&name, |record| record.configured = settings.clone()).await {
            // Waiting would not help: only this service can remove a queue to make room.
            Err(Error::Full(reason)) => return Err(Error::Misconfigured(reason)),
            updated => updated?,
        };
    }
    Ok(())
}
