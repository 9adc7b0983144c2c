//! The messages in hand, and keeping them ours.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jetjobs_core::queues::Queues;
use jetjobs_core::topology::{Delivery, Receipt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::run::Run;

/// Short against the shortest lease, which is a second.
const TICK: Duration = Duration::from_millis(100);
/// How many settled messages are remembered, in case their acks were lost with the connection.
const REMEMBERED: usize = 16_384;

/// A message's sequence and time. The time tells it from one of a stream that was made anew.
type Key = (u64, i64);

#[derive(Default)]
pub(super) struct Leases {
    state: Mutex<State>,
    first_taken: Notify,
}

/// In trees, since keys come nearly in order: a hash table would miss the cache on each.
#[derive(Default)]
struct State {
    in_hand: BTreeMap<Key, Entry>,
    settled: BTreeSet<Key>,
    settled_in_order: VecDeque<Key>,
}

struct Entry {
    queue: Arc<str>,
    receipt: Receipt,
    /// The last time, if it has come to this worker again.
    delivered_at: Instant,
    /// The server's clock on the lease started no earlier than this.
    renewed_at: Instant,
    length: Duration,
    /// Whether there was a gap, in which another worker may have been given the message.
    has_lapsed: bool,
    is_renewing: bool,
    has_started: bool,
    /// Whether the broker has been away since it was taken, and may have lost its latest renewal.
    is_doubted: bool,
    run: Option<Arc<Run>>,
}

/// What a delivery is to this worker.
pub(super) enum Arrival {
    /// A message to work on.
    New(Lease),
    /// One that it is working on already. The lease on it is good again.
    Known,
    /// One that it has settled. The ack went missing, or the broker has gone back.
    Settled(Lease),
}

/// One message's lease. It is renewed until this is dropped.
pub(super) struct Lease {
    leases: Arc<Leases>,
    key: Key,
}

impl Leases {
    pub(super) fn take(self: &Arc<Self>, delivery: &Delivery, queue: &Arc<str>, length: Duration) -> Arrival {
        let key = (delivery.sequence, delivery.stored_at);
        let mut state = self.state.lock();
        if let Some(entry) = state.in_hand.get_mut(&key) {
            (entry.renewed_at, entry.length, entry.has_lapsed) = (delivery.pulled_at, length, false);
            entry.delivered_at = Instant::now();
            return Arrival::Known;
        }
        if state.in_hand.is_empty() {
            self.first_taken.notify_one();
        }
        let entry = Entry {
            queue: Arc::clone(queue),
            receipt: delivery.receipt.clone(),
            delivered_at: Instant::now(),
            renewed_at: delivery.pulled_at,
            length,
            has_lapsed: false,
            is_renewing: false,
            has_started: false,
            is_doubted: false,
            run: None,
        };
        state.in_hand.insert(key, entry);
        let lease = Lease { leases: Arc::clone(self), key };
        // Even on a first delivery: a server that is killed can forget its counts.
        if state.settled.contains(&key) { Arrival::Settled(lease) } else { Arrival::New(lease) }
    }

    /// The runs in progress.
    pub(super) fn runs(&self) -> Vec<Arc<Run>> {
        self.state.lock().in_hand.values().filter_map(|entry| entry.run.clone()).collect()
    }

    /// The sequences of the jobs that this worker means to keep, and that the broker may deliver again.
    pub(super) fn contested(&self) -> Vec<u64> {
        let state = self.state.lock();
        let contested = state.in_hand.iter().filter(|(_, entry)| entry.is_contested());
        contested.map(|((sequence, _), _)| *sequence).collect()
    }

    /// The lowest sequence in hand for each of `queues`, or `u64::MAX` if there is none.
    pub(super) fn oldest(&self, queues: &[String]) -> BTreeMap<String, u64> {
        let mut oldest = BTreeMap::from_iter(queues.iter().map(|queue| (queue.clone(), u64::MAX)));
        for ((sequence, _), entry) in self.state.lock().in_hand.iter().rev() {
            oldest.get_mut(&*entry.queue).into_iter().for_each(|oldest| *oldest = *sequence);
        }
        oldest
    }

    /// The broker has been away from `queue`.
    pub(super) fn doubt(&self, queue: &str) {
        let mut state = self.state.lock();
        state.in_hand.values_mut().filter(|entry| *entry.queue == *queue).for_each(|it| it.is_doubted = true);
    }

    /// Renews each lease after a third of its length. It sleeps while there is none.
    pub(super) async fn keep_alive(self: &Arc<Self>, queues: &Queues) {
        loop {
            if self.state.lock().in_hand.is_empty() {
                self.first_taken.notified().await;
            }
            tokio::time::sleep(TICK).await;
            for (key, entry) in &mut self.state.lock().in_hand {
                let length = queues.get(&entry.queue).policy.lease;
                if !entry.is_renewing && entry.renewed_at.elapsed() >= length.min(entry.length) / 3 {
                    entry.is_renewing = true;
                    tokio::spawn(Arc::clone(self).renew(*key, entry.receipt.clone(), length));
                }
            }
        }
    }

    async fn renew(self: Arc<Self>, key: Key, receipt: Receipt, length: Duration) {
        let asked_at = Instant::now();
        let renewed = receipt.renew(length / 3).await;
        if let Some(entry) = self.state.lock().in_hand.get_mut(&key) {
            entry.is_renewing = false;
            if renewed.is_ok() {
                (entry.has_lapsed, entry.renewed_at, entry.length) = (!entry.is_good(), asked_at, length);
            }
        }
    }
}

impl Entry {
    fn is_good(&self) -> bool {
        !self.has_lapsed && !self.has_waited_in_doubt() && self.renewed_at.elapsed() < self.length
    }

    /// The broker also confirms the renewal of a job that another worker has been given, and has finished.
    fn has_waited_in_doubt(&self) -> bool {
        self.is_doubted && !self.has_started && self.delivered_at.elapsed() > self.length / 3
    }

    fn is_contested(&self) -> bool {
        if self.has_started {
            self.is_doubted || self.has_lapsed || self.renewed_at.elapsed() > self.length / 2
        } else {
            // A new leader of the queue may deliver it again half a second after it was taken, and a roll may be that old.
            self.is_good()
        }
    }
}

impl Lease {
    /// Whether it is certain that no other worker has been given the message.
    pub(super) fn is_valid(&self) -> bool {
        self.leases.state.lock().in_hand.get(&self.key).is_some_and(Entry::is_good)
    }

    /// Gives up the certainty, until the message is delivered to this worker again.
    pub(super) fn lapse(&self) {
        if let Some(entry) = self.leases.state.lock().in_hand.get_mut(&self.key) {
            entry.has_lapsed = true;
        }
    }

    /// Takes up the certainty again: the broker has confirmed a renewal, and nobody else has started the job.
    pub(super) fn restore(&self) {
        if let Some(entry) = self.leases.state.lock().in_hand.get_mut(&self.key) {
            (entry.has_lapsed, entry.is_doubted, entry.renewed_at) = (false, true, Instant::now());
        }
    }

    /// Makes the run visible to cancellations, shutdown and the roster; or, with none, ends that.
    pub(super) fn set_run(&self, run: Option<Arc<Run>>) {
        if let Some(entry) = self.leases.state.lock().in_hand.get_mut(&self.key) {
            (entry.run, entry.has_started) = (run, true);
        }
    }

    /// Ends the lease of a message that has been acked.
    pub(super) fn settled(self) {
        let State { settled, settled_in_order, .. } = &mut *self.leases.state.lock();
        if let Some(oldest) = settled_in_order.pop_front_if(|_| settled.len() >= REMEMBERED) {
            settled.remove(&oldest);
        }
        if settled.insert(self.key) {
            settled_in_order.push_back(self.key);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.leases.state.lock().in_hand.remove(&self.key);
    }
}
