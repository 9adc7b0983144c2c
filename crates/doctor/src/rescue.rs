//! Gets back the messages that a consumer gave up on, while its service keeps running.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::OnceCell;

use crate::info::{Consumer, Stream};
use crate::replay::{self, Replayer};
use crate::{Broker, Error, Origin, Outcome, Result, Stuck, dead_letters, stuck};

/// What to do with a stuck message.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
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
    stream: Stream,
    consumer: Consumer,
    stuck: Stuck,
    probed: OnceCell<()>,
    dead_letters: OnceCell<()>,
}

impl Rescue {
    /// Finds the stuck messages. On a busy consumer that takes until the messages in flight have each been
    /// heard of; after `patience`, the remainder is [undecided](Stuck::undecided).
    pub async fn find(
        broker: impl Into<Broker>,
        stream: &str,
        consumer: &str,
        patience: Duration,
    ) -> Result<Self> {
        let broker = broker.into();
        let stream: Stream = broker.stream(stream).await?;
        let consumer: Consumer = broker.consumer(stream.name(), consumer).await?;
        let siblings = broker.consumers(stream.name()).await?;
        let stuck = stuck::find(&broker, &stream, &consumer, &siblings, patience).await?;
        let replayer = Replayer::new(broker);
        Ok(Self { replayer, stream, consumer, stuck, probed: OnceCell::new(), dead_letters: OnceCell::new() })
    }

    /// Lets a replay go ahead although its [audience](Self::audience) would get the message again.
    pub fn accept_repeats(mut self, accept: bool) -> Self {
        self.replayer.accepts_repeats = accept;
        self
    }

    /// What was found.
    pub fn stuck(&self) -> &Stuck {
        &self.stuck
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
        let (broker, links) = (replayer.broker(), &replayer.links);
        stuck::ensure_unchanged(consumer, &broker.refresh(consumer).await?)?;
        let message = broker.message(stream.name(), sequence).await?;
        let Some(message) = message.filter(|message| message.time == self.stuck.messages[index].time) else {
            return Ok(Outcome::Gone);
        };
        let advisory = self.stuck.advisories.get(&sequence);
        let origin = Origin {
            deliveries: advisory.map(|advisory| advisory.deliveries),
            given_up_at: advisory.map(|advisory| advisory.timestamp),
            ..Origin::of(stream.name(), &consumer.name, &message)
        };
        let outcome = match remedy {
            Remedy::Replay => {
                self.probed.get_or_try_init(async || links.prepare(&self.subjects()).await).await?;
                let outcome =
                    replayer.publish(&broker.stream(stream.name()).await?, &origin, &message).await?;
                dead_letters::forget(broker, &origin).await?;
                outcome
            }
            Remedy::DeadLetter => {
                self.dead_letters
                    .get_or_try_init(|| dead_letters::ensure(links, stream.config.num_replicas))
                    .await?;
                dead_letters::store(broker, &origin, &message).await?
            }
        };
        replay::release(links, stream, &origin).await?;
        Ok(outcome)
    }
}
