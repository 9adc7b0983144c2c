//! All that is known about one job, and which faults could have touched its runs.

use std::time::Duration;

use super::{Fault, Harm, History, Policy, Report, Request, Sent, StoredJob, Target, Violation};
use crate::{Outcome, Run, clock};

/// From a handler's end to its ack, an undisturbed worker takes half a lease at most, or this.
const LEAST_SETTLING: Duration = Duration::from_secs(2);
/// From a worker's decision to start a job until the handler logs its start, on a busy machine.
pub(super) const STARTING: Duration = Duration::from_millis(500);

pub(super) struct Case<'a> {
    pub history: &'a History,
    pub job: &'a StoredJob,
    /// In the order of their starts.
    pub runs: &'a [Run],
    pub sent: Option<&'a Sent>,
    pub policy: Policy,
    pub cancels: &'a [Request],
    pub replays: &'a [Request],
}

impl<'a> Case<'a> {
    pub fn new(history: &'a History, job: &'a StoredJob, runs: &'a [Run]) -> Self {
        let ledger = &history.ledger;
        let sent = job.tag.and_then(|tag| ledger.sent.get(&tag));
        let none = Policy::default();
        let policy =
            history.queues.get(&job.queue).unwrap_or(&none).with(sent.map_or(&none, |it| &it.policy));
        let [cancels, replays] =
            [&ledger.cancels, &ledger.replays].map(|all| all.get(&job.id).map_or(&[][..], Vec::as_slice));
        Self { history, job, runs, sent, policy, cancels, replays }
    }

    /// How many replays can have taken effect by this time.
    pub fn replays_by(&self, time: i64) -> usize {
        self.replays.iter().filter(|replay| replay.asked_at <= time).count().min(self.job.replays as usize)
    }

    /// The faults of the run's worker and of the broker.
    pub fn faults_near(&self, run: &Run) -> impl Iterator<Item = &Fault> {
        let own = Target::Worker(run.worker);
        self.history.faults.iter().filter(move |it| it.target == own || matches!(it.target, Target::Node(_)))
    }

    /// Whether a fault that began before `repeated_at` could have kept `run` from being settled.
    pub fn is_spoilt(&self, run: &Run, repeated_at: i64) -> bool {
        let (job, lease) = (self.job, self.policy.lease);
        let settling = (lease / 2).max(LEAST_SETTLING);
        let mut settled_by = run.end.map_or(i64::MAX, |(at, _)| clock::after(at, settling));
        let mut held_up = Duration::ZERO;
        for fault in self.faults_near(run).filter(|fault| fault.from <= repeated_at) {
            let is_own = fault.target == Target::Worker(run.worker);
            let felt_until =
                if fault.harm == Harm::Freeze { clock::after(fault.until, STARTING) } else { fault.until };
            if fault.from > settled_by || felt_until < run.started_at {
                continue;
            }
            let could_cause = match fault.harm {
                Harm::Kill | Harm::Sever => true,
                // A worker that stops gracefully settles what it has finished, unless it is held up.
                Harm::Stop if is_own => !held_up.is_zero() || job.shown(run.attempt, Outcome::HandedBack) > 0,
                Harm::Stop => true,
                // A lease is renewed after a third of its length, so a short hold-up must not cost it.
                Harm::Freeze | Harm::Stall => {
                    held_up = held_up.saturating_add(clock::between(fault.from, fault.until));
                    settled_by = settled_by.max(clock::after(fault.until, settling));
                    held_up >= lease / 2
                }
            };
            if could_cause {
                return true;
            }
        }
        false
    }

    /// Reports a violation, with the job's runs and all around them in seconds from its submission.
    pub fn report(&self, report: &mut Report, kind: Violation, problem: &str) {
        let job = self.job;
        let at = |time: i64| format!("{:.3}", time.saturating_sub(job.created_at) as f64 / 1e6);
        let mut lines = vec![format!("job {} {problem}", job.id)];
        for Run { attempt, worker, started_at, end, .. } in self.runs {
            let end = end.map_or("no end".to_owned(), |(time, ending)| format!("{ending:?} {}", at(time)));
            lines.push(format!("attempt {attempt} on {worker:?} {}, {end}", at(*started_at)));
        }
        for (name, requests) in [("cancel", self.cancels), ("replay", self.replays)] {
            for Request { asked_at, granted } in requests {
                let answer =
                    granted.map_or("no 2xx".to_owned(), |(time, state)| format!("{state} {}", at(time)));
                lines.push(format!("{name} {}, {answer}", at(*asked_at)));
            }
        }
        let last = self.runs.last().map_or(job.created_at, |run| run.end.map_or(run.started_at, |end| end.0));
        for Fault { target, harm, from, until } in &self.history.faults {
            if *from <= clock::after(last, LEAST_SETTLING)
                && clock::after(*until, self.policy.lease) >= job.created_at
            {
                lines.push(format!("{harm:?} {target:?} {} to {}", at(*from), at(*until)));
            }
        }
        lines.push(format!("{job:?}"));
        report.add(kind, lines.join("\n  "));
    }
}
