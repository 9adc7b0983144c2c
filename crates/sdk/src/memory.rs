//! One bound on the large payloads, output and results that a worker holds.
//!
//! A payload's size is known, so its job waits for room before it starts. Output grows, and jobs that had
//! each taken a part of the room would wait for one another for ever. So one job at a time may overdraw.

use jetjobs_core::model::wire::INLINE_BYTES;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// What travels inside a message is bounded by the number of slots, and never waits.
const UNCOUNTED: u64 = INLINE_BYTES as u64;

pub(crate) struct Memory {
    total: u64,
    state: Mutex<State>,
    /// Held by the first of the payloads that wait, so that smaller ones do not overtake it for ever.
    line: tokio::sync::Mutex<()>,
    freed: Notify,
}

#[derive(Default)]
struct State {
    used: u64,
    is_overdrawn: bool,
}

/// What one job holds. Dropping it gives that back.
pub(crate) struct Share {
    memory: Arc<Memory>,
    payload: u64,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    bytes: u64,
    has_overdrawn: bool,
}

impl Memory {
    pub(crate) fn new(total: u64) -> Arc<Self> {
        Arc::new(Self { total, state: Mutex::default(), line: ().into(), freed: Notify::new() })
    }

    /// A share that holds nothing yet.
    pub(crate) fn share(self: &Arc<Self>) -> Share {
        Share { memory: Arc::clone(self), payload: 0, held: Mutex::default() }
    }

    pub(crate) fn has_room_for(&self, payload: u64) -> bool {
        payload <= UNCOUNTED || (self.line.try_lock().is_ok() && self.fits(&self.state.lock(), payload))
    }

    pub(crate) fn try_room_for(self: &Arc<Self>, payload: u64) -> Option<Share> {
        if payload <= UNCOUNTED {
            return Some(self.share());
        }
        self.line.try_lock().ok().and_then(|_first| self.take(payload))
    }

    pub(crate) async fn room_for(self: &Arc<Self>, payload: u64) -> Share {
        if payload <= UNCOUNTED {
            return self.share();
        }
        let _first = self.line.lock().await;
        loop {
            let freed = self.freed.notified();
            if let Some(share) = self.take(payload) {
                return share;
            }
            freed.await;
        }
    }

    fn take(self: &Arc<Self>, payload: u64) -> Option<Share> {
        // The size comes from an envelope, and must not overflow the sum.
        let payload = payload.min(u32::MAX.into());
        let mut state = self.state.lock();
        self.fits(&state, payload).then(|| {
            state.used += payload;
            Share {
                memory: Arc::clone(self),
                payload,
                held: Held { bytes: payload, has_overdrawn: false }.into(),
            }
        })
    }

    fn fits(&self, state: &State, bytes: u64) -> bool {
        state.used == 0 || state.used.saturating_add(bytes) <= self.total
    }
}

impl Share {
    /// Has it cover `output` bytes besides the payload, if that is possible now.
    pub(crate) fn try_grow(&self, output: u64) -> bool {
        if output <= UNCOUNTED {
            return true;
        }
        let (mut held, mut state) = (self.held.lock(), self.memory.state.lock());
        let more = (self.payload + output).saturating_sub(held.bytes);
        if more > 0 && state.used + more > self.memory.total && !held.has_overdrawn {
            if state.is_overdrawn {
                return false;
            }
            (state.is_overdrawn, held.has_overdrawn) = (true, true);
        }
        state.used += more;
        held.bytes += more;
        true
    }

    pub(crate) async fn grow(&self, output: u64) {
        loop {
            let freed = self.memory.freed.notified();
            if self.try_grow(output) {
                return;
            }
            freed.await;
        }
    }

    /// The job now holds these `bytes` in all. They are there already, so they count whether they fit or not.
    pub(crate) fn set(&self, bytes: u64) {
        let bytes = if bytes <= UNCOUNTED { 0 } else { bytes };
        let mut held = self.held.lock();
        if held.bytes == bytes {
            return;
        }
        let mut state = self.memory.state.lock();
        state.used = state.used - held.bytes + bytes;
        held.bytes = bytes;
        if held.has_overdrawn && (bytes == 0 || state.used <= self.memory.total) {
            (state.is_overdrawn, held.has_overdrawn) = (false, false);
        }
        self.memory.freed.notify_waiters();
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn payloads_wait_for_room_unless_they_are_small_or_alone() {
        let memory = Memory::new(4 * MIB);
        let huge = memory.try_room_for(9 * MIB).unwrap();
        assert!(memory.try_room_for(MIB).is_none() && memory.try_room_for(UNCOUNTED).is_some());
        drop(huge);
        let shares = [3 * MIB, MIB, MIB].map(|payload| memory.try_room_for(payload));
        assert!(matches!(shares, [Some(_), Some(_), None]));
    }

    #[test]
    fn one_job_at_a_time_overdraws() {
        let memory = Memory::new(4 * MIB);
        let [first, second] = [memory.share(), memory.share()];
        assert!(first.try_grow(2 * MIB) && second.try_grow(2 * MIB) && first.try_grow(3 * MIB));
        assert!(!second.try_grow(3 * MIB) && first.try_grow(64 * MIB));
        drop(first);
        assert!(second.try_grow(64 * MIB));
    }
}
