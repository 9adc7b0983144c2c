use std::time::Duration;

use super::*;
use crate::{Outcome, ProcessId};

const SECOND: i64 = 1_000_000;
const JOB: Uuid = Uuid::from_u128(1);
const FIRST: ProcessId = ProcessId(1);
const OTHER: ProcessId = ProcessId(2);

fn run(worker: ProcessId, attempt: u32, second: i64, ending: Ending) -> Run {
    Run { job: JOB, attempt, worker, started_at: second * SECOND, end: Some(((second + 1) * SECOND, ending)) }
}

/// One job, which ran from second 10 to 11 and succeeded, under a lease of 4 s.
fn healthy() -> History {
    let mut history = History::default();
    history.policy.lease = Duration::from_secs(4);
    history.ledger.accepted.insert(JOB, Accepted { tag: Some(7), max_attempts: Some(2) });
    history.runs.push(run(FIRST, 1, 10, Ending::Succeeded));
    history.jobs.push(StoredJob {
        id: JOB,
        state: State::Succeeded,
        is_keyed: false,
        dead_reason: None,
        tag: Some(7),
        acts: vec![Act::Succeed],
        result_tag: Some(7),
        created_at: 9 * SECOND,
        replays: 0,
        attempts: vec![(1, Some(Outcome::Succeeded))],
    });
    history.counts.insert(State::Succeeded, 1);
    history
}

/// The same, and it ran again at second 20 on another worker. Faults are given in seconds.
fn doubled(faults: &[(Target, Harm, i64, i64)]) -> History {
    let mut history = healthy();
    history.runs.push(run(OTHER, 1, 20, Ending::Succeeded));
    history.jobs[0].attempts.insert(0, (1, Some(Outcome::LeaseLost)));
    let fault =
        |&(target, harm, from, until)| Fault { target, harm, from: from * SECOND, until: until * SECOND };
    history.faults.extend(faults.iter().map(fault));
    history
}

fn ended_as(state: State, reason: Option<DeadReason>) -> History {
    let mut history = healthy();
    (history.jobs[0].state, history.jobs[0].dead_reason) = (state, reason);
    history.counts = [(state, 1)].into();
    history.dead_letters.extend(reason.map(|_| JOB));
    history
}

fn found(history: &History) -> Vec<Violation> {
    check(history).violations.into_iter().map(|(kind, _)| kind).collect()
}

#[test]
fn a_healthy_history_passes() {
    let report = check(&healthy());
    assert_eq!((report.jobs, report.extra_runs, report.violations), (1, 0, vec![]));
}

#[test]
fn a_lost_job_is_found_by_either_log() {
    let lost = History { jobs: vec![], counts: [].into(), ..healthy() };
    assert_eq!(found(&History { runs: vec![], ..lost.clone() }), [Violation::Lost]);
    assert_eq!(found(&History { ledger: Ledger::default(), ..lost }), [Violation::Lost]);
}

#[test]
fn a_stuck_job_or_message_is_found() {
    assert_eq!(found(&ended_as(State::Running, None)), [Violation::Stuck]);
    assert_eq!(
        found(&History { left: [("job-inbox".to_owned(), 1)].into(), ..healthy() }),
        [Violation::Stuck]
    );
}

#[test]
fn a_doubled_job_is_found() {
    assert_eq!(found(&doubled(&[])), [Violation::Unexplained]);
}

#[test]
fn a_fault_that_hit_the_run_or_its_settlement_explains_one_repeat() {
    let worker = Target::Worker(FIRST);
    for faults in [
        &[(worker, Harm::Kill, 12, 12)][..],
        &[(worker, Harm::Sever, 9, 11)],
        &[(worker, Harm::Freeze, 11, 16)],
        &[(Target::Node(0), Harm::Kill, 11, 13)],
        &[(worker, Harm::Stall, 12, 13), (worker, Harm::Kill, 14, 14)],
    ] {
        let mut history = doubled(faults);
        assert_eq!((found(&history), check(&history).extra_runs), (vec![], 1), "{faults:?}");
        history.runs.push(run(OTHER, 1, 30, Ending::Succeeded));
        history.jobs[0].attempts.push((1, Some(Outcome::Succeeded)));
        assert_eq!(found(&history), [Violation::Unexplained], "{faults:?}");
    }
}

