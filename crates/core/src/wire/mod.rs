//! The wire format, generated from `proto/jetjobs/v1`, and the plainest operations on it.

use bytes::Bytes;
use uuid::Uuid;

use crate::{Error, Result, names, time};

#[allow(missing_docs, clippy::all)]
#[rustfmt::skip]
mod generated;

pub use generated::*;
pub use prost::Message;

/// The header that tells an envelope from a job in plain JSON.
pub const CONTENT_TYPE: &str = "Content-Type";
/// The value of that header on an envelope.
pub const ENVELOPE: &str = "application/vnd.jetjobs.v1";
/// An error is cut to this many bytes, so that a record with every run still fits a message.
pub const MAX_ERROR_BYTES: usize = 4096;
/// All of an envelope but its payload.
const MAX_FIELD_BYTES: usize = 8192;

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
        payload.check_content_type()
    }

    /// The copy that follows this one.
    #[must_use]
    pub fn next_step(&self) -> Self {
        Self { step: self.step.saturating_add(1), ..self.clone() }
    }

    /// When this copy was made.
    pub fn made_at(&self) -> i64 {
        if self.scheduled_at == 0 { self.created_at } else { self.scheduled_at }
    }

    /// Whether this copy goes to the schedule. No clock is asked, so a repeat goes where the first went.
    pub fn must_wait(&self) -> bool {
        self.ready_at > self.made_at()
    }

    /// The attempt that a run of this copy is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempts.saturating_add(1)
    }
}

impl Body {
    /// A body of JSON text.
    pub fn json(text: impl Into<Bytes>) -> Self {
        Self { inline: text.into(), ..Self::default() }
    }

    /// A body of other bytes.
    pub fn raw(bytes: impl Into<Bytes>, content_type: &str) -> Self {
        let content_type = if content_type.is_empty() { "application/octet-stream" } else { content_type };
        Self { inline: bytes.into(), content_type: content_type.to_owned(), ..Self::default() }
    }

    /// Whether the body is JSON text.
    pub fn is_json(&self) -> bool {
        self.content_type.is_empty()
    }

    /// The body's media type.
    pub fn media_type(&self) -> &str {
        if self.is_json() { "application/json" } else { &self.content_type }
    }

    /// Its size in bytes, wherever they are.
    pub fn size(&self) -> u64 {
        self.object_size + self.inline.len() as u64
    }
}

impl State {
    /// Whether a job in this state has ended.
    pub fn is_end(self) -> bool {
        matches!(self, Self::Succeeded | Self::Dead | Self::Cancelled)
    }
}

impl Event {
    /// `job` has reached `state` just now.
    pub fn new(job: Job, state: State) -> Self {
        Self { job: Some(job), state: state.into(), at: time::now(), ..Self::default() }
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
