use super::*;

#[test]
fn a_changed_payload_or_result_is_found_however_large() {
    let changes: [fn(&mut History); 6] = [
        |it| it.jobs[0].result = Some(701),
        |it| it.jobs[0].result = None,
        |it| it.runs[0].payload = 71,
        |it| (it.jobs[0].payload, it.runs[0].payload) = (Some(71), 71),
        |it| (it.jobs[0].payload, it.jobs[0].tag) = (None, None),
        |it| it.ledger.sent.get_mut(&TAG).unwrap().key = Some("a".to_owned()),
    ];
    let large = || healthy().with(|it| it.jobs[0].is_large = true);
    assert_eq!(found(&large()), []);
    for (index, change) in changes.into_iter().enumerate() {
        assert_eq!(found(&large().with(change)), [Violation::Wrong], "change {index}");
    }
}

#[test]
fn an_end_must_be_earned() {
    let dead = |reason, runs: &[_]| healthy().ran(runs).ended_as(State::Dead, Some(reason));
    let failures =
        [(1, 10, Ending::Failed), (2, 20, Ending::Failed), (3, 30, Ending::Failed), (4, 40, Ending::Failed)];
    let cancelled = || healthy().ran(&[]).ended_as(State::Cancelled, None);
    for (legal, wrong) in [
        (healthy(), healthy().ran(&[])),
        (healthy(), History { dead_letters: [JOB].into(), ..healthy() }),
        (healthy(), History { counts: [(State::Succeeded, 2)].into(), ..healthy() }),
        (healthy(), healthy().ended_as(State::Dead, Some(DeadReason::Crashed))),
        (dead(DeadReason::Exhausted, &failures[..2]), dead(DeadReason::Exhausted, &failures[..1])),
        (
            dead(DeadReason::Exhausted, &failures).replayed_at(25),
            dead(DeadReason::Exhausted, &failures[..3]).replayed_at(25),
        ),
        (
            dead(DeadReason::Permanent, &[(1, 10, Ending::FailedForGood)]),
            dead(DeadReason::Permanent, &[(1, 10, SUCCEEDED)])
                .with(|it| it.jobs[0].acts = vec![Act::Return(9)]),
        ),
        (cancelled().cancelled_at(10), cancelled()),
    ] {
        assert_eq!((found(&legal), found(&wrong)), (vec![], vec![Violation::Wrong]), "{wrong:?}");
    }
}

#[test]
fn an_end_is_final_until_a_replay_which_must_take_effect() {
    let twice = || healthy().ran(&[(1, 10, SUCCEEDED), (2, 20, SUCCEEDED)]);
    assert_eq!(found(&twice().replayed_at(15)), []);
    for wrong in [
        healthy().cancelled_at(10),
        healthy().replayed_at(15),
        healthy().replayed_at(15).with(|it| it.jobs[0].replays = 0),
        twice().replayed_at(15).with(|it| it.jobs[0].replays = 2),
        healthy().ran(&[]).ended_as(State::Cancelled, None).cancelled_at(10).replayed_at(15),
    ] {
        assert_eq!(found(&wrong), [Violation::Wrong], "{wrong:?}");
    }
}
