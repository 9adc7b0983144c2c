//! An answer that is costly to find, shared by all who ask at about the same time.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

pub(super) struct Recent<T> {
    life: Duration,
    last: Mutex<Option<(Instant, T)>>,
}

impl<T: Clone> Recent<T> {
    pub(super) fn new(life: Duration) -> Self {
        Self { life, last: Mutex::default() }
    }

    /// The last answer if it is still fresh, or else that of `find`. One runs at a time.
    pub(super) async fn get(&self, find: impl Future<Output = T>) -> T {
        let mut last = self.last.lock().await;
        match &*last {
            Some((found_at, answer)) if found_at.elapsed() < self.life => answer.clone(),
            _ => {
                let answer = find.await;
                *last = Some((Instant::now(), answer.clone()));
                answer
            }
        }
    }
}
