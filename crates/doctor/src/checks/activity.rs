//! What a consumer did over a stretch of time. One look cannot tell busy from stalled.

use std::time::Duration;

use jetjobs_jetstream::info::ConsumerInfo;
use tokio::time::{Instant, sleep};

use super::GLANCE;
use crate::acks::{Ack, Acks, Kind};
use crate::{Domain, Result};

const LOOK_EVERY: Duration = Duration::from_millis(250);

pub(super) struct Activity {
    pub first: ConsumerInfo,
    pub last: ConsumerInfo,
    pub span: Duration,
    /// Whether a pull or a subscriber was there at any look.
    pub attended: bool,
    /// Present if acks were watched.
    pub acks: Option<Tally>,
}

#[derive(Default)]
pub(super) struct Tally {
    pub total: u64,
    pub immediate_naks: u64,
    pub delayed_naks: u64,
    /// Answers to a delivery that was not its message's first.
    pub repeats: u64,
    /// The longest time from a delivery to its answer, to within two looks.
    pub slowest: Duration,
}

impl Activity {
    pub async fn observe(domain: &Domain, consumer: &ConsumerInfo, watch: Option<Duration>) -> Result<Self> {
        let mut acks = match watch {
            Some(_) => Some((Acks::listen(domain, consumer).await?, Tally::default())),
            None => None,
        };
        let first = domain.refresh(consumer).await?;
        let started = Instant::now();
        let quiet = first.num_pending + first.num_ack_pending == 0
            && !super::replication::is_degraded(&first.cluster);
        let span = watch.unwrap_or(if quiet { Duration::ZERO } else { GLANCE });
        let is_attended = |consumer: &ConsumerInfo| consumer.num_waiting > 0 || consumer.push_bound;
        let mut attended = is_attended(&first);
        let mut looks = vec![(first.delivered.consumer_seq, started)];
        let mut last = first.clone();
        while started.elapsed() < span {
            sleep(LOOK_EVERY).await;
            last = domain.refresh(consumer).await?;
            attended |= is_attended(&last);
            looks.push((last.delivered.consumer_seq, Instant::now()));
            if let Some((acks, tally)) = &mut acks {
                acks.drain().into_iter().for_each(|ack| tally.add(ack, &looks));
            }
        }
        Ok(Self { first, last, span, attended, acks: acks.map(|(_, tally)| tally) })
    }

    pub fn deliveries(&self) -> u64 {
        self.last.delivered.consumer_seq.saturating_sub(self.first.delivered.consumer_seq)
    }

    /// An upper bound where there is a filter, since the position also passes other subjects.
    pub fn first_deliveries(&self) -> u64 {
        self.last.delivered.stream_seq.saturating_sub(self.first.delivered.stream_seq)
    }
}

impl Tally {
    fn add(&mut self, ack: Ack, looks: &[(u64, Instant)]) {
        if ack.kind == Kind::Exhausted {
            return;
        }
        self.total += 1;
        if ack.kind == Kind::InProgress {
            return;
        }
        self.immediate_naks += u64::from(ack.kind == Kind::Nak);
        self.delayed_naks += u64::from(ack.kind == Kind::DelayedNak);
        // An ack does not say when its delivery was: that was after the last look that had not yet seen it.
        let unseen = looks.partition_point(|(delivered, _)| *delivered < ack.consumer_seq);
        self.repeats += u64::from(ack.deliveries > 1 && unseen > 0);
        self.slowest = self.slowest.max(looks[unseen.saturating_sub(1)].1.elapsed());
    }
}