#[test]
fn a_fault_that_could_not_have_caused_it_explains_nothing() {
    let worker = Target::Worker(FIRST);
    for fault in [
        (worker, Harm::Kill, 8, 8),
        (worker, Harm::Kill, 15, 15),
        (worker, Harm::Freeze, 10, 11),
        (worker, Harm::Stop, 10, 12),
        (Target::Worker(OTHER), Harm::Kill, 11, 11),
        (Target::Worker(OTHER), Harm::Kill, 21, 21),
        (Target::Collector(ProcessId(0)), Harm::Kill, 11, 11),
        (Target::Dispatcher(ProcessId(0)), Harm::Kill, 10, 10),
        (Target::Node(0), Harm::Kill, 5, 9),
        (Target::Node(0), Harm::Kill, 15, 16),
    ] {
        assert_eq!(found(&doubled(&[fault])), [Violation::Unexplained], "{fault:?}");
    }
}

#[test]
fn a_repeated_hop_takes_a_fault_on_it_and_a_broker_restart() {
    let faults =
        [(Target::Dispatcher(ProcessId(0)), Harm::Kill, 10, 10), (Target::Node(0), Harm::Kill, 15, 16)];
    let mut history = doubled(&faults);
    assert_eq!(found(&history), []);

    history.runs.insert(0, run(OTHER, 1, 5, Ending::Snoozed));
    history.jobs[0].attempts.insert(0, (1, Some(Outcome::Snoozed)));
    assert_eq!((found(&history), check(&history).extra_runs), (vec![], 1));
}

#[test]
fn a_broker_restart_just_before_the_start_explains_only_a_job_that_waited_for_its_claim() {
    let mut history = doubled(&[(Target::Node(0), Harm::Kill, 8, 9)]);
    assert_eq!(found(&history), [Violation::Unexplained]);
    history.jobs[0].is_keyed = true;
    assert_eq!(found(&history), []);
}

#[test]
fn a_repeat_that_the_attempts_hide_is_found_despite_a_fault() {
    let mut history = doubled(&[(Target::Worker(FIRST), Harm::Kill, 11, 11)]);
    history.jobs[0].attempts.remove(0);
    assert_eq!(found(&history), [Violation::Unexplained]);
}

#[test]
fn a_second_attempt_needs_a_failure() {
    let mut history = healthy();
    history.runs.push(run(FIRST, 2, 20, Ending::Succeeded));
    history.jobs[0].attempts = vec![(1, Some(Outcome::Failed)), (2, Some(Outcome::Succeeded))];
    assert_eq!(found(&history), [Violation::Unexplained]);
    history.runs[0] = run(FIRST, 1, 10, Ending::Failed);
    assert_eq!((found(&history), check(&history).extra_runs), (vec![], 0));
}

#[test]
fn one_submission_that_became_two_jobs_is_found() {
    let mut history = healthy();
    let id = Uuid::from_u128(2);
    history.jobs.push(StoredJob { id, ..history.jobs[0].clone() });
    history.runs.push(Run { job: id, ..history.runs[0] });
    history.counts.insert(State::Succeeded, 2);
    assert_eq!(found(&history), [Violation::Unexplained]);
}

#[test]
fn an_end_that_was_not_earned_is_found() {
    let mut swapped = healthy();
    swapped.jobs[0].result_tag = Some(8);
    let failed_once = vec![run(FIRST, 1, 10, Ending::Failed)];
    for history in [
        swapped,
        History { runs: vec![], ..healthy() },
        History { dead_letters: [JOB].into(), ..healthy() },
        History { counts: [(State::Succeeded, 2)].into(), ..healthy() },
        History { runs: failed_once, ..ended_as(State::Dead, Some(DeadReason::Exhausted)) },
        ended_as(State::Dead, Some(DeadReason::Crashed)),
        ended_as(State::Cancelled, None),
    ] {
        assert_eq!(found(&history), [Violation::Wrong], "{history:?}");
    }
}

#[test]
fn attempts_may_miss_a_run_only_if_its_broker_and_its_worker_were_both_killed() {
    let missing = |faults: &[_]| {
        let mut history = doubled(faults);
        history.jobs[0].attempts.remove(0);
        (found(&history), check(&history).unrecorded_runs)
    };
    let broker = |second| (Target::Node(0), Harm::Kill, second, 13);
    let worker = |id, second| (Target::Worker(id), Harm::Kill, second, second);
    assert_eq!(missing(&[broker(10), worker(FIRST, 12)]), (vec![], 1));
    for faults in [
        &[broker(10)][..],
        &[worker(FIRST, 12)],
        &[broker(11), worker(FIRST, 12)],
        &[broker(10), worker(FIRST, 16)],
        &[broker(10), worker(OTHER, 12)],
    ] {
        assert_eq!(missing(faults), (vec![Violation::Unexplained], 0), "{faults:?}");
    }
}
