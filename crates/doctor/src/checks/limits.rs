//! Limits that are about to cost work, and streams that have none.

use jetjobs_jetstream::info::{ConsumerInfo, Retention, StreamInfo, age, nanos};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::finding::{Examined, spell};
use crate::{Code, DEAD_LETTERS, Domain, Finding, Result, Severity};

const SUGGESTED_MAX_BYTES: u64 = 1 << 30;

struct Threat {
    evidence: String,
    fix: String,
    change: Value,
}

fn is_near(used: u128, limit: i64) -> bool {
    limit > 0 && used * 10 >= u128::from(limit.unsigned_abs()) * 8
}

/// What is about to remove the oldest unprocessed message, given how many are stored from it onwards.
fn threat(stream: &StreamInfo, stored_at: Timestamp, messages: u64) -> Option<Threat> {
    let (config, state) = (&stream.config, &stream.state);
    let waited = age(stored_at, stream.ts);
    if is_near(waited.as_nanos(), config.max_age) {
        let max_age = nanos(config.max_age);
        let raised = 2 * max_age.max(waited);
        return Some(Threat {
            evidence: format!("the oldest has waited {} of a max_age of {}", spell(waited), spell(max_age)),
            fix: format!("Raise max_age to {}, and work off the backlog.", spell(raised)),
            change: json!({"max_age": i64::try_from(raised.as_nanos()).unwrap_or(i64::MAX)}),
        });
    }
    let bytes = u128::from(state.bytes) * u128::from(messages) / u128::from(state.messages.max(1));
    let limits = [("max_msgs", messages.into(), config.max_msgs), ("max_bytes", bytes, config.max_bytes)];
    let near = limits.into_iter().find(|(_, used, limit)| is_near(*used, *limit));
    let (field, used, limit) = near.filter(|_| config.discard == "old")?;
    let evidence = format!("{field} is {limit}, {used} are used, and discard is old");
    // A full Limits stream never drains, so refusing new messages would stop it for good.
    Some(if config.retention == Retention::Limits || config.allow_msg_schedules {
        let raised = limit.saturating_mul(2);
        let fix = format!("Raise {field} to {raised}, and work off the backlog.");
        Threat { evidence, fix, change: json!({field: raised}) }
    } else {
        let fix = "Set discard to new, so that a full stream refuses publishes instead.".to_owned();
        Threat { evidence, fix, change: json!({"discard": "new"}) }
    })
}

fn eviction(stream: &StreamInfo, whose: &str, Threat { evidence, fix, change }: Threat) -> Finding {
    let message = format!("Messages {whose} are about to be removed without notice: {evidence}.");
    stream.finding(Severity::Problem, Code::EvictionNear, message, fix).change(change)
}

/// In WorkQueue and Interest streams, everything stored is unprocessed.
pub(super) async fn queue_eviction(domain: &Domain, stream: &StreamInfo) -> Result<Option<Finding>> {
    let (config, state) = (&stream.config, &stream.state);
    if config.retention == Retention::Limits || state.messages == 0 {
        return Ok(None);
    }
    let mut threat = threat(stream, state.first_ts, state.messages);
    // A limit of one per subject is the idiom for "the latest wins".
    let limit = config.max_msgs_per_subject;
    if threat.is_none() && limit > 1 && !config.discard_new_per_subject {
        let counts = domain.at(stream.name())?.subjects(">").await?;
        threat = counts.into_iter().find(|(_, count)| is_near((*count).into(), limit)).map(|(subject, count)| Threat {
            evidence: format!("max_msgs_per_subject is {limit}, and {subject} holds {count}"),
            fix: "Set discard to new and discard_new_per_subject to true, so that a full subject refuses publishes."
                .to_owned(),
            change: json!({"discard": "new", "discard_new_per_subject": true}),
        });
    }
    Ok(threat.map(|threat| eviction(stream, "that nobody has processed", threat).count(state.messages)))
}

/// A Limits stream is meant to fill up. That only matters to a consumer that is near its old end.
pub(super) async fn backlog_eviction(
    domain: &Domain,
    stream: &StreamInfo,
    consumer: &ConsumerInfo,
) -> Result<Option<Finding>> {
    let backlog = consumer.num_pending;
    if stream.config.retention != Retention::Limits || backlog == 0 {
        return Ok(None);
    }
    let from = consumer.delivered.stream_seq;
    let Some(next) = domain.next_on(stream.name(), &consumer.filters(), from + 1).await? else {
        return Ok(None);
    };
    let from_there = (stream.state.last_seq + 1).saturating_sub(next.sequence).min(stream.state.messages);
    let whose = format!("that consumer {} has not read", consumer.name);
    Ok(threat(stream, next.time, from_there).map(|threat| eviction(stream, &whose, threat).count(backlog)))
}

pub(super) fn no_limits(stream: &StreamInfo) -> Option<Finding> {
    let config = &stream.config;
    let limits = [config.max_msgs, config.max_bytes, config.max_age, config.max_msgs_per_subject];
    let limited = limits.iter().any(|limit| *limit > 0);
    let only_events =
        !config.subjects.is_empty() && config.subjects.iter().all(|it| it.starts_with("$JS.EVENT."));
    // Any limit would silently evict schedules.
    let meant = config.metadata.contains_key("jetjobs.bounded-by") || config.allow_msg_schedules;
    if limited || meant || only_events || stream.is_bucket() || stream.name() == DEAD_LETTERS {
        return None;
    }
    let max_bytes = SUGGESTED_MAX_BYTES.max(stream.state.bytes.saturating_mul(2));
    let (discard, effect) = match config.retention {
        Retention::Limits => ("old", "the oldest history goes first"),
        _ => ("new", "a full stream refuses publishes and drops no work"),
    };
    let message = format!(
        "The stream has no limit on messages, bytes or age, so it can fill the server's storage. It holds {} bytes.",
        stream.state.bytes
    );
    let fix = format!(
        "Set max_bytes, for example to {max_bytes}, with discard {discard}: {effect}. If its publishers bound \
             it, say so in its metadata with jetjobs.bounded-by."
    );
    let finding = stream.finding(Severity::Note, Code::NoLimits, message, fix);
    Some(finding.change(json!({"max_bytes": max_bytes, "discard": discard})))
}
