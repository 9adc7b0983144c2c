//! Why a job ran more than once.
//!
//! A new attempt needs a failure of the one before, or a replay. A further run of the same attempt
//! needs a snooze, or else it is extra. Each extra run needs a run of its own that a fault spoilt,
//! and the job's attempts must show them all, unless everything that knew of a run was killed.

use std::{collections::BTreeMap, time::Duration};

use jetjobs_core::model::time;

use super::{Fault, Harm, History, Report, StoredJob, Target, Violation};
use crate::{Ending, Outcome, Run};

/// From a handler's end to its ack, an undisturbed worker takes half a lease at most, or this.
const LEAST_SETTLING: Duration = Duration::from_secs(2);
/// A worker may be frozen after it has checked its lease and before the handler logs its start.
const STARTING: Duration = Duration::from_millis(500);

pub(super) fn check(history: &History, job: &StoredJob, runs: &[Run], report: &mut Report) {
    if matches!(runs, [] | [Run { attempt: 1, .. }]) {
        return;
    }
    let mut attempts: BTreeMap<u32, Vec<&Run>> = BTreeMap::new();
    for run in runs {
        attempts.entry(run.attempt).or_default().push(run);
    }
    let mut unexplained = |count: usize, why: String| {
        let violation =
            || (Violation::Unexplained, format!("job {} {why}\n{}", job.id, story(history, job, runs)));
        report.violations.extend(std::iter::repeat_with(violation).take(count));
    };

    let mut replays = job.replays;
    for (&number, same) in &attempts {
        if number > 1 && !has_failed(job, number - 1, attempts.get(&(number - 1))) {
            if replays == 0 {
                report.extra_runs += 1;
                unexplained(1, format!("had attempt {number} with no failure before it"));
            }
            replays = replays.saturating_sub(1);
        }

        let snoozes = same.iter().filter(|run| run.ending() == Some(Ending::Snoozed)).count();
        let snoozes = snoozes.min(job.shown(number, |outcome| outcome == Some(Outcome::Snoozed)));
        let extra = (same.len() - 1).saturating_sub(snoozes);
        report.extra_runs += extra;
        let last_start = same[same.len() - 1].started_at;
        let spoilt = same.iter().filter(|run| is_spoilt(history, job, run, last_start)).count();
        let is_twin = |pair: &[&Run]| hop_may_have_repeated(history, job, runs, pair[0], pair[1]);
        let causes = spoilt + usize::from(same.windows(2).any(is_twin));
        let hidden = same.len().saturating_sub(job.shown(number, |_| true)).min(extra);
        let unrecorded =
            same.iter().filter(|run| left_no_witness(history, run, last_start)).count().min(hidden);
        report.unrecorded_runs += unrecorded;
        if extra > causes {
            unexplained(extra - causes, format!("repeated attempt {number}, and no fault explains it"));
        } else {
            unexplained(
                hidden - unrecorded,
                format!("repeated attempt {number}, and its attempts do not show it"),
            );
        }
    }
}

fn has_failed(job: &StoredJob, number: u32, runs: Option<&Vec<&Run>>) -> bool {
    // With no run logged, it failed before any handler: on a worker that lacks the kind, say.
    let is_logged = runs.is_none_or(|runs| runs.iter().any(|run| run.ending() == Some(Ending::Failed)));
    job.shown(number, |outcome| outcome == Some(Outcome::TimedOut)) > 0
        || (is_logged && job.shown(number, |outcome| outcome == Some(Outcome::Failed)) > 0)
}

