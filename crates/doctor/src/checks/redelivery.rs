//! Messages that keep coming back, and why.

use std::time::Duration;

use jetjobs_jetstream::info::ConsumerInfo;
use serde_json::json;

use super::activity::{Activity, Tally};
use crate::finding::{Examined, spell};
use crate::{Code, Finding, Severity};

/// Fewer repeats than this, or than one delivery in `RARE`, are ordinary retries.
const FEW: u64 = 3;
const RARE: u64 = 10;

pub(super) fn climbing(activity: &Activity) -> Option<Finding> {
    let consumer = &activity.last;
    let deliveries = activity.deliveries();
    let repeats = (deliveries.saturating_sub(activity.first_deliveries()))
        .max(consumer.num_redelivered.saturating_sub(activity.first.num_redelivered))
        .max(activity.acks.as_ref().map_or(0, |acks| acks.repeats))
        .min(deliveries);
    if repeats < FEW || repeats * RARE < deliveries {
        return None;
    }
    let evidence = format!("{repeats} of {deliveries} deliveries in {} were repeats", spell(activity.span));
    let finding = match &activity.acks {
        None => consumer.finding(
            Severity::Warning,
            Code::RedeliveriesClimbing,
            format!("{evidence}."),
            format!("Run `jetjobs doctor {} --watch 10s` to see whether naks or ack_wait cause it.", crate::subject::arguments(consumer)),
        ),
        Some(acks) if acks.immediate_naks * 2 >= repeats => consumer.finding(
            Severity::Problem,
            Code::ImmediateNaks,
            format!(
                "{evidence}, after {} naks without a delay. Such a message returns at once, so a brief outage \
                 uses up all its deliveries.",
                acks.immediate_naks
            ),
            "Have the handler nak with a delay. The consumer's backoff does not apply to a plain nak.".to_owned(),
        ),
        // Retries that the handler asked for, and paced.
        Some(acks) if acks.delayed_naks > 0 && acks.slowest <= consumer.ack_wait() => return None,
        Some(acks) => expiring(consumer, acks, &evidence),
    };
    Some(finding.count(repeats))
}

fn expiring(consumer: &ConsumerInfo, acks: &Tally, evidence: &str) -> Finding {
    let ack_wait = consumer.ack_wait();
    let finding = |seen: String, fix: String| {
        let message = format!("{evidence}, because ack_wait ({}) ran out. {seen}", spell(ack_wait));
        consumer.finding(Severity::Problem, Code::AckWaitExpiring, message, fix)
    };
    if acks.slowest <= ack_wait {
        return finding(
            "No late ack was seen for them.".to_owned(),
            "Make sure that the handler acks or naks on every path. If it is merely slower than this watch, \
             watch for longer to have an ack_wait suggested."
                .to_owned(),
        );
    }
    let suggested = Duration::from_secs((2 * acks.slowest).as_secs() + 1);
    let mut change = json!({"ack_wait": suggested.as_nanos()});
    let mut also = "";
    if !consumer.config.backoff.is_empty() {
        change["backoff"] = json!([]);
        also = " and remove backoff, which overrides it";
    }
    finding(
        format!("The slowest ack came about {} after its delivery.", spell(acks.slowest)),
        format!(
            "Set ack_wait to {}{also}, or have the handler send in-progress acks. Time spent in a client's buffer \
             counts too, so smaller batches help.",
            spell(suggested)
        ),
    )
    .change(change)
}
