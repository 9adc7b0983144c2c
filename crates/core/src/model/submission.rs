//! A job that someone wants run, and its form in JSON.

use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::labels::{self, Labels};
use super::moment::Moment;
use super::names::{self, DEFAULT_QUEUE};
use super::settings::{Backoff, Debounce, Period, check_max_attempts, check_timeout};
use super::when::When;
use super::wire::{Body, Job, Tick, Turn, clip};
use super::{json, time};
use crate::{Error, Result};

/// Room for all that surrounds a job's payload in JSON.
pub const ENVELOPE_BYTES: u64 = 64 << 10;
/// The most that any field but the payload may take as JSON.
const MAX_FIELD_BYTES: usize = 16 << 10;
const MAX_PRIORITY: i32 = 100;

/// A job that someone wants run. What is not set comes from its queue.
#[derive(Clone, Debug, Default)]
pub struct Submission {
    pub kind: String,
    pub payload: Body,
    /// The queue, if not the default one.
    pub queue: Option<String>,
    /// Makes resending safe.
    pub key: Option<String>,
    pub max_attempts: Option<u32>,
    pub backoff: Option<Backoff>,
    pub timeout: Option<Duration>,
    /// When it may start, if not at once.
    pub start: Option<When>,
    pub tenant: Option<String>,
    pub priority: Option<i32>,
    pub ordering_key: Option<String>,
    pub debounce: Option<Debounce>,
    /// When it is dead, unless it has started.
    pub expires: Option<When>,
    pub labels: Labels,
    /// Only a schedule sets this.
    pub tick: Option<Tick>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Form<'a> {
    kind: String,
    #[serde(borrow)]
    payload: Option<&'a RawValue>,
    queue: Option<String>,
    key: Option<String>,
    max_attempts: Option<u32>,
    backoff: Option<Backoff>,
    timeout: Option<Period>,
    delay: Option<Period>,
    run_at: Option<Moment>,
    tenant: Option<String>,
    priority: Option<i32>,
    ordering_key: Option<String>,
    debounce: Option<Debounce>,
    expires: Option<When>,
    labels: Option<Labels>,
    id: Option<Uuid>,
}

impl Submission {
    /// Reads a job in JSON. The payload is kept byte for byte.
    pub fn from_json(json: &Bytes) -> Result<Self> {
        let read = Self::with_id_from_json(json).map_err(|error| match error {
            // It ends serde's list of the known fields, and is refused here.
            Error::Invalid { field, reason } => Error::invalid(field, reason.trim_end_matches(", `id`")),
            other => other,
        });
        match read? {
            (None, submission) => Ok(submission),
            (Some(_), _) => {
                Err(Error::invalid("id", "the pipeline chooses ids; use `key` to make resending safe"))
            }
        }
    }

    /// Reads a job that was published straight to the inbox, where it may bring its own id.
    pub(crate) fn with_id_from_json(json: &Bytes) -> Result<(Option<Uuid>, Self)> {
        let text = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        // serde would read the fields from an array too.
        if !text.trim_ascii_start().starts_with(b"{") {
            return Err(Error::invalid(
                "job",
                r#"must be a JSON object such as {"kind": "echo", "payload": 1}"#,
            ));
        }
        let huge = json::huge_field(text, MAX_FIELD_BYTES, &["payload"]);
        if let Some(name) = huge.map_err(|error| explain(text, &error))? {
            return Err(Error::invalid(name, format!("is over the limit of {MAX_FIELD_BYTES} bytes")));
        }
        let form: Form<'_> = serde_json::from_slice(text).map_err(|error| explain(text, &error))?;
        let start = match (form.delay, form.run_at) {
            (Some(_), Some(_)) => {
                return Err(Error::invalid("run_at", "cannot be given together with delay"));
            }
            (delay, run_at) => delay.map(|delay| When::After(delay.0)).or(run_at.map(|at| When::At(at.0))),
        };
        let payload =
            form.payload.map_or(Bytes::from_static(b"null"), |raw| json.slice_ref(raw.get().as_bytes()));
        let submission = Self {
            kind: form.kind,
            payload: Body::json(payload),
            queue: form.queue,
            key: form.key,
            max_attempts: form.max_attempts,
            backoff: form.backoff,
            timeout: form.timeout.map(|timeout| timeout.0),
            start,
            tenant: form.tenant,
            priority: form.priority,
            ordering_key: form.ordering_key,
            debounce: form.debounce,
            expires: form.expires,
            labels: form.labels.unwrap_or_default(),
            tick: None,
        };
        Ok((form.id, submission))
    }

