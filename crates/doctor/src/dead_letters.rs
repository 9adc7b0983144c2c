//! The stream of messages that other people's consumers gave up on.

use std::collections::{BTreeMap, BTreeSet};

use async_nats::Request;
use serde_json::json;

use crate::broker::if_present;
use crate::info::Stream;
use crate::journal::{self, Confirmation};
use crate::links::Links;
use crate::replay::{self, Replayer};
use crate::subject::token;
use crate::{Broker, Error, Message, Origin, Outcome, Result};

/// The name of the dead-letter stream, and the first token of its subjects.
pub const DEAD_LETTERS: &str = "jetjobs-dead-letters";

/// A copy of a message that a consumer gave up on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeadLetter {
    /// Where it came from.
    pub origin: Origin,
    /// The copy. Its sequence is the dead letter's id.
    pub message: Message,
}

impl DeadLetter {
    fn read(message: Message) -> Option<Self> {
        Some(Self { origin: Origin::read(&message)?, message })
    }

    /// The original's headers, without those that record the origin or instruct the server.
    pub fn headers(&self) -> Vec<(String, String)> {
        let mut headers = self.message.headers();
        headers.retain(|(name, _)| {
            !name.starts_with(crate::origin::HEADER_PREFIX) && !name.starts_with("Nats-")
        });
        headers
    }
}

/// Narrows dead letters down by their origin. The default matches all.
#[derive(Clone, Debug, Default)]
pub struct DeadLetterFilter {
    /// Only from this stream.
    pub stream: Option<String>,
    /// Only from consumers of this name.
    pub consumer: Option<String>,
}

/// Reads and replays the dead letters that [`Guard`](crate::Guard) and [`Rescue`](crate::Rescue) store.
#[derive(Debug)]
pub struct DeadLetters(Replayer);

impl DeadLetters {
    /// Creates nothing: without the stream, there are no dead letters.
    pub fn new(broker: impl Into<Broker>) -> Self {
        Self(Replayer::new(broker.into()))
    }

    /// Lets a replay go ahead although its [audience](Self::audience) would get the message again.
    pub fn accept_repeats(mut self, accept: bool) -> Self {
        self.0.accepts_repeats = accept;
        self
    }

    /// Has [`replay`](Self::replay) change nothing, and answer as if it had made the replays before.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.0.dry_run = dry_run;
        self
    }

    /// The first matching dead letter with an id above `after`. Start from 0.
    pub async fn next(&self, filter: &DeadLetterFilter, mut after: u64) -> Result<Option<DeadLetter>> {
        let stream = filter.stream.as_deref().map_or(Ok("*"), token)?;
        let consumer = filter.consumer.as_deref().map_or(Ok("*"), token)?;
        let subject = format!("*.{stream}.{consumer}.>");
        loop {
            let next = self.0.broker().next_on(DEAD_LETTERS, &[&subject], after.saturating_add(1)).await;
            let Some(message) = if_present(next)?.flatten() else { return Ok(None) };
            after = message.sequence;
            if let Some(letter) = DeadLetter::read(message) {
                return Ok(Some(letter));
            }
        }
    }

    /// The dead letter with this id.
    pub async fn get(&self, id: u64) -> Result<DeadLetter> {
        let message = if_present(self.0.broker().message(DEAD_LETTERS, id).await)?.flatten();
        message.and_then(DeadLetter::read).ok_or_else(|| Error::NotFound(format!("dead letter {id}")))
    }

    /// The other consumers, mirrors and subscribers that would receive replays of these too.
    pub async fn audience(&self, origins: impl IntoIterator<Item = &Origin>) -> Result<Vec<String>> {
        let mut subjects: BTreeMap<(&str, &str), BTreeSet<&str>> = BTreeMap::new();
        for origin in origins {
            subjects.entry((&origin.stream, &origin.consumer)).or_default().insert(&origin.subject);
        }
        let mut all = Vec::new();
        for ((stream, consumer), subjects) in subjects {
            if let Some(stream) = if_present(self.0.broker().stream::<Stream>(stream).await)? {
                let subjects = Vec::from_iter(subjects);
                self.0.links.prepare(&subjects).await?;
                all.extend(self.0.audience(&stream, consumer, &subjects).await?);
            }
        }
        Ok(all)
    }

    /// Publishes a dead letter to its original subject, lets go of the original if that is still there, and
    /// deletes the dead letter. Doing it again after an interruption neither loses the message nor doubles it.
    /// A replay that would harm anyone is [refused](Error::Refused).
    pub async fn replay(&self, id: u64) -> Result<Outcome> {
        let Some(DeadLetter { origin, message }) = if_present(self.get(id).await)? else {
            return Ok(Outcome::Gone);
        };
        let stream: Stream = self.0.broker().stream(&origin.stream).await?;
        let outcome = self.0.publish(&stream, &origin, &message).await?;
        if !self.0.dry_run {
            replay::release(&self.0.links, &stream, &origin).await?;
            self.0.broker().delete_message(DEAD_LETTERS, id).await?;
        }
        Ok(outcome)
    }
}

pub(crate) async fn ensure(links: &Links, replicas: u32) -> Result<()> {
    let config = json!({
        "description": "Messages that consumers gave up on: see jetjobs dlq --nats",
        "discard": "new",
    });
    links.provide(DEAD_LETTERS, replicas, config).await
}

async fn holds(broker: &Broker, origin: &Origin) -> Result<bool> {
    Ok(broker.last_own(DEAD_LETTERS, &origin.key()).await?.is_some())
}

/// Whether a message has been copied, as a replay or as a dead letter.
pub(crate) async fn is_dealt_with(broker: &Broker, origin: &Origin) -> Result<bool> {
    Ok(journal::is_replayed(broker, origin).await? || holds(broker, origin).await?)
}

/// Deletes the dead letter of a message that was replayed from its original.
pub(crate) async fn forget(broker: &Broker, origin: &Origin) -> Result<()> {
    match broker.last_own(DEAD_LETTERS, &origin.key()).await? {
        Some(letter) => broker.delete_message(DEAD_LETTERS, letter.sequence).await,
        None => Ok(()),
    }
}

/// Each original has a subject of its own that admits one message, so a repeat is refused however late it comes.
pub(crate) async fn store(broker: &Broker, origin: &Origin, message: &Message) -> Result<Outcome> {
    if is_dealt_with(broker, origin).await? {
        return Ok(Outcome::AlreadyCopied);
    }
    let mut headers = message.portable_headers()?;
    origin.write(&mut headers);
    headers.insert("Nats-Expected-Last-Subject-Sequence", "0");
    let request = Request::new().headers(headers).payload(message.payload.clone());
    let subject = broker.own_subject(DEAD_LETTERS, &origin.key()).await?;
    match broker.exchange::<Confirmation>(&subject, request).await {
        Ok(_) => Ok(Outcome::Copied),
        Err(error) if error.is(Error::WRONG_LAST_SEQUENCE) && holds(broker, origin).await? => {
            Ok(Outcome::AlreadyCopied)
        }
        Err(error) => Err(error),
    }
}
