//! Taking messages from a pull consumer, exactly as many as were asked for.

use std::{sync::Arc, time::Duration};

use async_nats::{HeaderMap, HeaderValue, Message, StatusCode, Subject, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::time::Instant;

use super::{
    Broker, BrokerError, Stored,
    connection::{REQUEST_TIMEOUT, closed},
};

/// How long after its expiry a pull is given up, when the server has not said that it is over.
const SILENCE: Duration = Duration::from_secs(2);

/// One request for messages. It ends as soon as some have come and no more are ready.
#[derive(Clone, Copy, Debug)]
pub struct Pull {
    /// At most this many messages.
    pub messages: usize,
    /// At most this many bytes of them; zero for any amount.
    pub bytes: usize,
    /// How long to wait for the first.
    pub wait: Duration,
}

/// A message that must be acked.
#[derive(Clone, Debug)]
pub struct Delivery {
    /// The subject it was published to.
    pub subject: Subject,
    /// Its headers.
    pub headers: Option<HeaderMap>,
    /// Its body.
    pub payload: Bytes,
    /// Its place in the stream.
    pub sequence: u64,
    /// When the stream stored it.
    pub stored_at: i64,
    /// How often it has been delivered, this time included.
    pub count: u32,
    /// How many messages were waiting behind it.
    pub pending: u64,
    /// When it was asked for. Its lease began no earlier.
    pub pulled_at: Instant,
    /// The means to ack it.
    pub receipt: Receipt,
}

/// The means to settle one message.
#[derive(Clone, Debug)]
pub enum Receipt {
    /// A consumer delivered it, and takes acks on this subject.
    Delivered(Subject),
    /// It was read from this stream at this sequence, past any consumer, so acking deletes it.
    Read(Arc<str>, u64),
}

impl Delivery {
    /// Treats a message that no consumer will deliver as if one had.
    pub fn from_stored(stream: &str, stored: Stored) -> Self {
        Self {
            subject: stored.subject.into(),
            headers: stored.headers,
            payload: stored.payload,
            sequence: stored.sequence,
            stored_at: stored.stored_at,
            count: 1,
            pending: 0,
            pulled_at: Instant::now(),
            receipt: Receipt::Read(stream.into(), stored.sequence),
        }
    }

    /// The value of a header, whatever the case of its name.
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, values) =
            self.headers.as_ref()?.iter().find(|(key, _)| name.eq_ignore_ascii_case(key.as_ref()))?;
        values.first().map(HeaderValue::as_str)
    }

    fn from_message(message: Message, pulled_at: Instant) -> Option<Self> {
        let reply = message.reply?;
        // $JS.ACK.[DOMAIN.ACCOUNT.]STREAM.CONSUMER.COUNT.SEQUENCE.CONSUMER_SEQUENCE.TIME.PENDING
        let names = if reply.bytes().filter(|byte| *byte == b'.').count() > 8 { 6 } else { 4 };
        let mut numbers = reply.split('.').skip(names).map(|token| token.parse::<u64>().ok());
        let mut next = || numbers.next().flatten();
        let (count, sequence, _, nanoseconds, pending) = (next()?, next()?, next()?, next()?, next()?);
        Some(Self {
            subject: message.subject,
            headers: message.headers,
            payload: message.payload,
            sequence,
            stored_at: (nanoseconds / 1000) as i64,
            count: count.try_into().unwrap_or(u32::MAX),
            pending,
            pulled_at,
            receipt: Receipt::Delivered(reply),
        })
    }
}

impl Broker {
    /// Acks a message. An ack that is lost shows as a redelivery.
    pub async fn ack(&self, receipt: &Receipt) -> Result<(), BrokerError> {
        match receipt {
            Receipt::Delivered(subject) => {
                self.client().publish(subject.clone(), Bytes::new()).await.map_err(closed)
            }
            Receipt::Read(stream, sequence) => Box::pin(self.delete_message(stream, *sequence)).await,
        }
    }

    /// Restarts a message's lease, and waits until the consumer confirms that.
    pub async fn renew(&self, receipt: &Receipt, patience: Duration) -> Result<(), BrokerError> {
        let Receipt::Delivered(subject) = receipt else { return Ok(()) };
        self.request(subject.clone(), None, Bytes::from_static(b"+WPI"), patience.min(REQUEST_TIMEOUT))
            .await
            .map(drop)
    }
}

/// Pulls from one consumer. Nothing is prefetched, since a lease runs from delivery.
pub struct Puller {
    broker: Broker,
    subject: Subject,
    inbox: Option<(String, Subscriber)>,
    pulls: u64,
}

impl Puller {
    /// A puller for a durable consumer.
    pub fn new(broker: &Broker, stream: &str, consumer: &str) -> Self {
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}").into();
        Self { broker: broker.clone(), subject, inbox: None, pulls: 0 }
    }

    /// Makes one pull, and calls `each` with every message as it comes.
    ///
    /// After an error the consumer may be missing. Dropping the future strands what is on its way
    /// until the lease runs out, so callers let a pull end before they stop.
    pub async fn pull(&mut self, pull: Pull, mut each: impl FnMut(Delivery)) -> Result<(), BrokerError> {
        // Put back only after a clean end, so that stragglers cannot pass for a later pull's messages.
        let (inbox, mut replies) = match self.inbox.take() {
            Some(inbox) => inbox,
            None => {
                let inbox = self.broker.client().new_inbox();
                let replies = self.broker.subscribe(format!("{inbox}.*")).await?;
                (inbox, replies)
            }
        };
        self.pulls += 1;
        let reply_to = Subject::from(format!("{inbox}.{}", self.pulls));
        let Pull { messages, bytes, wait } = pull;
        let request = format!(
            r#"{{"batch":{messages},"max_bytes":{bytes},"expires":{},"no_wait":true}}"#,
            wait.as_nanos()
        );
        let pulled_at = Instant::now();
        let client = self.broker.client();
        let exchange = async {
            client
                .publish_with_reply(self.subject.clone(), reply_to.clone(), request.into())
                .await
                .map_err(closed)?;
            let mut wanted = messages;
            while wanted > 0 {
                let message =
                    replies.next().await.ok_or(BrokerError::NoAnswer("the connection is closed"))?;
                match message.status {
                    None => {
                        wanted -= 1;
                        Delivery::from_message(message, pulled_at).map(&mut each);
                    }
                    Some(_) if message.subject != reply_to => {}
                    Some(status) => return end_of_pull(status, message.description.unwrap_or_default()),
                }
            }
            Ok(())
        };
        self.broker.guarded(wait + SILENCE, exchange).await?;
        self.inbox = Some((inbox, replies));
        Ok(())
    }
}

fn end_of_pull(status: StatusCode, description: String) -> Result<(), BrokerError> {
    match status.as_u16() {
        404 | 408 => Ok(()),
        409 if description.contains("MaxBytes") || description.contains("Batch Completed") => Ok(()),
        503 => Err(BrokerError::NoResponders),
        code => Err(BrokerError::Refused { code: code.into(), description }),
    }
}
