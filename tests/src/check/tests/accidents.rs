use super::attempts::doubled;
use super::*;

impl History {
    /// An accident at this second did this to the job.
    pub(super) fn damaged(mut self, second: i64, damage: Damage) -> Self {
        let accident = Accident::new(Mishap::Purge, Target::Node(0), second * SECOND, second * SECOND);
        self.accidents.push(Accident { jobs: [(JOB, damage)].into(), ..accident });
        self
    }

    /// An accident held `target` from this second on.
    fn suffering(mut self, mishap: Mishap, target: Target, second: i64) -> Self {
        self.accidents.push(Accident::new(mishap, target, second * SECOND, i64::MAX));
        self
    }

    fn lost_at(mut self, second: i64) -> Self {
        self.ledger.losses.insert(JOB, [Loss { replay: 0, at: second * SECOND }].into());
        self
    }
}

/// A job that never ran, and is still lost since second 20.
fn lost() -> History {
    let history = healthy().ran(&[]).ended_as(State::Dead, Some(DeadReason::Lost));
    history.with(|it| it.jobs[0].finished_at = 20 * SECOND)
}

fn destroyed(replay: u32, due: i64) -> Damage {
    Damage { destroyed: vec![Destroyed { replay, due_at: due * SECOND }], ..Damage::default() }
}

fn forgotten_success() -> Damage {
    let forgotten_runs = vec![(1, Some(Outcome::Succeeded))];
    Damage { is_set_back: true, forgotten_end: Some(0), forgotten_runs, ..Damage::default() }
}

fn revived(damage: Damage) -> Damage {
    Damage { is_revived: true, ..damage }
}

fn rewound() -> Damage {
    Damage { is_rewound: true, ..Damage::default() }
}

#[track_caller]
fn assert_found(legal: History, planted: History, kind: Violation) {
    assert_eq!(check(&legal).violations, []);
    assert_eq!(found(&planted), [kind], "{}", check(&planted));
}

#[test]
fn a_job_may_be_lost_only_after_an_accident_took_its_own_copy_or_its_end() {
    let of_another = |it: &mut History| it.accidents[0].jobs = [(Uuid::max(), destroyed(0, 9))].into();
    for planted in [
        lost(),
        lost().hit_by(&[(Target::Node(0), Harm::Kill, 12, 13)]),
        lost().damaged(12, destroyed(0, 9)).with(of_another),
        lost().damaged(21, destroyed(0, 9)),
        lost().damaged(12, destroyed(1, 9)),
        lost().damaged(12, Damage { forgotten_end: None, ..forgotten_success() }),
        lost().damaged(12, revived(rewound())),
    ] {
        assert_found(lost().damaged(12, destroyed(0, 9)), planted, Violation::Healthy);
    }
    let report = check(&lost().damaged(12, forgotten_success()));
    assert_eq!((report.lost, report.violations), (1, vec![]));
}

#[test]
fn a_false_loss_is_found_even_after_its_replay() {
    let replayed = || healthy().ran(&[(1, 30, SUCCEEDED)]).lost_at(20).replayed_at(21);
    assert_found(replayed().damaged(12, destroyed(0, 9)), replayed(), Violation::Healthy);
}

#[test]
fn a_job_that_is_not_due_must_be_put_back_if_the_store_knows_that() {
    let unknown_wait = Damage { is_set_back: true, ..destroyed(0, 21) };
    for legal in [destroyed(0, 20), unknown_wait] {
        assert_found(lost().damaged(12, legal), lost().damaged(12, destroyed(0, 21)), Violation::Healthy);
    }
    let restored = |second| {
        lost().damaged(12, destroyed(0, 21)).suffering(Mishap::RestoredStore, Target::Database, second)
    };
    assert_found(restored(13), restored(11), Violation::Healthy);
}

#[test]
fn a_job_that_is_running_needs_no_copy() {
    let running = || lost().ran(&[(1, 10, SUCCEEDED)]).damaged(10, destroyed(0, 9));
    let killed = |worker| running().hit_by(&[(Target::Worker(worker), Harm::Kill, 11, 11)]);
    assert_found(killed(FIRST), killed(OTHER), Violation::Healthy);
}