    /// Checks every field, and makes the job's first copy.
    pub fn into_job(self, id: Uuid, now: i64) -> Result<Job> {
        let queue = self.queue.unwrap_or_else(|| DEFAULT_QUEUE.to_owned());
        names::check_kind(&self.kind)?;
        names::check_name("queue", &queue)?;
        self.key.as_deref().map(|key| names::check_key("key", key)).transpose()?;
        self.tenant.as_deref().map(names::check_tenant).transpose()?;
        self.max_attempts.map(check_max_attempts).transpose()?;
        self.timeout.map(check_timeout).transpose()?;
        self.backoff.as_ref().map(Backoff::check).transpose()?;
        self.payload.check_content_type()?;
        let turn = turn(self.priority, self.ordering_key, self.debounce)?;
        let debounce = turn.as_ref().and_then(|turn| turn.debounce.as_ref());
        let (field, start) = match (self.start, debounce) {
            (Some(_), Some(_)) => {
                return Err(Error::invalid("debounce", "cannot be given together with delay or run_at"));
            }
            (None, Some(debounce)) => ("debounce", When::After(Duration::from_millis(debounce.for_ms))),
            (Some(start @ When::At(_)), None) => ("run_at", start),
            (start, None) => ("delay", start.unwrap_or(When::After(Duration::ZERO))),
        };
        let ready_at = within_reach(field, start, now)?.max(now);
        let expires_at = self.expires.map(|expires| within_reach("expires", expires, now)).transpose()?;
        if ready_at > now && expires_at.is_some_and(|at| at <= ready_at) {
            return Err(Error::invalid(
                "expires",
                format!("is no later than its {field}, so the job could never start"),
            ));
        }
        Ok(Job {
            id: Bytes::copy_from_slice(id.as_bytes()),
            queue,
            kind: self.kind,
            payload: Some(self.payload),
            unclaimed: self.key.is_some(),
            key: self.key.unwrap_or_default(),
            created_at: now,
            ready_at,
            max_attempts: self.max_attempts.unwrap_or(0),
            timeout_ms: self.timeout.map_or(0, |timeout| timeout.as_millis() as u64),
            backoff: self.backoff.map(Backoff::into_wire),
            tenant: self.tenant.unwrap_or_default(),
            turn,
            expires_at: expires_at.map_or(0, |at| at.max(1)),
            labels: labels::to_wire("labels", self.labels)?,
            tick: self.tick.map(Into::into),
            ..Job::default()
        })
    }
}

fn turn(
    priority: Option<i32>,
    ordering_key: Option<String>,
    debounce: Option<Debounce>,
) -> Result<Option<Box<Turn>>> {
    let priority = priority.unwrap_or(0);
    if !(-MAX_PRIORITY..=MAX_PRIORITY).contains(&priority) {
        return Err(Error::invalid(
            "priority",
            format!("must be between -{MAX_PRIORITY} and {MAX_PRIORITY}"),
        ));
    }
    ordering_key.as_deref().map(|key| names::check_key("ordering_key", key)).transpose()?;
    let debounce = debounce.map(Debounce::into_wire).transpose()?;
    let turn = Turn { priority, ordering_key: ordering_key.unwrap_or_default(), debounce };
    Ok((turn != Turn::default()).then(|| turn.into()))
}

fn within_reach(field: &str, when: When, now: i64) -> Result<i64> {
    let too_far = || Error::invalid(field, format!("must be at most {} away", Period(Period::MAX)));
    Some(when.at(now)).filter(|at| *at <= time::after(now, Period::MAX)).ok_or_else(too_far)
}

/// Finds the field at fault. Tracking the path is slow, so it is only done once parsing has failed.
fn explain(text: &[u8], error: &serde_json::Error) -> Error {
    let reason = clip(error.to_string(), 400);
    if !error.is_data() {
        return Error::invalid("job", format!("is not valid JSON: {reason}"));
    }
    let tracked =
        serde_path_to_error::deserialize::<_, Form<'_>>(&mut serde_json::Deserializer::from_slice(text));
    let path = tracked.err().map(|error| error.path().to_string()).filter(|path| path != ".");
    let reason = reason.rsplit_once(" at line ").map_or(&*reason, |(reason, _)| reason);
    Error::invalid(clip(path.unwrap_or_else(|| "job".to_owned()), 100), reason)
}
