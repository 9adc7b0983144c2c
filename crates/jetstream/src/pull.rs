//! Taking messages from a pull consumer, exactly as many as were asked for.

use std::iter;
use std::pin::pin;
use std::time::Duration;

use async_nats::{Message, StatusCode, Subject, Subscriber};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use tokio::task::coop::unconstrained;
use tokio::time::Instant;

use crate::info::Refusal;
use crate::receipt::{Origin, Receipt, Source};
use crate::{Cause, Error, Headers, JetStream, Result, Stored, Stream};

/// How long after its expiry a pull is given up, when the server has not said that it is over.
const SILENCE: Duration = Duration::from_secs(2);
/// A pull for more messages than this is bounded in bytes too, or the server might cut the connection.
const FEW: usize = 16;
const MOST_BYTES: usize = 2 << 20;
/// The server counts a message's subjects beside its payload.
const SUBJECT_BYTES: usize = 8 << 10;

/// One request for messages. It ends as soon as some have come and no more are ready.
#[derive(Clone, Copy, Debug)]
pub struct Pull {
    pub messages: usize,
    /// At most this many bytes of them; zero for as many as a connection can bear.
    pub bytes: usize,
    /// How long to wait for the first.
    pub wait: Duration,
}

/// A message that must be acked.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub subject: Subject,
    pub headers: Headers,
    pub payload: Bytes,
    pub sequence: u64,
    /// The consumer has no message between that sequence and this one.
    pub follows: u64,
    /// When the stream stored it, in microseconds since the Unix epoch.
    pub stored_at: i64,
    /// How often it has been delivered, this time included.
    pub count: u32,
    /// How many messages were waiting behind it.
    pub pending: u64,
    /// When it was asked for. Its lease began no earlier.
    pub pulled_at: Instant,
    pub receipt: Receipt,
}

impl Delivery {
    /// Treats a message that no consumer will deliver as if one had.
    pub fn from_stored(stream: &Stream, stored: Stored) -> Self {
        let (sequence, stored_at, read_at) = (stored.sequence, stored.stored_at(), stored.read_at);
        Self {
            stored_at,
            subject: stored.subject.into(),
            headers: stored.headers,
            payload: stored.payload,
            sequence,
            follows: sequence.saturating_sub(1),
            count: 1,
            pending: 0,
            pulled_at: read_at,
            receipt: Receipt(Source::Read { stream: stream.clone(), sequence, stored_at, read_at }),
        }
    }

    fn from_message(
        jetstream: &JetStream,
        message: Message,
        pulled_at: Instant,
        last: &mut Option<(u64, u64)>,
    ) -> Option<Self> {
        let reply = message.reply?;
        let Origin { count, sequence, turn, stored_at, pending, .. } = Origin::of(&reply)?;
        // First deliveries go through the stream in order, and skip nothing.
        let before = std::mem::replace(last, (count == 1).then_some((turn, sequence)));
        let before = before.filter(|(earlier, _)| count == 1 && earlier + 1 == turn);
        Some(Self {
            subject: message.subject,
            headers: Headers::Parsed(message.headers),
            payload: message.payload,
            sequence,
            follows: before.map_or(sequence.saturating_sub(1), |(_, sequence)| sequence),
            stored_at,
            count: count.try_into().unwrap_or(u32::MAX),
            pending,
            pulled_at,
            receipt: Receipt(Source::Delivered(jetstream.clone(), reply, pulled_at)),
        })
    }
}

/// Pulls from one consumer. It fetches nothing unasked, since a lease runs from delivery.
#[derive(Debug)]
pub struct Puller {
    jetstream: JetStream,
    subject: Subject,
    inbox: Option<(String, Subscriber)>,
    pulls: u64,
    pulled_at: Instant,
    /// How many messages the server lets one pull ask for, once it has said so.
    most: usize,
    /// The turn and the sequence of the latest delivery, if that was a first one.
    last: Option<(u64, u64)>,
}

