//! Whether a job has ended as its handler and its submitter had it end, with its data unchanged.

use super::{Case, Report, Violation};
use crate::{Act, DeadReason, Ending, Run, State};

pub(super) fn check(case: &Case, report: &mut Report) {
    let state = case.job.state;
    if !state.is_end() {
        case.report(report, Violation::Stuck, &format!("is still {state}"));
    } else if let Err(problem) = check_requests(case).and_then(|()| check_handler(case)) {
        case.report(report, Violation::Wrong, &format!("is {state}, but {problem}"));
    }
}

fn require(holds: bool, problem: &str) -> Result<(), &str> {
    if holds { Ok(()) } else { Err(problem) }
}

fn check_requests(case: &Case) -> Result<(), &'static str> {
    let Case { history, job, sent, cancels, replays, .. } = case;
    let accepted = history.ledger.accepted.get(&job.id);
    require(accepted.is_none_or(|tag| *tag == job.tag), "it has another job's payload")?;
    require(sent.is_none_or(|sent| job.payload == Some(sent.payload)), "its payload is not what was sent")?;
    require(sent.is_none_or(|sent| sent.key.is_none() || job.key == sent.key), "it has lost its key")?;
    require(job.replays as usize <= replays.len(), "it was replayed more often than was asked")?;
    require(job.replays > 0 || replays.iter().all(|it| it.granted.is_none()), "a replay was lost")?;

    // A cancel that was answered before a replay concerns only the end before that.
    let mut current = cancels.iter().filter(|it| it.granted.is_none_or(|(at, _)| at > last_life(case)));
    let mut ends = current.clone().filter_map(|it| it.granted).filter(|(_, state)| state.is_end());
    require(job.replays > 0 || ends.all(|(_, state)| state == job.state), "it had ended otherwise before")?;
    require(job.state != State::Cancelled || current.next().is_some(), "nobody cancelled it")
}

fn check_handler(case: &Case) -> Result<(), &'static str> {
    let Case { job, policy, .. } = case;
    if job.tag.is_none() {
        return Ok(());
    }
    require(case.runs.iter().all(|run| Some(run.payload) == job.payload), "its handler got another payload")?;
    let runs: Vec<&Run> = case.runs.iter().filter(|run| run.started_at >= last_life(case)).collect();
    let ended = |ending| runs.iter().any(|run| run.ending() == ending);
    match (job.state, job.dead_reason) {
        (State::Succeeded, None) => {
            let is_success = |run: &&Run| matches!(run.ending(), Some(Ending::Succeeded(_)));
            require(runs.iter().any(is_success), "no run succeeded")?;
            let is_returned = job.result.is_some_and(|result| ended(Some(Ending::Succeeded(result))));
            require(is_returned, "its result is not its handler's")
        }
        (State::Cancelled, None) => Ok(()),
        (State::Dead, Some(DeadReason::Exhausted)) => {
            let numbers = || runs.iter().map(|run| run.attempt).chain(job.unhandled.iter().copied());
            let first = if job.replays == 0 { 1 } else { numbers().min().unwrap_or(1) };
            let is_last = |number: u32| number + 1 - first >= policy.max_attempts.unwrap_or(1);
            require(
                numbers().any(|number| is_last(number) && case.has_failed(number)),
                "it had attempts left",
            )
        }
        (State::Dead, Some(DeadReason::Permanent)) => {
            require(ended(Some(Ending::FailedForGood)), "it never failed for good")
        }
        (State::Dead, Some(DeadReason::Crashed)) => require(
            ended(None) && job.acts.iter().any(|act| matches!(act, Act::Abort(_))),
            "it killed no worker",
        ),
        _ => Err("its dead reason does not fit"),
    }
}

/// A replayed job must earn its end anew, with what happens from this time on.
fn last_life(case: &Case) -> i64 {
    case.replays.first().filter(|_| case.job.replays > 0).map_or(0, |replay| replay.asked_at)
}
