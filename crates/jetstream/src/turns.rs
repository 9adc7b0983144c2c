//! Bounds on the large messages that one connection has under way.
//!
//! The server cuts a connection for which 64 MiB are waiting. Long before that, a lease's renewal waits
//! behind them until it is too late. So whatever may be large takes a turn, and small messages need none.

use std::pin::Pin;

use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use crate::link::TIMED_OUT;
use crate::{Cause, Error, Result};

/// Turns are given in the order in which they were asked for.
#[derive(Debug)]
pub(crate) struct Turns {
    free: Semaphore,
    timed_out: Notify,
}

#[derive(Debug)]
pub(crate) struct Traffic {
    /// For one chunk of an object, so that a small object never waits for the whole of a large one.
    pub(crate) uploads: Turns,
    pub(crate) downloads: Turns,
    /// For a page of a stream.
    pub(crate) scans: Turns,
    /// For one message of a stream, which is seldom large.
    pub(crate) reads: Turns,
}

impl Default for Traffic {
    fn default() -> Self {
        let turns = Turns::new;
        Self { uploads: turns(4), downloads: turns(3), scans: turns(8), reads: turns(32) }
    }
}

impl Turns {
    fn new(count: usize) -> Self {
        Self { free: Semaphore::new(count), timed_out: Notify::new() }
    }

    pub(crate) async fn take(&self) -> SemaphorePermit<'_> {
        self.free.acquire().await.expect("it is never closed")
    }

    /// Runs `request` in its turn, however long the line is.
    ///
    /// If one times out, those that wait give up with it, so that a crowd does not time out one after another.
    pub(crate) async fn run<T>(&self, request: Pin<&mut impl Future<Output = Result<T>>>) -> Result<T> {
        let _turn = tokio::select! {
            biased;
            () = self.timed_out.notified() => return Err(Error::no_answer(TIMED_OUT)),
            turn = self.take() => turn,
        };
        let answer = request.await;
        if matches!(answer, Err(Error { cause: Cause::NoAnswer(TIMED_OUT), .. })) {
            self.timed_out.notify_waiters();
        }
        answer
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::future::join_all;
    use tokio::task::yield_now;

    use super::*;

    /// Says which of a crowd were served, when the one at position 2 fails so.
    async fn served(failure: &'static str) -> Vec<bool> {
        let turns = Turns::new(1);
        let request = async |position| {
            yield_now().await;
            if position == 2 { Err(Error::no_answer(failure)) } else { Ok(()) }
        };
        join_all((0..5).map(async |position| turns.run(pin!(request(position))).await.is_ok())).await
    }

    #[tokio::test]
    async fn a_crowd_waits_until_a_request_before_it_times_out() {
        assert_eq!(served("another failure").await, [true, true, false, true, true]);
        assert_eq!(served(TIMED_OUT).await, [true, true, false, false, false]);
    }
}
