use jetjobs_core::model::settings::{Backoff, OnDead, Period, QueueSettings, Rate};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use super::schema;

/// Every queue.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Queues {
    /// By name.
    pub queues: Vec<Queue>,
}

/// A queue: the settings in force, and its load.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Queue {
    /// Its name.
    pub name: String,
    /// Whether workers leave it alone.
    pub paused: bool,
    /// How soon a dead worker's jobs move on.
    #[schema(value_type = schema::Duration)]
    pub lease: Period,
    /// How many attempts a job gets.
    pub max_attempts: u32,
    /// The waits between them.
    #[schema(value_type = schema::Backoff)]
    pub backoff: Backoff,
    /// How long one attempt may take.
    #[schema(value_type = schema::Duration)]
    pub timeout: Period,
    /// How many jobs may run at once, across all workers.
    pub concurrency: Option<u32>,
    /// How fast jobs may start, across all workers.
    #[schema(value_type = Option<schema::Rate>)]
    pub rate: Option<Rate>,
    /// Whether every job waits its tenant's turn.
    #[serde(default)]
    #[schema(required)]
    pub fair: bool,
    /// How many jobs of each tenant may run at once, across all workers.
    pub tenant_concurrency: Option<u32>,
    /// How fast each tenant's jobs may start, across all workers.
    #[schema(value_type = Option<schema::Rate>)]
    pub tenant_rate: Option<Rate>,
    /// What a dead job does to the later jobs with its ordering key.
    #[serde(default)]
    #[schema(required)]
    pub ordering_on_dead: OnDead,
    /// The settings that were changed live, and win over the configuration.
    pub overridden: Vec<String>,
    /// Jobs that wait for a worker, for their turn or for an earlier job; null while the broker cannot say.
    pub depth: Option<u64>,
    /// Jobs handed to a worker and not yet settled; null while the broker cannot say.
    pub running: Option<u64>,
    /// How long the oldest ready job has waited, if there is one.
    pub oldest_age_seconds: Option<f64>,
    /// Jobs that wait in the store, due or not; null while no collector can say. `depth` then lacks them too.
    pub held: Option<u64>,
    /// Ordering keys that a dead job holds up; null while no collector can say.
    pub blocked_keys: Option<u64>,
    /// How many workers take from it.
    pub workers: u64,
}

/// Whether a queue's jobs have anyone to run them.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Staffing {
    /// Whether a worker takes from it.
    pub served: bool,
    /// If none does: that in words, with the queue that may have been meant.
    pub warning: Option<String>,
}

/// How much a queue has to do.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Demand {
    /// How many slots it could use now, across all workers.
    pub slots: u64,
}

/// A queue that was removed together with its jobs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Retired {
    /// How many jobs this request cancelled.
    pub cancelled: u64,
}

/// Settings to change live. One that is left out stays as it is, and null clears it.
#[serde_with::apply(Option => #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"rate": "50/s"})))]
pub struct QueueChange {
    /// Whether workers leave the queue alone.
    #[schema(value_type = Option<bool>)]
    pub paused: Option<Option<bool>>,
    /// How soon a dead worker's jobs move on: from 1s to 1h.
    #[schema(value_type = Option<schema::Duration>)]
    pub lease: Option<Option<Period>>,
    /// How many attempts a job gets.
    #[schema(value_type = Option<schema::MaxAttempts>)]
    pub max_attempts: Option<Option<u32>>,
    /// The waits between them.
    #[schema(value_type = Option<schema::Backoff>)]
    pub backoff: Option<Option<Backoff>>,
    /// How long one attempt may take.
    #[schema(value_type = Option<schema::Duration>)]
    pub timeout: Option<Option<Period>>,
    /// How many jobs may run at once, across all workers.
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 1_000_000)]
    pub concurrency: Option<Option<u32>>,
    /// How fast jobs may start, across all workers.
    #[schema(value_type = Option<schema::Rate>)]
    pub rate: Option<Option<Rate>>,
    /// Whether every job waits its tenant's turn.
    #[schema(value_type = Option<bool>)]
    pub fair: Option<Option<bool>>,
    /// How many jobs of each tenant may run at once. It implies `fair`.
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 1_000_000)]
    pub tenant_concurrency: Option<Option<u32>>,
    /// How fast each tenant's jobs may start. It implies `fair`.
    #[schema(value_type = Option<schema::Rate>)]
    pub tenant_rate: Option<Option<Rate>>,
    /// What a dead job does to the later jobs with its ordering key.
    #[schema(value_type = Option<OnDead>)]
    pub ordering_on_dead: Option<Option<OnDead>>,
}

impl QueueChange {
    pub(crate) fn apply(&self, live: &mut QueueSettings) {
        let (change, old) = (self.clone(), std::mem::take(live));
        *live = QueueSettings {
            paused: change.paused.unwrap_or(old.paused),
            lease: change.lease.unwrap_or(old.lease),
            max_attempts: change.max_attempts.unwrap_or(old.max_attempts),
            backoff: change.backoff.unwrap_or(old.backoff),
            timeout: change.timeout.unwrap_or(old.timeout),
            concurrency: change.concurrency.unwrap_or(old.concurrency),
            rate: change.rate.unwrap_or(old.rate),
            fair: change.fair.unwrap_or(old.fair),
            tenant_concurrency: change.tenant_concurrency.unwrap_or(old.tenant_concurrency),
            tenant_rate: change.tenant_rate.unwrap_or(old.tenant_rate),
            ordering_on_dead: change.ordering_on_dead.unwrap_or(old.ordering_on_dead),
        };
    }
}

/// Tells a null from a field that was left out.
pub(super) fn given<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}
