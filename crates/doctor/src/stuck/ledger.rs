//! Works out whether any silent message can still be in flight, on a consumer that is never idle.
//!
//! The server tells how many messages are in flight, never which. But a message that had been delivered by
//! some moment and is heard of afterwards was in flight at that moment. Once as many have been heard of as the
//! server had counted, that moment is *accounted for*, and every other message delivered by then was not in flight.

use std::collections::HashMap;

use crate::acks::{Ack, Kind};

/// An ack can overtake a count on its way here, so no single sample is believed.
const WITNESSES: usize = 3;
/// About 100 MB.
const MAX_HEARD: usize = 3_000_000;

struct Sample {
    delivered: u64,
    in_flight: u64,
    heard: u64,
}

struct Heard {
    /// How many samples had been taken by then.
    after: usize,
    ended: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// In a cluster, acks and counts take different routes and overtaking is common: a majority must agree.
    clustered: bool,
    samples: Vec<Sample>,
    heard: HashMap<u64, Heard>,
    /// How many samples there were when the first was accounted for.
    first_accounted: Option<usize>,
}

impl Ledger {
    pub fn new(clustered: bool) -> Self {
        Self { clustered, ..Self::default() }
    }

    /// Every ack that arrived before this count must have been [heard](Self::hear) first.
    pub fn sample(&mut self, delivered: u64, in_flight: u64) {
        if self.first_accounted.is_none() && self.samples.iter().any(|it| it.heard == it.in_flight) {
            self.first_accounted = Some(self.samples.len());
        }
        self.samples.push(Sample { delivered, in_flight, heard: 0 });
    }

    pub fn hear(&mut self, ack: Ack) {
        let heard = self.heard.entry(ack.stream_seq).or_insert(Heard { after: 0, ended: false });
        // A second or late ack says nothing about what the server had in flight.
        if heard.ended {
            return;
        }
        let undelivered = self.samples.partition_point(|sample| sample.delivered < ack.stream_seq);
        for sample in &mut self.samples[heard.after.max(undelivered)..] {
            sample.heard += 1;
        }
        *heard = Heard { after: self.samples.len(), ended: matches!(ack.kind, Kind::Done | Kind::Exhausted) };
    }

    pub fn is_silent(&self, sequence: u64) -> bool {
        !self.heard.contains_key(&sequence)
    }

    pub fn is_full(&self) -> bool {
        self.heard.len() >= MAX_HEARD
    }

    pub fn has_enough_samples(&self) -> bool {
        self.samples.len() >= 3 * WITNESSES
    }

    /// Whether no silent message that was delivered before the first sample is in flight.
    pub fn is_settled(&self) -> bool {
        let accounted = |samples: &[Sample]| samples.iter().filter(|it| it.heard == it.in_flight).count();
        // One late ack of a message exhausted long ago inflates every sample before it, so the proof must be
        // repeated on samples taken after it first held.
        let repeated =
            self.first_accounted.is_some_and(|first| accounted(&self.samples[first..]) >= WITNESSES);
        self.samples.iter().any(|it| it.in_flight == 0)
            || (repeated && accounted(&self.samples) >= self.quorum())
    }

    /// How many of the `silent` messages (sorted, and still stored) are stuck at least.
    pub fn lower_bound(&self, silent: &[u64]) -> u64 {
        let bound = |sample: &Sample| {
            let delivered = silent.partition_point(|sequence| *sequence <= sample.delivered) as u64;
            delivered.saturating_sub(sample.in_flight.saturating_sub(sample.heard))
        };
        let mut bounds: Vec<u64> = self.samples.iter().map(bound).collect();
        bounds.sort_unstable();
        bounds.into_iter().nth_back(self.quorum() - 1).unwrap_or(0)
    }

    fn quorum(&self) -> usize {
        if self.clustered { WITNESSES.max(self.samples.len() / 2) } else { WITNESSES }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ack(kind: Kind, stream_seq: u64) -> Ack {
        Ack { kind, deliveries: 1, stream_seq, consumer_seq: 0, stored: None }
    }

    /// Messages from 100 on are each in flight for one sample, beside `hidden` that never say a word.
    fn traffic(hidden: u64, mut meanwhile: impl FnMut(&mut Ledger, u64)) -> Ledger {
        let mut ledger = Ledger::new(false);
        for sequence in 100..130 {
            ledger.sample(sequence, 1 + hidden);
            ledger.hear(ack(Kind::Done, sequence));
            meanwhile(&mut ledger, sequence);
        }
        ledger
    }

    #[test]
    fn a_consumer_that_is_never_idle_settles() {
        assert!(traffic(0, |_, _| {}).is_settled());
    }

    #[test]
    fn a_silent_message_in_flight_leaves_the_count_but_not_the_set() {
        let ledger = traffic(1, |_, _| {});
        assert!(!ledger.is_settled());
        assert_eq!(ledger.lower_bound(&[1, 2, 3]), 2);
    }

    #[test]
    fn heartbeats_account_for_a_long_job() {
        let ledger = traffic(1, |ledger, _| ledger.hear(ack(Kind::InProgress, 2)));
        assert!(ledger.is_settled() && !ledger.is_silent(2));
    }

    #[test]
    fn repeated_and_late_acks_do_not_stand_in_for_a_silent_message() {
        assert!(!traffic(1, |ledger, _| ledger.hear(ack(Kind::Done, 100))).is_settled());
        let late = |ledger: &mut Ledger, sequence| {
            if sequence == 120 {
                ledger.hear(ack(Kind::Done, 1));
            }
        };
        assert!(!traffic(1, late).is_settled());
    }
}
