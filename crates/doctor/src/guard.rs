//! A dead-letter queue for a consumer that has none.

use std::time::{Duration, Instant};

use jetjobs_jetstream::info::{ConsumerInfo, StreamInfo};
use jetjobs_jetstream::{Pull, Puller, code};
use serde_json::json;

use crate::advisory::{self, Advisory};
use crate::domain::{PATIENCE, if_present};
use crate::leaves::Leaves;
use crate::{Domain, Error, Origin, Outcome, Result, letter_store, replay};

pub(crate) const ADVISORIES: &str = "jetjobs-advisories";
const KEEP_ADVISORIES: Duration = Duration::from_secs(30 * 24 * 3600);
const PULL: Pull = Pull { messages: 1, bytes: 0, wait: Duration::from_secs(5) };
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// For a message that cannot be copied until someone changes a limit, if ever.
const RETRY_REFUSED_AFTER: Duration = Duration::from_secs(3600);
/// A leaf node may connect at any time.
const TRUST_LEAVES_FOR: Duration = Duration::from_secs(10);

/// Copies what one consumer gives up on to the dead-letter stream.
///
/// Advisories wait in a stream and are read through a durable consumer, so none is missed while no guard runs,
/// and several guards of one consumer share the work.
#[derive(Debug)]
pub struct Guard {
    domain: Domain,
    leaves: (Leaves, Instant),
    stream: StreamInfo,
    consumer: ConsumerInfo,
    /// The stream from which advisories are read.
    pub source: String,
    reader: String,
    remove_originals: bool,
    /// Set by silence or an error, either of which may mean that something the guard needs was deleted.
    in_doubt: bool,
}

/// What a guard did about one advisory.
#[derive(Debug)]
pub struct Guarded {
    pub sequence: u64,
    /// The message's particulars, unless it was gone.
    pub origin: Option<Origin>,
    pub outcome: Outcome,
}

impl Guard {
    /// Starts capturing the consumer's advisories, unless some stream does already. With `remove_originals`,
    /// each original is let go of once its copy is confirmed.
    pub async fn start(
        domain: impl Into<Domain>,
        stream: &str,
        consumer: &str,
        remove_originals: bool,
    ) -> Result<Self> {
        let domain = domain.into();
        let stream: StreamInfo = domain.stream(stream).await?;
        let consumer = domain.consumer(stream.name(), consumer).await?;
        let leaves = (Leaves::new(domain.clone()), Instant::now());
        let (source, reader) = Default::default();
        let mut guard =
            Self { domain, leaves, stream, consumer, source, reader, remove_originals, in_doubt: false };
        guard.set_up().await?;
        Ok(guard)
    }

    /// Why this guard may catch less than its user expects.
    pub fn caveat(&self) -> Option<String> {
        if !self.consumer.gives_up() {
            return Some("This consumer has no max_deliver, so it never gives up on a message.".to_owned());
        }
        crate::checks::server_loses_exhausted(&self.stream, &self.consumer, self.domain.version(&self.stream))
            .map(|finding| format!("{} A guard may come too late. {}", finding.message, finding.fix))
    }

    /// Waits for the next advisory, and deals with it. After an error or a cancellation, call it again: the
    /// advisory comes back, in an hour if its message was refused.
    pub async fn next(&mut self) -> Result<Guarded> {
        loop {
            if self.in_doubt {
                self.set_up().await?;
            }
            self.in_doubt = true;
            let mut pulled = None;
            let source = self.domain.at(&self.source)?;
            Puller::new(&source, &self.reader).pull(PULL, |it| pulled = Some(it)).await?;
            let Some(delivery) = pulled else { continue };
            if self.leaves.1.elapsed() > TRUST_LEAVES_FOR {
                self.leaves = (Leaves::new(self.domain.clone()), Instant::now());
            }
            let guarded = match Advisory::read(&delivery.payload, self.domain.name().await?) {
                Some(advisory) => self.copy(advisory).await.map(Some),
                None => Ok(None),
            };
            let answer = match guarded {
                Ok(_) => "+ACK".to_owned(),
                Err(Error::Refused(_)) => {
                    format!("-NAK {}", json!({"delay": RETRY_REFUSED_AFTER.as_nanos()}))
                }
                Err(error) => return Err(error),
            };
            delivery.receipt.answer(answer.into(), PATIENCE).await?;
            self.in_doubt = false;
            if let Some(guarded) = guarded? {
                return Ok(guarded);
            }
        }
    }

    /// Whether to pause after an error of [`next`](Self::next). One that concerns a single message needs none.
    pub fn needs_pause(&self) -> bool {
        self.in_doubt
    }

    async fn copy(&self, advisory: Advisory) -> Result<Guarded> {
        let sequence = advisory.stream_seq;
        let Some((origin, message)) = advisory.resolve(&self.domain, &self.consumer).await? else {
            return Ok(Guarded { sequence, origin: None, outcome: Outcome::Gone });
        };
        let outcome =
            letter_store::store(&self.domain, &origin, &message).await.map_err(|error| match error {
                Error::Refused(reason) => {
                    Error::Refused(format!("message {sequence} was not copied: {reason}"))
                }
                other => other,
            })?;
        if self.remove_originals {
            replay::release(&self.leaves.0, &self.stream, &origin).await?;
        }
        Ok(Guarded { sequence, origin: Some(origin), outcome })
    }

    async fn set_up(&mut self) -> Result<()> {
        let subject = advisory::subject(self.stream.name(), &self.consumer.name);
        letter_store::ensure(&self.leaves.0, self.stream.config.num_replicas).await?;
        self.source = match self.domain.jetstream.stream_capturing(&subject).await? {
            Some(stream) => stream,
            None => self.capture(&subject).await?,
        };
        // The length keeps `a-b` + `c` apart from `a` + `b-c`.
        let (stream, consumer) = (self.stream.name(), &self.consumer.name);
        let plain = format!("jetjobs-guard-{stream}-{consumer}-{}", consumer.len());
        self.reader = self.domain.own_name(&plain).await?;
        if if_present(self.domain.consumer::<ConsumerInfo>(&self.source, &self.reader).await)?.is_some() {
            return Ok(());
        }
        if self.reader != plain {
            // A reader without the domain in its name would take the acks of another domain's guard.
            self.domain.at(&self.source)?.delete_consumer(&plain).await?;
        }
        let config = json!({
            "durable_name": self.reader,
            "filter_subject": subject,
            "ack_policy": "explicit",
            "ack_wait": RETRY_AFTER.as_nanos(),
            // Advisories that are put off stay pending, and must not use up the room of the others.
            "max_ack_pending": -1,
        });
        match self.domain.create_durable(&self.source, &self.reader, &config).await {
            Err(error) if error.is(code::FILTER_NOT_UNIQUE) => Err(Error::Refused(format!(
                "these advisories go to the WorkQueue stream {}, where another consumer already takes them",
                self.source
            ))),
            other => other,
        }
    }

    /// Subjects are exact, since a wildcard would bar everyone else from capturing advisories.
    async fn capture(&self, subject: &str) -> Result<String> {
        let config = json!({
            "description": "Max-deliveries advisories for jetjobs guard",
            "subjects": [subject],
            "max_age": KEEP_ADVISORIES.as_nanos(),
        });
        self.domain.ensure_stream(ADVISORIES, self.stream.config.num_replicas, config, |_| true).await?;
        Ok(ADVISORIES.to_owned())
    }
}
