//! Gets back the messages that a consumer gave up on, while its service keeps running.

use std::collections::BTreeSet;
use std::time::Duration;

use jetjobs_jetstream::info::{ConsumerInfo, StreamInfo};
use tokio::sync::OnceCell;

use crate::replay::{self, Replayer};
use crate::{Domain, Error, Origin, Outcome, Result, Stuck, letter_store, stuck};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Remedy {
    /// Publish it again, to the end of its stream, and let go of the original.
    Replay,
    /// Copy it to the dead-letter stream, and let go of the original.
    DeadLetter,
}

/// The stuck messages of one consumer. Finding them only reads.
#[derive(Debug)]
pub struct Rescue {
    replayer: Replayer,
    stream: StreamInfo,
    consumer: ConsumerInfo,
    pub stuck: Stuck,
    probed: OnceCell<()>,
    letter_store: OnceCell<()>,
}

impl Rescue {
    /// Finds the stuck messages. On a busy consumer that takes until the messages in flight have each been
    /// heard of; after `patience`, the remainder is [undecided](Stuck::undecided).
    pub async fn find(
        domain: impl Into<Domain>,
        stream: &str,
        consumer: &str,
        patience: Duration,
    ) -> Result<Self> {
        let domain = domain.into();
        let stream: StreamInfo = domain.stream(stream).await?;
        let consumer: ConsumerInfo = domain.consumer(stream.name(), consumer).await?;
        let siblings = domain.at(stream.name())?.consumers().await?.items;
        let stuck = stuck::find(&domain, &stream, &consumer, &siblings, patience).await?;
        let replayer = Replayer::new(domain);
        Ok(Self { replayer, stream, consumer, stuck, probed: OnceCell::new(), letter_store: OnceCell::new() })
    }

    /// Lets a replay go ahead although its [audience](Self::audience) would get the message again.
    pub fn accept_repeats(mut self, accept: bool) -> Self {
        self.replayer.accepts_repeats = accept;
        self
    }

    /// The other consumers, mirrors and subscribers that would receive a replay too.
    pub async fn audience(&self) -> Result<Vec<String>> {
        self.replayer.audience(&self.stream, &self.consumer.name, &self.subjects()).await
    }

    fn subjects(&self) -> Vec<&str> {
        Vec::from_iter(self.stuck.messages.iter().map(|it| it.subject.as_str()).collect::<BTreeSet<_>>())
    }

    /// Applies `remedy` to one message that is [stuck for certain](Stuck::messages), and refuses any other.
    /// It may be cancelled or fail at any point: doing it again neither loses the message nor doubles it.
    pub async fn apply(&self, remedy: Remedy, sequence: u64) -> Result<Outcome> {
        let Ok(index) = self.stuck.messages.binary_search_by_key(&sequence, |message| message.sequence)
        else {
            return Err(Error::Refused(format!("message {sequence} is not known to be stuck")));
        };
        let Self { replayer, stream, consumer, .. } = self;
        let (domain, leaves) = (replayer.domain(), &replayer.leaves);
        stuck::ensure_unchanged(consumer, &domain.refresh(consumer).await?)?;
        let message = domain.message(stream.name(), sequence).await?;
        let Some(message) = message.filter(|message| message.time == self.stuck.messages[index].time) else {
            return Ok(Outcome::Gone);
        };
        let mut origin = Origin::of(consumer, &message);
        if let Some(advisory) = self.stuck.advisories.get(&sequence) {
            origin = advisory.complete(origin);
        }
        let outcome = match remedy {
            Remedy::Replay => {
                self.probed.get_or_try_init(async || leaves.prepare(&self.subjects()).await).await?;
                let stream = domain.stream(stream.name()).await?;
                let outcome = replayer.publish(&stream, &origin, &message).await?;
                letter_store::forget(domain, &origin).await?;
                outcome
            }
            Remedy::DeadLetter => {
                let ensure = || letter_store::ensure(leaves, stream.config.num_replicas);
                self.letter_store.get_or_try_init(ensure).await?;
                letter_store::store(domain, &origin, &message).await?
            }
        };
        replay::release(leaves, stream, &origin).await?;
        Ok(outcome)
    }
}
