//! Messages as streams hold them.

use async_nats::{HeaderMap, HeaderValue, Message, header};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use jiff::Timestamp;
use serde::Deserialize;
use tokio::time::Instant;

/// A message that was read from a stream, past any consumer.
#[derive(Clone, Debug)]
pub struct Stored {
    pub subject: String,
    pub sequence: u64,
    pub time: Timestamp,
    pub headers: Headers,
    pub payload: Bytes,
    pub(crate) read_at: Instant,
}

/// A message's headers, in the form in which they came.
#[derive(Clone, Debug)]
pub enum Headers {
    /// Parsed by async-nats.
    Parsed(Option<HeaderMap>),
    /// Byte for byte, from the stream's leader.
    Block(Vec<u8>),
}

/// A message in a reply of the API.
#[derive(Deserialize)]
pub(crate) struct Encoded {
    subject: String,
    seq: u64,
    time: Timestamp,
    #[serde(default)]
    hdrs: String,
    #[serde(default)]
    data: String,
}

impl Stored {
    /// When the stream stored it, in microseconds since the Unix epoch.
    pub fn stored_at(&self) -> i64 {
        self.time.as_microsecond()
    }

    /// The bytes of its subject, headers and body, if it came from the stream's leader.
    pub fn size(&self) -> usize {
        let headers = if let Headers::Block(block) = &self.headers { block.len() } else { 0 };
        self.subject.len() + headers + self.payload.len()
    }

    pub(crate) fn from_encoded(Encoded { subject, seq, time, hdrs, data }: Encoded) -> Option<Self> {
        let (headers, payload) = (BASE64_STANDARD.decode(hdrs).ok()?, BASE64_STANDARD.decode(data).ok()?);
        Some(Self {
            subject,
            sequence: seq,
            time,
            headers: Headers::Block(headers),
            payload: payload.into(),
            read_at: Instant::now(),
        })
    }

    pub(crate) fn from_direct(message: Message) -> Option<Self> {
        // The server appends its own, so the last ones cannot be a publisher's forgery.
        let text = |name| message.headers.as_ref()?.get_last(name).map(HeaderValue::as_str);
        Some(Self {
            subject: text(header::NATS_SUBJECT)?.to_owned(),
            sequence: text(header::NATS_SEQUENCE)?.parse().ok()?,
            time: text(header::NATS_TIME_STAMP)?.parse().ok()?,
            payload: message.payload,
            headers: Headers::Parsed(message.headers),
            read_at: Instant::now(),
        })
    }
}

impl Headers {
    /// Names and values; a name may repeat. A header that is not UTF-8 is `None`.
    pub fn fields(&self) -> impl Iterator<Item = Option<(&str, &str)>> {
        let (parsed, block) = match self {
            Self::Parsed(parsed) => (parsed.as_ref(), &[][..]),
            Self::Block(block) => (None, &block[..]),
        };
        let parsed = parsed
            .into_iter()
            .flat_map(HeaderMap::iter)
            .flat_map(|(name, values)| values.iter().map(move |value| Some((name.as_ref(), value.as_str()))));
        let lines = block.split(|byte| *byte == b'\n').skip(1).filter(|line| line.contains(&b':'));
        parsed.chain(lines.map(|line| {
            let (name, value) = str::from_utf8(line).ok()?.split_once(':')?;
            Some((name, value.trim_ascii()))
        }))
    }

    /// The first value of a header, whatever the case of its name.
    pub fn get(&self, wanted: &str) -> Option<&str> {
        self.fields().flatten().find_map(|(name, value)| name.eq_ignore_ascii_case(wanted).then_some(value))
    }
}
