//! What a workflow does to the record of one of its jobs.

use std::time::Duration;

use crate::lifecycle::next;
use crate::model::time;
use crate::model::wire::{Body, DeadReason, Event, Job, Record, State};

#[derive(Clone, Debug)]
pub enum Deed {
    /// It takes its turn. It may get a new payload, with a digest of the ends from which that was built.
    Start(Option<(Body, u64)>),
    /// Its fan-out has begun, and so it can no longer expire.
    Begin,
    /// An element gets this job.
    Make(Box<Job>),
    /// Its fan-out has succeeded: with the list of results, or with the reason why there can be none.
    Succeed(Result<Body, String>),
    Fail(String),
    Skip(String),
    Cancel,
    /// With the number of the replay of the whole workflow that calls for it, or zero.
    Replay(u32),
    /// It is an element of a list that is out of date, and must neither run nor count as a failure.
    Discard,
}

impl Deed {
    /// Of the payload or result that it brings.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Start(Some((body, _))) | Self::Succeed(Ok(body)) => body.size() as usize,
            Self::Make(job) => job.payload_size() as usize,
            _ => 0,
        }
    }

    pub(super) fn body(&mut self) -> Option<&mut Body> {
        match self {
            Self::Start(built) => built.as_mut().map(|(payload, _)| payload),
            Self::Make(job) => job.payload.as_mut(),
            Self::Succeed(result) => result.as_mut().ok(),
            _ => None,
        }
    }
}

/// Changes `record`, or gives the event that does. A deed that no longer fits it changes nothing.
///
/// If the job joins its line by this, it does so at `place`.
pub fn obey(record: &mut Record, deed: Deed, place: i64, now: i64) -> Option<Event> {
    let state = record.state();
    let Some(job) = &mut record.job else {
        let Deed::Make(job) = deed else { return None };
        record.place = place;
        return Some(Event::arrival(timed(Job { created_at: now, ..*job }, now)));
    };
    match deed {
        _ if state == State::Unspecified => None,
        Deed::Cancel if !state.is_end() => Some(Event::new(job.clone(), State::Cancelled)),
        Deed::Discard if state != State::Succeeded && !record.skipped => {
            // Only a replay undoes an end.
            let job = if state.is_end() { next::replay(record, now) } else { job.clone() };
            Some(Event {
                error: "its fan-out has begun anew".into(),
                skipped: true,
                ..Event::new(job, State::Cancelled)
            })
        }
        Deed::Make(made) => {
            // A store that has missed events may have met the job before its workflow.
            job.member = made.member;
            if job.payload.as_ref().zip(made.payload.as_ref()).is_some_and(|(old, new)| old.is_like(new)) {
                return None;
            }
            // It was made from a list that the store has forgotten, so its result is no part of this one's.
            record.place = place;
            let replay = again(record, now);
            Some(Event::arrival(Job { payload: made.payload, payload_since: replay.replay, ..replay }))
        }
        Deed::Replay(redone) if state.is_end() => {
            record.place = place;
            let mut job = again(record, now);
            job.member.iter_mut().for_each(|member| member.redone = redone);
            Some(Event::arrival(job))
        }
        _ if !record.awaits => None,
        Deed::Start(built) => {
            if let Some((payload, ends)) = built {
                job.payload = Some(payload);
                job.member.iter_mut().for_each(|member| member.built_from = ends);
            }
            start(record, place, now);
            None
        }
        Deed::Begin => {
            job.has_started = true;
            None
        }
        Deed::Succeed(Ok(result)) => {
            Some(Event { result: Some(result), ..Event::new(job.clone(), State::Succeeded) })
        }
        Deed::Succeed(Err(error)) => Some(Event { error, ..Event::new(job.clone(), State::Succeeded) }),
        Deed::Fail(error) => Some(Event::dead(job.clone(), DeadReason::Permanent, error)),
        Deed::Skip(error) => {
            Some(Event { error, skipped: true, ..Event::new(job.clone(), State::Cancelled) })
        }
        Deed::Cancel | Deed::Replay(_) | Deed::Discard => None,
    }
}

/// Makes an ordinary job of one whose workflow the store does not have. It may give an event, as [`obey`] does.
pub fn disown(record: &mut Record, place: i64, now: i64) -> Option<Event> {
    record.job.as_mut()?.member = None;
    // Only a job that has run is known to have its inputs.
    let deed = if record.runs.is_empty() {
        Deed::Skip("not run: its workflow is gone".into())
    } else {
        Deed::Start(None)
    };
    obey(record, deed, place, now)
}

/// Only a person's replay can be sent twice, so this one needs no claim.
fn again(record: &Record, now: i64) -> Job {
    Job { unclaimed: false, held: true, ..next::replay(record, now) }
}

fn start(record: &mut Record, place: i64, now: i64) {
    let job = Job { scheduled_at: now, ready_at: now, ..record.job.take().unwrap_or_default() };
    let job = if record.runs.is_empty() { timed(job, now) } else { job };
    let is_in_line = job.ordering_key().is_some();
    let Event { job, state, run_at, .. } = Event::accepted(job);
    (record.job, record.run_at, record.place, record.awaits) = (job, run_at, place, false);
    record.state = if is_in_line { State::Waiting.into() } else { state };
}

/// A job that is free `now` still has its delay ahead of it.
fn timed(job: Job, now: i64) -> Job {
    let member = job.member.as_deref();
    let ready_at =
        member.map_or(now, |it| time::after(now, Duration::from_millis(it.delay_ms)).max(it.run_at));
    Job { scheduled_at: now, ready_at, ..job }
}
