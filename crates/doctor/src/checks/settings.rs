//! Consumer settings that do not do what they seem to.

use std::time::Duration;

use jetjobs_jetstream::info::{ConsumerInfo, Retention, StreamInfo, nanos};
use serde_json::json;

use crate::finding::{Examined, spell};
use crate::{Code, Domain, Finding, Result, Severity};

const DEFAULT_ACK_WAIT: Duration = Duration::from_secs(30);

/// The server does not keep the `ack_wait` that was asked for, so the default is the yardstick.
pub(super) fn backoff(consumer: &ConsumerInfo) -> Option<Finding> {
    let first = nanos(*consumer.config.backoff.first()?);
    (first < DEFAULT_ACK_WAIT).then(|| {
        let message = format!(
            "The first backoff entry has replaced ack_wait, whatever that was set to: a handler that takes \
                     more than {} has its message delivered again while it runs.",
            spell(first)
        );
        let fix = format!(
            "Remove backoff, set ack_wait to {} or more, and pace retries by nakking with a delay.",
            spell(DEFAULT_ACK_WAIT)
        );
        let finding = consumer.finding(Severity::Warning, Code::BackoffShortensAckWait, message, fix);
        finding.change(json!({"backoff": [], "ack_wait": DEFAULT_ACK_WAIT.as_nanos()}))
    })
}

pub(super) fn ack_policy_none(consumer: &ConsumerInfo) -> Option<Finding> {
    let message = "The ack policy is none: a message counts as done once it is sent, so a crash or a \
                   disconnect loses it.";
    let fix = format!(
        "The policy cannot be updated. Create a new consumer with ack_policy explicit that starts at \
         sequence {}, move the service to it and have it ack, and only then delete this one.",
        consumer.delivered.stream_seq + 1
    );
    let finding = consumer.finding(Severity::Warning, Code::AckPolicyNone, message.into(), fix);
    (consumer.config.ack_policy == "none").then_some(finding)
}

pub(super) async fn skipped_messages(
    domain: &Domain,
    stream: &StreamInfo,
    consumer: &ConsumerInfo,
) -> Result<Option<Finding>> {
    let (config, filters) = (&consumer.config, consumer.filters());
    if config.deliver_policy == "all" || stream.is_bucket() {
        return Ok(None);
    }
    let Some(oldest) = domain.next_on(stream.name(), &filters, 1).await? else { return Ok(None) };
    let superseded = async |filters: &[&str]| {
        let next = domain.next_on(stream.name(), filters, oldest.sequence + 1).await?;
        Ok::<_, crate::Error>(next.is_some_and(|next| next.time < consumer.created))
    };
    // Whoever names a start, or wants the state of each subject, most likely means it.
    let (skipped, severity) = match config.deliver_policy.as_str() {
        "new" => (oldest.time < consumer.created, Severity::Warning),
        "last" => (superseded(&filters).await?, Severity::Warning),
        "last_per_subject" => (superseded(&[&oldest.subject]).await?, Severity::Note),
        "by_start_sequence" => (oldest.sequence < config.opt_start_seq, Severity::Note),
        _ => (config.opt_start_time.is_some_and(|start| oldest.time < start), Severity::Note),
    };
    let message = format!(
        "The deliver policy is {}, so stored messages from sequence {} on were passed over when it was created.",
        config.deliver_policy, oldest.sequence
    );
    let fix = match stream.config.retention {
        Retention::Limits => format!(
            "If they matter, run `jetjobs rewind {} --from {}`, which also repeats everything since.",
            crate::subject::arguments(consumer),
            oldest.sequence
        ),
        _ => "If they matter, create a new consumer with deliver_policy all, and only then delete this one."
            .to_owned(),
    };
    Ok(skipped.then(|| consumer.finding(severity, Code::SkippedMessages, message, fix)))
}

pub(super) fn order(consumer: &ConsumerInfo) -> Option<Finding> {
    let cap = consumer.config.max_ack_pending;
    (cap != 1 && consumer.config.ack_policy != "none").then(|| {
        let message = format!(
            "max_ack_pending is {cap}, so later messages overtake one that is slow or retried. Pulling one \
                     at a time does not prevent that."
        );
        let fix =
            "Set max_ack_pending to 1. For more throughput, split the subjects among several such consumers.";
        let finding = consumer.finding(Severity::Problem, Code::OrderNotKept, message, fix.into());
        finding.change(json!({"max_ack_pending": 1}))
    })
}
