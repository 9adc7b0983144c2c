//! Every copy of a job but the first is made here.

use std::time::Duration;

use super::{Ending, is_suspect};
use crate::model::time;
use crate::model::wire::{Job, Record, State};

/// A job that finds its queue full waits this long, and longer the older it is.
const SHORTEST_DETOUR: Duration = Duration::from_secs(1);
const LONGEST_DETOUR: Duration = Duration::from_secs(15);
/// A suspect that is put back stays away for this long, and up to as long again, since it may be waiting for a turn.
const STAY_AWAY: Duration = Duration::from_secs(2);
/// How many of the workers on which it failed a job remembers.
const FAILED_ON: usize = 4;
/// Jobs that were interrupted together go on in so many groups, until the one that is to blame runs alone.
const SPLIT: u32 = 4;
const STEPS_PER_ATTEMPT: u32 = 1000;

/// After a run that ended at `at`, and left the job in `state` for `wait`.
pub fn after_run(job: &Job, state: State, at: i64, wait: Duration) -> Job {
    let next = if state == State::Retrying { retry(job) } else { step(job) };
    Job { lost_leases: 0, ..waiting(next, at, wait) }
}

/// Its step follows from its attempt. So if two copies of a job fail the same attempt, the broker keeps one retry.
fn retry(job: &Job) -> Job {
    let (next, attempts) = (step(job), job.attempts.saturating_add(1));
    let first_step = attempts.saturating_sub(job.earlier_attempts).saturating_mul(STEPS_PER_ATTEMPT);
    Job { attempts, step: next.step.max(first_step), ..next }
}

/// Has the `next` copy remember how a run on `worker` ended.
pub fn remembering(mut next: Job, ending: Ending, worker: &str) -> Job {
    if ending.is_failure() {
        next.failed_on.retain(|earlier| earlier != worker);
        next.failed_on.push(worker.to_owned());
        next.failed_on.drain(..next.failed_on.len().saturating_sub(FAILED_ON));
    }
    match ending {
        Ending::Interrupted { beside } => next.most_together = (beside.saturating_add(1) / SPLIT).max(1),
        Ending::BatchFailed { size } => next.most_in_batch = (size / SPLIT).max(1),
        // It has come to an end of its own, and so is no danger to others.
        Ending::Failed(_) => (next.most_together, next.most_in_batch) = (0, 0),
        Ending::PutOff(wait) => {
            next.put_off_ms = next.put_off_ms.saturating_add(wait.as_millis().try_into().unwrap_or(u64::MAX));
        }
        _ => {}
    }
    next
}

/// After a delivery on which it was not started. The next copy's deliveries count from one again.
pub fn put_back(job: &Job, delivery: u32, now: i64, wait: Duration) -> Job {
    let next = Job { lost_leases: job.lost_leases.saturating_add(delivery.saturating_sub(1)), ..step(job) };
    match wait.is_zero() {
        true if job.held => made(next, now),
        true => next,
        false => waiting(next, now, wait),
    }
}

/// How long a copy that is put back waits. `chance` is a random number from 0 to 1.
///
/// Only the copy decides whether it waits at all. So a second try goes to the same stream, which drops it.
pub(crate) fn time_away(job: &Job, chance: f64) -> Duration {
    if is_suspect(job, 1) { STAY_AWAY.mul_f64(1.0 + chance) } else { Duration::ZERO }
}

/// After the broker has said that it is due. If our clock is behind, it must not go round again.
pub fn due(job: &Job, now: i64) -> Job {
    made(step(job), now)
}

/// The copy that leaves the gate.
pub fn release(job: Job, now: i64) -> Job {
    made(Job { step: job.step.saturating_add(1), ..job }, now)
}

/// In place of a copy that found its queue full. `chance` is a random number from 0 to 1.
pub(crate) fn detour(job: &Job, now: i64, chance: f64) -> Job {
    let wait = (time::between(job.created_at, now) / 8).clamp(SHORTEST_DETOUR, LONGEST_DETOUR);
    waiting(job.clone(), now, wait.mul_f64(1.0 + chance))
}

/// The first copy of a replay: the same job, with a fresh allowance of attempts.
pub fn replay(record: &Record, now: i64) -> Job {
    let mut old = record.job.clone().unwrap_or_default();
    old.member.iter_mut().for_each(|member| member.redone = 0);
    let attempts = record.runs.iter().map(|run| run.number).fold(old.attempts, u32::max);
    Job {
        replay: old.replay.saturating_add(1),
        step: 0,
        attempts,
        earlier_attempts: attempts,
        lost_leases: 0,
        put_off_ms: 0,
        in_doubt: false,
        most_together: 0,
        most_in_batch: 0,
        expires_at: 0,
        has_started: false,
        // Whoever got no answer will ask again, perhaps after the broker has forgotten the id.
        unclaimed: true,
        ..waiting(old, now, Duration::ZERO)
    }
}

/// In place of the copy that a job which has not ended should have.
pub fn replacement(record: &Record, now: i64) -> Job {
    let old = record.job.clone().unwrap_or_default();
    // After a failed run, the record holds the copy that ran, and the one that followed it is gone.
    let has_just_failed = record.state() == State::Retrying && record.phase > 1;
    let follower = if has_just_failed { retry(&old) } else { step(&old) };
    // The broker may remember that follower's id, and would drop another of its step.
    waiting(step(&follower), now, time::between(now, record.run_at))
}

/// The same job, one step on.
pub fn step(job: &Job) -> Job {
    Job { step: job.step.saturating_add(1), ..job.clone() }
}

/// It can run at once, and still shows since when it could have.
fn made(job: Job, now: i64) -> Job {
    Job { scheduled_at: now, ready_at: job.ready_at.min(now), ..job }
}

fn waiting(job: Job, from: i64, wait: Duration) -> Job {
    Job { scheduled_at: from, ready_at: time::after(from, wait), ..job }
}
