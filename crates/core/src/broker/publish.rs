//! Publishing to streams.
//!
//! Thousands of publishes can be in flight. As requests, each would have a timer, a watch on the
//! connection and a long random reply subject; here one task does all that for them.

use std::{collections::BTreeMap, fmt::Write, pin::pin, sync::Arc};

use async_nats::{
    Client, HeaderMap, Message, StatusCode, Subscriber, client::PublishErrorKind, subject::ToSubject,
};
use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, de::IgnoredAny};
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Broker, BrokerError, Pause, code,
    connection::{REQUEST_TIMEOUT, closed, decode},
};

const RACE_TRIES: usize = 8;
const MAX_NUMBER_DIGITS: usize = 20;

/// JetStream's word that a message is stored.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Confirmation {
    /// The message's sequence.
    pub seq: u64,
    /// Whether one with the same `Nats-Msg-Id` was there already.
    #[serde(default)]
    pub duplicate: bool,
}

type Answer = Result<Confirmation, BrokerError>;

/// Matches the server's answers to the publishes that wait for them.
pub(super) struct Confirmations {
    inbox: String,
    unconfirmed: Arc<Mutex<Unconfirmed>>,
    _listener: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Unconfirmed {
    sent: u64,
    /// By number, and so by deadline.
    waiting: BTreeMap<u64, (Instant, oneshot::Sender<Answer>)>,
}

impl Broker {
    /// Publishes to a stream, and waits until the message is stored.
    pub async fn publish(
        &self,
        subject: impl ToSubject,
        headers: Option<HeaderMap>,
        payload: Bytes,
    ) -> Answer {
        let (reply_to, mut answer) = self.confirmations.expect(|| self.is_connected())?;
        let headers = headers.unwrap_or_default();
        // The send itself waits while the connection is stalled.
        tokio::select! {
            biased;
            sent = self.client().publish_with_reply_and_headers(subject, reply_to, headers, payload) => {
                sent.map_err(|error| match error.kind() {
                    PublishErrorKind::MaxPayloadExceeded => {
                        BrokerError::Refused { code: 0, description: error.to_string() }
                    }
                    _ => BrokerError::NoAnswer("the message could not be sent"),
                })?;
            }
            answer = &mut answer => return answer.map_err(closed)?,
        }
        answer.await.map_err(closed)?
    }

    /// Publishes what `headers` makes conditional, and waits out a cluster's "a rival is in flight".
    pub async fn publish_racing(
        &self,
        subject: impl Fn() -> String,
        headers: impl Fn() -> HeaderMap,
        payload: Bytes,
    ) -> Answer {
        let mut pause = Pause::default();
        let mut tries = 0;
        loop {
            tries += 1;
            match self.publish(subject(), Some(headers()), payload.clone()).await {
                Err(error)
                    if tries < RACE_TRIES && error.is(&[code::ID_IN_FLIGHT, code::SUBJECT_IN_FLIGHT]) => {}
                result => return result,
            }
            Box::pin(pause.wait()).await;
        }
    }
}

impl Confirmations {
    /// `dropped` is notified whenever the connection is lost.
    pub(super) async fn start(client: &Client, dropped: Arc<Notify>) -> Result<Self, BrokerError> {
        let inbox = client.new_inbox() + ".";
        let replies = client.subscribe(format!("{inbox}*")).await.map_err(closed)?;
        let unconfirmed = Arc::default();
        let listener = tokio::spawn(listen(replies, Arc::clone(&unconfirmed), dropped));
        Ok(Self { inbox, unconfirmed, _listener: AbortOnDropHandle::new(listener) })
    }

    /// A reply subject, and the answer that will come to it.
    fn expect(
        &self,
        is_connected: impl Fn() -> bool,
    ) -> Result<(String, oneshot::Receiver<Answer>), BrokerError> {
        let (sender, answer) = oneshot::channel();
        let mut unconfirmed = self.unconfirmed.lock();
        // Under the lock: a connection that drops any later fails this publish with the rest.
        if !is_connected() {
            return Err(BrokerError::NoAnswer("not connected"));
        }
        unconfirmed.sent += 1;
        let number = unconfirmed.sent;
        unconfirmed.waiting.insert(number, (Instant::now() + REQUEST_TIMEOUT, sender));
        drop(unconfirmed);
        let mut reply_to = String::with_capacity(self.inbox.len() + MAX_NUMBER_DIGITS);
        let _ = write!(reply_to, "{}{number}", self.inbox);
        Ok((reply_to, answer))
    }
}

impl Unconfirmed {
    fn answer(&mut self, reply: &Message) {
        let number = reply.subject.rsplit_once('.').and_then(|(_, number)| number.parse().ok());
        if let Some((_, sender)) = number.and_then(|number| self.waiting.remove(&number)) {
            let _ = sender.send(read(reply));
        }
    }

    /// Gives up on the publishes whose deadline is no later than `due`.
    fn give_up(&mut self, due: Instant, why: &'static str) {
        while let Some(oldest) = self.waiting.first_entry().filter(|oldest| oldest.get().0 <= due) {
            let _ = oldest.remove().1.send(Err(BrokerError::NoAnswer(why)));
        }
    }

    /// No publish, not even one that is yet to be made, is due before this.
    fn next_deadline(&self) -> Instant {
        self.waiting.values().next().map_or_else(|| Instant::now() + REQUEST_TIMEOUT, |(due, _)| *due)
    }
}

async fn listen(mut replies: Subscriber, unconfirmed: Arc<Mutex<Unconfirmed>>, dropped: Arc<Notify>) {
    let give_up_all = |why| unconfirmed.lock().give_up(Instant::now() + REQUEST_TIMEOUT, why);
    let answering = async {
        while let Some(reply) = replies.next().await {
            unconfirmed.lock().answer(&reply);
        }
    };
    let watching = async {
        let (mut deadline, mut lost) = (pin!(sleep(REQUEST_TIMEOUT)), pin!(dropped.notified()));
        loop {
            tokio::select! {
                () = &mut deadline => unconfirmed.lock().give_up(Instant::now(), "timed out"),
                () = &mut lost => {
                    lost.set(dropped.notified());
                    give_up_all("the connection dropped");
                }
            }
            deadline.as_mut().reset(unconfirmed.lock().next_deadline());
        }
    };
    tokio::select! {
        biased;
        () = answering => give_up_all("the connection is closed"),
        () = watching => {}
    }
}

fn read(reply: &Message) -> Answer {
    if reply.status == Some(StatusCode::NO_RESPONDERS) {
        return Err(BrokerError::NoResponders);
    }
    // The usual reply is read in one pass. A refusal has no sequence, or zero.
    match serde_json::from_slice::<Confirmation>(&reply.payload) {
        Ok(confirmation) if confirmation.seq > 0 => Ok(confirmation),
        _ => decode::<IgnoredAny>(&reply.payload)
            .and(Err(BrokerError::NoAnswer("the publish was not confirmed"))),
    }
}
