//! What one run knows of its job's steps, and which of its calls are under way.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jetjobs_core::lifecycle::Ending;
use jetjobs_core::lifecycle::steps::advance;
use jetjobs_core::model::settings::Period;
use jetjobs_core::model::steps::{MAX_PENDING, MAX_STEPS, MAX_TOTAL_BYTES};
use jetjobs_core::model::time;
use jetjobs_core::model::wire::{Message, Signal, Step, Steps, Suspension};
use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell, SetOnce};
use tokio::time::Instant;

use crate::JobError;

/// For so long after the store's last word, no lease can have run out, and no other run have stored a step.
const FRESH_FOR: Duration = Duration::from_millis(500);

/// How long a branch of a handler may take from one step to its next, while another branch sleeps or waits.
const BETWEEN_STEPS: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Journal {
    /// Set once the stored steps have been read: the replay from which they count.
    pub(crate) since: OnceCell<u32>,
    /// In place of the store, in a unit test.
    pub(crate) rehearsal: Option<Arc<Mutex<Rehearsal>>>,
    state: Mutex<State>,
    idle: Notify,
}

#[derive(Default)]
struct State {
    known: HashMap<String, Step>,
    bytes: usize,
    heard_at: Option<Instant>,
    /// The names that this run has used.
    used: HashSet<String>,
    /// How many calls are under way, not counting those that are `pending`.
    busy: usize,
    /// The sleeps and waits that cannot go on yet.
    pending: BTreeMap<String, Step>,
    /// How many sleeps and waits are open, and how many other calls have ended beside them.
    pauses: usize,
    ended_beside: u64,
    /// A step that has failed beside one of those, and has not been tried again.
    failure: Option<(String, Ending, String)>,
    /// Why the run has been stopped, if that was for such a failure or in order to suspend.
    error: Option<String>,
    suspension: Option<Suspension>,
}

/// One call of the handler's. Unless it has finished, dropping it frees its name.
pub(crate) struct Call<'a> {
    journal: &'a Journal,
    name: &'a str,
    is_pause: bool,
    has_finished: bool,
}

/// The steps and signals of a trial, from one run to the next.
#[derive(Default)]
pub(crate) struct Rehearsal {
    pub(crate) steps: Vec<Step>,
    pub(crate) signals: Vec<Signal>,
    pub(crate) crash_after: Option<String>,
}

impl Journal {
    pub(crate) fn rehearsing(rehearsal: Arc<Mutex<Rehearsal>>) -> Self {
        let journal =
            Self { since: OnceCell::from(0), rehearsal: Some(Arc::clone(&rehearsal)), ..Self::default() };
        journal.learn(&rehearsal.lock().steps, Instant::now());
        journal
    }

    pub(crate) fn begin<'a>(&'a self, name: &'a str, is_pause: bool) -> Result<Call<'a>, String> {
        let mut state = self.state.lock();
        if !state.used.insert(name.to_owned()) {
            return Err("its name is used twice in one run; give each step a name of its own".to_owned());
        }
        state.busy += 1;
        state.pauses += usize::from(is_pause);
        state.failure.take_if(|(failed, ..)| failed == name);
        Ok(Call { journal: self, name, is_pause, has_finished: false })
    }

    /// Takes in the store's answer to a question that was `asked_at` a time.
    pub(crate) fn learn(&self, steps: &[Step], asked_at: Instant) {
        let mut state = self.state.lock();
        state.heard_at = state.heard_at.max(Some(asked_at));
        for step in steps {
            let old = state.known.insert(step.name.clone(), step.clone());
            state.bytes = state.bytes + step.encoded_len() - old.map_or(0, |old| old.encoded_len());
        }
    }

    pub(crate) fn known(&self, name: &str) -> Option<Step> {
        self.state.lock().known.get(name).cloned()
    }

    /// The name of the latest wait that has read a `signal`.
    pub(crate) fn last_to_read(&self, signal: &str) -> Option<String> {
        let state = self.state.lock();
        let read = state
            .known
            .values()
            .filter(|it| it.signal() == Some(signal) && it.has_finished() && !it.timed_out);
        read.max_by_key(|it| it.finished_at).map(|it| it.name.clone())
    }

    pub(crate) fn is_fresh(&self) -> bool {
        self.state.lock().heard_at.is_some_and(|at| at.elapsed() < FRESH_FOR)
    }

