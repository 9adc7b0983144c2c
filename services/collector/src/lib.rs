//! The collector: folds the events of `job-results` into SQLite or Postgres, runs the gate and the workflows, tells the broker
//! what follows, notices what the broker has lost, answers queries, and removes what has expired.

mod audit;
mod backlog;
pub mod backup;
mod change;
mod chronicle;
mod effects;
mod gate;
mod ingest;
mod keeper;
mod key_expiry;
mod metrics;
mod monitor;
mod pairing;
mod purging;
mod queries;
mod removal;
mod retention;
mod settings;
mod shared;
mod spent;
mod steps;
mod store;
mod workflows;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use jetjobs_core::Error;
use jetjobs_core::model::Finding;
use jetjobs_core::query::Desk;
use jetjobs_core::queues::Queues;
use jetjobs_core::topology::Connection;
use jetjobs_runtime::{Config, Health, ops};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::gate::crowding;
use crate::ingest::Ingest;
use crate::key_expiry::KeyExpiry;
use crate::pairing::Pairing;
use crate::queries::Answerer;
use crate::retention::Retention;
use crate::settings::SettingsCopy;
use crate::shared::Shared;
use crate::store::Store;

/// Its name at the broker, which decides the subjects on which it gets replies.
const PROGRAM: &str = "jetjobs-collector";
const FAREWELL: Duration = Duration::from_secs(1);

/// Runs a collector until `shutdown`. It waits for the database and the broker, and outlives both.
pub async fn run(config: Config, shutdown: CancellationToken) -> anyhow::Result<()> {
    let health = Health::default();
    let _ops = ops::serve(config.ops.listen, health.clone())?;
    let Some(store) =
        shutdown.run_until_cancelled(Store::open(&config, &health.startup)).await.transpose()?
    else {
        return Ok(());
    };
    let served = serve(&config, &store, &health, &shutdown).await;
    store.close().await;
    served
}

/// Whether a collector could use the store that `config` names.
pub async fn check_store(config: &Config) -> anyhow::Result<Vec<Finding>> {
    Store::check(config).await
}

async fn serve(
    config: &Config,
    store: &Store,
    health: &Health,
    shutdown: &CancellationToken,
) -> anyhow::Result<()> {
    let connect = health.startup.persist("connecting", || async {
        let connection = Connection::open(&config.nats, PROGRAM).await?;
        Ok::<_, Error>((Queues::follow(&connection).await?, connection))
    });
    let Some((queues, connection)) = shutdown.run_until_cancelled(connect).await.transpose()? else {
        return Ok(());
    };
    let (shared, pairing) = (
        Arc::new(Shared::new(&connection, &queues, store)),
        Pairing::new(&connection, config, &queues, store),
    );
    let probed = Arc::downgrade(&shared);
    health.ready_if(move || probed.upgrade().ok_or("the collector has stopped")?.monitor.readiness());

    let pair = || async {
        pairing.pair(&connection).await?;
        shared.note_gap().await?;
        Desk::open(&connection).await
    };
    while let Some(desk) =
        shutdown.run_until_cancelled(health.startup.persist("pairing with the broker", pair)).await
    {
        let desk = desk?;
        shared.monitor.pairing.clear();
        tokio::select! {
            stopped = collect(config, &connection, &queues, &shared, desk, shutdown) => {
                stopped?;
                let _ = timeout(FAREWELL, shared.keeper.releases.finish()).await;
                let _ = timeout(FAREWELL, shared.chronicle.write()).await;
                let _ = timeout(FAREWELL, pairing.check(&shared.has_news)).await;
                break;
            }
            () = pairing.watch(&shared.has_news) => {
                shared.monitor.pairing.fail(&"the broker knows another store, or a later state of this one");
            }
        }
    }
    connection.link().flush().await;
    Ok(())
}

/// Does the collector's work until `shutdown`. Every step of it is safe to cut short.
async fn collect(
    config: &Config,
    connection: &Connection,
    queues: &Queues,
    shared: &Arc<Shared>,
    desk: Desk,
    shutdown: &CancellationToken,
) -> anyhow::Result<()> {
    let retention = Arc::new(Retention::new(connection, config, queues, shared));
    let ingests = Ingest::both(connection, shared, &retention);
    let (audit, keys) = (audit::audit(connection, shared), KeyExpiry::new(connection, queues, shared));
    let (settings, notes) = (SettingsCopy::new(connection, &shared.store), connection.keys());
    let answerer = Arc::new(Answerer::new(shared, retention.grace));
    let builder = Arc::new(workflows::Builder::new(connection, queues, shared));

    let (shared, queues, shutdown) = (Arc::clone(shared), queues.clone(), shutdown.clone());
    let mut upkeep = AbortOnDropHandle::new(tokio::spawn(async move {
        let Shared { store, backlog, keeper, effects, monitor, metrics, chronicle, .. } = &*shared;
        let (watch, clock) = (monitor.run(store, backlog, metrics), gate::keep_time(&shared));
        let turns =
            async { tokio::join!(clock, keeper.watch(), crowding::keep_note(store, &queues, &notes)) };
        let settings = settings.run(|queues| keeper.confirm(queues));
        tokio::join!(
            watch,
            effects.run(),
            retention.run(),
            keys.run(),
            settings,
            audit,
            turns,
            builder.run(),
            chronicle.run()
        );
    }));
    let mut queries = AbortOnDropHandle::new(tokio::spawn(answerer.run(desk)));
    let ingests = ingests.map(|ingest| {
        let shutdown = shutdown.clone();
        let task = AbortOnDropHandle::new(tokio::spawn(async move { ingest.run(&shutdown).await }));
        async { task.await? }
    });
    tokio::select! {
        stopped = try_join_all(ingests) => stopped.map(drop),
        stopped = &mut queries => stopped?,
        stopped = &mut upkeep => Ok(stopped?),
    }
}
