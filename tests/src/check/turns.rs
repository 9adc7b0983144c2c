//! Whether jobs waited their turn: in order by key, within their tenant's limits, and fairly.

use std::collections::BTreeMap;

use super::case::Case;
use super::timing::{alive_until, check_pace};
use super::{Harm, History, Report, Violation};
use crate::{DeadReason, Ending, Outcome, Run, State, clock};

/// A tenant is small if another has this many times its jobs.
const SMALL: usize = 4;

pub(super) fn check(history: &History, cases: &[Case], report: &mut Report) {
    let (mut lines, mut queues) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, BTreeMap<_, Vec<_>>>::new());
    for (case, sent) in cases.iter().filter_map(|case| Some((case, case.sent?))) {
        // A replay goes to the back, unless it holds the key. The handlers' log cannot tell which.
        // So does a job that is sent again after an accident has erased it.
        let has_one_place = case.replays.is_empty() && case.damage.iter().all(|(_, it)| !it.is_erased);
        if let Some(key) = sent.ordering_key.as_ref().filter(|_| has_one_place) {
            lines.entry((&case.job.queue, key)).or_default().push((sent.position, case));
        }
        queues.entry(&case.job.queue).or_default().entry(&sent.tenant).or_default().push(case);
    }
    for mut line in lines.into_values() {
        line.sort_by_key(|(position, _)| *position);
        let ran = Vec::from_iter(line.into_iter().map(|(_, case)| case).filter(|case| !case.runs.is_empty()));
        ran.windows(2).for_each(|pair| check_order(pair[0], pair[1], report));
    }
    for (queue, tenants) in queues {
        let Some(policy) = history.queues.get(queue).filter(|policy| policy.is_fair) else { continue };
        for cases in tenants.values() {
            policy.tenant_concurrency.inspect(|most| check_concurrency(cases, *most, report));
            let starts = cases.iter().flat_map(|case| case.runs.chunk_by(|a, b| a.attempt == b.attempt));
            let starts = starts.map(|attempt| attempt[0]).collect();
            policy
                .tenant_interval
                .inspect(|interval| check_pace(&format!("a tenant of {queue}"), starts, *interval, report));
        }
        if policy.tenant_concurrency.is_none() && policy.tenant_interval.is_none() {
            check_fairness(&Vec::from_iter(tenants.into_values()), report);
        }
    }
}

fn check_order(earlier: &Case, later: &Case, report: &mut Report) {
    let start = later.runs[0].started_at;
    let is_final = |run: &Run| match run.end {
        Some((at, Ending::Succeeded(_) | Ending::FailedForGood)) => at <= start,
        Some((at, Ending::Failed | Ending::Dropped))
            if earlier.job.dead_reason == Some(DeadReason::Exhausted) =>
        {
            at <= start && Some(run.attempt) >= earlier.policy.max_attempts
        }
        _ => false,
    };
    let needs_no_run = earlier.job.state == State::Cancelled
        || matches!(earlier.job.dead_reason, Some(DeadReason::Crashed | DeadReason::Lost));
    let id = later.job.id;
    if !needs_no_run && !earlier.runs.iter().any(is_final) {
        earlier.report(report, Violation::Disorder, &format!("was passed by job {id}"));
    } else if earlier.runs.iter().any(|run| alive_until(earlier, run) > start) && !may_have_forked(earlier) {
        earlier.report(report, Violation::Disorder, &format!("ran after job {id} had started"));
    }
}

/// Whether a worker that lived on may have lost its lease on the job, so that two had it. Or the gate may have let
/// the next job out on an end that it has since forgotten.
fn may_have_forked(case: &Case) -> bool {
    case.runs.iter().any(|run| {
        let from = run.started_at - clock::after(0, case.policy.lease);
        let mut hold_ups =
            case.faults_near(run.worker).filter(|it| !matches!(it.harm, Harm::Kill | Harm::Stop));
        case.runs.len() > 1
            && (case.damage.iter().any(|(_, damage)| damage.is_rewound || damage.forgotten_end.is_some())
                || hold_ups.any(|fault| fault.from <= alive_until(case, run) && fault.until >= from))
    })
}

fn check_concurrency(cases: &[&Case], most: usize, report: &mut Report) {
    let runs = cases
        .iter()
        .filter(|case| !may_have_forked(case))
        .flat_map(|case| case.runs.iter().map(move |run| (case, run)));
    let mut edges = Vec::from_iter(
        runs.flat_map(|(case, run)| [(run.started_at, true, case), (alive_until(case, run), false, case)]),
    );
    edges.sort_by_key(|(at, is_start, _)| (*at, *is_start));
    let mut running = 0;
    for (_, is_start, case) in edges {
        running += if is_start { 1 } else { -1 };
        if is_start && running > most as i64 {
            case.report(
                report,
                Violation::Disorder,
                &format!("was one of {running} that its tenant ran at once"),
            );
        }
    }
}

/// Among tenants whose jobs were all there before any started, a small one is half done long before a large one.
fn check_fairness(tenants: &[Vec<&Case>], report: &mut Report) {
    let first_starts = |cases: &[&Case]| {
        let mut starts = Vec::from_iter(cases.iter().filter_map(|case| first_turn(case)));
        starts.sort_unstable();
        starts
    };
    let Some(large) = tenants.iter().max_by_key(|cases| cases.len()).map(|cases| first_starts(cases)) else {
        return;
    };
    for small in tenants.iter().filter(|cases| cases.len() * SMALL <= large.len()) {
        let starts = first_starts(small);
        let was_there = small.iter().all(|case| case.job.created_at < large[0] && case.losses.is_empty());
        if was_there && starts.get(starts.len() / 2).is_some_and(|middle| *middle > large[large.len() / 2]) {
            small[0].report(
                report,
                Violation::Disorder,
                "and the rest of its tenant's waited behind a larger tenant",
            );
        }
    }
}

/// When the job first had its turn. The handlers' log does not show that if its worker died before starting it.
fn first_turn(case: &Case) -> Option<i64> {
    let attempts = &case.job.attempts;
    let is_unlogged = attempts.len() > case.runs.len() && attempts[0].1 == Some(Outcome::LeaseLost);
    Some(case.runs.first().filter(|_| !is_unlogged)?.started_at)
}
