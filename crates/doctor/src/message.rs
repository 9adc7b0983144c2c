//! Stored messages, and which of their headers a copy may carry.

use async_nats::{HeaderMap, HeaderName, HeaderValue};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const PREVIEW_BYTES: usize = 120;
const ORIGINAL_ID: &str = "Jetjobs-Original-Msg-Id";

/// A message as its stream holds it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Message {
    /// Its place in the stream.
    pub sequence: u64,
    /// The subject that it is stored under.
    pub subject: String,
    /// When it was stored.
    pub time: Timestamp,
    /// Its body.
    pub payload: Bytes,
    header_block: Vec<u8>,
}

/// Enough of a message to recognise it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Its place in the stream.
    pub sequence: u64,
    /// The subject that it is stored under.
    pub subject: String,
    /// When it was stored.
    pub time: Timestamp,
    /// The length of its body in bytes.
    pub size: usize,
    /// The start of its body. It may hold control characters.
    pub preview: String,
}

#[derive(Deserialize)]
pub(crate) struct Stored {
    seq: u64,
    subject: String,
    time: Timestamp,
    #[serde(default)]
    hdrs: String,
    #[serde(default)]
    data: String,
}

impl Stored {
    pub fn decode(self) -> Result<Message, base64::DecodeError> {
        Ok(Message {
            sequence: self.seq,
            subject: self.subject,
            time: self.time,
            payload: BASE64_STANDARD.decode(self.data)?.into(),
            header_block: BASE64_STANDARD.decode(self.hdrs)?,
        })
    }
}

impl Message {
    /// Names and values, in order. A name may repeat.
    pub fn headers(&self) -> Vec<(String, String)> {
        let block = String::from_utf8_lossy(&self.header_block);
        let fields = block.lines().skip(1).filter_map(|line| line.split_once(':'));
        fields.map(|(name, value)| (name.to_owned(), value.trim_matches([' ', '\t']).to_owned())).collect()
    }

    /// The message without most of its body.
    pub fn summary(&self) -> Summary {
        let start = &self.payload[..self.payload.len().min(PREVIEW_BYTES)];
        Summary {
            sequence: self.sequence,
            subject: self.subject.clone(),
            time: self.time,
            size: self.payload.len(),
            preview: String::from_utf8_lossy(start).into_owned(),
        }
    }

    pub(crate) fn size(&self) -> i64 {
        (self.subject.len() + self.header_block.len() + self.payload.len()) as i64
    }

    pub(crate) fn header(&self, wanted: &str) -> Option<String> {
        self.headers().into_iter().find_map(|(name, value)| (name == wanted).then_some(value))
    }

    /// The user's headers. `Nats-*` ones are orders to the server: an old id would have the copy dropped as a
    /// duplicate, and a rollup would empty the stream.
    pub(crate) fn portable_headers(&self) -> Result<HeaderMap> {
        let unsendable = || Error::Refused("it has a header that cannot be sent again unchanged".to_owned());
        str::from_utf8(&self.header_block).map_err(|_| unsendable())?;
        let mut headers = HeaderMap::new();
        for (name, value) in self.headers() {
            if !name.to_ascii_lowercase().starts_with("nats-")
                && !name.starts_with(crate::origin::HEADER_PREFIX)
            {
                let name: HeaderName = name.parse().map_err(|_| unsendable())?;
                headers.append(name, value.parse::<HeaderValue>().map_err(|_| unsendable())?);
            }
        }
        if let (None, Some(id)) = (self.header(ORIGINAL_ID), self.header("Nats-Msg-Id")) {
            headers.insert(ORIGINAL_ID, id);
        }
        Ok(headers)
    }
}
