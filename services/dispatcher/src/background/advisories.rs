//! The server's notices that it has given up on a message. Each is sent once, so a stream keeps them.

use std::time::Duration;

use jetjobs_core::{Pipeline, Result};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

const KEPT_FOR: Duration = Duration::from_hours(24);
const KEPT_AT_MOST: u64 = 1_000_000;

/// One consumer has given up on one message.
#[derive(Deserialize)]
pub(super) struct Advisory {
    pub(super) consumer: String,
    pub(super) stream_seq: u64,
    pub(super) deliveries: u32,
}

/// The subjects of the advisories about `stream`'s consumers.
pub(super) fn subjects(stream: &str) -> String {
    format!("$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.{stream}.*")
}

/// The stream that captures each of `streams`' advisories.
///
/// Two streams cannot share a subject, so ours takes only those that the operator's own do not.
pub(super) async fn holders(pipeline: &Pipeline, streams: [&str; 3]) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Found {
        streams: Option<Vec<String>>,
    }

    let (broker, own) = (pipeline.broker(), &pipeline.names().advisories);
    let (mut holders, mut own_subjects, mut exists, mut is_complete) = (Vec::new(), Vec::new(), false, true);
    for subject in streams.map(subjects) {
        let found: Found = broker.api("STREAM.NAMES", &json!({ "subject": subject })).await?;
        let holder = found.streams.into_iter().flatten().next();
        exists |= holder.as_ref() == Some(own);
        is_complete &= holder.is_some();
        let holder = holder.unwrap_or_else(|| own.clone());
        own_subjects.extend((holder == *own).then_some(subject));
        holders.push(holder);
    }
    if !is_complete {
        let inbox = broker.stream_info(&pipeline.names().inbox).await?;
        let config = json!({
            "name": own, "subjects": own_subjects, "num_replicas": inbox.config.get("num_replicas"),
            "max_age": KEPT_FOR.as_nanos() as u64, "max_msgs": KEPT_AT_MOST,
        });
        broker
            .api::<IgnoredAny>(&format!("STREAM.{}.{own}", if exists { "UPDATE" } else { "CREATE" }), &config)
            .await?;
    }
    Ok(holders)
}
