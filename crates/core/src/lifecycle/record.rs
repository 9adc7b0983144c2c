//! Folding a job's events into its record.

use std::cmp::Ordering;

use super::history::add_history;
use crate::model::wire::{EarlierPayload, Event, Job, Record, State};

/// The original and the latest others. With these, a record still fits a message.
const MAX_EARLIER_PAYLOADS: usize = 4;

/// Folds `event` into `record`, which starts as `Record::default()`.
///
/// Applying an event again changes nothing, and the order matters only between end states: the
/// first of a replay stands, unless that is `lost` and the job succeeds after all. An event of a
/// higher replay reopens the job; one of a lower replay only adds to its history.
pub fn apply(record: &mut Record, mut event: Event) {
    let Some(mut job) = event.job.take() else { return };
    if let Some(stored) = record.job.as_mut().filter(|stored| event.arrives && stored.replay >= job.replay) {
        // A store that has missed events may have met the job before its workflow.
        stored.member = stored.member.take().or(job.member.filter(|_| job.replay == 0));
        return;
    }
    record.has_steps |= event.opens_steps;
    let state = event.state();
    let error = match &event.run {
        Some(run) if event.error.is_empty() => run.error.clone(),
        _ => event.error,
    };
    // A broker that is killed counts deliveries again, and so does a new consumer. A held job has no next copy that
    // would make up for that.
    let is_latest_return = event.returned.is_some()
        && event
            .run
            .as_ref()
            .is_some_and(|run| record.runs.iter().all(|other| other.started_at <= run.started_at));
    add_history(&mut record.runs, &job, event.delivery, event.run);

    // Within one copy: waiting, running on delivery 1, done with it, running on delivery 2, ...
    let phase = u64::from(event.delivery) * 2 + u64::from(state != State::Running);
    let has_ended = record.state().is_end() && !(record.is_lost() && state == State::Succeeded);
    let (replay, is_later) = match &mut record.job {
        None => (Ordering::Greater, true),
        Some(stored) => {
            correct(stored, &mut job, &mut record.earlier_payloads);
            // The gate builds the payload of a named job, and such a store may lack the one that was released.
            let is_released =
                stored.is_named() && !event.arrives && (job.replay, job.step) > (stored.replay, stored.step);
            if stored.payload.is_none() || (is_released && job.payload.is_some()) {
                stored.payload = job.payload.take();
            }
            fill_in(stored, &mut job);
            let is_later = (job.step, phase) > (stored.step, record.phase);
            (job.replay.cmp(&stored.replay), is_later || (job.step == stored.step && is_latest_return))
        }
    };
    match replay {
        Ordering::Less => return,
        Ordering::Equal if has_ended => return,
        // Only the gate lets it out. But a copy has strayed, whose steps the next release must not repeat.
        Ordering::Equal if record.at_gate && !state.is_end() => {
            return record.job.iter_mut().for_each(|stored| stored.step = stored.step.max(job.step));
        }
        Ordering::Equal => {}
        Ordering::Greater => record.progress = None,
    }

    if let Some(progress) = event.progress
        && record.progress.as_ref().is_none_or(|stored| stored.at <= progress.at)
    {
        record.progress = Some(progress);
    }
    if replay == Ordering::Greater || is_later || state.is_end() {
        let returned = event.returned.filter(|_| !state.is_end());
        record.at_gate = !state.is_end() && (event.arrives || returned.is_some());
        record.suspension = event.suspension.filter(|_| returned.is_some());
        record.phase = if returned.is_some() { 1 } else { phase };
        if let Some(next) = returned {
            job = Job {
                id: job.id,
                queue: job.queue,
                kind: job.kind,
                payload: job.payload,
                replay: job.replay,
                ..*next
            };
        }
        if let Some(stored) = record.job.take() {
            inherit(&mut job, stored);
        }
        job.held |= record.at_gate;
        record.awaits = record.at_gate && event.arrives && job.is_named();
        record.skipped = event.skipped;
        record.job = Some(job);
        record.blocks = false;
        record.replaced_by = event.replaced_by;
        record.state = event.state;
        record.result = event.result;
        record.dead_reason = event.dead_reason;
        record.error = error;
        record.run_at = event.run_at;
        record.finished_at = if state.is_end() { event.at } else { 0 };
    }
}

/// Takes the payload of `job`, if that is a later correction than the one that is stored.
fn correct(stored: &mut Job, job: &mut Job, earlier: &mut Vec<EarlierPayload>) {
    if job.payload_since > stored.payload_since && job.payload.is_some() {
        earlier.push(EarlierPayload { replay: stored.payload_since, body: stored.payload.take() });
        if earlier.iter().filter(|it| it.body.is_some()).count() > MAX_EARLIER_PAYLOADS {
            // One entry without a body stands for all that are no longer kept.
            if earlier[1].body.take().is_none() {
                earlier.remove(2);
            }
        }
        (stored.payload, stored.payload_since) = (job.payload.clone(), job.payload_since);
    }
}

/// The job's first event may have come from a worker that does not know these fields.
fn fill_in(stored: &mut Job, job: &mut Job) {
    if stored.tenant.is_empty() {
        stored.tenant = std::mem::take(&mut job.tenant);
    }
    if stored.labels.is_empty() {
        stored.labels = std::mem::take(&mut job.labels);
    }
    stored.tick = stored.tick.take().or(job.tick.take());
}

/// What is fixed by a job's first event. A worker of the first release drops the fields that it does not know.
fn inherit(job: &mut Job, stored: Job) {
    // Of two copies made by a resend, the first fixes these, so that the job keeps its place in lists.
    job.created_at = stored.created_at;
    job.payload = stored.payload;
    job.payload_since = stored.payload_since;
    job.tenant = stored.tenant;
    job.labels = stored.labels;
    job.tick = stored.tick;
    job.turn = stored.turn;
    let redone = job.member.as_ref().map_or(0, |member| member.redone);
    job.member = stored.member;
    job.member.iter_mut().for_each(|member| member.redone = redone);
    if job.replay == stored.replay {
        job.held = stored.held;
        job.expires_at = stored.expires_at;
        job.has_started |= stored.has_started;
    }
}
