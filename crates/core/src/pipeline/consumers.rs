//! The pipeline's durable consumers, reconciled like its streams.

use std::time::Duration;

use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::{
    Pipeline,
    topology::{check_fixed, merge, updated},
};
use crate::{Result, broker::code};

const FIXED: [&str; 4] = ["ack_policy", "deliver_policy", "deliver_subject", "filter_subject"];
/// Pulls that may wait at once, and so workers on one queue. It can only be set at creation.
const MAX_WAITING: u32 = 4096;

/// A durable pull consumer that never gives up on a message.
#[derive(Clone, Debug)]
pub struct ConsumerPlan {
    /// Its stream.
    pub stream: String,
    /// Its name.
    pub name: String,
    /// The subjects it reads.
    pub filter: String,
    /// How long a delivered message may go without an ack or a renewal.
    pub lease: Duration,
    /// How many messages may be out at once, across all who pull.
    pub concurrency: Option<u32>,
    /// Whether nobody is meant to pull just now.
    pub paused: bool,
    /// Whether a rate limit keeps pulls rare.
    pub paced: bool,
}

impl Pipeline {
    /// Creates the consumer, and its stream, if they are missing; puts right what has drifted.
    pub async fn reconcile_consumer(&self, plan: &ConsumerPlan) -> Result<()> {
        let ConsumerPlan { stream, name, .. } = plan;
        let existing = match self.broker().consumer_info(stream, name).await {
            Err(error) if error.is(&[code::STREAM_NOT_FOUND]) => self.reconcile().await.map(|()| None)?,
            existing => existing?,
        };
        let what = format!("consumer {name} of {stream}");
        let mut wanted = plan.config();
        let config = match existing {
            None => {
                let metadata = merge(Value::Null, wanted.remove("metadata").unwrap_or_default());
                merge(wanted.into(), json!({ "max_waiting": MAX_WAITING, "metadata": metadata }))
            }
            Some(existing) => {
                check_fixed(&what, &FIXED, &existing.config, &wanted)?;
                let Some(config) = updated(&what, existing.config, wanted) else { return Ok(()) };
                config
            }
        };
        let request = json!({ "stream_name": stream, "config": config });
        self.broker().api::<IgnoredAny>(&format!("CONSUMER.CREATE.{stream}.{name}"), &request).await?;
        Ok(())
    }
}

impl ConsumerPlan {
    fn config(&self) -> Map<String, Value> {
        let config = json!({
            "durable_name": self.name,
            "filter_subject": self.filter,
            "deliver_policy": "all",
            "ack_policy": "explicit",
            "ack_wait": self.lease.as_nanos() as u64,
            "max_ack_pending": self.concurrency.map_or(-1, i64::from),
            // Attempts are counted in the envelope. A consumer's backoff would overwrite the lease.
            "max_deliver": -1,
            "backoff": null,
            "inactive_threshold": null,
            // These tell `jetjobs doctor` that the limit and the silence are meant.
            "metadata": {
                "jetjobs.concurrency": self.concurrency.map(|limit| limit.to_string()),
                "jetjobs.paused": self.paused.then_some("true"),
                "jetjobs.rate": self.paced.then_some("true"),
            },
        });
        if let Value::Object(fields) = config { fields } else { Map::new() }
    }
}
