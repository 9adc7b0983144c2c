//! Two cheap signs that the broker lacks a job. Neither costs more as a healthy backlog grows, and neither is proof.
//!
//! **Age.** A job that was last heard of before the oldest message of its queue was stored should not be in that
//! queue. This finds a single loss in a queue that is moving.
//!
//! **Number.** The streams should hold at least as many messages as there are unfinished jobs. This finds a
//! loss in the middle or at the end of a queue that stands still.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jetjobs_core::Result;
use jetjobs_core::flow::Holdings;
use jetjobs_core::model::wire::{Count, State};
use tokio::time::Instant;

use crate::store::{Lane, Store};

/// What one look reads at most. The next goes on from there.
const LANES: usize = 32;
const JOBS_PER_LANE: usize = 2048;
/// After a search that finds every job, the next waits this many times as long as that took.
const THRIFT: u32 = 100;
const LONGEST_WAIT: Duration = Duration::from_mins(10);

/// For each queue, the time before which a job that is in it cannot have been last heard of.
pub type Horizons = BTreeMap<String, i64>;

#[derive(Default)]
pub struct Age {
    last_lane: Option<Lane>,
    /// Where to go on in the lanes that were too long for one look.
    places: BTreeMap<Lane, i64>,
}

impl Age {
    /// Those of `horizons` behind which a job has been left.
    pub async fn suspects(&mut self, store: &Store, lanes: &[Lane], horizons: &Horizons) -> Result<Horizons> {
        self.places.retain(|lane, _| lanes.binary_search(lane).is_ok());
        let (done, next) =
            lanes.split_at(lanes.partition_point(|lane| Some(lane) <= self.last_lane.as_ref()));
        let mut suspects = Horizons::new();
        for lane in next.iter().chain(done).take(LANES) {
            self.last_lane = Some(lane.clone());
            let Some(&horizon) = horizons.get(&lane.queue) else { continue };
            let from = self.places.remove(lane).unwrap_or(i64::MIN);
            let (quietest, more) = store.quietest(lane, from, horizon, JOBS_PER_LANE).await?;
            self.places.extend(more.map(|from| (lane.clone(), from)));
            if quietest.is_some_and(|heard_at| heard_at < horizon) {
                suspects.insert(lane.queue.clone(), horizon);
            }
        }
        Ok(suspects)
    }
}

#[derive(Default)]
pub struct Number {
    /// At the last look. Jobs that move while they are counted make a shortfall that does not last.
    last: u64,
    /// A shortfall that a search has shown to be harmless.
    explained: u64,
    /// Until this time, only a shortfall over this size is searched for.
    thrift: Option<(Instant, u64)>,
}

impl Number {
    /// Whether `shortfall` calls for a search for every job.
    pub fn is_suspect(&mut self, shortfall: u64) -> bool {
        let lasting = shortfall.min(std::mem::replace(&mut self.last, shortfall));
        self.explained = self.explained.min(shortfall);
        lasting > self.explained
            && self.thrift.is_none_or(|(until, size)| Instant::now() >= until || lasting > size)
    }

    pub fn searched_in_vain(&mut self, took: Duration) {
        self.explained = self.last;
        self.thrift = Some((Instant::now() + LONGEST_WAIT.min(took * THRIFT), 2 * self.last));
    }
}

/// What the streams lack of the jobs that did not end while they were counted.
pub struct Shortfall {
    pub messages: u64,
    /// Those that hold fewer messages than they have jobs that are ready or running.
    pub queues: BTreeSet<String>,
}

