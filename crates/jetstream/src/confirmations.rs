//! Publishing to streams.
//!
//! Thousands of publishes can be in flight. As requests, each would have a timer, a watch on the
//! connection and a long random reply subject; here one task does all that for them.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use async_nats::client::PublishErrorKind;
use async_nats::{HeaderMap, Message, StatusCode, Subject, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::link::{REQUEST_TIMEOUT, TIMED_OUT};
use crate::{Cause, Error, Link, Result, decode};

const MAX_NUMBER_DIGITS: usize = 20;

/// JetStream's word that a message is stored.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Confirmation {
    pub seq: u64,
    /// Whether one with the same `Nats-Msg-Id` was there already.
    #[serde(default)]
    pub duplicate: bool,
}

type Answer = Result<Confirmation>;

/// Matches the server's answers to the publishes that wait for them.
#[derive(Debug)]
pub(crate) struct Confirmations {
    link: Link,
    inbox: String,
    unconfirmed: Arc<Mutex<Unconfirmed>>,
    _listener: AbortOnDropHandle<()>,
}

#[derive(Debug, Default)]
struct Unconfirmed {
    sent: u64,
    /// By number, and so by deadline.
    waiting: BTreeMap<u64, (Instant, oneshot::Sender<Answer>)>,
}

impl Confirmations {
    pub(crate) async fn start(link: &Link) -> Result<Self> {
        let inbox = link.client.new_inbox() + ".";
        let replies = link.client.subscribe(format!("{inbox}*")).await.map_err(Error::closed)?;
        let unconfirmed = Arc::default();
        let listener = tokio::spawn(listen(replies, Arc::clone(&unconfirmed), link.clone()));
        Ok(Self { link: link.clone(), inbox, unconfirmed, _listener: AbortOnDropHandle::new(listener) })
    }

    /// Publishes, and waits until the message is stored.
    pub(crate) async fn publish(&self, subject: Subject, headers: HeaderMap, payload: Bytes) -> Answer {
        let (reply_to, mut answer) = self.expect()?;
        // The send itself waits while the connection is stalled.
        tokio::select! {
            biased;
            sent = self.link.client.publish_with_reply_and_headers(subject, reply_to, headers, payload) => {
                sent.map_err(|error| match error.kind() {
                    PublishErrorKind::MaxPayloadExceeded => Cause::TooLarge,
                    _ => Cause::NoAnswer("the message could not be sent"),
                })?;
            }
            answer = &mut answer => return answer.map_err(Error::closed)?,
        }
        answer.await.map_err(Error::closed)?
    }

    /// A reply subject, and the answer that will come to it.
    fn expect(&self) -> Result<(String, oneshot::Receiver<Answer>)> {
        let (sender, answer) = oneshot::channel();
        let mut unconfirmed = self.unconfirmed.lock();
        // Under the lock: a connection that drops any later fails this publish with the rest.
        if !self.link.is_connected() {
            return Err(Error::no_answer("not connected"));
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
            let _ = oldest.remove().1.send(Err(Error::no_answer(why)));
        }
    }

    /// No publish, not even one that is yet to be made, is due before this.
    fn next_deadline(&self) -> Instant {
        self.waiting.values().next().map_or_else(|| Instant::now() + REQUEST_TIMEOUT, |(due, _)| *due)
    }
}

async fn listen(mut replies: Subscriber, unconfirmed: Arc<Mutex<Unconfirmed>>, link: Link) {
    let give_up_all = |why| unconfirmed.lock().give_up(Instant::now() + REQUEST_TIMEOUT, why);
    let answering = async {
        while let Some(reply) = replies.next().await {
            unconfirmed.lock().answer(&reply);
        }
    };
    let watching = async {
        let mut session = link.session();
        loop {
            let deadline = unconfirmed.lock().next_deadline();
            if session.run_until_cancelled(sleep_until(deadline)).await.is_some() {
                unconfirmed.lock().give_up(Instant::now(), TIMED_OUT);
            } else {
                session = link.session();
                give_up_all("the connection dropped");
            }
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
        return Err(Cause::NoResponders.into());
    }
    // The usual reply is read in one pass. A refusal has no sequence, or zero.
    match serde_json::from_slice::<Confirmation>(&reply.payload) {
        Ok(confirmation) if confirmation.seq > 0 => Ok(confirmation),
        _ => decode::<IgnoredAny>(&reply.payload).and(Err(Error::no_answer("the publish was not confirmed"))),
    }
}
