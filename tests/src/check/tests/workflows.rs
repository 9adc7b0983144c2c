use super::*;
use crate::check::{Part, SentWorkflow};
use crate::json;

const WORKFLOW: Uuid = Uuid::from_u128(99);

/// A healthy job, and another that took its result and ran in this second.
fn chain(second: i64) -> History {
    let mut history = healthy();
    let part = |name: &str| Part {
        workflow: WORKFLOW,
        name: name.to_owned(),
        result: json!(name),
        ..Part::default()
    };
    let (id, tag) = (Uuid::from_u128(100), TAG + 1);
    history.jobs[0].part = Some(part("a"));
    let later = Part { payload: json!({"x": "a"}), ..part("b") };
    history.jobs.push(StoredJob { id, tag: Some(tag), part: Some(later), ..history.jobs[0].clone() });
    history.runs.push(Run { job: id, ..run(FIRST, 1, second, SUCCEEDED) });
    history.counts.insert(State::Succeeded, 2);
    let jobs = json!({"a": {}, "b": {"inputs": {"x": "a"}}});
    history.ledger.workflows.insert(WORKFLOW, SentWorkflow { jobs, ..SentWorkflow::default() });
    history.workflows.insert(WORKFLOW, State::Succeeded);
    history
}

fn later(history: &mut History) -> &mut Part {
    history.jobs[1].part.as_mut().unwrap()
}

fn replay_later(history: &mut History, second: i64) {
    let request = Request { asked_at: second * SECOND, granted: None };
    history.ledger.replays.insert(history.jobs[1].id, vec![request]);
}

#[test]
fn a_job_that_starts_before_its_need_has_finished_is_found() {
    assert_eq!([12, 10].map(|second| found(&chain(second))), [vec![], vec![Violation::Disorder]]);
}

#[test]
fn a_workflow_that_is_stuck_partial_or_in_another_state_than_its_jobs_is_found() {
    let in_state = |state| found(&chain(12).with(|it| _ = it.workflows.insert(WORKFLOW, state)));
    assert_eq!([State::Running, State::Dead].map(in_state), [[Violation::Stuck], [Violation::Wrong]]);
    assert_eq!(found(&chain(12).with(|it| it.jobs[1].part = None)), [Violation::Missing]);
}

#[test]
fn a_wrong_input_or_a_needless_skip_is_found() {
    assert_eq!(found(&chain(12).with(|it| later(it).payload = json!({"x": "b"}))), [Violation::Wrong]);
    let skipped = chain(12).with(|it| {
        (later(it).is_skipped, it.jobs[1].state) = (true, State::Cancelled);
        it.counts.extend([(State::Succeeded, 1), (State::Cancelled, 1)]);
    });
    assert_eq!(found(&skipped), [Violation::Wrong]);
}

/// The chain, in which `a` is a fan-out with these elements. Each is made and run in the given second.
fn fanned_out(seconds: &[i64], replays: u32) -> History {
    let mut history = chain(12);
    for (id, second) in (200..).map(Uuid::from_u128).zip(seconds) {
        let run = Run { job: id, ..run(FIRST, 1, *second, SUCCEEDED) };
        let part = history.jobs[0].part.clone().map(|part| Part { index: Some(0), ..part });
        history.jobs.push(StoredJob { id, part, created_at: run.started_at, ..history.jobs[0].clone() });
        history.runs.push(run);
    }
    history.jobs[..2].iter_mut().for_each(|job| job.replays = replays);
    history
}

#[test]
fn an_element_that_is_made_twice_is_found_unless_its_fan_out_was_replayed() {
    let is_doubled = |replays| found(&fanned_out(&[10, 10], replays)).contains(&Violation::Doubled);
    assert_eq!([0, 1].map(is_doubled), [true, false]);
}

#[test]
fn a_fan_out_that_has_not_ended_begins_anew_once_for_each_replay_of_what_it_needs() {
    let is_doubled = |(rounds, replays): (usize, u32)| {
        let mut history = fanned_out(&vec![13; rounds], 0);
        history.jobs[2..].iter_mut().flat_map(|job| &mut job.part).for_each(|part| part.name = "b".into());
        history.jobs[0].replays = replays;
        found(&history).contains(&Violation::Doubled)
    };
    assert_eq!([(2, 0), (2, 1), (3, 1)].map(is_doubled), [true, false, true]);
}

