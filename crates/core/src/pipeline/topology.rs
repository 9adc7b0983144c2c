//! The pipeline's streams: create what is missing, skip what is equal, update what may change, and
//! stop at what may not. Nothing is deleted to make it fit.

use std::time::Duration;

use futures_util::future::join_all;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use crate::{
    Error, Result,
    broker::{Broker, BrokerError, StreamInfo, absent_on, code},
    names::Names,
    settings::Limits,
};

/// Changing one of these would lose or strand messages, or the server does not allow it.
const FIXED: [&str; 3] = ["retention", "storage", "subjects"];
const DEPTH: &str = "max_msgs_per_subject";
/// Tells `jetjobs doctor` that a stream without limits is meant to have none.
const BOUNDED_BY: &str = "jetjobs.bounded-by";

/// What the operator has configured about the streams.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// The pipeline's bounds.
    pub limits: Limits,
    /// How long an idempotency key is kept.
    pub key_life: Duration,
}

impl Default for Plan {
    fn default() -> Self {
        Self { limits: Limits::default(), key_life: Duration::from_hours(24) }
    }
}

pub(super) struct Topology {
    streams: Vec<Map<String, Value>>,
    plan: Option<Plan>,
}

impl Topology {
    pub(super) fn new(names: &Names, replicas: u8, plan: Option<Plan>) -> Self {
        let common = json!({
            "retention": "limits", "storage": "file", "discard": "new", "max_age": 0,
            "num_replicas": replicas, "allow_direct": true,
        });
        let streams = streams(names, &plan.clone().unwrap_or_default());
        Self { streams: streams.into_iter().map(|own| merge(common.clone(), own)).collect(), plan }
    }

    pub(super) fn plan(&self) -> Option<&Plan> {
        self.plan.as_ref()
    }

    pub(super) async fn reconcile(&self, broker: &Broker) -> Result<()> {
        let results = join_all(self.streams.iter().map(|wanted| self.reconcile_stream(broker, wanted))).await;
        // A fault that will not pass matters more than one that may.
        results.into_iter().filter_map(Result::err).min_by_key(Error::is_transient).map_or(Ok(()), Err)
    }

    async fn reconcile_stream(&self, broker: &Broker, wanted: &Map<String, Value>) -> Result<()> {
        let name = wanted["name"].as_str().unwrap_or_default();
        let existing = match absent_on(broker.stream_info(name).await, &[code::STREAM_NOT_FOUND])? {
            Some(existing) => existing,
            None => match call(broker, "CREATE", name, wanted.clone()).await {
                // A replica that started at the same moment was first.
                Err(error) if error.is(&[code::STREAM_NAME_IN_USE]) => broker.stream_info(name).await?,
                created => return created.map_err(|error| refusal(name, error)),
            },
        };
        check_fixed(&format!("stream {name}"), &FIXED, &existing.config, wanted)?;
        if self.plan.is_none() {
            return Ok(());
        }
        let wanted = without_eviction(name, wanted.clone(), &existing);
        let Some(config) = updated(&format!("stream {name}"), existing.config, wanted) else { return Ok(()) };
        call(broker, "UPDATE", name, config).await.map_err(|error| refusal(name, error))
    }
}

fn streams(names: &Names, plan: &Plan) -> Vec<Value> {
    let bucket = |name: &str, own: Value| {
        let bucket = json!({
            "name": format!("KV_{name}"), "subjects": [format!("$KV.{name}.>")], DEPTH: 1, "allow_rollup_hdrs": true,
        });
        Value::Object(merge(bucket, own))
    };
    let bodies = &names.bodies;
    vec![
        json!({
            "name": names.inbox, "subjects": [names.queue("*")], "retention": "workqueue",
            DEPTH: plan.limits.queue_depth, "discard_new_per_subject": true,
        }),
        json!({
            "name": names.results, "subjects": [names.events()], "retention": "workqueue",
            "max_msgs": plan.limits.results,
        }),
        // The server refuses schedules with `discard: new`, and with `old` any limit would evict them.
        json!({
            "name": names.schedule, "subjects": [names.scheduled(">")], "retention": "workqueue",
            "allow_msg_schedules": true, "discard": "old", "max_msgs": -1, "max_bytes": -1,
            "metadata": { BOUNDED_BY: "limits.scheduled" },
        }),
        // A subject per job, so that writing a dead letter twice leaves one.
        json!({
            "name": names.dlq, "subjects": [names.dead_letter("*", "*")], DEPTH: 1,
            "metadata": { BOUNDED_BY: "limits.dead" },
        }),
        bucket(&names.settings, json!({ "allow_msg_ttl": true })),
        bucket(&names.cancels, json!({ "allow_msg_ttl": true })),
        bucket(
            &names.keys,
            json!({
                "max_age": plan.key_life.as_nanos() as u64,
                "duplicate_window": plan.key_life.min(Duration::from_secs(120)).as_nanos() as u64,
            }),
        ),
        // In memory: a limiter that forgets only starts afresh, and it is written many times a second.
        bucket(&names.rates, json!({ "storage": "memory" })),
        json!({
            "name": format!("OBJ_{bodies}"), "subjects": [format!("$O.{bodies}.C.>"), format!("$O.{bodies}.M.>")],
            "allow_rollup_hdrs": true,
        }),
    ]
}