#[test]
fn a_lost_job_that_is_replayed_must_run_and_only_once() {
    let replayed = |runs: &[_]| {
        let history = healthy().ran(runs).damaged(12, forgotten_success()).lost_at(20).replayed_at(21);
        history.with(|it| _ = it.jobs[0].attempts.remove(0))
    };
    let runs = [(1, 10, SUCCEEDED), (1, 30, SUCCEEDED), (1, 40, SUCCEEDED)];
    assert_found(replayed(&runs[..2]), replayed(&runs[..1]), Violation::Wrong);
    assert_found(replayed(&runs[..2]), replayed(&runs), Violation::Unexplained);
}

#[test]
fn a_retry_that_starts_while_a_replay_is_being_asked_for_takes_none_of_that_replays_attempts() {
    let runs =
        [(1, 22, Ending::Failed), (2, 27, Ending::Failed), (3, 32, Ending::Failed), (4, 38, SUCCEEDED)];
    let answered_at = |second: i64| {
        healthy().ran(&runs).damaged(12, destroyed(0, 9)).lost_at(20).replayed_at(21).with(|it| {
            let granted = Some((second * SECOND, State::Queued));
            it.ledger.replays.get_mut(&JOB).unwrap().push(Request { asked_at: 26 * SECOND, granted });
            it.jobs[0].replays = 2;
        })
    };
    assert_found(answered_at(28), answered_at(26), Violation::Excess);
}

#[test]
fn a_resend_counts_as_a_replay_only_once_the_job_may_be_lost() {
    let resent = |second: i64| {
        healthy().ran(&[(1, 30, SUCCEEDED)]).damaged(12, destroyed(0, 9)).with(|it| {
            it.jobs[0].replays = 1;
            it.ledger.sent.get_mut(&TAG).unwrap().resent_at.push(second * SECOND);
        })
    };
    assert_found(resent(21), resent(11), Violation::Wrong);
}

#[test]
fn a_copy_that_comes_back_runs_again_only_if_its_end_was_destroyed() {
    let legal = || doubled(&[]).damaged(15, revived(forgotten_success()));
    assert_found(legal(), doubled(&[]).damaged(15, revived(Damage::default())), Violation::Unexplained);
    assert_found(legal(), doubled(&[]).damaged(15, forgotten_success()), Violation::Unexplained);
}

#[test]
fn a_deleted_consumer_explains_one_repeat_of_a_job_in_hand() {
    let legal = || doubled(&[]).damaged(12, rewound());
    assert_found(legal(), doubled(&[]).damaged(21, rewound()), Violation::Unexplained);
    let third = |it: &mut History| {
        it.runs.push(run(OTHER, 1, 30, SUCCEEDED));
        it.jobs[0].attempts.push((1, Some(Outcome::Succeeded)));
    };
    assert_found(legal(), legal().with(third), Violation::Unexplained);

    // A lease after its worker's death, the job is in another worker's hands.
    let after_a_kill = |deleted_at| {
        let history = doubled(&[(Target::Worker(FIRST), Harm::Kill, 11, 11)]).unacked_until(19);
        history.damaged(deleted_at, rewound()).with(third)
    };
    assert_found(after_a_kill(16), after_a_kill(14), Violation::Unexplained);
}

#[test]
fn a_run_may_be_missing_from_the_history_only_if_its_record_was_destroyed() {
    let hidden = |history: History| history.with(|it| _ = it.jobs[0].attempts.remove(0));
    let retried = || hidden(healthy().ran(&[(1, 10, Ending::Failed), (2, 20, SUCCEEDED)]));
    let forgot =
        |number| Damage { forgotten_runs: vec![(number, Some(Outcome::Failed))], ..Damage::default() };
    assert_eq!(found(&retried().damaged(12, forgot(1))), []);
    assert_eq!(found(&retried().damaged(12, forgot(2))), [Violation::Unexplained; 2]);

    // The broker's count of deliveries is the only record of a run that dies with its worker.
    let killed = || hidden(doubled(&[(Target::Worker(FIRST), Harm::Kill, 11, 11)]));
    assert_found(killed().damaged(12, rewound()), killed().damaged(15, rewound()), Violation::Unexplained);
    let (own, next) = (destroyed(0, 9), destroyed(0, 11));
    assert_found(killed().damaged(12, own), killed().damaged(12, next), Violation::Unexplained);
    let alive = hidden(doubled(&[])).damaged(12, rewound());
    assert_found(killed().damaged(12, rewound()), alive, Violation::Unexplained);
}