    /// Whether the job may have this step besides those that it has.
    pub(crate) fn check_room(&self, step: &Step) -> Result<(), String> {
        let state = self.state.lock();
        if state.known.len().max(state.used.len() - 1) >= MAX_STEPS {
            Err(format!("a job may have at most {MAX_STEPS} steps"))
        } else if state.bytes + step.encoded_len() > MAX_TOTAL_BYTES {
            Err(format!("the steps of a job may take at most {} MiB in all", MAX_TOTAL_BYTES >> 20))
        } else {
            Ok(())
        }
    }

    /// The error of the step for which the run has been stopped, if it has.
    pub(crate) fn error(&self) -> Option<String> {
        self.state.lock().error.clone()
    }

    /// What the job waits for, if the run has ended by suspending.
    pub(crate) fn suspension(&self) -> Option<Box<Suspension>> {
        self.state.lock().suspension.clone().map(Box::new)
    }
}

impl Call<'_> {
    pub(crate) fn finish(mut self) {
        self.has_finished = true;
    }

    /// If a sleep or a wait is open, the handler may not get to report this, and the job must not suspend over it.
    pub(crate) fn fail(&self, error: &JobError) {
        let mut state = self.journal.state.lock();
        if state.pauses > 0 {
            let message = format!("the step {:?} failed beside a sleep or a wait: {error}", self.name);
            state.failure = Some((self.name.to_owned(), error.ending, message));
        }
    }

    /// Suspends the run for `step`, once no other call is under way. So a step beside a sleep is not cut off.
    pub(crate) async fn suspend(&self, step: Step, stop: &SetOnce<Ending>) -> Result<(), String> {
        let Journal { state, idle, .. } = self.journal;
        {
            let mut state = state.lock();
            if state.pending.len() >= MAX_PENDING {
                return Err(format!("at most {MAX_PENDING} sleeps and waits may be open at once"));
            }
            state.pending.insert(self.name.to_owned(), step);
            state.busy -= 1;
        }
        idle.notify_waiters();
        loop {
            let (is_idle, ended) = (idle.notified(), state.lock().ended_beside);
            // Another branch of the handler may be about to begin its next step.
            match ended {
                0 => tokio::task::yield_now().await,
                _ => tokio::time::sleep(BETWEEN_STEPS).await,
            }
            if state.lock().suspend_if_idle(ended, stop) {
                return Ok(());
            }
            is_idle.await;
        }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut state = self.journal.state.lock();
        if state.pending.remove(self.name).is_none() {
            state.busy -= 1;
        }
        if !self.has_finished {
            state.used.remove(self.name);
        }
        state.pauses -= usize::from(self.is_pause);
        state.ended_beside = if state.pauses == 0 { 0 } else { state.ended_beside + 1 };
        if state.pauses == 0 {
            state.failure = None;
        }
        self.journal.idle.notify_waiters();
    }
}

impl State {
    /// `ended` is what `ended_beside` was when the last quiet moment began.
    fn suspend_if_idle(&mut self, ended: u64, stop: &SetOnce<Ending>) -> bool {
        if self.busy > 0 || self.ended_beside != ended {
            return stop.initialized();
        }
        if let Some((_, ending, error)) = self.failure.take() {
            self.error = stop.set(ending).is_ok().then_some(error);
            return true;
        }
        let suspension = Suspension { steps: self.pending.values().cloned().collect() };
        let wait = suspension.until().map_or(Period::MAX, |until| time::between(time::now(), until));
        let is_for_signal = suspension.signals().next().is_some();
        if stop.set(Ending::Suspended { wait, is_for_signal }).is_ok() {
            self.suspension = Some(suspension);
        }
        true
    }
}

impl Rehearsal {
    /// Answers as a store would at the end of time.
    pub(crate) fn settle(&mut self, mut step: Step) -> Steps {
        let oldest = self.signals.iter().position(|signal| Some(&*signal.name) == step.signal());
        if advance(&mut step, oldest.map(|at| &self.signals[at]), i64::MAX) {
            oldest.map(|at| self.signals.remove(at));
        }
        self.steps.extend(step.has_finished().then(|| step.clone()));
        Steps { steps: vec![step], ..Steps::default() }
    }
}
