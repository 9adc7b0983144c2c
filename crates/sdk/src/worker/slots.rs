//! The worker's slots, shared between its queues by stride scheduling.
//!
//! A slot is granted the moment it is free, to the queue that is furthest behind its share. A queue
//! that is busy pulling keeps its place, so the weights hold however short the jobs are.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

const STRIDE: u64 = 1 << 20;

pub(super) struct Slots {
    pub(super) total: usize,
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    free: usize,
    shares: Vec<Share>,
    /// The pass of the latest grant. A queue that has rested starts from here, with no credit.
    clock: u64,
    is_closed: bool,
}

#[derive(Default)]
struct Share {
    stride: u64,
    pass: u64,
    wanted: usize,
    granted: usize,
}

/// Slots that a queue has taken for one pull. Those that it does not use go back when this is dropped.
pub(super) struct Taken {
    slots: Arc<Slots>,
    queue: usize,
    left: usize,
    used: usize,
}

/// The right to run one job.
pub(super) struct Slot(Arc<Slots>);

/// While this lives, no slot is granted.
pub(super) struct Closed<'a>(&'a Slots);

impl Slots {
    pub(super) fn new(total: usize, weights: &[u32]) -> Arc<Self> {
        let shares =
            weights.iter().map(|weight| Share { stride: STRIDE / u64::from(*weight), ..Share::default() });
        let state = State { free: total, shares: shares.collect(), clock: 0, is_closed: false };
        Arc::new(Self { total, state: Mutex::new(state), changed: Notify::new() })
    }

    /// Takes between one and `most` slots. The queue is granted more meanwhile, until it rests.
    pub(super) async fn take(self: &Arc<Self>, queue: usize, most: usize) -> Taken {
        self.update(|state| {
            let share = &mut state.shares[queue];
            if share.wanted == 0 {
                share.pass = share.pass.max(state.clock);
            }
            share.wanted = most;
        });
        loop {
            let changed = self.changed.notified();
            let left = {
                let State { shares, is_closed, .. } = &mut *self.state.lock();
                let share = &mut shares[queue];
                let left = if *is_closed { 0 } else { share.granted.min(most) };
                share.granted -= left;
                left
            };
            if left > 0 {
                return Taken { slots: Arc::clone(self), queue, left, used: 0 };
            }
            changed.await;
        }
    }

    /// The queue has no use for slots just now.
    pub(super) fn rest(&self, queue: usize) {
        if self.state.lock().shares[queue].wanted > 0 {
            self.update(|state| {
                state.shares[queue].wanted = 0;
                let granted = std::mem::take(&mut state.shares[queue].granted);
                state.refund(queue, granted);
            });
        }
    }

    /// Waits until a slot is free or has just changed hands: a sign that one can be had soon.
    pub(super) async fn turnover(&self) {
        let changed = self.changed.notified();
        let is_available = {
            let state = self.state.lock();
            state.free > 0 && !state.is_closed
        };
        if !is_available {
            changed.await;
        }
    }

    pub(super) fn close(&self) -> Closed<'_> {
        self.state.lock().is_closed = true;
        Closed(self)
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        if state.free > 0 {
            state.grant();
            drop(state);
            self.changed.notify_waiters();
        }
    }
}

impl State {
    fn grant(&mut self) {
        while self.free > 0 && !self.is_closed {
            let hungry = self.shares.iter_mut().filter(|share| share.granted < share.wanted);
            let Some(share) = hungry.min_by_key(|share| share.pass) else { return };
            self.clock = share.pass;
            self.free -= 1;
            share.granted += 1;
            share.pass += share.stride;
        }
    }

    fn refund(&mut self, queue: usize, slots: usize) {
        let share = &mut self.shares[queue];
        share.pass = share.pass.saturating_sub(share.stride * slots as u64);
        self.free += slots;
    }
}

impl Taken {
    pub(super) fn len(&self) -> usize {
        self.left
    }

    pub(super) fn one(&mut self) -> Option<Slot> {
        self.left = self.left.checked_sub(1)?;
        self.used += 1;
        Some(Slot(Arc::clone(&self.slots)))
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        if self.left > 0 {
            // A pull that found nothing still costs one turn, or empty queues could keep a slot between them.
            let wasted = usize::from(self.used == 0);
            self.slots.update(|state| {
                state.refund(self.queue, self.left - wasted);
                state.free += wasted;
            });
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.update(|state| state.free += 1);
    }
}

impl Closed<'_> {
    /// Waits until every slot but the caller's has come back.
    pub(super) async fn until_one_is_used(&self) {
        let unused =
            |state: &State| state.free + state.shares.iter().map(|share| share.granted).sum::<usize>();
        loop {
            let changed = self.0.changed.notified();
            if unused(&self.0.state.lock()) + 1 >= self.0.total {
                return;
            }
            changed.await;
        }
    }
}

impl Drop for Closed<'_> {
    fn drop(&mut self) {
        self.0.update(|state| state.is_closed = false);
        // Slots that were granted before may be taken again, even if none is free.
        self.0.changed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn try_take(slots: &Arc<Slots>, queue: usize) -> Option<Taken> {
        slots.take(queue, usize::MAX).now_or_never()
    }

    #[test]
    fn busy_queues_share_by_weight() {
        let slots = Slots::new(1, &[5, 1]);
        let mut runs = [0; 2];
        let mut running = try_take(&slots, 0).unwrap().one();
        assert!(try_take(&slots, 1).is_none());
        for _ in 0..600 {
            drop(running);
            let (queue, mut taken) =
                (0..2).find_map(|queue| Some((queue, try_take(&slots, queue)?))).unwrap();
            running = taken.one();
            runs[queue] += 1;
        }
        assert_eq!(runs, [500, 100]);
    }

    #[test]
    fn a_resting_queue_leaves_every_slot_to_the_others() {
        let slots = Slots::new(8, &[100, 1]);
        drop(try_take(&slots, 0).unwrap());
        slots.rest(0);
        assert_eq!(try_take(&slots, 1).unwrap().len(), 8);
    }

    #[test]
    fn nothing_is_granted_while_closed() {
        let slots = Slots::new(2, &[1]);
        let closed = slots.close();
        assert!(try_take(&slots, 0).is_none());
        drop(closed);
        assert_eq!(try_take(&slots, 0).unwrap().len(), 2);
    }
}
