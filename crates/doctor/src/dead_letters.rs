//! Reading and replaying the messages that other people's consumers gave up on.

use std::collections::{BTreeMap, BTreeSet};

use jetjobs_jetstream::Stored;
use jetjobs_jetstream::info::StreamInfo;

use crate::domain::if_present;
use crate::message::is_portable;
use crate::replay::{self, Replayer};
use crate::subject::token;
use crate::{DEAD_LETTERS, Domain, Error, Origin, Outcome, Result};

/// A copy of a message that a consumer gave up on.
#[derive(Clone, Debug)]
pub struct DeadLetter {
    pub origin: Origin,
    /// The copy. Its sequence is the dead letter's id.
    pub message: Stored,
}

impl DeadLetter {
    fn read(message: Stored) -> Option<Self> {
        Some(Self { origin: Origin::read(&message)?, message })
    }

    /// The original's headers, without those that record the origin or instruct the server.
    pub fn headers(&self) -> Vec<(String, String)> {
        let own = self.message.headers.fields().flatten().filter(|(name, _)| is_portable(name));
        own.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }
}

/// Narrows dead letters down by their origin. The default matches all.
#[derive(Clone, Debug, Default)]
pub struct DeadLetterFilter {
    pub stream: Option<String>,
    pub consumer: Option<String>,
}

/// Reads and replays the dead letters that [`Guard`](crate::Guard) and [`Rescue`](crate::Rescue) store.
#[derive(Debug)]
pub struct DeadLetters(Replayer);

impl DeadLetters {
    /// Creates nothing: without the stream, there are no dead letters.
    pub fn new(domain: impl Into<Domain>) -> Self {
        Self(Replayer::new(domain.into()))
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
            let next = self.0.domain().next_on(DEAD_LETTERS, &[&subject], after.saturating_add(1)).await;
            let Some(message) = if_present(next)?.flatten() else { return Ok(None) };
            after = message.sequence;
            if let Some(letter) = DeadLetter::read(message) {
                return Ok(Some(letter));
            }
        }
    }

    pub async fn get(&self, id: u64) -> Result<DeadLetter> {
        let message = if_present(self.0.domain().message(DEAD_LETTERS, id).await)?.flatten();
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
            if let Some(stream) = if_present(self.0.domain().stream::<StreamInfo>(stream).await)? {
                let subjects = Vec::from_iter(subjects);
                self.0.leaves.prepare(&subjects).await?;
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
        let stream: StreamInfo = self.0.domain().stream(&origin.stream).await?;
        let outcome = self.0.publish(&stream, &origin, &message).await?;
        if !self.0.dry_run {
            replay::release(&self.0.leaves, &stream, &origin).await?;
            self.0.domain().at(DEAD_LETTERS)?.delete(id).await?;
        }
        Ok(outcome)
    }
}