impl Puller {
    pub fn new(stream: &Stream, consumer: &str) -> Self {
        let jetstream = stream.jetstream.clone();
        let subject =
            jetstream.api_subject(&format!("CONSUMER.MSG.NEXT.{}.{consumer}", stream.name())).into();
        Self {
            jetstream,
            subject,
            inbox: None,
            pulls: 0,
            pulled_at: Instant::now(),
            most: usize::MAX,
            last: None,
        }
    }

    /// Makes one pull, and calls `each` with every message as it comes.
    ///
    /// After an error the consumer may be missing. Dropping the future strands what is on its way
    /// until the lease runs out, so callers let a pull end before they stop.
    pub async fn pull(&mut self, pull: Pull, mut each: impl FnMut(Delivery)) -> Result<()> {
        if self.take_stragglers(pull.messages, &mut each) > 0 {
            return Ok(());
        }
        loop {
            let messages = pull.messages.min(self.most);
            let pulled = self.ask(Pull { messages, ..pull }, &mut each).await;
            match pulled.as_ref().err().and_then(Error::limit) {
                Some(most) if (1..messages).contains(&most) => self.most = most,
                _ => return pulled,
            }
        }
    }

    /// A cluster may end a pull before it sends that pull's messages, which wait for a quorum. Their leases have been
    /// running since then, and may be over.
    fn take_stragglers(&mut self, most: usize, each: impl FnMut(Delivery)) -> usize {
        let Some((_, replies)) = &mut self.inbox else { return 0 };
        let waiting = iter::from_fn(|| unconstrained(replies.next()).now_or_never().flatten());
        let delivery =
            |message| Delivery::from_message(&self.jetstream, message, self.pulled_at, &mut self.last);
        waiting.filter_map(delivery).take(most).map(each).count()
    }

    async fn ask(&mut self, pull: Pull, mut each: impl FnMut(Delivery)) -> Result<()> {
        let (jetstream, client) = (&self.jetstream, self.jetstream.client());
        // Put back only after a clean end, or a pull that was given up could bring messages at any time.
        let (inbox, mut replies) = match self.inbox.take() {
            Some(inbox) => inbox,
            None => {
                let inbox = client.new_inbox();
                let replies = jetstream.subscribe(format!("{inbox}.*")).await?;
                (inbox, replies)
            }
        };
        self.pulls += 1;
        let reply_to = Subject::from(format!("{inbox}.{}", self.pulls));
        let Pull { messages, bytes, wait } = pull;
        // A message that is larger than the bound would stop the consumer for good.
        let at_least = |bytes: usize| bytes.max(client.max_payload() + SUBJECT_BYTES);
        let bytes = match bytes {
            0 if messages <= FEW => 0,
            0 => at_least(MOST_BYTES),
            bytes => at_least(bytes),
        };
        let request = format!(
            r#"{{"batch":{messages},"max_bytes":{bytes},"expires":{},"no_wait":true}}"#,
            wait.as_nanos()
        );
        let pulled_at = Instant::now();
        self.pulled_at = pulled_at;
        let exchange = async {
            let asked = client.publish_with_reply(self.subject.clone(), reply_to.clone(), request.into());
            asked.await.map_err(Error::closed)?;
            let mut wanted = messages;
            while wanted > 0 {
                let message = replies.next().await.ok_or(Cause::NoAnswer("the connection is closed"))?;
                match message.status {
                    None => {
                        wanted -= 1;
                        Delivery::from_message(jetstream, message, pulled_at, &mut self.last).map(&mut each);
                    }
                    Some(_) if message.subject != reply_to => {}
                    Some(status) => return end_of_pull(status, message.description.unwrap_or_default()),
                }
            }
            Ok(())
        };
        jetstream.link().asking(&self.subject, wait + SILENCE, pin!(exchange)).await?;
        self.inbox = Some((inbox, replies));
        Ok(())
    }
}

fn end_of_pull(status: StatusCode, description: String) -> Result<()> {
    match status.as_u16() {
        404 | 408 => Ok(()),
        409 if description.contains("MaxBytes") || description.contains("Batch Completed") => Ok(()),
        503 => Err(Cause::NoResponders.into()),
        code => Err(Cause::Refused(Refusal { err_code: code.into(), description }).into()),
    }
}
