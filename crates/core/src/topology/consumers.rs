//! The pipeline's durable consumers, reconciled like its streams.

use std::sync::atomic::Ordering;
use std::time::Duration;

use jetjobs_jetstream::info::ConsumerInfo;
use jetjobs_jetstream::{Puller, Stream, absent_on, code};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::config::{check_fixed, merge, updated};
use super::streams::Streams;
use crate::model::settings::Policy;
use crate::{Error, Result};

const FIXED: [&str; 4] = ["ack_policy", "deliver_policy", "deliver_subject", "filter_subject"];
const CONCURRENCY: &str = "jetjobs.concurrency";
const CAPPED: &str = "jetjobs.capped";
/// Pulls that may wait at once, and so workers on one queue. It can only be set at creation.
const MAX_WAITING: u32 = 4096;
/// How soon another collector or dispatcher takes over from one that has died.
const SERVICE_LEASE: Duration = Duration::from_secs(5);

/// A durable pull consumer that never gives up on a message.
#[derive(Clone)]
pub struct Consumer {
    streams: Streams,
    pub stream: Stream,
    pub name: String,
    pub filter: String,
    /// Its lease, concurrency, pause and rate.
    policy: Policy,
}

#[derive(Deserialize)]
struct Existing {
    config: Map<String, Value>,
}

impl Consumer {
    pub fn collector(streams: &Streams) -> Self {
        Self::of_service(streams, &streams.names.results, "collector", streams.names.events())
    }

    /// It hands out one batch at a time, so that one collector reads `job-held`.
    pub fn gate(streams: &Streams) -> Self {
        let mut consumer = Self::of_service(streams, &streams.names.held, "gate", streams.names.arrivals());
        consumer.policy.concurrency = Some(1);
        consumer
    }

    pub fn forwarder(streams: &Streams) -> Self {
        Self::of_service(streams, &streams.names.schedule, "forwarder", streams.names.scheduled("due.*"))
    }

    /// It is made when many jobs of `queue` first fall due together.
    pub fn crowd(streams: &Streams, queue: &str) -> Self {
        Self::of_service(
            streams,
            &streams.names.schedule,
            &format!("crowd-{queue}"),
            streams.names.due_in_crowd(queue),
        )
    }

    pub(crate) fn queue(streams: &Streams, queue: &str, policy: Policy) -> Self {
        let (stream, filter) = (streams.stream(&streams.names.inbox), streams.names.queue(queue));
        Self { streams: streams.clone(), stream, name: Self::name_for(queue), filter, policy }
    }

    /// The name of a queue's consumer.
    pub fn name_for(queue: &str) -> String {
        format!("queue-{queue}")
    }

    fn of_service(streams: &Streams, stream: &str, name: &str, filter: String) -> Self {
        let policy = Policy { lease: SERVICE_LEASE, ..Policy::default() };
        let (stream, name) = (streams.stream(stream), name.to_owned());
        Self { streams: streams.clone(), stream, name, filter, policy }
    }

    pub fn puller(&self) -> Puller {
        Puller::new(&self.stream, &self.name)
    }

    pub async fn info(&self) -> Result<Option<ConsumerInfo>> {
        Ok(self.stream.consumer(&self.name).await?)
    }

    /// Creates it, and its stream, if they are missing; puts right what has drifted.
    pub async fn reconcile(&self) -> Result<()> {
        let existing = match self.stream.consumer_api::<Existing>("INFO", &self.name, &Value::Null).await {
            Err(error) if error.is(&[code::STREAM_NOT_FOUND]) => {
                self.streams.reconcile().await.map(|()| None)?
            }
            existing => absent_on(existing, &[code::CONSUMER_NOT_FOUND])?,
        };
        let what = format!("consumer {} of {}", self.name, self.stream.name());
        let mut existing = existing.map(|existing| existing.config);
        loop {
            let Some(config) = self.change(&what, existing.clone())? else { return Ok(()) };
            let request = json!({ "stream_name": self.stream.name(), "config": config });
            let Err(error) = self.stream.consumer_api::<IgnoredAny>("CREATE", &self.name, &request).await
            else {
                return Ok(());
            };
            match error.limit().map(|limit| limit as i64) {
                Some(most) if error.is(&[code::OVER_PENDING_LIMIT]) && self.learn_limit(most) => {
                    tracing::warn!("{what}: the broker lets it have at most {most} jobs under way");
                    existing.iter_mut().for_each(|it| drop(it.remove("metadata")));
                }
                // The server's limit has been lowered since. It puts in the new one.
                _ if error.is(&[code::OVER_BATCH_LIMIT])
                    && existing.as_mut().is_some_and(|it| it.remove("max_batch").is_some()) => {}
                _ if error.is(&[code::TOO_MANY_CONSUMERS]) => {
                    return Err(Error::Full(format!(
                        "the broker allows no further consumer, such as {what}: remove a queue, or raise the \
                         account's max_consumers"
                    )));
                }
                _ => return Err(error.into()),
            }
        }
    }

    /// Says whether it is news that the broker allows no higher `max_ack_pending`.
    fn learn_limit(&self, most: i64) -> bool {
        self.streams.most_pending.swap(most, Ordering::Relaxed) != most
    }

    /// The configuration to give it, unless it has that already.
    fn change(&self, what: &str, existing: Option<Map<String, Value>>) -> Result<Option<Map<String, Value>>> {
        let mut wanted = self.config();
        let Some(existing) = existing else {
            let metadata = merge(Value::Null, wanted.remove("metadata").unwrap_or_default());
            return Ok(Some(merge(
                wanted.into(),
                json!({ "max_waiting": MAX_WAITING, "metadata": metadata }),
            )));
        };
        check_fixed(what, &FIXED, &existing, &wanted)?;
        // Whoever met the broker's limit has noted it, so that those who may change nothing need not try.
        let noted = |key: &str| existing.get("metadata").map(|metadata| &metadata[key]);
        if !self.streams.has_plan()
            && noted(CAPPED).is_some_and(Value::is_string)
            && noted(CONCURRENCY) == wanted["metadata"].get(CONCURRENCY)
        {
            wanted.remove("max_ack_pending");
            wanted["metadata"][CAPPED] = "true".into();
        }
        Ok(updated(what, existing, wanted))
    }

    fn config(&self) -> Map<String, Value> {
        let Policy { lease, concurrency, paused, rate, .. } = self.policy;
        let (wanted, most) =
            (concurrency.map_or(-1, i64::from), self.streams.most_pending.load(Ordering::Relaxed));
        let is_capped = most > 0 && wanted > most;
        let config = json!({
            "durable_name": self.name,
            "filter_subject": self.filter,
            "deliver_policy": "all",
            "ack_policy": "explicit",
            "ack_wait": lease.as_nanos() as u64,
            "max_ack_pending": if is_capped { most } else { wanted },
            // Attempts are counted in the envelope. A consumer's backoff would overwrite the lease.
            "max_deliver": -1,
            "backoff": null,
            "inactive_threshold": null,
            // These tell `jetjobs doctor` that the limit and the silence are meant.
            "metadata": {
                CONCURRENCY: concurrency.map(|limit| limit.to_string()),
                CAPPED: is_capped.then_some("true"),
                "jetjobs.paused": paused.then_some("true"),
                "jetjobs.rate": rate.map(|_| "true"),
            },
        });
        if let Value::Object(fields) = config { fields } else { Map::new() }
    }
}
