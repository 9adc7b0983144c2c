//! What becomes of a job that has not ended, and of which the broker holds no copy.

use super::next;
use crate::model::wire::{DeadReason, Event, Job, Outcome, Record, Run, State};

/// The event that ends it as lost. It may well have run, so running it again is a person's decision.
pub fn lose(record: &Record, why: &str) -> Event {
    let job = record.job.clone().unwrap_or_default();
    Event { run: cut_short(record), ..Event::dead(job, DeadReason::Lost, why.to_owned()) }
}

/// The same for a job that has been sent again after the store had forgotten it.
pub fn lose_forgotten(job: Job) -> Event {
    let why = "lost: the store has gone back to before this job, and it may or may not have run";
    Event::dead(job, DeadReason::Lost, why.to_owned())
}

/// The event that gives it a new copy, which waits for as long as the old one would have.
pub fn replace(record: &Record, now: i64) -> Event {
    let next = next::replacement(record, now);
    let (state, run_at) = if next.must_wait() { (record.state(), next.ready_at) } else { (State::Queued, 0) };
    let error = if next.must_wait() { record.error.clone() } else { String::new() };
    Event { run_at, error, run: cut_short(record), ..Event::new(next, state) }
}

/// The event that takes a held job back to the gate, although no worker has returned it.
pub fn recall(record: &Record, now: i64) -> Event {
    let event = replace(record, now);
    let returned = event.job.clone().map(|next| Job { unclaimed: false, ..next }.into());
    let is_in_line = event.job.as_ref().is_some_and(|job| job.ordering_key().is_some());
    Event { returned, state: if is_in_line { State::Waiting.into() } else { event.state }, ..event }
}

/// The run that was under way, whose end nobody will report.
fn cut_short(record: &Record) -> Option<Run> {
    let open = record.runs.last().filter(|run| run.outcome() == Outcome::Unspecified)?;
    Some(Run { outcome: Outcome::LeaseLost.into(), ..open.clone() })
}
