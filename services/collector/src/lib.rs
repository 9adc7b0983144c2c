//! The collector: folds the events of `job-results` into SQLite or Postgres, keeps `job-dlq` in
//! line with that store, answers queries, and removes what has expired.

mod audit;
mod backlog;
mod batch;
mod chores;
mod ingest;
mod metrics;
mod monitor;
mod queries;
mod retention;
mod store;

use std::sync::{Arc, atomic::AtomicUsize};

use jetjobs_core::Pipeline;
use jetjobs_runtime::{Config, Health, ops};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{backlog::Backlog, metrics::Metrics, monitor::Condition, retention::Rules, store::Store};

/// What the collector's tasks share.
struct Collector {
    pipeline: Pipeline,
    store: Store,
    backlog: Backlog,
    rules: Rules,
    metrics: Metrics,
    consumer: Condition,
    reads: Condition,
    writes: Condition,
    /// Events stored since retention last took its turn to write.
    ingested: AtomicUsize,
}

/// Runs a collector until `shutdown`. It waits for the database and the broker, and outlives both.
pub async fn run(config: Config, shutdown: CancellationToken) -> anyhow::Result<()> {
    let health = Health::new();
    let _ops = ops::serve(config.ops.listen, health.clone())?;
    let Some(store) = shutdown.run_until_cancelled(Store::open(&config)).await.transpose()? else {
        return Ok(());
    };
    let served = serve(&config, store.clone(), &health, &shutdown).await;
    store.close().await;
    served
}

async fn serve(
    config: &Config,
    store: Store,
    health: &Health,
    shutdown: &CancellationToken,
) -> anyhow::Result<()> {
    let connected = Pipeline::connect_patiently(&config.nats, "jetjobs-collector", None, shutdown).await?;
    let Some(pipeline) = connected else { return Ok(()) };
    let collector = Arc::new(Collector {
        backlog: Backlog::new(pipeline.clone()),
        rules: Rules::new(config),
        metrics: Metrics::new(),
        consumer: Condition::unknown("the consumer of job-results"),
        reads: Condition::sound("reading the database"),
        writes: Condition::sound("writing to the database"),
        ingested: AtomicUsize::new(0),
        pipeline,
        store,
    });
    let probed = Arc::downgrade(&collector);
    health.ready_if(move || probed.upgrade().ok_or("the collector has stopped")?.readiness());

    // Every step of these is safe to cut short.
    let upkeep = Arc::clone(&collector);
    let mut upkeep = AbortOnDropHandle::new(tokio::spawn(async move {
        tokio::join!(upkeep.monitor(), upkeep.finish_chores(), upkeep.retain(), upkeep.audit());
    }));
    let mut queries = AbortOnDropHandle::new(tokio::spawn(Arc::clone(&collector).answer_queries()));
    let (ingest, shutdown) = (Arc::clone(&collector), shutdown.clone());
    let ingest = AbortOnDropHandle::new(tokio::spawn(async move { ingest.ingest(&shutdown).await }));
    tokio::select! {
        stopped = ingest => stopped??,
        stopped = &mut queries => stopped??,
        stopped = &mut upkeep => stopped?,
    }
    collector.pipeline.broker().flush().await;
    Ok(())
}
