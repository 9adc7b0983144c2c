//! Why a job ran as often as it did.
//!
//! A new attempt needs a failure of the one before and room in the allowance, or else a replay. A further
//! run of the same attempt needs a snooze, a suspension or a replay, or else it is extra. Each extra run needs a run of its
//! own that a fault spoilt. The job's attempts must show every run whose record no accident destroyed.

use std::collections::BTreeMap;

use super::case::STARTING;
use super::{Accident, Case, Damage, Harm, Report, Target, Violation};
use crate::{Act, Ending, Outcome, Run, clock};

/// A job that kills its worker is dead after this many runs.
const POISON_RUNS: usize = 5;
/// The first of them are counted only by the broker, as deliveries.
const POISON_DELIVERIES: usize = 2;

/// Checks one [life](Case::lives) of a job.
pub(super) fn check(case: &Case, report: &mut Report) {
    let attempts = by_number(case.runs);
    let first = case.reborn_at.and(attempts.keys().next().copied()).unwrap_or(1);
    // A run does not know which replay it belongs to, so a replay is spent only where nothing else will do.
    let (mut replays_spent, mut allowed_from) = (case.replays_at_birth(), first);
    for (&number, same) in &attempts {
        let (first_start, last_start) = (same[0].started_at, same[same.len() - 1].started_at);
        let follows_failure = number == first || case.has_failed(number - 1);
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

        let pauses = [(Ending::Snoozed, Outcome::Snoozed), (Ending::Suspended, Outcome::Suspended)].map(
            |(ending, outcome)| {
                same.iter()
                    .filter(|run| run.ending() == Some(ending))
                    .count()
                    .min(case.shown(number, outcome))
            },
        );
        let mut extra = (same.len() - 1).saturating_sub(pauses.iter().sum());
        let spoilt = same.iter().filter(|run| case.is_spoilt(run, last_start)).count()
            + case.passed_copies(number, last_start);
        // A job that is cancelled and replayed before its run is reported starts again under the same number.
        if extra > spoilt && case.replays_by(last_start) > replays_spent.max(case.replays_by(first_start)) {
            (replays_spent, allowed_from, extra) = (replays_spent + 1, number, extra - 1);
        }
        report.extra_runs += extra;
        for _ in spoilt..extra {
            case.report(report, Violation::Unexplained, &format!("repeated attempt {number} with no cause"));
        }
    }
    check_poison(case, report);
}

pub(super) fn check_shown(case: &Case, report: &mut Report) {
    for (number, same) in by_number(case.runs) {
        let recorded = case.recorded().filter(|(shown, _)| *shown == number).count();
        for _ in recorded..same.iter().filter(|run| !case.was_only_counted(run)).count() {
            let problem = format!("had a run of attempt {number} that it does not show");
            case.report(report, Violation::Unexplained, &problem);
        }
    }
}

fn by_number(runs: &[Run]) -> BTreeMap<u32, Vec<&Run>> {
    let mut attempts = BTreeMap::<_, Vec<_>>::new();
    runs.iter().for_each(|run| attempts.entry(run.attempt).or_default().push(run));
    attempts
}

/// A broker that is killed forgets its latest delivery of the job, so each kill may cost one more run.
fn check_poison(case: &Case, report: &mut Report) {
    let ([Act::Abort(_)], [first, .., last], 0) = (&case.job.acts[..], case.runs, case.replays_made()) else {
        return;
    };
    let kills = case.history.faults.iter().filter(|fault| {
        matches!((fault.target, fault.harm), (Target::Node(_), Harm::Kill))
            && fault.until >= first.started_at
            && fault.from <= last.started_at
    });
    let crashes = case.runs.iter().filter(|run| run.end.is_none()).count();
    let rewinds = case.damage.iter().filter(|(_, damage)| damage.is_rewound || damage.is_revived);
    if crashes > POISON_RUNS + kills.count() + POISON_DELIVERIES * rewinds.count() {
        case.report(report, Violation::Excess, &format!("killed its worker {crashes} times"));
    }
}

impl Case<'_> {
    /// Whether `run` died with its worker, and an accident then took the count of deliveries that would have shown it.
    fn was_only_counted(&self, run: &Run) -> bool {
        let was_on_it = |(accident, damage): &(&Accident, &Damage)| {
            let was_rewound = damage.is_rewound && accident.from <= self.history.sightings.settled_at(run);
            run.started_at <= clock::after(accident.until, STARTING)
                && (was_rewound || damage.destroyed.iter().any(|copy| copy.due_at <= run.started_at))
        };
        let mut kills = self.faults_near(run.worker).filter(|fault| fault.harm == Harm::Kill);
        self.damage.iter().any(was_on_it)
            && kills.any(|kill| kill.target == Target::Worker(run.worker) && kill.until >= run.started_at)
    }

    /// Whether the job shows that this attempt failed or timed out, and its handler bears that out.
    pub fn has_failed(&self, number: u32) -> bool {
        let runs = || self.runs.iter().filter(|run| run.attempt == number);
        let took_too_long = |run: &Run| {
            let took = run.end.map(|(at, _)| clock::between(run.started_at, at) + STARTING);
            took.is_none() || took >= self.policy.timeout
        };
        self.job.unhandled.contains(&number)
            || (self.shown(number, Outcome::TimedOut) > 0 && runs().any(took_too_long))
            || (self.shown(number, Outcome::Failed) > 0
                && runs().any(|run| run.ending() == Some(Ending::Failed)))
    }
}
