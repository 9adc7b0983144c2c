//! Telling what a queue's consumer has passed while its ack floor stands still.
//!
//! The server moves that floor only for the ack that it expects next. After a purge or a kill it can expect one that
//! never comes, for as long as the queue is busy. So the workers are asked instead: a message that still waits for its
//! ack is in one's hands, or is delivered again within a lease.

use jetjobs_core::model::time;
use jetjobs_core::query::Peer;
use jetjobs_core::topology::ConsumerInfo;

/// How many roll calls must follow the first lease, since a worker that is slow can miss one.
const CALLS: u32 = 3;

/// An unbroken series of looks at one consumer, all of which found the same ack floor.
pub(super) struct Vigil {
    pub(super) began_at: i64,
    last: ConsumerInfo,
    /// No worker has been seen with a message up to this sequence.
    unheld_up_to: u64,
    calls: u32,
}

impl Vigil {
    pub(super) fn begin(info: ConsumerInfo, now: i64) -> Self {
        Self { began_at: now, unheld_up_to: info.delivered.stream_seq, last: info, calls: 0 }
    }

    /// Whether it is worth another look: nothing has moved, and some message may yet turn out to be passed.
    pub(super) fn goes_on(&self, info: &ConsumerInfo) -> bool {
        let floor = |info: &ConsumerInfo| (info.created, info.done_up_to());
        self.calls < CALLS && floor(info) == floor(&self.last) && info.done_up_to() < self.unheld_up_to
    }

    /// Takes in a look and the roll call after it. In the end, gives the sequence up to which all has been passed.
    pub(super) fn look(&mut self, info: ConsumerInfo, queue: &str, peers: &[Peer], now: i64) -> Option<u64> {
        let unheld = peers.iter().filter_map(|peer| peer.holds_none_up_to(queue)).min();
        self.unheld_up_to = self.unheld_up_to.min(unheld.unwrap_or(u64::MAX));
        // Redeliveries go first, so none is due if a new message went out or a pull is left waiting.
        let is_served = info.delivered.stream_seq > self.last.delivered.stream_seq || info.num_waiting > 0;
        let is_past_lease = time::between(self.began_at, now) > info.ack_wait();
        self.calls += u32::from(unheld.is_some() && is_served && is_past_lease);
        self.last = info;
        (self.calls == CALLS).then_some(self.unheld_up_to)
    }
}

#[cfg(test)]
mod tests {
    use jetjobs_core::query::WorkerInfo;

    use super::*;

    const SECOND: i64 = 1_000_000;

    fn info(num_waiting: u64) -> ConsumerInfo {
        let mut info = ConsumerInfo { num_ack_pending: 1, num_waiting, ..ConsumerInfo::default() };
        (info.delivered.stream_seq, info.config.ack_wait) = (100, 30 * SECOND * 1000);
        info
    }

    fn worker(oldest: Option<u64>) -> Peer {
        let info = WorkerInfo { queues: vec!["q".into()], ..WorkerInfo::default() };
        let oldest_in_hand = oldest.map(|oldest| ("q".into(), oldest)).into_iter().collect();
        Peer { info, oldest_in_hand, ..Peer::default() }
    }

    /// The first verdict of twenty looks that are five seconds apart, with its time.
    fn verdict(num_waiting: u64, peers: impl Fn(i64) -> Vec<Peer>) -> Option<(i64, u64)> {
        let mut vigil = Vigil::begin(info(num_waiting), 0);
        (5..=100)
            .step_by(5)
            .find_map(|at| Some((at, vigil.look(info(num_waiting), "q", &peers(at), at * SECOND)?)))
    }

    #[test]
    fn what_no_worker_has_had_for_a_lease_and_three_calls_has_been_passed() {
        assert_eq!(verdict(1, |_| vec![worker(Some(u64::MAX))]), Some((45, 100)));
        assert_eq!(verdict(1, |at| vec![worker(Some(if at == 10 { 40 } else { 60 }))]), Some((45, 39)));
    }

    #[test]
    fn nothing_follows_from_a_queue_that_nobody_pulls_or_from_workers_that_do_not_say() {
        assert_eq!(verdict(0, |_| vec![worker(Some(60))]), None);
        assert_eq!(verdict(1, |_| Vec::new()), None);
        assert_eq!(verdict(1, |_| vec![worker(Some(60)), worker(None)]), Some((45, 0)));
    }
}
