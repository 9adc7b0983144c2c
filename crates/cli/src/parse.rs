//! Parsers of the arguments that several commands share.

use jetjobs_core::Error;
use jetjobs_core::model::settings::Period;
use jetjobs_core::model::{Moment, ShortId, names};
use jiff::Timestamp;
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::exit::Misuse;

/// The name of a queue or schedule. It is checked here because it becomes part of a URL.
pub fn name(text: &str) -> Result<String, String> {
    match names::check_name("name", text) {
        Ok(()) => Ok(text.to_owned()),
        Err(Error::Invalid { reason, .. }) => Err(reason),
        Err(other) => Err(other.to_string()),
    }
}

/// A job's id, or a part of one for the dispatcher to complete. It becomes part of a URL.
pub fn job_id(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    text.parse::<Uuid>()
        .map(|id| id.to_string())
        .or_else(|_| text.parse::<ShortId>().map(|_| text.to_owned()))
}

/// An unset variable in a script must not turn a filter into "everything".
pub fn not_blank(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("must not be blank") } else { Ok(text.to_owned()) }
}

/// A time, or a duration that stands for so long ago.
pub fn past(text: &str) -> Result<Moment, String> {
    let ago = || Timestamp::now().checked_sub(text.parse::<Period>().ok()?.0).ok().map(Moment);
    text.parse().or_else(|error| ago().ok_or_else(|| format!("{error}; or say how long ago, such as 2h")))
}

/// A payload in JSON, as it was written.
pub fn payload(text: &[u8]) -> Result<&str, Misuse> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    serde_json::from_slice(text).map(RawValue::get).map_err(|error| {
        Misuse(format!(
            "the payload is not JSON: {error}\n\
             Write it like '{{\"name\": \"Ada\"}}' or '\"some text\"', with the quotes."
        ))
    })
}

/// What a setting's flag and `--clear` ask for: to set it, to clear it, or to leave it.
pub fn change<T>(name: &str, value: Option<T>, cleared: &[String]) -> Result<Option<Option<T>>, Misuse> {
    let clears = |name: &str| cleared.iter().any(|cleared| cleared == name);
    match value {
        Some(_) if clears(name) => Err(Misuse(format!("{name} cannot be both set and cleared"))),
        Some(value) => Ok(Some(Some(value))),
        None => Ok((clears(name) || clears("all")).then_some(None)),
    }
}
