//! What is shown of a stored message, and which of its headers a copy may carry.

use async_nats::{HeaderMap, HeaderName, HeaderValue};
use jetjobs_jetstream::Stored;
use jiff::Timestamp;
use serde::Serialize;

use crate::origin::HEADER_PREFIX;
use crate::{Error, Result};

const PREVIEW_BYTES: usize = 120;
const ORIGINAL_ID: &str = "Jetjobs-Original-Msg-Id";

/// Enough of a message to recognise it.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub sequence: u64,
    pub subject: String,
    pub time: Timestamp,
    pub size: usize,
    /// The start of its body. It may hold control characters.
    pub preview: String,
}

impl Summary {
    pub fn of(Stored { sequence, subject, time, payload, .. }: &Stored) -> Self {
        let preview = String::from_utf8_lossy(&payload[..payload.len().min(PREVIEW_BYTES)]).into_owned();
        Self { sequence: *sequence, subject: subject.clone(), time: *time, size: payload.len(), preview }
    }
}

/// Whether a header is the user's. `Nats-*` ones are orders to the server: an old id would have a copy
/// dropped as a duplicate, and a rollup would empty the stream.
pub(crate) fn is_portable(name: &str) -> bool {
    !name.to_ascii_lowercase().starts_with("nats-") && !name.starts_with(HEADER_PREFIX)
}

pub(crate) fn portable_headers(message: &Stored) -> Result<HeaderMap> {
    let unsendable = || Error::Refused("it has a header that cannot be sent again unchanged".to_owned());
    let mut headers = HeaderMap::new();
    for field in message.headers.fields() {
        let (name, value) = field.ok_or_else(unsendable)?;
        if is_portable(name) {
            let name: HeaderName = name.parse().map_err(|_| unsendable())?;
            headers.append(name, value.parse::<HeaderValue>().map_err(|_| unsendable())?);
        }
    }
    if let (None, Some(id)) = (message.headers.get(ORIGINAL_ID), message.headers.get("Nats-Msg-Id")) {
        headers.insert(ORIGINAL_ID, id);
    }
    Ok(headers)
}