#[test]
fn a_success_from_before_a_replay_made_the_elements_does_not_stand() {
    let is_early = |state| {
        let history = fanned_out(&[20], 1).with(|it| {
            it.ledger.workflows.get_mut(&WORKFLOW).unwrap().jobs["b"]["when"] = "failed".into();
            (it.jobs[1].state, later(it).is_skipped) = (state, state == State::Cancelled);
        });
        found(&history).contains(&Violation::Disorder)
    };
    assert_eq!([State::Succeeded, State::Cancelled].map(is_early), [true, false]);
}

#[test]
fn a_job_that_was_in_its_queue_at_a_replay_need_not_wait_for_the_elements_which_that_made() {
    let is_early = |replayed_at| {
        let history = fanned_out(&[11], 1).with(|it| {
            it.ledger.workflows.get_mut(&WORKFLOW).unwrap().jobs["b"]["when"] = "failed".into();
            (it.jobs[1].state, later(it).is_skipped, it.runs[2].end) = (State::Cancelled, true, None);
            replay_later(it, replayed_at);
        });
        found(&history).contains(&Violation::Disorder)
    };
    assert_eq!([10, 13].map(is_early), [false, true]);
}

/// The later job of a chain is replayed at this second, and an accident at the 15th takes so many of its replays.
fn with_forgotten_replay(replayed_at: i64, forgotten_replays: u32, end: State) -> History {
    chain(12).damaged(15, Damage::default()).with(|it| {
        it.accidents[0].jobs = [(it.jobs[1].id, Damage { forgotten_replays, ..Damage::default() })].into();
        replay_later(it, replayed_at);
        if end == State::Cancelled {
            let (id, part) = (Uuid::from_u128(101), Part { name: "c".into(), ..later(it).clone() });
            it.jobs.push(StoredJob {
                id,
                tag: None,
                state: end,
                part: Some(part),
                attempts: Vec::new(),
                ..it.jobs[0].clone()
            });
            it.ledger.cancels.insert(id, vec![Request { asked_at: SECOND, granted: None }]);
            it.counts.insert(end, 1);
            it.workflows.insert(WORKFLOW, end);
        }
    })
}

#[test]
fn a_job_keeps_its_old_inputs_only_if_its_replay_was_forgotten_and_its_workflow_has_not_succeeded() {
    let is_wrong = |(replayed_at, forgotten, end)| {
        let history = with_forgotten_replay(replayed_at, forgotten, end);
        found(&history.with(|it| later(it).payload = json!({"x": "b"}))).contains(&Violation::Wrong)
    };
    let cases = [
        (14, 1, State::Cancelled),
        (14, 0, State::Cancelled),
        (11, 1, State::Cancelled),
        (14, 1, State::Succeeded),
    ];
    assert_eq!(cases.map(is_wrong), [false, true, true, true]);
}

#[test]
fn a_job_stays_run_for_a_failure_that_is_mended_only_if_its_replay_was_forgotten() {
    let is_wrong = |forgotten| {
        let history = with_forgotten_replay(14, forgotten, State::Cancelled).with(|it| {
            it.ledger.workflows.get_mut(&WORKFLOW).unwrap().jobs["b"] =
                json!({"after": "a", "when": "failed"});
        });
        found(&history).contains(&Violation::Wrong)
    };
    assert_eq!([1, 0].map(is_wrong), [false, true]);
}

#[test]
fn a_workflow_may_be_unknown_only_if_an_accident_has_erased_it() {
    let unknown = |erased: Uuid| {
        let history = chain(12).damaged(13, Damage::default());
        found(&history.with(|it| (it.workflows, it.accidents[0].workflows) = ([].into(), [erased].into())))
    };
    assert_eq!([WORKFLOW, JOB].map(unknown), [vec![], vec![Violation::Missing]]);
}

#[test]
fn a_job_may_have_run_on_another_end_than_its_need_has_only_if_that_was_forgotten() {
    let with_other_input = |forgotten_end| {
        let history = chain(12).damaged(13, Damage { forgotten_end, ..Damage::default() });
        found(&history.with(|it| later(it).payload = json!({"x": "b"})))
    };
    assert_eq!([Some(0), None].map(with_other_input), [vec![], vec![Violation::Wrong]]);
}
