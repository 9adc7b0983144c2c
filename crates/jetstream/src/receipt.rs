//! Acking a message.

use std::time::Duration;

use async_nats::{Request, Subject};
use bytes::Bytes;
use tokio::time::Instant;

use crate::link::REQUEST_TIMEOUT;
use crate::{Error, JetStream, Result, Stored, Stream};

/// So soon after a pull or a read, and on the same connection, nobody has replaced the stream and filled it again.
const FRESH: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Receipt(pub(crate) Source);

#[derive(Clone, Debug)]
pub(crate) enum Source {
    /// A consumer delivered it to a pull of that time, and takes acks on this subject.
    Delivered(JetStream, Subject, Instant),
    /// It was read at this sequence, past any consumer, so acking deletes it.
    Read { stream: Stream, sequence: u64, stored_at: i64, read_at: Instant },
}

/// What the subject for a delivery's acks says about it.
pub(crate) struct Origin<'a> {
    pub stream: &'a str,
    pub count: u64,
    pub sequence: u64,
    /// How many deliveries the consumer had made with this one.
    pub turn: u64,
    pub stored_at: i64,
    pub pending: u64,
}

impl<'a> Origin<'a> {
    /// From `$JS.ACK.[DOMAIN.ACCOUNT.]STREAM.CONSUMER.COUNT.SEQUENCE.CONSUMER_SEQUENCE.TIME.PENDING`.
    pub(crate) fn of(subject: &'a str) -> Option<Self> {
        let prefix = if subject.bytes().filter(|byte| *byte == b'.').count() > 8 { 4 } else { 2 };
        let mut tokens = subject.split('.').skip(prefix);
        let (stream, _consumer) = (tokens.next()?, tokens.next()?);
        let mut next = || tokens.next()?.parse::<u64>().ok();
        let (count, sequence, turn, nanoseconds, pending) = (next()?, next()?, next()?, next()?, next()?);
        Some(Self { stream, count, sequence, turn, stored_at: (nanoseconds / 1000) as i64, pending })
    }
}

impl Receipt {
    /// Acks the message. An ack that is lost shows as a redelivery.
    pub async fn ack(&self) -> Result<()> {
        match &self.0 {
            Source::Delivered(jetstream, subject, _) => {
                if !self.is_fresh() && Box::pin(is_replaced(jetstream, subject)).await? {
                    return Ok(());
                }
                jetstream.client().publish(subject.clone(), Bytes::new()).await.map_err(Error::closed)
            }
            Source::Read { stream, sequence, stored_at, .. } => {
                let is_same = |found: Stored| found.stored_at() == *stored_at;
                if self.is_fresh() || Box::pin(stream.message(*sequence)).await?.is_some_and(is_same) {
                    Box::pin(stream.delete(*sequence)).await?;
                }
                Ok(())
            }
        }
    }

    /// Whether its sequence still stands for its message.
    pub fn is_fresh(&self) -> bool {
        let (jetstream, since) = match &self.0 {
            Source::Delivered(jetstream, _, pulled_at) => (jetstream, *pulled_at),
            Source::Read { stream, read_at, .. } => (&stream.jetstream, *read_at),
        };
        since.elapsed() < FRESH && jetstream.link().is_up_since(since)
    }

    /// Restarts the message's lease, and waits until the consumer confirms that.
    pub async fn renew(&self, patience: Duration) -> Result<()> {
        self.answer(Bytes::from_static(b"+WPI"), patience).await
    }

    /// Sends any kind of ack, such as `-NAK`, and waits until the consumer confirms it.
    pub async fn answer(&self, ack: Bytes, patience: Duration) -> Result<()> {
        let Source::Delivered(jetstream, subject, _) = &self.0 else { return Ok(()) };
        jetstream.request(subject, Request::new().payload(ack), patience.min(REQUEST_TIMEOUT)).await.map(drop)
    }
}

/// The server goes by an ack's sequence alone. A stream that has gone back, or was made anew, has given that
/// to another message, which the ack would remove.
async fn is_replaced(jetstream: &JetStream, subject: &str) -> Result<bool> {
    let Some(origin) = Origin::of(subject) else { return Ok(false) };
    let began = Instant::now();
    match Stream::new(jetstream, origin.stream).scan(">", origin.sequence, 1).await {
        Ok(found) => {
            Ok(found.iter().any(|it| it.sequence == origin.sequence && it.stored_at() != origin.stored_at))
        }
        // The ack would be sent on the next connection.
        Err(error) if !jetstream.link().is_up_since(began) => Err(error),
        Err(_) => Ok(false),
    }
}
