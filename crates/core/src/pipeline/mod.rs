//! A connection to one pipeline, and everything that can be done to its jobs.

mod admission;
mod bodies;
mod consumers;
mod control;
mod dead_letters;
mod ended;
mod events;
mod hop;
mod intake;
mod keys;
mod query;
mod queues;
mod rate;
mod roster;
mod submit;
mod topology;

use std::sync::Arc;

use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

pub use bodies::INLINE_BYTES;
pub use consumers::ConsumerPlan;
pub use control::Cancellations;
pub use hop::Hop;
pub use queues::{Queue, Settings};
pub use roster::{HeldJob, WorkerInfo};
pub use submit::{Origin, Submitted};
pub use topology::Plan;

use crate::{
    Result,
    broker::{Broker, Bucket, Nats, Pause, mirror},
    names::Names,
    trace::Tracer,
};

/// A connection to one pipeline. Clones share it.
#[derive(Clone)]
pub struct Pipeline(Arc<Shared>);

struct Shared {
    broker: Broker,
    names: Names,
    topology: topology::Topology,
    settings_bucket: Bucket,
    keys: Bucket,
    cancels: Bucket,
    rates: Bucket,
    settings: watch::Receiver<Settings>,
    creating_queue: Mutex<()>,
    admission: admission::Admission,
    events: events::Events,
    waiters: ended::Waiters,
    collector: query::Chosen,
    tracer: Tracer,
}

impl Pipeline {
    /// Connects as the program `name`, and creates whatever streams are missing.
    ///
    /// Only the dispatcher brings a `plan`, and only a connection with a plan changes streams that
    /// exist. Otherwise every client with default settings would undo the operator's.
    pub async fn connect(nats: &Nats, name: &str, plan: Option<Plan>) -> Result<Self> {
        let names = Names::new(nats.namespace.as_deref())?;
        let broker = Broker::connect(nats, name, names.replies(name)).await?;
        let topology = topology::Topology::new(&names, nats.replicas, plan);
        topology.reconcile(&broker).await?;

        let mirrored = |name: &str| Bucket::new(&broker, name, Some(names.changed(name)));
        let settings_bucket = mirrored(&names.settings);
        if let Some(plan) = topology.plan() {
            queues::publish_limits(&settings_bucket, &plan.limits).await?;
        }
        Ok(Self(Arc::new(Shared {
            settings: mirror(settings_bucket.clone()).await?,
            settings_bucket,
            cancels: mirrored(&names.cancels),
            keys: Bucket::new(&broker, &names.keys, None),
            rates: Bucket::new(&broker, &names.rates, None),
            creating_queue: Mutex::default(),
            admission: admission::Admission::default(),
            events: events::Events::start(broker.clone(), names.events()),
            waiters: ended::Waiters::default(),
            collector: query::Chosen::default(),
            tracer: Tracer::global(),
            topology,
            broker,
            names,
        })))
    }

    /// Connects, waiting for as long as the broker is away. Gives nothing if `shutdown` comes first.
    pub async fn connect_patiently(
        nats: &Nats,
        name: &str,
        plan: Option<Plan>,
        shutdown: &CancellationToken,
    ) -> Result<Option<Self>> {
        let connect = persist("connecting", || Self::connect(nats, name, plan.clone()));
        shutdown.run_until_cancelled(connect).await.transpose()
    }

    /// Creates the streams that have gone missing and, with a plan, puts right those that have drifted.
    pub async fn reconcile(&self) -> Result<()> {
        self.0.topology.reconcile(self.broker()).await
    }

    /// The connection.
    pub fn broker(&self) -> &Broker {
        &self.0.broker
    }

    /// The pipeline's names.
    pub fn names(&self) -> &Names {
        &self.0.names
    }

    /// Starts spans about jobs.
    pub fn tracer(&self) -> &Tracer {
        &self.0.tracer
    }

    /// The bucket of queue settings and limits. The dispatcher keeps cron schedules there too.
    pub fn settings_bucket(&self) -> &Bucket {
        &self.0.settings_bucket
    }

    /// The bucket of cancellations: a [`crate::wire::Cancellation`] under each job's id.
    pub fn cancels_bucket(&self) -> &Bucket {
        &self.0.cancels
    }
}

/// Tries `step` until it succeeds or fails for good. Only its first failure is logged.
pub async fn persist<T, F>(doing: &str, mut step: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let mut pause = Pause::default();
    loop {
        match step().await {
            Err(error) if error.is_transient() && pause.is_first() => {
                tracing::warn!("still {doing}: {error}")
            }
            Err(error) if error.is_transient() => {}
            result => return result,
        }
        pause.wait().await;
    }
}
