//! The rules. Each gives a finding or none.

mod activity;
mod coverage;
mod exhaustion;
mod flow;
mod limits;
mod redelivery;
mod replication;
mod settings;

use std::time::Duration;

use self::activity::Activity;
pub(crate) use self::exhaustion::server_loses_exhausted;
use crate::info::{Consumer, Stream};
use crate::{Broker, Finding, Options, Result, stuck};

/// How long to look before calling something stalled. Clients that renew a short pull show up within it.
const GLANCE: Duration = Duration::from_secs(2);

pub(crate) async fn stream(broker: &Broker, stream: &Stream, consumers: &[Consumer]) -> Result<Vec<Finding>> {
    let mut findings = replication::lagging(broker, stream).await?;
    findings.extend(coverage::uncovered_subjects(broker, stream, consumers).await?);
    findings.extend(limits::queue_eviction(broker, stream).await?);
    findings.extend(limits::no_limits(stream));
    findings.extend(replication::memory_storage(stream));
    findings.extend(replication::single_replica(stream));
    Ok(findings)
}

pub(crate) async fn consumer(
    broker: &Broker,
    stream: &Stream,
    consumer: &Consumer,
    siblings: &[Consumer],
    options: &Options,
) -> Result<Vec<Finding>> {
    let (activity, stuck) = tokio::try_join!(
        Activity::observe(broker, consumer, options.watch),
        stuck::find(broker, stream, consumer, siblings, options.watch.unwrap_or(GLANCE)),
    )?;
    let mut findings = Vec::new();
    findings.extend(exhaustion::stuck_messages(consumer, &stuck));
    findings.extend(redelivery::climbing(&activity));
    findings.extend(flow::blocked(&activity).or_else(|| flow::nobody_consuming(&activity)));
    findings.extend(replication::consumer_replicas(&activity));
    if consumer.is_durable() {
        findings.extend(exhaustion::no_dead_letters(broker, consumer).await?);
        findings.extend(server_loses_exhausted(stream, consumer, broker.version(stream)));
        findings.extend(limits::backlog_eviction(broker, stream, &activity.last).await?);
        findings.extend(settings::backoff(consumer));
        findings.extend(settings::ack_policy_none(consumer));
        findings.extend(settings::skipped_messages(broker, stream, consumer).await?);
    }
    if options.ordered {
        findings.extend(settings::order(consumer));
    }
    Ok(findings)
}
