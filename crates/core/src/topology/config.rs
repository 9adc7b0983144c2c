//! Comparing the configuration that a stream or consumer has with the one that it should have.

use serde_json::{Map, Value};

use crate::{Error, Result};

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
