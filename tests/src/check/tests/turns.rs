use super::*;

/// Jobs that were sent in this order, each with its tenant and the second in which it ran.
fn jobs(ordering_key: Option<&str>, jobs: &[(&str, i64)]) -> History {
    let mut history = healthy();
    let (job, sent) = (history.jobs.remove(0), history.ledger.sent[&TAG].clone());
    history.runs.clear();
    for (position, &(tenant, second)) in jobs.iter().enumerate() {
        let (id, tag) = (Uuid::from_u128(position as u128 + 1), position as u64 + TAG);
        let (ordering_key, tenant) = (ordering_key.map(str::to_owned), Some(tenant.to_owned()));
        history.ledger.sent.insert(tag, Sent { position, ordering_key, tenant, ..sent.clone() });
        history.jobs.push(StoredJob { id, tag: Some(tag), ..job.clone() });
        history.runs.push(Run { job: id, ..run(FIRST, 1, second, SUCCEEDED) });
    }
    history.counts.insert(State::Succeeded, jobs.len() as u64);
    history
}

fn fair(history: History, change: impl FnOnce(&mut Policy)) -> Vec<Violation> {
    found(&history.with(|it| {
        let policy = it.queues.get_mut("default").unwrap();
        policy.is_fair = true;
        change(policy);
    }))
}

#[test]
fn a_job_that_passes_or_overlaps_an_earlier_one_with_its_key_is_found() {
    let second_at = |second| found(&jobs(Some("k"), &[("a", 11), ("a", second)]));
    assert_eq!([12, 11, 10].map(second_at), [vec![], vec![Violation::Disorder], vec![Violation::Disorder]]);
    assert_eq!(found(&jobs(None, &[("a", 11), ("a", 10)])), []);
}

#[test]
fn only_a_lost_lease_explains_a_second_run_after_the_next_job() {
    let again = |harm| {
        let history =
            jobs(Some("k"), &[("a", 10), ("a", 12)]).hit_by(&[(Target::Worker(FIRST), harm, 10, 15)]);
        found(&history.with(|it| {
            it.runs.push(run(OTHER, 1, 16, SUCCEEDED));
            it.jobs[0].attempts.push((1, Some(Outcome::Succeeded)));
        }))
    };
    assert_eq!((again(Harm::Freeze), again(Harm::Kill)), (vec![], vec![Violation::Disorder]));
}

#[test]
fn a_tenant_over_its_limits_is_found() {
    let two_at_once = |other| jobs(None, &[("a", 10), (other, 10)]);
    let one_each = |policy: &mut Policy| policy.tenant_concurrency = Some(1);
    assert_eq!(
        (fair(two_at_once("b"), one_each), fair(two_at_once("a"), one_each)),
        (vec![], vec![Violation::Disorder])
    );

    let paced = |last| {
        fair(jobs(None, &[("a", 10), ("a", 11), ("a", last)]), |it| {
            it.tenant_interval = Some(Duration::from_secs(5))
        })
    };
    assert_eq!((paced(15), paced(12)), (vec![], vec![Violation::Early]));
}

#[test]
fn a_small_tenant_behind_a_large_one_is_found() {
    let small_at =
        |second| fair(jobs(None, &[("l", 10), ("l", 12), ("l", 14), ("l", 16), ("s", second)]), |_| {});
    assert_eq!((small_at(11), small_at(17)), (vec![], vec![Violation::Disorder]));
}

#[test]
fn a_small_tenant_whose_worker_died_had_its_turn() {
    let late = jobs(None, &[("l", 10), ("l", 12), ("l", 14), ("l", 16), ("s", 17)]);
    let late = late.hit_by(&[(Target::Worker(OTHER), Harm::Kill, 11, 11)]);
    assert_eq!(
        fair(late.with(|it| it.jobs[4].attempts.insert(0, (1, Some(Outcome::LeaseLost)))), |_| {}),
        []
    );
}

#[test]
fn a_job_that_expires_early_or_after_a_run_is_found() {
    let expired = |history: History, second| {
        let history = history.ended_as(State::Dead, Some(DeadReason::Expired));
        found(&history.with(|it| it.ledger.sent.get_mut(&TAG).unwrap().expires_at = Some(second * SECOND)))
    };
    assert_eq!(expired(healthy().ran(&[]), 11), []);
    assert_eq!([expired(healthy().ran(&[]), 12), expired(healthy(), 11)], [[Violation::Wrong]; 2]);
}
