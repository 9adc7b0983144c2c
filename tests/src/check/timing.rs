//! When a job may run: not before it is due, no faster than its queue's rate, and not after a cancel.

use std::collections::BTreeSet;
use std::time::Duration;

use super::case::STARTING;
use super::{Case, Harm, History, Mishap, Report, Target, Violation};
use crate::{Act, Ending, Run, clock};

/// A running job is stopped this soon after it is cancelled.
const STOPPING: Duration = Duration::from_secs(2);
/// A service whose own clock is wrong knows the broker's to within this.
const SKEW_LEFT: Duration = Duration::from_millis(500);

pub(super) fn check_due(case: &Case, report: &mut Report) {
    // A replay runs at once, and starts the backoff afresh.
    for (index, run) in case.runs.iter().enumerate().filter(|(_, run)| case.replays_by(run.started_at) == 0) {
        let submitted = case.job.tick().or(case.sent.map(|sent| sent.due_at));
        let submitted = submitted.map(|at| less_skew(case, at, |it| matches!(it, Target::Dispatcher(_))));
        let due_at =
            submitted.max(retry_due_at(case, run)).max(snooze_due_at(case, &case.runs[..index], run));
        if let Some(due_at) = due_at.filter(|due_at| run.started_at < *due_at) {
            let early = clock::between(run.started_at, due_at);
            case.report(
                report,
                Violation::Early,
                &format!("started attempt {} {early:?} early", run.attempt),
            );
        }
    }
}

/// The earliest that a wait until `due_at` may end, given who has `set` it.
fn less_skew(case: &Case, due_at: i64, set: impl Fn(Target) -> bool) -> i64 {
    if case.suffers(Mishap::SkewedClock, due_at, set) { due_at - clock::after(0, SKEW_LEFT) } else { due_at }
}

/// The backoff runs from the first failure of the attempt before.
fn retry_due_at(case: &Case, run: &Run) -> Option<i64> {
    let earlier = case.runs.iter().filter(|it| it.attempt + 1 == run.attempt);
    let failures = earlier.filter(|it| matches!(it.ending(), Some(Ending::Failed | Ending::Dropped)));
    let (failed_at, worker) = failures.filter_map(|it| Some((it.end?.0, it.worker))).min()?;
    let wait = case.policy.backoff.iter().take(run.attempt as usize - 1).next_back()?;
    // A handler that is stopped logs its end after the worker has begun to count.
    let is_stopped = case.shown(run.attempt - 1, crate::Outcome::TimedOut) > 0;
    let due_at = clock::after(failed_at, if is_stopped { wait.saturating_sub(STARTING) } else { *wait });
    Some(less_skew(case, due_at, |it| it == Target::Worker(worker)))
}

/// A run that a fault spoilt comes again when its lease ends, whatever it asked for.
fn snooze_due_at(case: &Case, earlier: &[Run], run: &Run) -> Option<i64> {
    let last = earlier.last().filter(|last| last.attempt == run.attempt)?;
    let (snoozed_at, _) = last.end.filter(|(_, ending)| *ending == Ending::Snoozed)?;
    let waits =
        case.job.acts.iter().filter_map(|act| if let Act::Snooze(ms) = act { Some(*ms) } else { None });
    let is_spoilt = earlier.iter().any(|it| it.attempt == run.attempt && case.is_spoilt(it, run.started_at));
    let due_at = clock::after(snoozed_at, Duration::from_millis(waits.min().filter(|_| !is_spoilt)?));
    Some(less_skew(case, due_at, |it| it == Target::Worker(last.worker)))
}

/// In any stretch of time, starts may exceed the rate only by those that were held up on their way to the
/// handler, and by one for each worker.
pub(super) fn check_rate(history: &History, queue: &str, runs: Vec<Run>, report: &mut Report) {
    if let Some(interval) = history.queues.get(queue).and_then(|policy| policy.interval) {
        check_pace(&format!("queue {queue}"), runs, interval, report);
    }
}

pub(super) fn check_pace(whose: &str, mut runs: Vec<Run>, interval: Duration, report: &mut Report) {
    let workers = runs.iter().map(|run| run.worker).collect::<BTreeSet<_>>().len() as u32;
    runs.sort_by_key(|run| run.started_at);
    let mut next_turn = 0;
    for run in runs {
        let ahead = clock::between(run.started_at, next_turn);
        if ahead > STARTING + interval * workers {
            report.add(Violation::Early, format!("{whose} was {ahead:?} ahead of its rate at {run:?}"));
        } else {
            next_turn = clock::after(next_turn.max(run.started_at), interval);
        }
    }
}

pub(super) fn check_cancels(case: &Case, report: &mut Report) {
    let Some((cancelled_at, _)) = case.cancels.iter().find_map(|cancel| cancel.granted) else { return };
    for run in case.runs.iter().filter(|run| case.replays_by(run.started_at) == 0) {
        // A worker that is held up with a job in its hands, or on the way to it, starts it when it goes on.
        let is_hold_up = |harm| matches!(harm, Harm::Freeze | Harm::Stall);
        if run.started_at > deadline(case, run, cancelled_at, STARTING, is_hold_up) {
            case.report(report, Violation::Unstopped, "started after it was cancelled");
        } else if alive_until(case, run) > deadline(case, run, cancelled_at, STOPPING, |_| true)
            && !case.job.acts.contains(&Act::BlockUntilLatch)
        {
            case.report(report, Violation::Unstopped, "ran on after it was cancelled");
        }
    }
}

/// `time` after `from`. It starts over after each fault that may have kept the news from the run's worker.
fn deadline(case: &Case, run: &Run, from: i64, time: Duration, counts: impl Fn(Harm) -> bool) -> i64 {
    let faults = case.faults_near(run.worker).filter(|fault| counts(fault.harm));
    faults.fold(clock::after(from, time), |deadline, fault| match fault.from <= deadline {
        true => deadline.max(clock::after(fault.until, time)),
        false => deadline,
    })
}

/// A run with no end lasted until its worker died.
pub(super) fn alive_until(case: &Case, run: &Run) -> i64 {
    let mut deaths = case.history.faults.iter().filter(|fault| {
        fault.target == Target::Worker(run.worker) && matches!(fault.harm, Harm::Kill | Harm::Stop)
    });
    let died_at = deaths.find(|death| death.until >= run.started_at).map_or(i64::MAX, |death| death.from);
    run.end.map_or(died_at, |(at, _)| at)
}
