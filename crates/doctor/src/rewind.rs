//! Has a durable consumer read retained history again.

use std::time::Duration;

use jetjobs_jetstream::info::{ConsumerInfo, Retention, StreamInfo, Version};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::leaves::Leaves;
use crate::{Domain, Error, Result, journal};

const RESET_SINCE: Version = (2, 14, 0);
const PROBE_LIFETIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Start {
    Sequence(u64),
    /// From the first message stored at or after this time.
    Time(Timestamp),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// In place. Clients carry on, and the configuration is untouched.
    Reset,
    /// Deleted and created again, with only its deliver policy changed. Clients may have to be restarted.
    Recreate,
}

/// A rewind that was checked, and has not happened yet.
#[derive(Debug, Serialize)]
pub struct Rewind {
    pub sequence: u64,
    /// How many messages it will then have before it, its present backlog included.
    pub messages: u64,
    /// Whether the start that was asked for is older than anything retained.
    pub aged_out: bool,
    pub first_sequence: u64,
    pub first_time: Timestamp,
    pub method: Method,
    #[serde(skip)]
    target: Target,
}

#[derive(Debug)]
struct Target {
    domain: Domain,
    stream: StreamInfo,
    consumer: ConsumerInfo,
    /// As the server described the consumer, with the fields that are not known here.
    description: Value,
}

impl Rewind {
    /// Works out what a rewind would do, and refuses one that would lose work.
    pub async fn plan(domain: impl Into<Domain>, stream: &str, consumer: &str, start: Start) -> Result<Self> {
        let domain = domain.into();
        let stream: StreamInfo = domain.stream(stream).await?;
        let (description, exists) = match domain.consumer::<Value>(stream.name(), consumer).await {
            Ok(description) => (description, true),
            // An earlier rewind may have been cut off between deleting and creating.
            Err(missing @ Error::NotFound(_)) => {
                (journal::saved_consumer(&domain, stream.name(), consumer).await?.ok_or(missing)?, false)
            }
            Err(error) => return Err(error),
        };
        let consumer =
            ConsumerInfo::deserialize(&description).map_err(|error| Error::no_answer(consumer, error))?;
        let target = Target { domain, stream, consumer, description };
        target.check_kind()?;
        let (sequence, messages) = target.probe(start).await?;
        target.check_nothing_skipped(sequence).await?;

        let (state, config) = (&target.stream.state, &target.consumer.config);
        let aged_out = state.first_seq > 1
            && match start {
                Start::Sequence(sequence) => sequence < state.first_seq,
                Start::Time(time) => time < state.first_ts,
            };
        // The server resets a consumer only within what its deliver policy allows.
        let allowed = config.deliver_policy == "all"
            || (config.deliver_policy == "by_start_sequence" && sequence >= config.opt_start_seq);
        let resettable = exists && allowed && target.domain.version(&target.stream) >= RESET_SINCE;
        let method = if resettable { Method::Reset } else { Method::Recreate };
        let (first_sequence, first_time) = (state.first_seq, state.first_ts);
        Ok(Self { sequence, messages, aged_out, first_sequence, first_time, method, target })
    }

    /// Moves the consumer. If this is interrupted, planning and applying again completes it.
    pub async fn apply(&self) -> Result<()> {
        let Target { domain, stream, consumer, description } = &self.target;
        let (stream_name, name) = (stream.name(), consumer.name.as_str());
        if self.method == Method::Reset {
            let to = json!({"seq": self.sequence});
            return Ok(domain.at(stream_name)?.consumer_api::<Value>("RESET", name, &to).await.map(drop)?);
        }
        journal::ensure(&Leaves::new(domain.clone()), stream.config.num_replicas).await?;
        journal::save_consumer(domain, stream_name, name, description).await?;
        domain.at(stream_name)?.delete_consumer(name).await?;
        domain.create_durable(stream_name, name, &self.config()).await.map_err(|error| {
            Error::Refused(format!(
                "consumer {name} was deleted but not created again: {error}. Its settings are saved in stream {}: \
                 stop any service that creates it, and run this again",
                journal::JOURNAL
            ))
        })?;
        journal::save_consumer(domain, stream_name, name, &Value::Null).await
    }

    fn config(&self) -> Value {
        let mut config = self.target.description["config"].as_object().cloned().unwrap_or_default();
        config.retain(|field, _| !field.starts_with("opt_start_"));
        config.insert("durable_name".to_owned(), self.target.consumer.name.clone().into());
        // `all` where it means the same, since that is what most services ask for when they start.
        if self.sequence <= self.first_sequence {
            config.insert("deliver_policy".to_owned(), "all".into());
        } else {
            config.insert("deliver_policy".to_owned(), "by_start_sequence".into());
            config.insert("opt_start_seq".to_owned(), self.sequence.into());
        }
        config.into()
    }
}

impl Target {
    fn check_kind(&self) -> Result<()> {
        let (stream, arguments) = (self.stream.name(), crate::subject::arguments(&self.consumer));
        let name = &self.consumer.name;
        let reason = match self.stream.config.retention {
            Retention::WorkQueue => format!(
                "{stream} is a WorkQueue stream: it keeps no history, and a rewind would repeat what is running. \
                 For messages that were given up on, use `jetjobs rescue {arguments}`"
            ),
            Retention::Interest => format!(
                "{stream} is an Interest stream: it keeps no history, and recreating a consumer destroys its \
                 backlog. For messages that were given up on, use `jetjobs rescue {arguments}`"
            ),
            Retention::Limits if !self.consumer.is_durable() => {
                format!("consumer {name} is not durable: start a new one at that position instead")
            }
            Retention::Limits => return Ok(()),
        };
        Err(Error::Refused(reason))
    }

    /// The first sequence and the number of messages from there. A throwaway consumer has the server count them.
    async fn probe(&self, start: Start) -> Result<(u64, u64)> {
        let mut config = match start {
            Start::Sequence(sequence) => {
                json!({"deliver_policy": "by_start_sequence", "opt_start_seq": sequence.max(1)})
            }
            Start::Time(time) => json!({"deliver_policy": "by_start_time", "opt_start_time": time}),
        };
        config["ack_policy"] = "explicit".into();
        config["inactive_threshold"] = json!(PROBE_LIFETIME.as_nanos());
        for field in ["filter_subject", "filter_subjects"] {
            if let Some(filter) = self.description["config"].get(field) {
                config[field] = filter.clone();
            }
        }
        let stream = self.stream.name();
        let body = json!({"stream_name": stream, "config": config});
        let probe: ConsumerInfo = self.domain.at(stream)?.api("CONSUMER.CREATE", &body).await?;
        self.domain.at(stream)?.delete_consumer(&probe.name).await?;
        if probe.num_pending == 0 {
            return Err(Error::Refused(format!(
                "stream {stream} holds nothing for this consumer from there on: its last sequence is {}",
                self.stream.state.last_seq
            )));
        }
        Ok((probe.delivered.stream_seq + 1, probe.num_pending))
    }

    async fn check_nothing_skipped(&self, start: u64) -> Result<()> {
        let from = self.consumer.done_up_to() + 1;
        match self.domain.next_on(self.stream.name(), &self.consumer.filters(), from).await? {
            Some(unfinished) if unfinished.sequence < start => Err(Error::Refused(format!(
                "starting at {start} would skip work: consumer {} is not known to have finished message {1}. \
                 Start at {1} or earlier",
                self.consumer.name, unfinished.sequence
            ))),
            _ => Ok(()),
        }
    }
}
