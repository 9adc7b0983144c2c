use jetjobs_core::model::info::State;
use jetjobs_core::model::settings::Rate;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::queues::given;
use super::schema;

/// The tenants of a queue that have held jobs, or settings of their own.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Tenants {
    /// Those with the most jobs, largest first.
    pub tenants: Vec<Tenant>,
    /// How many there are in all.
    pub total: u64,
}

/// A tenant of one queue: its jobs, and the settings in force.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Tenant {
    /// Its name; null for the jobs that have no tenant.
    #[schema(required)]
    pub tenant: Option<String>,
    /// Its jobs that are yet to start.
    pub waiting: u64,
    /// Those of them that lack only their turn or a worker.
    pub ready: u64,
    /// Its jobs that are running. One that takes under 250 ms is never seen to.
    pub running: u64,
    /// Its share of the slots, against other tenants' weights.
    pub weight: u32,
    /// How many of its jobs may run at once.
    pub concurrency: Option<u32>,
    /// How fast they may start.
    #[schema(value_type = Option<schema::Rate>)]
    pub rate: Option<Rate>,
    /// Whether they are held back.
    pub paused: bool,
    /// The settings that it has of its own, in place of the queue's.
    pub overridden: Vec<String>,
}

/// A tenant's own settings. One that is left out stays as it is, and null clears it.
#[serde_with::apply(Option => #[serde(default, deserialize_with = "given", skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"weight": 3})))]
pub struct TenantChange {
    /// Its share of the slots, against other tenants' weights. The default is 1.
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    pub weight: Option<Option<u32>>,
    /// How many of its jobs may run at once, in place of `tenant_concurrency`.
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 1_000_000)]
    pub concurrency: Option<Option<u32>>,
    /// How fast they may start, in place of `tenant_rate`.
    #[schema(value_type = Option<schema::Rate>)]
    pub rate: Option<Option<Rate>>,
    /// Whether they are held back.
    #[schema(value_type = Option<bool>)]
    pub paused: Option<Option<bool>>,
}

/// The ordering keys of a queue that are not moving.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct BlockedKeys {
    /// Those that a dead job holds up come first, and then those with the most jobs waiting.
    pub keys: Vec<BlockedKey>,
}

/// An ordering key whose first job is dead, or is not due yet.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct BlockedKey {
    /// The key.
    pub ordering_key: String,
    /// Its first job.
    pub job: Uuid,
    /// Where that stands.
    pub state: State,
    /// When it is due, unless it is dead.
    #[schema(value_type = Option<schema::Time>)]
    pub run_at: Option<Timestamp>,
    /// How many jobs wait behind it.
    pub waiting: u64,
}
