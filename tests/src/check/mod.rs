//! The checker: compares what was accepted, what handlers ran, the store and the streams.

mod history;
mod repeats;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fmt,
};

pub use history::{Accepted, History, Ledger, StoredJob};
use uuid::Uuid;

pub use crate::fault::{Fault, Harm, Target};
use crate::{Act, DeadReason, Ending, Run, State};

const VIOLATIONS_SHOWN: usize = 20;

/// The checker's verdict.
#[derive(Debug, Default)]
pub struct Report {
    /// How many jobs were accepted.
    pub jobs: usize,
    /// How many faults were injected.
    pub faults: usize,
    /// How many runs no failure, snooze or replay called for, whether a fault explains them or not.
    pub extra_runs: usize,
    /// Those of them that attempts do not show, since the broker and the worker were both killed.
    pub unrecorded_runs: usize,
    /// The broken promises.
    pub violations: Vec<(Violation, String)>,
}

/// A kind of broken promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// A job was accepted or run, and the store does not have it.
    Lost,
    /// A job has not ended, or a work stream is not empty.
    Stuck,
    /// An extra run that no fault explains, or that the job's attempts do not show.
    Unexplained,
    /// An end state, result, dead letter or count that disagrees with what happened.
    Wrong,
}

impl Report {
    /// How many violations are of this kind.
    pub fn count(&self, kind: Violation) -> usize {
        self.violations.iter().filter(|(found, _)| *found == kind).count()
    }

    fn add(&mut self, kind: Violation, detail: String) {
        self.violations.push((kind, detail));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} violations among {} jobs", self.violations.len(), self.jobs)?;
        let mut shown = self.violations.iter().take(VIOLATIONS_SHOWN);
        shown.try_for_each(|(kind, detail)| write!(f, "\n{kind:?}: {detail}"))
    }
}

/// Checks the history of a pipeline that has come to rest.
pub fn check(history: &History) -> Report {
    let mut report =
        Report { jobs: history.ledger.accepted.len(), faults: history.faults.len(), ..Report::default() };
    let mut runs: HashMap<Uuid, Vec<Run>> = HashMap::new();
    for run in &history.runs {
        runs.entry(run.job).or_default().push(*run);
    }

    let (mut stored, mut tags) = (HashSet::new(), HashMap::new());
    for job in &history.jobs {
        let runs = runs.get(&job.id).map_or(&[][..], Vec::as_slice);
        if !stored.insert(job.id) {
            report.add(Violation::Wrong, format!("job {} is listed twice", job.id));
        } else if let Some(twin) = job.tag.and_then(|tag| tags.insert(tag, job.id)) {
            report.extra_runs += 1;
            report.add(Violation::Unexplained, format!("one submission became jobs {twin} and {}", job.id));
        }
        if !job.state.is_end() {
            report.add(Violation::Stuck, format!("job {} is still {}: {job:?}, {runs:?}", job.id, job.state));
        } else if let Err(problem) = check_end(history, job, runs) {
            report.add(Violation::Wrong, format!("job {} is {}, but {problem}: {job:?}", job.id, job.state));
        }
        repeats::check(history, job, runs, &mut report);
    }

    let known = history.ledger.accepted.keys().chain(runs.keys());
    for id in known.filter(|id| !stored.contains(id)).collect::<BTreeSet<_>>() {
        report.add(Violation::Lost, format!("job {id} is not in the store; its runs: {:?}", runs.get(id)));
    }
    check_totals(history, &mut report);
    report
}

/// Whether the job's end is one that its handler earned.
fn check_end(history: &History, job: &StoredJob, runs: &[Run]) -> Result<(), &'static str> {
    let require = |holds: bool, problem| if holds { Ok(()) } else { Err(problem) };
    let Some(tag) = job.tag else { return Ok(()) };
    let accepted = history.ledger.accepted.get(&job.id);
    require(accepted.is_none_or(|accepted| accepted.tag == Some(tag)), "it has another job's payload")?;
    let does = |wanted: fn(&Act) -> bool| !runs.is_empty() && job.acts.iter().any(wanted);
    match (job.state, job.dead_reason) {
        (State::Succeeded, None) => {
            require(runs.iter().any(|run| run.ending() == Some(Ending::Succeeded)), "no run succeeded")?;
            require(job.result_tag == Some(tag), "its result is not its handler's")
        }
        (State::Cancelled, None) => {
            require(history.ledger.cancelled.contains(&job.id), "nobody cancelled it")
        }
        (State::Dead, Some(DeadReason::Exhausted)) => {
            // Of a job whose submit went unanswered, the allowance is not known.
            let allowed =
                accepted.map_or(1, |accepted| accepted.max_attempts.unwrap_or(history.policy.max_attempts));
            let is_last_failure =
                |run: &Run| run.attempt >= allowed && run.ending() != Some(Ending::Succeeded);
            require(runs.iter().any(is_last_failure), "it had attempts left")
        }
        (State::Dead, Some(DeadReason::Permanent)) => {
            require(does(|act| matches!(act, Act::FailForGood | Act::Return(_))), "it never failed for good")
        }
        (State::Dead, Some(DeadReason::Crashed)) => {
            require(does(|act| matches!(act, Act::Abort(_))), "it killed no worker")
        }
        _ => Err("its dead reason does not fit"),
    }
}

fn check_totals(history: &History, report: &mut Report) {
    for (stream, messages) in history.left.iter().filter(|(_, messages)| **messages > 0) {
        report.add(Violation::Stuck, format!("{stream} still holds {messages} messages"));
    }
    let in_state = |state| history.jobs.iter().filter(move |job| job.state == state);
    let dead: BTreeSet<_> = in_state(State::Dead).map(|job| job.id).collect();
    for id in dead.symmetric_difference(&history.dead_letters) {
        let problem = if dead.contains(id) {
            "is dead and has no dead letter"
        } else {
            "is a dead letter and not dead"
        };
        report.add(Violation::Wrong, format!("job {id} {problem}"));
    }
    for state in State::ALL {
        let (counted, kept) = (history.counts.get(state).copied().unwrap_or(0), in_state(*state).count());
        if counted != kept as u64 {
            report
                .add(Violation::Wrong, format!("{counted} jobs are counted as {state}, and {kept} are kept"));
        }
    }
}