impl Shortfall {
    /// The counts are the store's `before` the streams were counted, and `after` it has caught up with that.
    pub fn of(before: &[Count], holdings: &Holdings, after: &[Count]) -> Self {
        let (before, after) = (by_queue(before), by_queue(after));
        let (mut outside_queues, mut all_waiting, mut queues) = (0, 0, BTreeSet::new());
        // Each queue by itself, so that messages which the store has never heard of hide no loss in another.
        for (queue, before) in before {
            let after = after.get(queue).unwrap_or(&before);
            let depth = holdings.by_queue.get(queue).copied().unwrap_or(0);
            let outside = (before.unfinished + before.ended).saturating_sub(after.ended + depth);
            let waiting = before.waiting.min(after.waiting);
            queues.extend((outside > waiting).then(|| queue.to_owned()));
            (outside_queues, all_waiting) = (outside_queues + outside, all_waiting + waiting);
        }
        Self { messages: outside_queues.max(all_waiting).saturating_sub(holdings.in_schedule), queues }
    }
}

#[derive(Default)]
struct Sums {
    unfinished: u64,
    /// Those of them that wait for their time.
    waiting: u64,
    /// Ever.
    ended: u64,
}

fn by_queue(counts: &[Count]) -> BTreeMap<&str, Sums> {
    let mut queues = BTreeMap::<_, Sums>::new();
    for count in counts {
        let sums = queues.entry(count.queue.as_str()).or_default();
        sums.ended += count.total;
        let in_broker = count.jobs.saturating_sub(count.at_gate);
        sums.unfinished += if count.state().is_end() { 0 } else { in_broker };
        sums.waiting +=
            if matches!(count.state(), State::Scheduled | State::Retrying) { in_broker } else { 0 };
    }
    queues
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(queue: &str, state: State, jobs: u64) -> Count {
        Count {
            queue: queue.into(),
            state: state.into(),
            jobs,
            total: if state.is_end() { jobs } else { 0 },
            at_gate: 0,
        }
    }

    fn shortfall(before: &[Count], holdings: &Holdings, after: &[Count]) -> u64 {
        Shortfall::of(before, holdings, after).messages
    }

    fn holdings(a: u64, b: u64, in_schedule: u64) -> Holdings {
        Holdings { by_queue: [("a".into(), a), ("b".into(), b)].into(), in_schedule }
    }

    #[test]
    fn jobs_that_end_while_they_are_counted_are_not_missed() {
        let before = [count("a", State::Queued, 100), count("a", State::Succeeded, 7)];
        let after = [count("a", State::Queued, 60), count("a", State::Succeeded, 47)];
        assert_eq!(shortfall(&before, &holdings(60, 0, 0), &after), 0);
        assert_eq!(shortfall(&before, &holdings(55, 0, 0), &after), 5);
    }

    #[test]
    fn unknown_messages_hide_no_loss_elsewhere() {
        let counts = [count("a", State::Queued, 10), count("a", State::Scheduled, 3)];
        assert_eq!(shortfall(&counts, &holdings(10, 500, 3), &counts), 0);
        assert_eq!(shortfall(&counts, &holdings(8, 500, 3), &counts), 2);
        assert_eq!(shortfall(&counts, &holdings(500, 0, 0), &counts), 3);
    }

    #[test]
    fn a_long_queue_is_not_searched_for_what_a_short_one_lacks() {
        let counts =
            [count("a", State::Queued, 900), count("a", State::Retrying, 3), count("b", State::Running, 1)];
        assert_eq!(Shortfall::of(&counts, &holdings(900, 0, 3), &counts).queues, ["b".to_owned()].into());
    }

    #[test]
    fn a_large_shortfall_does_not_wait_out_a_small_one() {
        let mut number = Number { last: 1, ..Number::default() };
        number.searched_in_vain(Duration::from_secs(30));
        assert_eq!([2, 2, 50, 50].map(|shortfall| number.is_suspect(shortfall)), [false, false, false, true]);
    }

    #[test]
    fn only_a_lasting_shortfall_is_searched_for_and_only_once() {
        let mut number = Number::default();
        assert_eq!([5, 0, 5, 5].map(|shortfall| number.is_suspect(shortfall)), [false, false, false, true]);
        number.searched_in_vain(Duration::ZERO);
        assert_eq!([5, 9, 9].map(|shortfall| number.is_suspect(shortfall)), [false, false, true]);
    }
}
