//! The wire format, generated from `proto/jetjobs/v1`, and the plainest operations on it.

use bytes::Bytes;
use uuid::Uuid;

use super::{names, time};
use crate::{Error, Result};

#[allow(clippy::all)]
#[rustfmt::skip]
mod generated;

pub use generated::*;
pub use prost::Message;

/// The header that tells an envelope from a job in plain JSON.
pub const CONTENT_TYPE: &str = "Content-Type";
/// The value of that header on an envelope.
pub const ENVELOPE: &str = "application/vnd.jetjobs.v1";
/// The format that this release writes.
pub const FORMAT: u32 = 2;
/// An error is cut to this many bytes, so that a record with every run still fits a message.
pub const MAX_ERROR_BYTES: usize = 4096;
/// A body up to this size travels inside messages. A record holds two, and must fit in one message.
pub const INLINE_BYTES: usize = 128 << 10;
/// All of an envelope but its payload.
const MAX_FIELD_BYTES: usize = 16 << 10;
pub const MAX_LABELS: usize = 16;
const MAX_CONTENT_TYPE_BYTES: usize = 255;

pub fn check_labels(field: &str, labels: &[Label]) -> Result<()> {
    if labels.len() > MAX_LABELS {
        return Err(Error::invalid(field, format!("must be at most {MAX_LABELS}, not {}", labels.len())));
    }
    labels
        .iter()
        .try_for_each(|it| names::check_label(&it.name, &it.value))
        .map_err(|reason| Error::invalid(field, reason))
}

/// Cuts `text` to at most `max` bytes, and marks the cut.
pub fn clip(mut text: String, max: usize) -> String {
    if text.len() > max {
        text.truncate(text.floor_char_boundary(max.saturating_sub('…'.len_utf8())));
        text.push('…');
    }
    text
}

impl Job {
    /// The job's id. It is nil on an envelope that fails [`Job::check`].
    pub fn uuid(&self) -> Uuid {
        Uuid::from_slice(&self.id).unwrap_or_default()
    }

    /// Whether this replay brings a payload of its own.
    pub(crate) fn is_corrected(&self) -> bool {
        self.replay > 0 && self.payload_since == self.replay
    }

    /// Checks an envelope that came from outside.
    pub fn check(&self) -> Result<()> {
        Uuid::from_slice(&self.id).map_err(|error| Error::invalid("id", error))?;
        names::check_name("queue", &self.queue)?;
        names::check_kind(&self.kind)?;
        let payload = self.payload.as_ref().ok_or_else(|| Error::invalid("payload", "is missing"))?;
        if self.encoded_len() - payload.inline.len() > MAX_FIELD_BYTES {
            return Err(Error::invalid(
                "envelope",
                format!("its fields take more than {MAX_FIELD_BYTES} bytes"),
            ));
        }
        check_labels("labels", &self.labels)?;
        self.tick.as_ref().map(|tick| names::check_name("tick", &tick.schedule)).transpose()?;
        payload.check_content_type()
    }

    pub fn trace_id(&self) -> Option<&str> {
        self.traceparent.get(3..35)
    }

    pub fn made_at(&self) -> i64 {
        if self.scheduled_at == 0 { self.created_at } else { self.scheduled_at }
    }

    /// Whether this copy goes to the schedule. No clock is asked, so a repeat goes where the first went.
    pub fn must_wait(&self) -> bool {
        self.ready_at > self.made_at()
    }

    /// The job's state and its `run_at`, once the broker has this copy.
    pub(crate) fn state_once_stored(&self) -> (State, i64) {
        if self.must_wait() { (State::Scheduled, self.ready_at) } else { (State::Queued, 0) }
    }

    pub fn priority(&self) -> i32 {
        self.turn.as_ref().map_or(0, |turn| turn.priority)
    }

    pub fn ordering_key(&self) -> Option<&str> {
        self.turn.as_ref().map(|turn| &*turn.ordering_key).filter(|key| !key.is_empty())
    }

    /// Its debounce, which a replay ignores.
    pub fn debounce(&self) -> Option<&Debounce> {
        self.turn.as_ref()?.debounce.as_ref().filter(|_| self.replay == 0)
    }

    /// Whether it is still to start, and must do so by `expires_at`.
    pub fn may_expire(&self) -> bool {
        self.expires_at != 0 && !self.has_started
    }

    /// The bytes of its payload, wherever they are.
    pub fn payload_size(&self) -> u64 {
        self.payload.as_ref().map_or(0, Body::size)
    }

    /// The history's entry for a run of this copy on that delivery, with nothing else known.
    pub fn run(&self, delivery: u32) -> Run {
        Run { replay: self.replay, step: self.step, delivery, number: self.attempt(), ..Run::default() }
    }

    /// The entry for a delivery that no worker has reported on.
    pub fn lost_run(&self, delivery: u32) -> Run {
        Run { outcome: Outcome::LeaseLost.into(), ..self.run(delivery) }
    }

    /// The attempt that a run of this copy is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempts.saturating_add(1)
    }
}

impl Body {
    pub fn json(text: impl Into<Bytes>) -> Self {
        Self { inline: text.into(), ..Self::default() }
    }

