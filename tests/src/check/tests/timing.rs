use serde_json::json;

use super::*;

#[test]
fn a_start_before_its_delay_or_its_tick_is_found() {
    let due = |at| healthy().with(|it| it.ledger.sent.get_mut(&TAG).unwrap().due_at = at);
    assert_eq!((found(&due(10 * SECOND)), found(&due(10 * SECOND + 1))), (vec![], vec![Violation::Early]));
    assert_eq!(found(&due(60 * SECOND).cancelled_at(8).replayed_at(9)), []);

    let tick =
        |second| healthy().with(|it| it.jobs[0].key = Some(format!("cron:beat:1970-01-01T00:00:{second}Z")));
    assert_eq!((found(&tick(10)), found(&tick(11))), (vec![], vec![Violation::Early]));
}

#[test]
fn a_start_before_its_backoff_or_its_snooze_has_passed_is_found() {
    let retried = |second| healthy().ran(&[(1, 10, Ending::Failed), (2, second, SUCCEEDED)]);
    assert_eq!((found(&retried(16)), found(&retried(15))), (vec![], vec![Violation::Early]));

    let woken = |second| {
        let history = healthy().ran(&[(1, 10, Ending::Snoozed), (1, second, SUCCEEDED)]);
        history.with(|it| it.jobs[0].acts.insert(0, Act::Snooze(9000)))
    };
    assert_eq!((found(&woken(20)), found(&woken(19))), (vec![], vec![Violation::Early]));
    assert_eq!(found(&woken(15).hit_by(&[(Target::Worker(FIRST), Harm::Kill, 11, 11)])), []);
}

#[test]
fn settings_are_read_as_the_api_writes_them() {
    let mut ledger = Ledger::default();
    let request = crate::job([])
        .with("run_at", "1970-01-01T00:00:09Z")
        .with("backoff", json!({"initial": "1s", "max": "3s"}));
    let tag = ledger.note_sent(&json!(request).to_string()).unwrap();
    let Sent { due_at, policy, .. } = &ledger.sent[&tag];
    assert_eq!((*due_at, &policy.backoff[..4]), (9 * SECOND, &[1, 2, 3, 3].map(Duration::from_secs)[..]));

    let (before, tag) =
        (crate::clock::now(), ledger.note_sent(&json!(crate::job([]).with("delay", "1h")).to_string()));
    assert!(ledger.sent[&tag.unwrap()].due_at >= before + 3600 * SECOND);
    for (rate, ms) in [("50/s", 20), ("120/m", 500), ("5/10s", 2000)] {
        assert_eq!(Policy::read(&json!({"rate": rate})).interval, Some(Duration::from_millis(ms)));
    }
}

#[test]
fn starts_faster_than_the_rate_are_found() {
    let is_too_fast = |jobs: i64, ms_apart: i64| {
        let start = |it: &mut History| {
            it.queues.get_mut("default").unwrap().interval = Some(Duration::from_millis(100))
        };
        let add = |history: History, n| history.and_another(|_, run| run.started_at += n * ms_apart * 1000);
        found(&(1..jobs).fold(healthy().with(start), add)).contains(&Violation::Early)
    };
    assert_eq!((is_too_fast(100, 100), is_too_fast(100, 90)), (false, true));
    assert_eq!((is_too_fast(7, 0), is_too_fast(8, 0)), (false, true));
}

#[test]
fn a_start_after_a_cancel_is_found() {
    let cancelled = |second| healthy().ended_as(State::Cancelled, None).cancelled_at(second);
    assert_eq!((found(&cancelled(10)), found(&cancelled(9))), (vec![], vec![Violation::Unstopped]));
    assert_eq!(found(&healthy().cancelled_at(5).replayed_at(9)), []);

    let (own, other) = (Target::Worker(FIRST), Target::Worker(OTHER));
    assert_eq!(found(&cancelled(5).hit_by(&[(own, Harm::Freeze, 4, 10)])), []);
    for fault in [
        (own, Harm::Freeze, 6, 10),
        (own, Harm::Freeze, 4, 9),
        (own, Harm::Kill, 5, 10),
        (other, Harm::Freeze, 4, 10),
    ] {
        assert_eq!(found(&cancelled(5).hit_by(&[fault])), [Violation::Unstopped], "{fault:?}");
    }
}

#[test]
fn a_run_that_is_not_stopped_within_two_seconds_is_found() {
    let until = |second: Option<i64>| {
        let history =
            healthy().ran(&[(1, 10, Ending::Dropped)]).ended_as(State::Cancelled, None).cancelled_at(11);
        history.with(|it| it.runs[0].end = second.map(|second| (second * SECOND, Ending::Dropped)))
    };
    let own = Target::Worker(FIRST);
    for (legal, late) in [
        (until(Some(13)), until(Some(14))),
        (until(None).hit_by(&[(own, Harm::Kill, 13, 13)]), until(None).hit_by(&[(own, Harm::Kill, 14, 14)])),
        (
            until(Some(18)).hit_by(&[(own, Harm::Sever, 10, 16)]),
            until(Some(19)).hit_by(&[(own, Harm::Sever, 10, 16)]),
        ),
    ] {
        assert_eq!((found(&legal), found(&late)), (vec![], vec![Violation::Unstopped]), "{late:?}");
    }
}
