//! Backlogs that do not move.

use jetjobs_jetstream::info::{ConsumerInfo, age};
use serde_json::json;

use super::activity::Activity;
use crate::finding::{Examined, spell};
use crate::{Code, Finding, Severity};

fn declares(consumer: &ConsumerInfo, key: &str) -> bool {
    consumer.config.metadata.contains_key(key)
}

fn is_paused(consumer: &ConsumerInfo) -> bool {
    consumer.paused || declares(consumer, "jetjobs.paused")
}

fn delivered_within_ack_wait(consumer: &ConsumerInfo) -> bool {
    consumer.delivered.last_active.is_some_and(|then| age(then, consumer.ts) < consumer.ack_wait())
}

pub(super) fn blocked(activity: &Activity) -> Option<Finding> {
    let consumer = &activity.last;
    let cap = u64::try_from(consumer.config.max_ack_pending).ok().filter(|cap| *cap > 0)?;
    let at_cap = |consumer: &ConsumerInfo| consumer.num_ack_pending >= cap && consumer.num_pending > 0;
    let stalled = at_cap(&activity.first) && at_cap(consumer) && activity.first_deliveries() == 0;
    if !stalled || is_paused(consumer) || declares(consumer, "jetjobs.concurrency") {
        return None;
    }
    // One at a time is how order is kept, and that one may simply take a while.
    let in_order = cap == 1 && consumer.num_redelivered == 0 && delivered_within_ack_wait(consumer);
    let raised = (2 * consumer.num_ack_pending).max(1000);
    let message = format!(
        "max_ack_pending is {cap}, with {} unacked. Nothing new was delivered in {}, with {} waiting. \
             A message nakked with a delay keeps its slot.",
        consumer.num_ack_pending,
        spell(activity.span),
        consumer.num_pending
    );
    let fix = format!(
        "Set max_ack_pending to {raised}, and find out why those messages are not acked. If the limit is \
             meant, say so in the consumer's metadata with jetjobs.concurrency."
    );
    let severity = if in_order { Severity::Note } else { Severity::Problem };
    let finding = consumer.finding(severity, Code::DeliveryBlocked, message, fix);
    Some(finding.count(consumer.num_pending).change(json!({"max_ack_pending": raised})))
}

pub(super) fn nobody_consuming(activity: &Activity) -> Option<Finding> {
    let (first, consumer) = (&activity.first, &activity.last);
    let alive = activity.attended
        || activity.deliveries() > 0
        || first.num_ack_pending != consumer.num_ack_pending
        || activity.acks.as_ref().is_some_and(|acks| acks.total > 0);
    let meant = is_paused(consumer) || declares(consumer, "jetjobs.rate") || !consumer.is_durable();
    if first.num_pending == 0 || consumer.num_pending == 0 || alive || meant {
        return None;
    }
    let (absence, mut fix) = match &consumer.config.deliver_subject {
        Some(subject) => {
            (format!("nobody subscribed to {subject}"), format!("Start a subscriber on {subject}"))
        }
        None => ("nobody pulled".to_owned(), "Start the service that pulls from this consumer".to_owned()),
    };
    match consumer.name.strip_prefix("queue-").filter(|_| consumer.stream_name.ends_with("job-inbox")) {
        // The pipeline would only make its consumer again.
        Some(queue) => fix = format!("Start a jetjobs worker whose worker.queues has {queue}."),
        None => fix.push_str(", or delete the consumer if it is no longer needed."),
    }
    let wait = if consumer.num_pending == 1 { "message waits" } else { "messages wait" };
    let mut message = format!("{} {wait}, and {absence} in {}.", consumer.num_pending, spell(activity.span));
    let mut severity = Severity::Problem;
    // Workers with no free slot do not pull either. Only silence for a whole ack_wait shows that they are gone.
    let watched_long_enough = activity.acks.is_some() && activity.span >= consumer.ack_wait();
    if consumer.num_ack_pending > 0 && consumer.config.deliver_subject.is_none() && !watched_long_enough {
        if delivered_within_ack_wait(consumer) {
            return None;
        }
        severity = Severity::Note;
        message +=
            &format!(" {} are in flight, so its workers are either busy or gone.", consumer.num_ack_pending);
        let (arguments, watch) = (crate::subject::arguments(consumer), spell(consumer.ack_wait()));
        fix = format!("Run `jetjobs doctor {arguments} --watch {watch}` to tell.");
    }
    Some(consumer.finding(severity, Code::NobodyConsuming, message, fix).count(consumer.num_pending))
}