    pub fn raw(bytes: impl Into<Bytes>, content_type: &str) -> Self {
        let content_type = if content_type.is_empty() { "application/octet-stream" } else { content_type };
        Self { inline: bytes.into(), content_type: content_type.to_owned(), ..Self::default() }
    }

    pub fn is_json(&self) -> bool {
        self.content_type.is_empty()
    }

    pub fn media_type(&self) -> &str {
        if self.is_json() { "application/json" } else { &self.content_type }
    }

    /// What its handler wrote, and the media type of that, given the bytes that are `stored` for it.
    pub fn as_written(&self, stored: Bytes) -> (Bytes, &str) {
        match (!self.text_type.is_empty()).then(|| serde_json::from_slice::<String>(&stored)) {
            Some(Ok(text)) => (text.into(), &self.text_type),
            _ => (stored, self.media_type()),
        }
    }

    /// Its size in bytes, wherever they are.
    pub fn size(&self) -> u64 {
        self.object_size.saturating_add(self.inline.len() as u64)
    }

    /// Whether the two are known to have the same bytes.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        self == other || (self.digest != 0 && self.digest == other.digest)
    }

    /// Checks that the media type can be sent as a header.
    pub fn check_content_type(&self) -> Result<()> {
        let is_fit = |text: &String| {
            text.len() <= MAX_CONTENT_TYPE_BYTES && text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        };
        if !is_fit(&self.content_type) || !is_fit(&self.text_type) {
            let reason = format!("must be at most {MAX_CONTENT_TYPE_BYTES} printable ASCII characters");
            return Err(Error::invalid("content_type", reason));
        }
        Ok(())
    }
}

impl State {
    pub fn is_end(self) -> bool {
        matches!(self, Self::Succeeded | Self::Dead | Self::Cancelled)
    }
}

impl Outcome {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut)
    }
}

impl Record {
    /// What a job at the gate is waiting for, as far as its record tells.
    pub(crate) fn obstacle(&self) -> Option<String> {
        let job = self.job.as_ref().filter(|_| self.at_gate)?;
        if let Some(suspension) = &self.suspension {
            return Some(suspension.describe());
        }
        Some(match (self.state(), job.ordering_key(), job.debounce()) {
            _ if self.awaits => "other jobs of its workflow".to_owned(),
            (State::Waiting, Some(key), _) => format!("an earlier job with the ordering key {key:?}"),
            (State::Queued, ..) => "its turn".to_owned(),
            (State::Retrying, ..) => "its next attempt".to_owned(),
            (_, _, Some(Debounce { key, .. })) if job.step == 0 => {
                format!("a pause in the jobs with the debounce key {key:?}")
            }
            _ => "its time".to_owned(),
        })
    }

    /// Its payloads, past and present, and its result.
    pub fn bodies(&self) -> impl Iterator<Item = &Body> {
        let earlier = self.earlier_payloads.iter().filter_map(|it| it.body.as_ref());
        earlier.chain(self.job.as_ref().and_then(|job| job.payload.as_ref())).chain(&self.result)
    }

    /// The payload that the job had in a `replay`, as far as it is kept.
    pub fn payload_in(&self, replay: u32) -> Option<&Body> {
        let earlier = self.earlier_payloads.iter().map(|it| (it.replay, &it.body));
        let all = earlier.chain(self.job.iter().map(|job| (job.payload_since, &job.payload)));
        all.rev().find(|(since, _)| *since <= replay)?.1.as_ref()
    }

    /// Whether it waits for nothing but a time: a delay, a snooze or a backoff.
    pub fn is_resting(&self) -> bool {
        matches!(self.state(), State::Scheduled | State::Retrying)
    }

    /// Whether the job waits for a time after `now`, and for nothing else. A signal may end a wait at any moment.
    pub fn rests_beyond(&self, now: i64) -> bool {
        let mut open = self.suspension.iter().flat_map(|suspension| &suspension.steps);
        self.run_at > now && open.all(|step| step.signal().is_none())
    }

    /// Whether the job is dead because the broker no longer holds it.
    pub fn is_lost(&self) -> bool {
        self.state() == State::Dead && self.dead_reason() == DeadReason::Lost
    }
}

impl Event {
    /// `job` has reached `state` just now.
    pub fn new(job: Job, state: State) -> Self {
        Self { job: Some(job), state: state.into(), at: time::now(), ..Self::default() }
    }

    /// `job` has been submitted or replayed, and its first copy is stored.
    pub fn accepted(job: Job) -> Self {
        let (state, run_at) = job.state_once_stored();
        Self { run_at, ..Self::new(job, state) }
    }

    /// `job` has been submitted or replayed, and is to wait at the gate.
    pub fn arrival(job: Job) -> Self {
        let is_waiting = job.ordering_key().is_some() || job.is_named();
        let accepted = Self { arrives: true, ..Self::accepted(job) };
        if is_waiting { Self { state: State::Waiting.into(), ..accepted } } else { accepted }
    }

    /// `job` was not started in time.
    pub fn expired(job: Job) -> Self {
        Self::dead(job, DeadReason::Expired, "expired: it was not started in time".to_owned())
    }

    /// `job` is dead, and no run says why.
    pub fn dead(job: Job, reason: DeadReason, error: String) -> Self {
        Self {
            dead_reason: reason.into(),
            error: clip(error, MAX_ERROR_BYTES),
            ..Self::new(job, State::Dead)
        }
    }
}
