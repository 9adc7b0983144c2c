//! A dead-letter queue for a consumer that has none.

use std::time::{Duration, Instant};

use async_nats::{Request, StatusCode};
use serde_json::json;

use crate::advisory::{self, Advisory};
use crate::broker::if_present;
use crate::info::{Consumer, Stream};
use crate::links::Links;
use crate::{Broker, Error, Origin, Outcome, Result, dead_letters, replay};

pub(crate) const ADVISORIES: &str = "jetjobs-advisories";
const KEEP_ADVISORIES: Duration = Duration::from_secs(30 * 24 * 3600);
const PULL_EXPIRES: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// For a message that cannot be copied until someone changes a limit, if ever.
const RETRY_REFUSED_AFTER: Duration = Duration::from_secs(3600);
/// A leaf node may connect at any time.
const TRUST_LINKS_FOR: Duration = Duration::from_secs(10);

/// Copies what one consumer gives up on to the dead-letter stream.
///
/// Advisories wait in a stream and are read through a durable consumer, so none is missed while no guard runs,
/// and several guards of one consumer share the work.
#[derive(Debug)]
pub struct Guard {
    broker: Broker,
    links: (Links, Instant),
    stream: Stream,
    consumer: Consumer,
    source: String,
    reader: String,
    remove_originals: bool,
    /// Set by silence or an error, either of which may mean that something the guard needs was deleted.
    in_doubt: bool,
}

/// What a guard did about one advisory.
#[derive(Debug)]
#[non_exhaustive]
pub struct Guarded {
    /// The sequence of the message that was given up on.
    pub sequence: u64,
    /// The message's particulars, unless it was gone.
    pub origin: Option<Origin>,
    /// What became of it.
    pub outcome: Outcome,
}

impl Guard {
    /// Starts capturing the consumer's advisories, unless some stream does already. With `remove_originals`,
    /// each original is let go of once its copy is confirmed.
    pub async fn start(
        broker: impl Into<Broker>,
        stream: &str,
        consumer: &str,
        remove_originals: bool,
    ) -> Result<Self> {
        let broker = broker.into();
        let stream: Stream = broker.stream(stream).await?;
        let consumer = broker.consumer(stream.name(), consumer).await?;
        let links = (Links::new(broker.clone()), Instant::now());
        let (source, reader) = Default::default();
        let mut guard =
            Self { broker, links, stream, consumer, source, reader, remove_originals, in_doubt: false };
        guard.set_up().await?;
        Ok(guard)
    }

    /// The stream from which advisories are read.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Why this guard may catch less than its user expects.
    pub fn caveat(&self) -> Option<String> {
        if !self.consumer.gives_up() {
            return Some("This consumer has no max_deliver, so it never gives up on a message.".to_owned());
        }
        crate::checks::server_loses_exhausted(&self.stream, &self.consumer, self.broker.version(&self.stream))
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
            let Some((payload, reply)) = self.pull().await? else { continue };
            if self.links.1.elapsed() > TRUST_LINKS_FOR {
                self.links = (Links::new(self.broker.clone()), Instant::now());
            }
            let guarded = match Advisory::read(&payload, self.broker.domain().await?) {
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
            let acked = self.broker.client.request(reply.clone(), answer.into()).await;
            acked.map_err(|error| Error::no_answer(&reply, error))?;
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

    async fn pull(&self) -> Result<Option<(bytes::Bytes, async_nats::Subject)>> {
        let subject = self.broker.api_subject(&format!("CONSUMER.MSG.NEXT.{}.{}", self.source, self.reader));
        // A delivery keeps its own subject, so the client's shared inbox could not match it to this request.
        let request = Request::new()
            .inbox(self.broker.client.new_inbox())
            .timeout(Some(2 * PULL_EXPIRES))
            .payload(json!({"batch": 1, "expires": PULL_EXPIRES.as_nanos()}).to_string().into());
        let reply = self.broker.client.send_request(subject.clone(), request).await;
        let reply = reply.map_err(|error| Error::no_answer(&subject, error))?;
        match (reply.reply, reply.status) {
            (Some(ack), None) => Ok(Some((reply.payload, ack))),
            (_, Some(StatusCode::TIMEOUT)) => Ok(None),
            _ => Err(Error::no_answer(&subject, reply.description.unwrap_or_default())),
        }
    }

    async fn copy(&self, advisory: Advisory) -> Result<Guarded> {
        let sequence = advisory.stream_seq;
        let Some((origin, message)) =
            advisory.resolve(&self.broker, self.stream.name(), &self.consumer.name).await?
        else {
            return Ok(Guarded { sequence, origin: None, outcome: Outcome::Gone });
        };
        let outcome =
            dead_letters::store(&self.broker, &origin, &message).await.map_err(|error| match error {
                Error::Refused(reason) => {
                    Error::Refused(format!("message {sequence} was not copied: {reason}"))
                }
                other => other,
            })?;
        if self.remove_originals {
            replay::release(&self.links.0, &self.stream, &origin).await?;
        }
        Ok(Guarded { sequence, origin: Some(origin), outcome })
    }

    async fn set_up(&mut self) -> Result<()> {
        let subject = advisory::subject(self.stream.name(), &self.consumer.name);
        dead_letters::ensure(&self.links.0, self.stream.config.num_replicas).await?;
        self.source = match self.broker.stream_capturing(&subject).await? {
            Some(stream) => stream,
            None => self.capture(&subject).await?,
        };
        // The length keeps `a-b` + `c` apart from `a` + `b-c`.
        let (stream, consumer) = (self.stream.name(), &self.consumer.name);
        let plain = format!("jetjobs-guard-{stream}-{consumer}-{}", consumer.len());
        self.reader = self.broker.own_name(&plain).await?;
        if if_present(self.broker.consumer::<Consumer>(&self.source, &self.reader).await)?.is_some() {
            return Ok(());
        }
        if self.reader != plain {
            // A reader without the domain in its name would take the acks of another domain's guard.
            if_present(self.broker.delete_consumer(&self.source, &plain).await)?;
        }
        let config = json!({
            "durable_name": self.reader,
            "filter_subject": subject,
            "ack_policy": "explicit",
            "ack_wait": RETRY_AFTER.as_nanos(),
            // Advisories that are put off stay pending, and must not use up the room of the others.
            "max_ack_pending": -1,
        });
        match self.broker.create_durable(&self.source, &self.reader, &config).await {
            Err(error) if error.is(Error::FILTER_NOT_UNIQUE) => Err(Error::Refused(format!(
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
        self.broker.ensure_stream(ADVISORIES, self.stream.config.num_replicas, config, |_| true).await?;
        Ok(ADVISORIES.to_owned())
    }
}
