//! Whether the collector can do its work.

use std::fmt::Display;
use std::time::Duration;

use jetjobs_core::topology::Link;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::backlog::Backlog;
use crate::metrics::{Levels, Metrics};
use crate::store::Store;

const LOOK_EVERY: Duration = Duration::from_secs(2);
const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// Something that works or does not. Only changes are logged, so that an outage takes two lines.
pub struct Condition {
    what: &'static str,
    state: Mutex<State>,
}

enum State {
    Unknown,
    Sound,
    Failing(String),
}

impl Condition {
    pub fn unknown(what: &'static str) -> Self {
        Self { what, state: Mutex::new(State::Unknown) }
    }

    pub fn sound(what: &'static str) -> Self {
        Self { what, state: Mutex::new(State::Sound) }
    }

    pub fn is_sound(&self) -> bool {
        matches!(*self.state.lock(), State::Sound)
    }

    /// Takes `result` as the latest word, and gives its value.
    pub fn note<T>(&self, result: Result<T, impl Display>) -> Option<T> {
        result.inspect(|_| self.clear()).inspect_err(|error| self.fail(error)).ok()
    }

    pub fn clear(&self) {
        if let State::Failing(_) = self.enter(State::Sound) {
            tracing::info!("{} works again", self.what);
        }
    }

    pub fn fail(&self, error: &impl Display) {
        if let State::Unknown | State::Sound = self.enter(State::Failing(error.to_string())) {
            tracing::warn!("{} fails, and will be tried again: {error}", self.what);
        }
    }

    fn enter(&self, state: State) -> State {
        std::mem::replace(&mut self.state.lock(), state)
    }

    fn check(&self) -> Result<(), String> {
        match &*self.state.lock() {
            State::Sound => Ok(()),
            State::Unknown => Err(format!("{} is not set up yet", self.what)),
            State::Failing(error) => Err(format!("{} fails: {error}", self.what)),
        }
    }
}

/// The conditions on which readiness rests.
pub struct Monitor {
    link: Link,
    pub consumer: Condition,
    pub reads: Condition,
    pub writes: Condition,
}

impl Monitor {
    pub fn new(link: Link) -> Self {
        Self {
            link,
            consumer: Condition::unknown("the consumer of job-results"),
            reads: Condition::sound("reading the database"),
            writes: Condition::sound("writing to the database"),
        }
    }

    pub fn readiness(&self) -> Result<(), String> {
        if !self.link.is_connected() {
            return Err("not connected to NATS".into());
        }
        [&self.consumer, &self.reads, &self.writes].into_iter().try_for_each(Condition::check)
    }

    /// Keeps the gauges current, and notices an outage of the database while no events come.
    pub async fn run(&self, store: &Store, backlog: &Backlog, metrics: &Metrics) {
        loop {
            let (lag, counts) = tokio::join!(backlog.lag(), store.counts());
            let counts = self.reads.note(counts).map(|(counts, _)| counts);
            // Another collector may have taken the batches, so that no write would clear this.
            if !self.writes.is_sound() && lag.as_ref().is_ok_and(|lag| lag.batches == 0) {
                self.writes.clear();
            }
            metrics.observe(Levels { lag: lag.ok(), counts: counts.unwrap_or_default() });
            sleep(if self.reads.is_sound() { LOOK_EVERY } else { LOOK_AGAIN }).await;
        }
    }
}