/// The server evicts silently when a subject's limit is lowered below what it holds.
fn without_eviction(name: &str, mut wanted: Map<String, Value>, existing: &StreamInfo) -> Map<String, Value> {
    let depth =
        |config: &Map<String, Value>| config.get(DEPTH).and_then(Value::as_u64).filter(|depth| *depth > 0);
    if let Some(new) = depth(&wanted)
        && depth(&existing.config).is_none_or(|old| new < old)
        // Half, because messages keep arriving between this look and the update.
        && existing.state.messages > new / 2
    {
        tracing::warn!("{name} keeps its old {DEPTH} until it holds at most {} messages", new / 2);
        wanted.remove(DEPTH);
        wanted.remove("discard_new_per_subject");
    }
    wanted
}

/// Stops at the first of `fields` in which `existing` differs from `wanted`.
pub(super) fn check_fixed(
    what: &str,
    fields: &[&str],
    existing: &Map<String, Value>,
    wanted: &Map<String, Value>,
) -> Result<()> {
    let value = |config: &Map<String, Value>, field: &str| config.get(field).cloned().unwrap_or_default();
    match fields.iter().find(|field| existing.get(**field) != wanted.get(**field)) {
        Some(field) => Err(Error::Misconfigured(format!(
            "{what} has {field} {}, but jetjobs needs {}. That cannot be changed in place, and nothing was \
             deleted: move its messages and remove it, or choose another nats.namespace",
            value(existing, field),
            value(wanted, field),
        ))),
        None => Ok(()),
    }
}

/// `existing` with `wanted` laid over it, if that changes anything. Null stands for "not set".
pub(super) fn updated(
    what: &str,
    mut existing: Map<String, Value>,
    wanted: Map<String, Value>,
) -> Option<Map<String, Value>> {
    let mut changed = false;
    for (field, value) in wanted {
        let old = existing.remove(&field).unwrap_or_default();
        let new = match (&old, value) {
            (Value::Object(_), value @ Value::Object(_)) => Value::Object(merge(old.clone(), value)),
            (_, value) => value,
        };
        // The server leaves out most fields that are zero.
        if new != old && !(old.is_null() && new == 0) {
            tracing::info!("{what}: changing {field} from {old} to {new}");
            changed = true;
        }
        existing.extend((!new.is_null()).then_some((field, new)));
    }
    changed.then_some(existing)
}

/// The fields of both objects, the second winning; a null removes the field.
pub(super) fn merge(base: Value, over: Value) -> Map<String, Value> {
    let fields = |value| if let Value::Object(fields) = value { fields } else { Map::new() };
    let mut merged = fields(base);
    merged.extend(fields(over));
    merged.retain(|_, value| !value.is_null());
    merged
}

async fn call(
    broker: &Broker,
    verb: &str,
    name: &str,
    config: Map<String, Value>,
) -> Result<(), BrokerError> {
    broker.api::<IgnoredAny>(&format!("STREAM.{verb}.{name}"), &config.into()).await.map(drop)
}

fn refusal(name: &str, error: BrokerError) -> Error {
    if error.is(&[code::REPLICAS_NEED_CLUSTER, code::SUBJECTS_OVERLAP, code::INVALID_STREAM]) {
        return Error::Misconfigured(format!("cannot set up stream {name}: {error}"));
    }
    Error::Unavailable(format!("cannot set up stream {name}: {error}"))
}
