//! Why a job ran as often as it did.
//!
//! A new attempt needs a failure of the one before and room in the allowance, or else a replay. A further
//! run of the same attempt needs a snooze or a replay, or else it is extra. Each extra run needs a run of its
//! own that a fault spoilt. The job's attempts must show every run.

use std::collections::BTreeMap;

use super::case::STARTING;
use super::{Case, Harm, Report, Target, Violation};
use crate::{Act, Ending, Outcome, Run, clock};

/// A job that kills its worker is dead after this many runs.
const POISON_RUNS: usize = 5;

pub(super) fn check(case: &Case, report: &mut Report) {
    let mut attempts: BTreeMap<u32, Vec<&Run>> = BTreeMap::new();
    for run in case.runs {
        attempts.entry(run.attempt).or_default().push(run);
    }
    // A run does not know which replay it belongs to, so a replay is spent only where nothing else will do.
    let (mut replays_spent, mut allowed_from) = (0, 1);
    for (&number, same) in &attempts {
        let (first_start, last_start) = (same[0].started_at, same[same.len() - 1].started_at);
        let follows_failure = number == 1 || case.has_failed(number - 1);
        if !follows_failure || number - allowed_from >= case.policy.max_attempts.unwrap_or(1) {
            if case.replays_by(first_start) > replays_spent {
                (replays_spent, allowed_from) = (replays_spent + 1, number);
            } else if follows_failure {
                case.report(
                    report,
                    Violation::Excess,
                    &format!("had attempt {number}, beyond its allowance"),
                );
            } else {
                report.extra_runs += 1;
                case.report(report, Violation::Unexplained, &format!("had attempt {number} with no cause"));
            }
        }

        let snoozes = same.iter().filter(|run| run.ending() == Some(Ending::Snoozed)).count();
        let mut extra =
            (same.len() - 1).saturating_sub(snoozes.min(case.job.shown(number, Outcome::Snoozed)));
        let spoilt = same.iter().filter(|run| case.is_spoilt(run, last_start)).count();
        // A job that is cancelled and replayed before its run is reported starts again under the same number.
        if extra > spoilt && case.replays_by(last_start) > replays_spent.max(case.replays_by(first_start)) {
            (replays_spent, allowed_from, extra) = (replays_spent + 1, number, extra - 1);
        }
        report.extra_runs += extra;
        for _ in spoilt..extra {
            case.report(report, Violation::Unexplained, &format!("repeated attempt {number} with no cause"));
        }
        for _ in case.job.attempts.iter().filter(|(shown, _)| *shown == number).count()..same.len() {
            case.report(
                report,
                Violation::Unexplained,
                &format!("had a run of attempt {number} that it does not show"),
            );
        }
    }
    check_poison(case, report);
}

/// A broker that is killed forgets its latest delivery of the job, so each kill may cost one more run.
fn check_poison(case: &Case, report: &mut Report) {
    let ([Act::Abort(_)], [first, .., last], 0) = (&case.job.acts[..], case.runs, case.job.replays) else {
        return;
    };
    let kills = case.history.faults.iter().filter(|fault| {
        matches!((fault.target, fault.harm), (Target::Node(_), Harm::Kill))
            && fault.until >= first.started_at
            && fault.from <= last.started_at
    });
    let crashes = case.runs.iter().filter(|run| run.end.is_none()).count();
    if crashes > POISON_RUNS + kills.count() {
        case.report(report, Violation::Excess, &format!("killed its worker {crashes} times"));
    }
}

impl Case<'_> {
    /// Whether the job shows that this attempt failed or timed out, and its handler bears that out.
    pub fn has_failed(&self, number: u32) -> bool {
        let runs = || self.runs.iter().filter(|run| run.attempt == number);
        let took_too_long = |run: &Run| {
            let took = run.end.map(|(at, _)| clock::between(run.started_at, at) + STARTING);
            took.is_none() || took >= self.policy.timeout
        };
        self.job.unhandled.contains(&number)
            || (self.job.shown(number, Outcome::TimedOut) > 0 && runs().any(took_too_long))
            || (self.job.shown(number, Outcome::Failed) > 0
                && runs().any(|run| run.ending() == Some(Ending::Failed)))
    }
}