/// Whether a fault that began before `repeated_at` could have kept `run` from being settled.
fn is_spoilt(history: &History, job: &StoredJob, run: &Run, repeated_at: i64) -> bool {
    let settling = (history.policy.lease / 2).max(LEAST_SETTLING);
    let mut settled_by = run.end.map_or(i64::MAX, |(at, _)| time::after(at, settling));
    let mut held_up = Duration::ZERO;
    // These ask the broker something between delivery and start. A delivery that waits out a
    // restart in that gap starts just after it, on a lease that the broker may have lost track of.
    let is_suspect = job.shown(run.attempt, |outcome| outcome == Some(Outcome::LeaseLost)) >= 2;
    let waits_to_start = job.is_keyed || is_suspect;
    for fault in history.faults.iter().filter(|fault| fault.from <= repeated_at) {
        let is_own = fault.target == Target::Worker(run.worker);
        let felt_until = match (fault.harm, is_own) {
            (Harm::Freeze, _) => time::after(fault.until, STARTING),
            (Harm::Kill | Harm::Stop, false) if waits_to_start => time::after(fault.until, settling),
            _ => fault.until,
        };
        let overlaps = fault.from <= settled_by && felt_until >= run.started_at;
        if !overlaps || !(is_own || matches!(fault.target, Target::Node(_))) {
            continue;
        }
        let could_cause = match fault.harm {
            Harm::Kill | Harm::Sever => true,
            // A worker that stops gracefully settles what it has finished, unless it is held up.
            Harm::Stop if is_own => {
                !held_up.is_zero()
                    || job.shown(run.attempt, |outcome| outcome == Some(Outcome::HandedBack)) > 0
            }
            Harm::Stop => true,
            // A lease is renewed after a third of its length, so a short hold-up must not cost it.
            Harm::Freeze | Harm::Stall => {
                held_up = held_up.saturating_add(time::between(fault.from, fault.until));
                settled_by = settled_by.max(time::after(fault.until, settling));
                held_up >= history.policy.lease / 2
            }
        };
        if could_cause {
            return true;
        }
    }
    false
}

/// A broker that is killed forgets its latest deliveries. Then only the worker knows of `run`, and
/// cannot say so if it is killed too before it has reached the broker again.
fn left_no_witness(history: &History, run: &Run, repeated_at: i64) -> bool {
    let kills =
        || history.faults.iter().filter(|fault| fault.harm == Harm::Kill && fault.from <= repeated_at);
    let at_the_start = |kill: &&Fault| kill.from.abs_diff(run.started_at) <= STARTING.as_micros() as u64;
    kills().filter(|kill| matches!(kill.target, Target::Node(_))).filter(at_the_start).any(|broker| {
        let unheard = run.started_at..=time::after(broker.until, LEAST_SETTLING);
        kills().any(|kill| kill.target == Target::Worker(run.worker) && unheard.contains(&kill.from))
    })
}

/// A hop that is repeated makes a twin only if the broker has forgotten the first copy's id. That
/// takes a fault on the hop that led to `first`, and a restart of the broker between the two runs.
fn hop_may_have_repeated(history: &History, job: &StoredJob, runs: &[Run], first: &Run, last: &Run) -> bool {
    let sent_it_on = |run: &&Run| run.attempt + 1 == first.attempt || run.ending() == Some(Ending::Snoozed);
    let before = runs.iter().filter(|run| run.started_at < first.started_at).find(sent_it_on);
    let hop_began = before.map_or(job.created_at, |run| run.started_at);
    let hit_the_hop = |fault: &Fault| {
        let took_part = match fault.target {
            Target::Dispatcher(_) | Target::Node(_) => true,
            Target::Worker(worker) => before.is_some_and(|run| run.worker == worker),
            Target::Collector(_) | Target::Database => false,
        };
        took_part && fault.from <= time::after(first.started_at, STARTING) && fault.until >= hop_began
    };
    let made_it_forget = |fault: &Fault| {
        matches!((fault.target, fault.harm), (Target::Node(_), Harm::Kill | Harm::Stop))
            && (first.started_at..=last.started_at).contains(&fault.from)
    };
    history.faults.iter().any(hit_the_hop) && history.faults.iter().any(made_it_forget)
}

/// The job's runs and the faults around them, in seconds from its submission.
fn story(history: &History, job: &StoredJob, runs: &[Run]) -> String {
    let at = |time: i64| format!("{:.3}", time.saturating_sub(job.created_at) as f64 / 1e6);
    let last_start = runs.last().map_or(0, |run| run.started_at);
    let faults = history.faults.iter().filter(|fault| {
        fault.from <= last_start && time::after(fault.until, history.policy.lease) >= job.created_at
    });
    let faults = faults.map(|Fault { target, harm, from, until }| {
        format!("  {harm:?} {target:?} {} to {}", at(*from), at(*until))
    });
    let runs = runs.iter().map(|Run { attempt, worker, started_at, end, .. }| {
        let end = end.map_or("no end".to_owned(), |(time, ending)| format!("{ending:?} {}", at(time)));
        format!("  attempt {attempt} on {worker:?} {}, {end}", at(*started_at))
    });
    let shown = format!("  it does {:?} and shows {:?}", job.acts, job.attempts);
    runs.chain(faults).chain([shown]).collect::<Vec<_>>().join("\n")
}