#[test]
fn a_replay_or_a_cancel_may_be_forgotten_only_with_its_event() {
    let replayed = || healthy().replayed_at(15).with(|it| it.jobs[0].replays = 0);
    let forgotten = Damage { is_set_back: true, forgotten_replays: 1, ..Damage::default() };
    assert_found(
        replayed().damaged(16, forgotten),
        replayed().damaged(16, destroyed(1, 15)),
        Violation::Wrong,
    );

    let cancelled = || healthy().cancelled_at(10);
    assert_found(
        cancelled().damaged(11, forgotten_success()),
        cancelled().damaged(11, rewound()),
        Violation::Wrong,
    );
    let replaced = |state| cancelled().damaged(11, Damage { replaced_end: Some(state), ..Damage::default() });
    assert_found(replaced(State::Cancelled), replaced(State::Dead), Violation::Wrong);
}

#[test]
fn a_job_may_be_unknown_only_if_every_trace_of_it_was_destroyed() {
    let unknown = || History { jobs: vec![], counts: [].into(), ..healthy() };
    let erased = || unknown().damaged(12, Damage { is_erased: true, ..forgotten_success() });
    assert_found(erased(), unknown().damaged(12, forgotten_success()), Violation::Missing);
    assert_eq!(check(&erased()).erased, 1);

    let garbage = |destroyed| {
        let history = healthy().damaged(12, Damage::default());
        history.with(|it| (it.ledger.garbage, it.accidents[0].garbage) = (vec![1], [destroyed].into()))
    };
    assert_found(garbage(1), garbage(2), Violation::Missing);
}

#[test]
fn a_worker_that_fails_everything_may_not_keep_a_job_from_a_sound_one() {
    let dead = || {
        let history = healthy().ran(&[(1, 20, Ending::Failed), (2, 30, Ending::Failed)]);
        let history = history.ended_as(State::Dead, Some(DeadReason::Exhausted));
        history.and_another(|job, run| {
            (job.state, job.dead_reason, job.attempts) =
                (State::Succeeded, None, healthy().jobs.remove(0).attempts);
            *run = Run { job: job.id, ..super::run(OTHER, 1, 10, SUCCEEDED) };
        })
    };
    let failing = |second| dead().suffering(Mishap::FailingWorker, Target::Worker(FIRST), second);
    assert_found(failing(25), failing(15), Violation::Wrong);
    assert_eq!(found(&failing(15).hit_by(&[(Target::Worker(OTHER), Harm::Freeze, 20, 30)])), []);
}

#[test]
fn only_a_wait_that_a_skewed_service_has_set_may_be_a_little_short() {
    let early = |ms: i64, target| {
        let history = healthy().suffering(Mishap::SkewedClock, target, 5);
        history.with(|it| it.ledger.sent.get_mut(&TAG).unwrap().due_at = 10 * SECOND + ms * 1000)
    };
    let dispatcher = Target::Dispatcher(ProcessId(0));
    assert_found(early(500, dispatcher), early(501, dispatcher), Violation::Early);
    assert_found(early(500, dispatcher), early(1, Target::Worker(FIRST)), Violation::Early);
}

#[test]
fn a_held_job_that_is_sent_again_after_it_was_erased_must_be_there() {
    let resent = |second: i64| {
        let unknown = History { jobs: vec![], counts: [].into(), ..healthy() };
        unknown.damaged(12, Damage { is_erased: true, ..Damage::default() }).with(|it| {
            let sent = it.ledger.sent.get_mut(&TAG).unwrap();
            (sent.ordering_key, sent.resent_at) = (Some("a".to_owned()), vec![second * SECOND]);
        })
    };
    assert_found(resent(11), resent(13), Violation::Missing);
}

#[test]
fn a_job_that_is_made_again_runs_again_only_if_it_was_erased() {
    let erased = Damage { is_erased: true, ..Damage::default() };
    assert_found(
        doubled(&[]).damaged(15, erased),
        doubled(&[]).damaged(15, destroyed(0, 9)),
        Violation::Unexplained,
    );
}

#[test]
fn a_copy_that_was_passed_on_runs_too_only_after_a_kill_and_if_the_pass_was_forgotten() {
    let passed = |attempt| Damage { passed_attempt: Some(attempt), ..Damage::default() };
    let dying = |second| doubled(&[(Target::Worker(OTHER), Harm::Kill, second, second)]);
    for planted in [dying(5).damaged(12, passed(1)), dying(9).damaged(12, passed(2))] {
        assert_found(dying(9).damaged(12, passed(1)), planted, Violation::Unexplained);
    }
}
